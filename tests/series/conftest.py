from tests.records.conftest import agent, home  # noqa: F401
