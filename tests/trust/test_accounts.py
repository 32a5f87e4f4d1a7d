"""A new secret is no new role."""

import pytest

from nightfleet_core.errors import Refusal


def roles(command, kind):
    return {each["name"]: each["role"] for each in command(kind, "list")}


@pytest.mark.parametrize("kind", ["operator", "token"])
@pytest.mark.parametrize(("role", "other"), [("read-only", "admin"), ("admin", "read-only")])
def test_a_reset_keeps_the_role_unless_another_is_typed(command, kind, role, other):
    command(kind, "add", "viewer", "--role", role)
    default = {f"NIGHTFLEET_COORDINATOR_{kind.upper()}_ADD_ROLE": other}

    assert command(kind, "add", "viewer", "--replace")["role"] == role
    assert command(kind, "add", "viewer", "--replace", **default)["role"] == role
    assert command(kind, "add", "newcomer", **default)["role"] == other
    assert roles(command, kind)["viewer"] == role

    command(kind, "add", "viewer", "--replace", "--role", other)
    assert roles(command, kind)["viewer"] == other


def test_the_reset_of_a_mistyped_name_makes_no_admin(command):
    with pytest.raises(Refusal, match='no operator called "veiwer"'):
        command("operator", "add", "veiwer", "--replace")
    assert not roles(command, "operator")
    assert command("token", "add", "new", "--replace")["role"] == "read-only"
