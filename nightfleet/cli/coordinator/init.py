"""`nightfleet coordinator init`"""

from pathlib import Path

import click

from coordinator.home import HTTP_PORT, MQTT_PORT, Home, new_settings
from nightfleet.cli.options import home_option, json_option
from nightfleet.cli.output import note, show

_PORT = click.IntRange(1, 65535)


@click.command()
@home_option("coordinator")
@click.option("--host", help="The name or address by which devices reach this machine.")
@click.option("--listen", metavar="ADDRESS", help="The address to bind. Default: loopback.")
@click.option("--mqtt-port", type=_PORT, default=MQTT_PORT, show_default=True)
@click.option("--http-port", type=_PORT, default=HTTP_PORT, show_default=True)
@click.option(
    "--broker",
    default="auto",
    envvar="NIGHTFLEET_BROKER",
    help="mosquitto, embedded, or mqtt://HOST:PORT of your own. Default: Mosquitto if installed.",
)
@json_option
def init(
    home: Path,
    host: str | None,
    listen: str | None,
    mqtt_port: int,
    http_port: int,
    broker: str,
    as_json: bool,
) -> None:
    """Make the coordinator's folder."""
    settings = Home.create(home, new_settings(host, listen, mqtt_port, http_port, broker)).settings
    if listen is None and host not in (None, "localhost", "127.0.0.1"):
        note(f"It listens on loopback only. For devices to reach {host}, it needs --listen too.")
    words = f"Made a coordinator in {home}. Start it:\n  nightfleet coordinator run --home {home}"
    show(settings.model_dump(), words, as_json)
