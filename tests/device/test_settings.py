"""The owner's settings.toml, as people type it."""

import pytest

from edge_agent.home.settings import Settings, SettingsFile

TOKEN = "correct-horse-battery"
SOUND = f"""
[conditions]
window = " 22:00 - 6:30"
timezone = "Asia/Shanghai"
highest_temperature_c = 70
[records.readers]
travel = ["doors"]
[graphs]
pinned = ["{"AB" * 32}"]
[api]
listen = "0.0.0.0"
token = "{TOKEN}"
"""


def saved(folder, text, encoding="utf-8"):
    (folder / "settings.toml").write_bytes(text.encode(encoding))
    return SettingsFile(folder)


def test_without_a_file_the_defaults_hold(tmp_path):
    file = SettingsFile(tmp_path)
    assert (file.current, file.problem) == (Settings(), "")
    assert file.current.api.listen == "127.0.0.1"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(tmp_path, encoding):
    file = saved(tmp_path, SOUND.replace("\n", "\r\n"), encoding)

    assert not file.problem
    assert file.current.conditions.window == "22:00-06:30"
    assert file.current.graphs.pinned == ["ab" * 32]
    assert file.current.records.readers == {"travel": ["doors"]}
    assert TOKEN not in repr(file.current) + file.current.model_dump_json()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("window", "windows", 'key "conditions.windows". Did you mean "conditions.window"'),
        ("[conditions]", "[Conditions]", 'Did you mean "conditions"'),
        ("[conditions]", "", 'key "window". Did you mean "conditions.window"'),
        ("6:30", "6 am", "two times of day"),
        ("6:30", "22:00", "opens when it closes"),
        ("Asia/Shanghai", "Peking", "IANA"),
        ("= 70", '= "70"', "highest_temperature_c: Input should be a valid number"),
        ("= 70", "= 70,5", "not valid TOML"),
        ("= 70", "= " + "[" * 5000, "not valid TOML"),
        ("= 70", "= 70 #" + "x" * 70_000, "larger than"),
        ("travel =", "travle =", "the tasks are"),
        ('["doors"]', '"doors"', "valid list"),
        ("ABAB", "", "64 hexadecimal digits"),
        (f'token = "{TOKEN}"', "", "needs a token"),
        (TOKEN, "short", "16 or more"),
        ("0.0.0.0", "gateway", "IPv4 or IPv6"),
    ],
    ids=lambda text: text[:20],
)
def test_a_slip_is_named_without_showing_the_token(tmp_path, old, new, cause):
    problem = saved(tmp_path, SOUND.replace(old, new)).problem
    assert cause in problem
    assert TOKEN not in problem


def test_a_slip_in_one_section_leaves_the_others_in_force(tmp_path):
    assert saved(tmp_path, SOUND.replace("window", "widow")).current.api.listen == "0.0.0.0"


def test_the_settings_follow_the_file_and_outlast_a_broken_one(tmp_path):
    file = saved(tmp_path, SOUND)
    assert not file.refresh()

    file.path.write_text("[conditions")
    assert file.refresh()
    assert file.problem
    assert file.current.conditions.highest_temperature_c == 70

    file.path.write_text("# Nothing is set.")
    assert file.refresh()
    assert (file.current, file.problem) == (Settings(), "")
