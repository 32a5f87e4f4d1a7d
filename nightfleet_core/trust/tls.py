"""The TLS settings of each side."""

import ssl
from dataclasses import dataclass
from pathlib import Path

from nightfleet_core.dialling import Proxy
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.addresses import BrokerAddress


@dataclass(frozen=True)
class Credentials:
    """The files in a home's `keys` folder that both programs have."""

    folder: Path

    @property
    def key(self) -> Path:
        return self.folder / "own.key"

    @property
    def certificate(self) -> Path:
        return self.folder / "own.pem"

    @property
    def authority(self) -> Path:
        return self.folder / "authority.pem"

    @property
    def broker_login(self) -> Path:
        return self.folder / "broker-login.json"

    @property
    def proxy_file(self) -> Path:
        return self.folder / "proxy.json"  # with the keys, since it may hold a password

    def proxy(self) -> Proxy | None:
        return Proxy.load(self.proxy_file)

    def load_into(self, context: ssl.SSLContext) -> ssl.SSLContext:
        try:
            context.load_cert_chain(self.certificate, self.key)
        except OSError as error:
            raise Refusal(
                f"The key or certificate in {self.folder} is missing or damaged. "
                "Put it back from a backup."
            ) from error
        return context

    def for_server(self) -> ssl.SSLContext:
        return self.load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))

    def for_broker(self, broker: BrokerAddress) -> ssl.SSLContext | None:
        if not broker.is_encrypted:
            return None
        if broker.is_ours:
            return self.load_into(trusting_only(self.authority.read_text()))
        return self.load_into(trusting_another(text=broker.authority or None))

    def ways_into(self, broker: BrokerAddress) -> list[ssl.SSLContext | None]:
        """To be tried in turn. A broker that asks for a password may want our certificate too,
        and another may hang up on one that it does not know, as RabbitMQ's `verify_peer` does.
        """
        if broker.is_encrypted and not broker.is_ours and self.broker_login.exists():
            return [trusting_another(text=broker.authority or None), self.for_broker(broker)]
        return [self.for_broker(broker)]


def trusting_another(file: Path | None = None, text: str | None = None) -> ssl.SSLContext:
    """For a server that is not ours: the authority that its owner names, or the public ones."""
    context = ssl.create_default_context(cafile=file, cadata=text)
    if file or text:
        # Python 3.13 rejects an authority without a key usage, as Mosquitto's manual makes them.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def trusting_only(authority: str) -> ssl.SSLContext:
    """It certifies no server but the coordinator, so a host's name proves nothing more."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.load_verify_locations(cadata=authority)
    return context


def trusting_anyone() -> ssl.SSLContext:
    """Only to fetch an authority's certificate, which is then held against an invite."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
