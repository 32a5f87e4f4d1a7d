"""A site that reaches its fleet only through a proxy. Real ones are in test_networks.py."""

import json
import socket

import pytest

from coordinator.broker.supervisor import Broker
from coordinator.home.folder import Home as CoordinatorHome
from coordinator.home.settings import new_settings
from edge_agent.health.doctor import network
from edge_agent.home.folder import Home
from edge_agent.uplink.renewal import ask_for_certificate
from edge_agent.uplink.sealed_mqtt import SealedMqtt
from nightfleet.local_fleet import free_ports
from nightfleet_core.dialling import Proxy
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.addresses import HostPort
from tests.fleet.shell import eventually
from tests.outside.commands import here
from tests.outside.relays import Tunnel

NO_PROXIES = dict.fromkeys(
    name for kind in ("https", "all", "no") for name in (f"{kind}_proxy", f"{kind.upper()}_PROXY")
)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Only the proxy knows its name."""

    def look_up(host, *rest, usual=socket.getaddrinfo, **named):
        if host != "127.0.0.1":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return usual(host, *rest, **named)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    settings = new_settings("hub.invalid", None, *free_ports(2), "auto")
    return CoordinatorHome.create(tmp_path / "hub", settings)


@pytest.fixture
def join(listening, command, tmp_path):
    words = "agent", "join", command("invite", "east")["invite"], "--profile", "generic"

    def run(*more, piped=None, **variables):
        here(*words, "--home", tmp_path / "east", *more, piped=piped, **NO_PROXIES | variables)
        return Home.open(tmp_path / "east")

    return run


def test_a_device_joins_renews_and_connects_through_the_shells_proxy_and_keeps_it(join, hub):
    with Tunnel() as proxy, Broker(hub):
        with pytest.raises(Refusal, match="Behind a proxy, add --proxy"):
            join(https_proxy=proxy.url, no_proxy=".invalid")
        east = join(https_proxy=proxy.url)
        assert east.credentials.proxy_file.stat().st_mode & 0o777 == 0o600

        assert ask_for_certificate(east).name == "east"
        findings = network.examine(east)
        assert [each.check for each in findings if not each.passed] == []
        assert {"proxy's port", "broker's login"} <= {each.check for each in findings}
        assert "ss/word" not in str(findings) + here("agent", "proxy", "--home", east.folder)
        assert {*proxy.passed} == {str(hub.settings.http), str(hub.settings.mqtt)}
    assert [each.check for each in network.examine(east) if not each.passed] == ["proxy's port"]


def test_a_proxy_that_does_not_work_is_refused_and_a_running_agent_follows_one_that_does(join, hub):
    with Tunnel() as first, Tunnel() as second, Broker(hub):
        wrong = second.url.replace("site:", "sight:")
        with pytest.raises(Refusal, match=r"407.*invite still holds"):
            join("--proxy", wrong)
        home = "--home", (east := join("--proxy", "-", piped=first.url)).folder
        for change, cause in {wrong: "407", "--off": "without a proxy"}.items():
            with pytest.raises(Refusal, match=cause):
                here("agent", "proxy", change, *home)
        assert east.credentials.proxy().port == first.port

        with SealedMqtt(east, on_packet=print, on_ready=lambda: None) as link:
            eventually(lambda: link.is_up)
            here("agent", "proxy", second.url, *home)
            link.tick(None)
            eventually(lambda: link.is_up and str(hub.settings.mqtt) in second.passed)
    turned_off = here("agent", "proxy", "--off", "--anyway", "--json", *home)
    assert json.loads(turned_off) == {"proxy": None}


@pytest.mark.parametrize(
    ("url", "read"),
    {
        "proxy:3128": "http://proxy:3128",
        " HTTP://a:b@Proxy:8080/\n": "http://proxy:8080",
        "socks5h://[::1]": "socks5://[::1]:1080",
    }.items(),
)
def test_a_proxy_is_read_as_people_write_it(url, read):
    assert str(Proxy.from_url(url)) == read


@pytest.mark.parametrize(
    "url",
    [
        *("https://a:sesame@p:1", "http://a:sesame/1@p:1", "http://a:1#sesame@p", "p:0", "http://"),
        "http://a:sesame@proxy..example.org:1",
    ],
)
def test_another_is_refused_without_its_password(url):
    with pytest.raises(Refusal, match="socks5://HOST:PORT") as refused:
        Proxy.from_url(url)
    assert "sesame" not in str(refused.value)


def test_the_shells_proxy_is_never_for_this_machine(monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "")
    assert Proxy.of_environment(HostPort(host="localhost", port=1)) is None
    assert Proxy.of_environment(HostPort(host="hub.invalid", port=1)).port == 9


def test_a_shells_proxy_of_another_kind_is_named_as_the_cause(monkeypatch):
    monkeypatch.setenv("https_proxy", "socks4://a:sesame@127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(Refusal, match=r"hub.invalid:1 does not answer.*\$https_proxy") as refused:
        Proxy.of_environment(HostPort(host="hub.invalid", port=1))
    assert "sesame" not in str(refused.value)
