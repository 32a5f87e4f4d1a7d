"""`nightfleet profile`"""

import json

import click

from firmware_profiles.profile import Profile, find_profile, shipped_profiles
from nightfleet.cli.options import json_option
from nightfleet.cli.output import say, show, table


@click.group()
def profile() -> None:
    """See what kinds of device can afford."""


@profile.command("list")
@json_option
def list_profiles(as_json: bool) -> None:
    """Show the profiles that ship with nightfleet."""
    profiles = shipped_profiles()
    rows = [(each.name, each.memory_mb, each.cores, each.description) for each in profiles]
    words = table(("profile", "MB", "cores", ""), rows)
    show([each.model_dump() for each in profiles], words, as_json)


@profile.command("show")
@click.argument("name")
@click.option("--toml", is_flag=True, help="Print it as a file, to start your own from.")
@json_option
def show_profile(name: str, toml: bool, as_json: bool) -> None:
    """Show one profile, by its name or its file."""
    found = find_profile(name)
    if toml and not as_json:
        fields = found.model_dump(exclude={"name"}).items()
        say("\n".join(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in fields))
        return
    rows = [
        (
            key,
            f"{getattr(found, key):g}",
            field.description + " (estimate)" * (key in found.estimates),
        )
        for key, field in Profile.model_fields.items()
        if field.description
    ]
    words = f"{found.name}: {found.description}\n\n{table(('figure', 'value', 'meaning'), rows)}"
    show(found.model_dump(), words, as_json)
