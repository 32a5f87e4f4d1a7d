"""What the coordinator's link says of packets that it cannot place."""

from coordinator.home.folder import Home
from coordinator.home.settings import new_settings
from coordinator.sealed_mqtt import SealedMqtt
from nightfleet.local_fleet import free_ports


def test_nobody_is_called_a_stranger_before_the_members_are_known(tmp_path, caplog):
    home = Home.create(tmp_path / "hub", new_settings(None, None, *free_ports(2), "auto"))
    link = SealedMqtt(home, on_packet=lambda device, packet: None, on_ready=lambda: None)

    link._receive("early/up", b"packet")
    link.follow({})
    link._receive("stranger/up", b"packet")

    assert "early" not in caplog.text
    assert "stranger/up: no device of the fleet has that address" in caplog.text
