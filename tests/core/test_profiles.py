import pytest

from firmware_profiles.profile import find_profile, shipped_profiles
from nightfleet_core.errors import Refusal

GATE = """description = "Tor Süd"
memory_mb = 512
cores = 2
gflops = 3
uplink_kbps = 800
round_trip_ms = 45
window_minutes = 120
latency_ms = 250
"""


def test_every_shipped_profile_is_found_by_name_and_says_what_is_estimated():
    assert len(shipped_profiles()) >= 5
    for profile in shipped_profiles():
        assert find_profile(profile.name) == profile
        assert "gflops" in profile.estimates


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_as_windows_saves_it(tmp_path, encoding):
    (path := tmp_path / "gate.toml").write_text(GATE, encoding, newline="\r\n")
    profile = find_profile(str(path))
    assert (profile.name, profile.description, profile.gflops) == ("gate", "Tor Süd", 3.0)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("memory_mb", "memory", 'unknown key "memory"'),
        ("= 512", '= "512 MB"', "memory_mb: Input should be a valid integer"),
        ("= 3", "= 3,5", "not valid TOML.*line 4"),
        ("cores = 2", "cores = 0", "cores: Input should be greater than 0"),
        ("cores = 2", "", "cores: Field required"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(tmp_path, old, new, cause):
    (path := tmp_path / "gate.toml").write_text(GATE.replace(old, new), "utf-8")
    with pytest.raises(Refusal, match=cause):
        find_profile(str(path))
