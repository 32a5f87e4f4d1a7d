import pytest

from tests.live.scenes import Broker, Device, Hook


@pytest.fixture
def broker(tmp_path):
    broker = Broker(tmp_path)
    yield broker
    broker.stop()


@pytest.fixture
def device(tmp_path):
    device = Device(tmp_path / "home")
    yield device
    device.stop()


@pytest.fixture
def hook():
    with Hook() as hook:
        yield hook
        hook.shutdown()
