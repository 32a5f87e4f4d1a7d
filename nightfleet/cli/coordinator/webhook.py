"""`nightfleet coordinator webhook`"""

from pathlib import Path

import click
from pydantic import ValidationError

from coordinator.home import audit
from coordinator.home.folder import Home
from coordinator.home.settings import Watching
from coordinator.watching.delivery import post
from nightfleet.cli.light_options import coordinator_options
from nightfleet.cli.options import given
from nightfleet.cli.output import show
from nightfleet.cli.secret_input import piped_secret
from nightfleet_core.errors import Refusal, explain


@click.command()
@click.argument("url", required=False)
@click.option("--silent-hours", type=float, help="After which a device is silent. Default: 6.")
@click.option("--stale-days", type=int, help="After which its newest record is stale. Default: 3.")
@click.option("--off", is_flag=True, help="Post no more.")
@coordinator_options
def webhook(
    url: str | None,
    silent_hours: float | None,
    stale_days: int | None,
    off: bool,
    home: Path,
    as_json: bool,
) -> None:
    """Post failed and held nights, silent devices and stale records to a URL.

    It is a webhook's, a chat program's, or any that Apprise knows, such as mailtos:// for mail.
    It is tried at once. With - in its place, it is read from standard input.
    """
    opened, url = Home.open(home), piped_secret("URL") if url == "-" else url
    changes = given({"url": url, "silent_hours": silent_hours, "stale_days": stale_days})
    try:
        watching = Watching(
            **opened.watching().model_dump() | changes | ({"url": None} if off else {})
        )
    except ValidationError as error:
        raise Refusal(
            f"Give a URL in ASCII with no space, and times above 0. {explain(error)}"
        ) from error
    if url and not off:
        post(url, "nightfleet will post here when something needs attention.")
    if changes or off:
        opened.watch(watching)
        audit.record(home, "changed webhook", "on" if watching.url else "off")
    words = (
        f"The webhook is {'on' if watching.url else 'off'}. A device is silent after "
        f"{watching.silent_hours:g} hours, and stale after {watching.stale_days} days."
    )
    show(watching.model_dump(exclude={"url"}) | {"on": bool(watching.url)}, words, as_json)
