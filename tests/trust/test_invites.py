"""An invite lets in those it was made for, and ousts nobody unasked."""

import time

import pytest
from sqlite_utils import Migrations

from coordinator.home import database
from coordinator.members import invites, members
from edge_agent.uplink.https import TurnedAway
from edge_agent.uplink.renewal import renew
from nightfleet_core.errors import Refusal
from nightfleet_core.storage.database import open_database


def test_a_revoked_device_cannot_rejoin_with_its_batchs_invite(command, joined, listening):
    batch = command("invite", "gate", "--count", 9, "--tag", "pilot")["invite"]
    other = command("invite", "door", "--count", 9)["invite"]
    _, second = joined(batch), joined(batch)

    said = command("revoke", "gate-1")
    with pytest.raises(Refusal, match="withdrawn"):
        joined(batch)
    assert said["withdrawn_invites"] == ["gate"]
    renew(second)
    assert joined(other).identity.name == "door-1"

    # A later invite of that name is not the one that the second device holds.
    later = command("invite", "gate", "--count", 9)["invite"]
    command("revoke", "gate-2")
    assert joined(later).identity.name == "gate-3"
    command("revoke", "gate-3", "--keep-invite")
    assert joined(later).identity.name == "gate-4"

    joined(command("invite", "gate-4", "--replace")["invite"])
    with pytest.raises(Refusal, match="withdrawn"):
        joined(later)


def test_only_an_invite_that_says_so_takes_a_devices_name(hub, command, joined, listening):
    east = joined("east")
    command("tag", "east", "coast")
    with pytest.raises(Refusal, match="--replace"):
        command("invite", "east")

    invite = command("invite", "east", "--replace")["invite"]
    renew(east)
    renew(joined(invite))
    with pytest.raises(TurnedAway, match="revoked or replaced"):
        renew(east)
    assert hub.store().device("east").tags == ("coast",)

    command("revoke", "east")
    assert joined("east").identity.name == "east"


def test_a_batch_leaves_a_name_to_the_invite_that_waits_for_it(command, joined, listening):
    plain = command("invite", "gate-1")["invite"]
    first = joined(command("invite", "gate", "--count", 2)["invite"])
    assert (first.identity.name, joined(plain).identity.name) == ("gate-2", "gate-1")
    renew(first)


def test_the_open_invites_of_an_older_home_follow_the_same_rules(hub):
    made = {name: invites.invite(hub, name, time.time()) for name in ("gate", "door", "east")}
    path, first = hub.folder / "coordinator.db", Migrations("coordinator")
    first()(database.create_tables)
    for each in hub.folder.glob("coordinator.db*"):
        each.unlink()
    with open_database(path, first) as db:
        for name, invite in made.items():
            row = [name, invites.hash_of(invite.token), time.time() + 99, 5, name != "east"]
            db.execute("insert into invites values (?, ?, ?, ?, ?, '[]')", row)
        for name in ("gate-1", "door-1", "east"):
            db.execute("insert into keys values (?, ?, x'00', ?)", [name, name, name == "gate-1"])

    now, migrated = time.time(), hub.store()
    with pytest.raises(Refusal, match="withdrawn"):
        invites.redeem(migrated, made["gate"], now)
    with pytest.raises(Refusal, match="may not replace"):
        invites.redeem(migrated, made["east"], now)
    assert invites.redeem(migrated, made["door"], now) == ("door-2", [])
    migrated.add_device("door-1")
    assert members.revoke(migrated, "door-1") == ["door"]
