import pytest

from tests.records.conftest import agent, home  # noqa: F401


@pytest.fixture
def file(tmp_path):
    def write(*lines, name="counts.csv"):
        (tmp_path / name).write_text("\n".join(lines) + "\n")
        return tmp_path / name

    return write
