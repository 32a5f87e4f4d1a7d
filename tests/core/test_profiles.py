import os

import pytest

from firmware_profiles import probe
from firmware_profiles.containers import cpu_quota, memory_limit
from firmware_profiles.profile import MB, Profile, as_toml, find_profile, shipped_profiles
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
    assert len(shipped_profiles()) == 9
    for profile in shipped_profiles():
        assert find_profile(profile.name) == profile
        assert {"gflops"} <= set(profile.estimates) <= Profile.model_fields.keys()


def test_a_profile_that_is_printed_reads_back_the_same(tmp_path):
    for profile in [*shipped_profiles(), probe.probe()]:
        (path := tmp_path / f"{profile.name}.toml").write_text(as_toml(profile), "utf-8")
        assert find_profile(str(path)) == profile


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


V1 = "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n0::/\n"
NONE_IN_V1 = "9223372036854771712"


@pytest.mark.parametrize(
    ("groups", "files", "megabytes", "cores"),
    [
        ("0::/", {"memory.max": 256 * MB, "cpu.max": "50000 100000"}, 256, 0.5),
        ("0::/", {"memory.max": "max", "cpu.max": "max 100000"}, None, None),
        (
            "0::/fleet.slice/agent.service",
            {
                "fleet.slice/memory.high": 200 * MB,
                "fleet.slice/cpu.max": "150000 100000",
                "fleet.slice/agent.service/memory.max": 300 * MB,
                "fleet.slice/agent.service/cpu.max": "max 100000",
                "other.slice/memory.max": MB,
            },
            200,
            1.5,
        ),
        (
            V1,
            {
                "memory/memory.limit_in_bytes": 128 * MB,
                "cpu/cpu.cfs_quota_us": 25000,
                "cpu/cpu.cfs_period_us": 100000,
            },
            128,
            0.25,
        ),
        (
            V1,
            {
                "memory/memory.limit_in_bytes": NONE_IN_V1,
                "memory/docker/abc/memory.limit_in_bytes": 512 * MB,
                "cpu/docker/abc/cpu.cfs_quota_us": -1,
                "cpu/docker/abc/cpu.cfs_period_us": 100000,
            },
            512,
            None,
        ),
        (V1, {"memory/memory.limit_in_bytes": NONE_IN_V1}, None, None),
    ],
)
def test_the_tightest_limit_of_any_control_group_holds(tmp_path, groups, files, megabytes, cores):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")

    assert memory_limit(tmp_path) == (megabytes and megabytes * MB)
    assert cpu_quota(tmp_path) == cores


def test_a_system_without_control_groups_has_no_limits(tmp_path):
    assert (memory_limit(tmp_path), cpu_quota(tmp_path)) == (None, None)


def test_a_probe_in_a_container_gives_what_the_container_allows(monkeypatch):
    monkeypatch.setattr(probe, "memory_limit", lambda: 192 * MB)
    monkeypatch.setattr(probe, "cpu_quota", lambda: 0.25)
    monkeypatch.setattr(probe, "_gflops", lambda: 8.0)

    found = probe.probe()

    assert (found.memory_mb, found.cores, found.gflops) == (192, 1, 2)
    assert found.estimates == ["uplink_kbps", "round_trip_ms"]


def test_a_probe_counts_only_the_cores_it_may_use_and_says_what_it_could_not_measure(monkeypatch):
    def unknown(name):
        raise ValueError(name)

    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {3}, raising=False)
    monkeypatch.setattr(os, "sysconf", unknown)
    monkeypatch.setattr(probe, "memory_limit", lambda: None)

    found = probe.probe()

    assert (found.cores, found.memory_mb) == (1, find_profile("generic").memory_mb)
    assert "memory_mb" in found.estimates
