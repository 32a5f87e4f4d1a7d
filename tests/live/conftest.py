from datetime import date, datetime, time
from types import SimpleNamespace

import pytest

from edge_agent.serving.live import senders
from edge_agent.serving.releases import Installed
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


@pytest.fixture
def clock(monkeypatch):
    def set_to(hour, minute):
        moment = datetime.combine(date.today(), time(hour, minute)).astimezone()
        monkeypatch.setattr(Installed, "now", lambda _: moment)
        monkeypatch.setattr(senders, "time", SimpleNamespace(time=moment.timestamp))

    return set_to
