from tests.nights.conftest import toy_task_is_installed  # noqa: F401
