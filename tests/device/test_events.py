from edge_agent.home.events import AlarmChanged, RecordsChanged
from edge_agent.home.folder import Home
from edge_agent.records.ingesting import ingest
from nightfleet_core.day.alarms import Alarm
from nightfleet_core.tables.options import ReadOptions
from tests.records.homes import new_home


def test_an_import_is_heard_once_whichever_process_made_it(tmp_path):
    agent, heard = new_home(tmp_path / "home"), []
    agent.events.listen(heard.append)
    doors = tmp_path / "doors.csv"
    doors.write_text("household_id,opened_time\n17,2025-03-03 07:21:09\n")

    ingest(agent, "travel", [doors], ReadOptions())
    agent.events.look_for_marks()
    assert heard == [RecordsChanged("travel")]

    ingest(Home.open(agent.folder), "travel", [doors], ReadOptions())
    assert len(heard) == 1
    agent.events.look_for_marks()
    agent.events.look_for_marks()
    assert heard == [RecordsChanged("travel")] * 2


def test_a_listener_that_fails_keeps_no_other_from_hearing(tmp_path):
    events, heard = new_home(tmp_path / "home").events, []
    events.listen(lambda event: 1 / 0)
    events.listen(heard.append)
    alarm = AlarmChanged(
        "traffic", Alarm("North", "silent", "2025-03-03T08:00", None, "It is silent.")
    )
    events.announce(alarm)
    assert heard == [alarm]
