"""Opens a connection, straight or through the site's HTTP or SOCKS proxy, and says why it fails."""

import os
import socket
import ssl
import time
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import socks
from pydantic import Field, ValidationError

from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.addresses import HostPort
from nightfleet_core.storage.blobs import write_atomically
from nightfleet_core.values import Json

# The proxy always looks names up, since a site that has no way out often has no DNS either.
_SCHEMES = {"http": "http", "socks5": "socks5", "socks5h": "socks5", "socks": "socks5"}
_USUAL_PORTS = {"http": 80, "socks5": 1080}
_NOT_YET_VALID, _EXPIRED = 9, 10  # OpenSSL's codes


class Proxy(HostPort):
    """An HTTP or SOCKS proxy, through which a device reaches its coordinator and its broker."""

    scheme: Literal["http", "socks5"]
    user: str = Field("", max_length=255)
    password: str = Field("", max_length=255, repr=False)

    def __str__(self) -> str:
        return f"{self.scheme}://{super().__str__()}"

    @classmethod
    def from_url(cls, url: str) -> "Proxy":
        try:
            parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
            scheme = _SCHEMES[parts.scheme]
            if parts.path.strip("/") or parts.query or parts.fragment:
                raise ValueError("a proxy has no path")
            (parts.hostname or "").encode("idna")  # or it would fail only in the thread that dials
            return cls.model_validate(
                {
                    "scheme": scheme,
                    "host": parts.hostname,
                    "port": _USUAL_PORTS[scheme] if parts.port is None else parts.port,
                    "user": unquote(parts.username or ""),
                    "password": unquote(parts.password or ""),
                }
            )
        except (ValueError, KeyError):
            raise Refusal(  # without the URL, which may hold a password
                "A proxy is http://HOST:PORT or socks5://HOST:PORT, with USER:PASSWORD@ before "
                "the host if it needs a login. In a password, write / as %2F, ? as %3F and # as "
                "%23. Nothing changed."
            ) from None

    @classmethod
    def of_environment(cls, to: HostPort) -> "Proxy | None":
        """The one that $https_proxy or $all_proxy names, unless $no_proxy exempts the host."""
        named = getproxies_environment()
        url = named.get("https") or named.get("all")
        if not url or to.is_loopback or proxy_bypass(str(to)):
            return None
        try:
            return cls.from_url(url)
        except Refusal as refusal:
            raise Refusal(
                f"{to} does not answer without a proxy, and the one in $https_proxy or $all_proxy "
                f"cannot be used. {refusal}"
            ) from None

    @classmethod
    def load(cls, path: Path) -> "Proxy | None":
        try:
            return cls.model_validate_json(path.read_bytes()) if os.path.lexists(path) else None
        except ValidationError:
            raise Refusal(f"{path} is damaged. Set it anew: nightfleet agent proxy URL") from None

    def save(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json().encode() + b"\n")

    def for_pysocks(self) -> Json:
        return {
            "proxy_type": socks.HTTP if self.scheme == "http" else socks.SOCKS5,
            "proxy_addr": self.host,
            "proxy_port": self.port,
            "proxy_username": self.user or None,
            "proxy_password": self.password or None,
        }


def dial(to: HostPort, proxy: Proxy | None, timeout: float) -> socket.socket:
    if proxy is None:
        return socket.create_connection((to.host, to.port), timeout)
    tunnel: socket.socket = socks.create_connection(
        (to.host, to.port), timeout, **proxy.for_pysocks()
    )
    return tunnel


def cause_of(error: BaseException | None) -> str:
    """Why a connection failed."""
    if isinstance(error, socks.ProxyConnectionError):
        return f"the proxy does not answer: {cause_of(error.socket_err)}"
    if isinstance(error, socks.ProxyError):
        first_line = str(error.socket_err or error).strip().partition("\n")[0].strip()
        return f"the proxy does not pass it on: {first_line[:100]}"
    if not isinstance(error, ssl.SSLCertVerificationError):
        return str(getattr(error, "strerror", None) or error or "")
    if error.verify_code in (_NOT_YET_VALID, _EXPIRED):
        return f"{error.verify_message} by this machine's clock, which says {time.ctime()}"
    return f"its certificate is not trusted: {error.verify_message}"
