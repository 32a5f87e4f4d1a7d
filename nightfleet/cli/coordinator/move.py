"""`nightfleet coordinator move`"""

import shlex
from pathlib import Path

import click

from coordinator.home.folder import Home
from coordinator.home.settings import planned_move
from coordinator.members import moving
from nightfleet.cli.light_options import coordinator_options
from nightfleet.cli.output import note, show

_PORT = click.IntRange(1, 65535)


@click.command()
@click.option("--host", help="The new name or address by which devices reach this machine.")
@click.option("--listen", metavar="ADDRESS", help="The new address to bind.")
@click.option("--mqtt-port", type=_PORT)
@click.option("--http-port", type=_PORT)
@click.option("--finish", is_flag=True, help="Take the new addresses, from the next start on.")
@click.option("--anyway", is_flag=True, help="Finish although some devices have not been told.")
@click.option("--cancel", is_flag=True, help="Call the move off.")
@coordinator_options
def move(
    host: str | None,
    listen: str | None,
    mqtt_port: int | None,
    http_port: int | None,
    finish: bool,
    anyway: bool,
    cancel: bool,
    home: Path,
    as_json: bool,
) -> None:
    """Change the coordinator's name or ports, and take the devices along.

    First give what changes, and the running coordinator tells the devices. With no option, this
    shows who has yet to hear of it. Then --finish, and start the coordinator again.
    """
    opened, changes = Home.open(home), (host, listen, mqtt_port, http_port)
    is_changed = any(each is not None for each in changes)
    if cancel and (finish or is_changed):
        raise click.UsageError("--cancel goes alone.")
    if cancel or is_changed:
        opened = moving.announce(
            opened, None if cancel else planned_move(opened.settings, *changes)
        )
    planned, left = opened.settings.move, moving.uninformed(opened)
    if planned and planned.is_out_of_reach:
        note(f"It would listen on loopback only. For {planned.http.host}, it needs --listen too.")
    if finish:
        opened = moving.finish(opened, anyway=anyway)
    now = f"{opened.settings.http}, with the broker at {opened.settings.mqtt}"
    if planned is None:
        words = f"The coordinator is at {now}. No move is announced."
    elif finish:
        words = (
            f"From its next start, the coordinator is at {now}. Start it again now. Open invites "
            "name the old address, so make them anew."
        )
        if left:
            words += (
                f"\nOn {moving.some_of(left)}, run:\n  {moving.command_for_stragglers(planned)}"
            )
    else:
        waits = f"Not told yet: {moving.some_of(left)}." if left else "Every device has been told."
        words = (
            f"The coordinator is at {now}. It is to move to {planned.http}, with the broker at "
            f"{planned.mqtt}.\n{waits} To move:\n"
            f"  nightfleet coordinator move --finish --home {shlex.quote(str(home))}"
        )
    document = opened.settings.model_dump(include={"http", "mqtt", "listen", "move"})
    show(document | {"not_told": left if planned else []}, words, as_json)
