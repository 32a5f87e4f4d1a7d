"""The authority's key is replaced, and no device joins again."""

import shutil
import ssl
import subprocess

import pytest

from coordinator.home import authority
from coordinator.home.authority import Authority
from coordinator.home.folder import Home
from coordinator.members import carrying
from coordinator.members.accounts import removal_of
from coordinator.members.key_replacement import replace_key
from coordinator.web.server import serving_http
from edge_agent.uplink.removals import carried_by, compare_lists
from edge_agent.uplink.renewal import renew
from nightfleet.local_fleet import LocalFleet
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.messages import Hello
from nightfleet_core.trust import keys
from tests.fleet.doors import add_villages
from tests.fleet.shell import eventually, log_of, needs_mosquitto
from tests.trust.test_brokers import dialled
from tests.trust.test_own_broker import fleet_on


def authority_of(home):
    return home.credentials.authority.read_text()


def is_connected(fleet, name):
    return fleet.coordinator.store().device(name).connected


def replace_under(fleet, name):
    """While that device runs. Returns once the coordinator hears it again."""
    eventually(lambda: carried_by(fleet.agents[name]).is_witness)
    with pytest.raises(Refusal, match="is running"):
        replace_key(fleet.coordinator)
    fleet.stop_coordinator()
    store = fleet.coordinator.store()
    store.save([store.device(name).with_(connected=False)])
    replace_key(fleet.coordinator)
    fleet.start_coordinator()
    eventually(lambda: is_connected(fleet, name), 60)
    assert authority_of(fleet.agents[name]) == authority_of(fleet.coordinator)


@pytest.mark.parametrize("broker", ["auto", pytest.param("embedded", marks=pytest.mark.slow)])
def test_a_running_device_follows_and_the_broker_refuses_the_old_key(tmp_path, broker):
    with LocalFleet(tmp_path / "fleet", broker) as fleet:
        add_villages(fleet, "east")
        hub = fleet.coordinator
        # To close a copied database's file here would drop this process's locks on it.
        subprocess.run(["cp", "-a", hub.folder, tmp_path / "leaked"], check=True)
        thief = Home.open(tmp_path / "leaked")
        replace_under(fleet, "east")

        thief.credentials.authority.write_text(authority_of(hub))
        with dialled(fleet, thief.credentials.for_broker(hub.settings.mqtt)) as client:
            assert not client.got_in
        assert log_of(fleet.agents["east"]).count("answers at") == 1, "it was never restarted"


@pytest.mark.slow
@needs_mosquitto
def test_a_device_follows_at_the_operators_own_broker_too(tmp_path, monkeypatch):
    with fleet_on(tmp_path, "mqtts", monkeypatch) as fleet:
        fleet.start_agent("east")
        replace_under(fleet, "east")


def test_a_device_that_was_away_follows_and_then_trusts_no_old_key(hub, command, joined, tmp_path):
    with serving_http(hub):
        east, open_invite = joined("east"), command("invite", "late")["invite"]
    thief = Home.open(shutil.copytree(hub.folder, tmp_path / "leaked"))
    for _ in range(3):
        command("replace-key")
    with serving_http(hub):
        assert renew(east)
        assert not renew(east)
        with pytest.raises(Refusal, match="not the coordinator that made this invite"):
            joined(open_invite)
        assert authority_of(joined("west")) == authority_of(east) == authority_of(hub)

    for _ in ("with the old key", "and with an heir that it has signed"):
        with serving_http(thief), pytest.raises(ssl.SSLError):
            renew(east)
        replace_key(thief)
    assert authority_of(east) == authority_of(hub)


def test_a_succession_that_the_authority_did_not_sign_leads_nowhere(hub, command, joined):
    with serving_http(hub):
        east = joined("east")
    before = authority_of(east)
    Authority.create(hub.credentials, hub.settings.fleet, "localhost")
    command("replace-key")
    with serving_http(hub), pytest.raises(ssl.SSLError):
        renew(east)
    assert authority_of(east) == before


def test_agents_that_cannot_follow_are_named_first(hub, command, joined, listening):
    joined("old")
    compare_lists(joined("new"))
    store, hello = hub.store(), Hello(version="0", profile={}, holdings={}, serving={})
    store.save(each.with_(hello=hello) for each in store.devices())
    before = authority_of(hub)
    with pytest.raises(Refusal, match="The agents of old were too old"):
        command("replace-key")
    assert authority_of(hub) == before
    command("replace-key", "--anyway")
    assert authority_of(hub) != before


@pytest.mark.parametrize("written", range(2, 8))  # the first two only draft the new keys
def test_a_replacement_that_is_cut_short_is_finished(hub, command, joined, monkeypatch, written):
    with serving_http(hub):
        east = joined("east")
    write, left = authority.write_atomically, iter(range(written))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(authority, "write_atomically", lambda *what: (next(left), write(*what)))
        replace_key(hub)
    with serving_http(Home.open(hub.folder)):
        assert renew(east)
    assert not (hub.folder / authority.STAGING).exists()


def test_removals_survive_a_restore_that_a_new_key_follows_at_once(hub, command, joined, backed_up):
    with serving_http(hub):
        east, _ = joined("east"), joined("west")
        restore = backed_up()
        command("revoke", "west")
        compare_lists(east)
    leaked = carrying.sealing_key(hub)
    restore()
    command("replace-key")
    with serving_http(hub):
        renew(east)
        compare_lists(east)
        assert [each.name for each in hub.store().devices()] == ["east"]

        # From then on, the old key seals nothing that counts.
        address = keys.address_of(keys.load_key(east.credentials.key).public_key())
        forged = removal_of("token", "east", "", False, "").with_(kind="device", secret=address)
        carried = carried_by(east).with_(
            entries=(carrying._seal(leaked, forged.model_dump_json()),)
        )
        (east.credentials.folder / "removals.json").write_text(carried.model_dump_json())
        compare_lists(east)
        assert [each.name for each in hub.store().devices()] == ["east"]


def test_a_restore_beside_the_old_folder_keeps_the_newer_key(hub, command, backed_up, tmp_path):
    restore = backed_up()
    command("replace-key")
    newer = authority_of(hub)
    restore(aside=tmp_path / "hub.old")
    assert authority_of(hub) == newer
    hub.credentials.for_server()
