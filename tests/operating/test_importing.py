"""What `import nightfleet` gives a user's script."""

import subprocess
import sys

import pytest

import nightfleet


def script_in(folder, code, name="script.py"):
    (folder / name).write_text(code)
    return subprocess.run([sys.executable, folder / name], capture_output=True, text=True)


def test_every_name_is_handed_on():
    assert [getattr(nightfleet, name).__name__ for name in nightfleet.__all__] == nightfleet.__all__
    assert not hasattr(nightfleet, "Missing")


def test_an_agents_install_has_all_that_devices_import(tmp_path):
    names = sorted({*nightfleet.__all__} - {"Model", "Simulation", "simulate"})
    done = script_in(
        tmp_path,
        "import sys, nightfleet\n"
        "assert 'numpy' not in sys.modules\n"
        "sys.modules.update(dict.fromkeys(['torch', 'onnx', 'scipy', 'holidays', 'PIL']))\n"
        f"from nightfleet import {', '.join(names)}",
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "own", ["export.py", "coordinator.py", "edge_agent.py", "export/__init__.py"]
)
def test_a_module_that_hides_one_of_ours_is_named_and_never_run(own, tmp_path):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).write_text("print('ran')")
    done = script_in(tmp_path, "import nightfleet; nightfleet.simulate('travel')")

    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith(f"{tmp_path / own.partition('/')[0]} hides")
    assert "Rename it" in done.stderr and "Traceback" not in done.stderr


def test_a_script_that_itself_hides_one_of_ours_is_named(tmp_path):
    done = script_in(tmp_path, "from nightfleet import simulate", name="export.py")
    assert done.stderr.startswith(f"{tmp_path / 'export.py'} hides")


def test_a_plain_folder_of_such_a_name_does_no_harm(tmp_path):
    for name in ("export", "coordinator", "edge_agent"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "records.py").write_text("1 / 0")
    done = script_in(tmp_path, "from nightfleet import simulate")
    assert done.returncode == 0, done.stderr
