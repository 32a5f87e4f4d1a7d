from tests.live.conftest import broker, device  # noqa: F401
from tests.trust.conftest import command, hub, joined, listening  # noqa: F401
