"""`nightfleet coordinator init`"""

import shlex
from pathlib import Path

import click

from coordinator.home.folder import Home
from coordinator.home.settings import HTTP_PORT, LEAST_RATE, MQTT_PORT, new_settings
from coordinator.members.accounts import Access, random_password
from nightfleet.cli.light_options import home_option, json_option
from nightfleet.cli.output import note, show
from nightfleet.cli.secret_input import broker_login, broker_user_option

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
    help="mosquitto, embedded, or your own, as mqtts://HOST:PORT or wss://HOST/PATH. "
    "A cluster is mqtts://HOST:PORT,HOST:PORT. Default: Mosquitto if installed.",
)
@broker_user_option
@click.option(
    "--broker-authority",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The PEM file of the authority that certified your own broker, if it is not public.",
)
@click.option(
    "--broker-rate",
    type=click.IntRange(LEAST_RATE),
    metavar="N",
    help="The publishes a second that your own broker passes on one connection. "
    "Default: 100 if it is seen to drop packets, and else no limit.",
)
@json_option
def init(
    home: Path,
    host: str | None,
    listen: str | None,
    mqtt_port: int,
    http_port: int,
    broker: str,
    broker_user: str | None,
    broker_authority: Path | None,
    broker_rate: int | None,
    as_json: bool,
) -> None:
    """Make the coordinator's folder, with the fleet's certificate authority."""
    settings = new_settings(host, listen, mqtt_port, http_port, broker, broker_authority)
    if settings.mqtt.is_ours and (broker_user or broker_authority or broker_rate):
        raise click.UsageError(
            "--broker-user, --broker-authority and --broker-rate need your own --broker."
        )
    settings = settings.with_(broker_rate=broker_rate)
    Home.create(home, settings, broker_login(broker_user))
    if listen is None and not settings.http.is_loopback:
        note(f"It listens on loopback only. For devices to reach {host}, it needs --listen too.")
    Access(home).add_operator("admin", "admin", password := random_password())
    words = (
        f"Made a coordinator in {home}. Start it:\n"
        f"  nightfleet coordinator run --home {shlex.quote(str(home))}\n"
        f"Then log in at {settings.dashboard} as admin. The password is shown only now:\n"
        f"  {password}"
    )
    show(settings.model_dump() | {"operator": "admin", "password": password}, words, as_json)
