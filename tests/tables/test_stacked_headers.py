"""Headers that take several rows."""

import pytest

from tests.tables.builders import counters, door, refusal, write

DATA = "2024-03-04 07:00,1,2,4,8\n2024-03-04 08:00,1,2,4,8\n"
SITES = "Site Name,Pier,Pier,Mall,Mall\nSite Identifier,11,11,12,12\n"


@pytest.mark.parametrize(
    "header",
    [
        SITES + "Flow Identifier,1,2,3,4\nFlow Name,Pier In,Pier Out,Mall In,Mall Out\n",
        SITES + "Flow Name,Pier In,Pier Out,Mall In,Mall Out\nUnit,n,n,n,n\n",
        "Místo,Pier,Pier,Mall,Mall\nČíslo,1,2,3,4\nSměr,Pier In,Pier Out,Mall In,Mall Out\n",
        SITES + "Direction,In,Out,In,Out\n",
        "Counts in March\nTime,Pier,,Mall,\n,In,Out,In,Out\n",
        ",Pier,Pier,Mall,Mall\n,In,Out,In,Out\nTime,,,,\n",
        "Time,Pier,,Mall\n,In,Out,In,Out\n",
        "Time,Pier,Pier,Mall,Mall\n,In,Out,In,Out\n,veh/h,veh/h,veh/h,veh/h\n",
        "Time,Pier In,Pier Out,Mall In,Mall Out\nChannel ID,1,2,3,4\nLatitude,5.1,5.1,5.2,5.2\n",
        "Time,Pier In,Pier Out,Mall In,Mall Out\n,per 60 min,per 60 min,per 60 min,per 60 min\n",
    ],
)
def test_a_stacked_header_gives_each_column_its_own_name(tmp_path, header):
    counts, _ = counters(write(tmp_path, header + DATA))
    by_station = {station: count for (station, _, _), count in counts.items()}
    assert by_station == {"Pier In": 1, "Pier Out": 2, "Mall In": 4, "Mall Out": 8}
    assert len(counts) == 8


def test_names_are_joined_upwards_until_they_differ(tmp_path):
    header = "Report\n,Pier,,Mall,\n,Bike,Bike,Bike,Bike\nTime,In,Out,In,Out\n"
    counts, _ = counters(write(tmp_path, header + DATA))
    assert counts["Mall Bike In", "2024-03-04 07:00:00", "count"] == 4


def test_the_user_may_choose_the_row_of_ids(tmp_path):
    header = SITES + "Flow Identifier,1,2,3,4\nFlow Name,A,B,C,D\n"
    counts, _ = counters(write(tmp_path, header + DATA), header_line=3)
    assert {station for station, _, _ in counts} == set("1234")


def test_a_bad_first_row_is_not_taken_for_more_of_the_header(tmp_path):
    path = write(tmp_path, "person,time\n7,soon\n7,2024-03-04 08:00\n")
    assert 'line 2 has "soon"' in refusal(door, path)
