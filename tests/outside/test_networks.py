"""A coordinator and a site in two network namespaces, with real proxies between them."""

import os
import re
import shlex
import subprocess
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from coordinator.home.authority import Authority
from coordinator.home.settings import new_settings
from coordinator.members import invites
from coordinator.members.accounts import Access
from edge_agent.home.folder import Home as AgentHome
from nightfleet.local_fleet import NIGHTFLEET, LocalFleet
from nightfleet_core.processes import start_child, stop_children
from nightfleet_core.trust import keys
from tests.fleet.doors import write_doors
from tests.fleet.shell import eventually, log_of, night_of, refusal, run
from tests.outside.commands import installed
from tests.outside.test_other_brokers import by_mosquittos_recipe

pytestmark = pytest.mark.slow

# The site has a wire to the gateway's address, and no route to the one that the fleet uses.
SITE, GATEWAY, FLEET = "198.51.100.2", "198.51.100.1", "203.0.113.1"
PASSWORD = "correct horse battery"
GUIDE = Path(__file__).parents[2] / "docs/guides/networks.md"


class Network:
    def __init__(self, folder):
        self.folder, self.children = folder, []
        self.names = [f"nightfleet-{side}-{os.getpid()}" for side in ("hub", "site")]
        without = [f"--unset={name}" for name in os.environ if name.lower().endswith("_proxy")]
        self.at_hub, self.at_site = (
            (installed("ip"), "netns", "exec", name, "env", *without) for name in self.names
        )

    def lay(self):
        hub, site = self.names
        for line in (
            *(f"netns add {name}" for name in self.names),
            f"-n {hub} link add wire type veth peer name wire netns {site}",
            f"-n {hub} address add {GATEWAY}/24 dev wire",
            f"-n {hub} address add {FLEET}/32 dev lo",
            f"-n {site} address add {SITE}/24 dev wire",
            *(f"-n {name} link set {end} up" for name in self.names for end in ("lo", "wire")),
        ):
            if subprocess.run([installed("ip"), *line.split()], capture_output=True).returncode:
                pytest.skip("it needs root, and the right to make network namespaces")

    def serve(self, port, program, *arguments):
        command = [*self.at_hub, installed(program), *arguments]
        self.children.append(start_child(command, self.folder / f"{program}.log"))
        self.wait_for(port)

    def wait_for(self, port):
        asking = [*self.at_hub, installed("ss"), "-Hltn", f"sport = {port}"]
        eventually(lambda: time.sleep(0.2) or subprocess.check_output(asking))

    def clear(self):
        stop_children(self.children)
        for name in self.names:
            subprocess.run([installed("ip"), "netns", "delete", name], capture_output=True)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    network = Network(tmp_path_factory.mktemp("network"))
    try:
        network.lay()
        yield network
    finally:
        network.clear()


@pytest.fixture(scope="module")
def fleet(network):
    fleet = LocalFleet(network.folder)
    settings = new_settings(FLEET, "0.0.0.0", 8471, 8470, "auto")
    hub = fleet.coordinator
    fleet.coordinator = hub.change_settings(settings.with_(fleet=hub.settings.fleet))
    Access(hub.folder).add_operator("admin", "admin", PASSWORD)
    fleet.start_coordinator([*network.at_hub, *NIGHTFLEET])
    try:
        network.wait_for(8471)
        yield fleet
    finally:
        fleet.__exit__()


@pytest.fixture(scope="module")
def browser(network):
    line = shlex.join([*network.at_site, installed("chromium")])
    (launcher := network.folder / "chromium").write_text(f'#!/bin/sh\nexec {line} "$@"\n')
    launcher.chmod(0o755)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=launcher)


def start_nginx(network):
    by_mosquittos_recipe(folder := network.folder / "nginx")
    [server] = re.findall(r"```nginx\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    scratch = "".join(
        f"{kind}_temp_path {folder}/{kind}; "
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ access_log off; "
        f"{scratch}{server.replace('/etc/nginx/tls/dashboard', f'{folder}/server')} }}"
    )
    network.serve(443, "nginx", "-e", "stderr", "-c", folder / "nginx.conf")


@pytest.mark.parametrize("way", ["straight", "through nginx"])
def test_an_operator_on_another_machine_logs_in_under_tls_and_acts(network, fleet, browser, way):
    typed, reached = f"http://{GATEWAY}:8470", f"https://{GATEWAY}:8470"
    if way == "through nginx":
        start_nginx(network)
        typed = reached = f"https://{GATEWAY}"
    with browser.new_context(ignore_https_errors=True) as context:
        context.set_default_timeout(90_000)
        page, wrongs = context.new_page(), []
        page.on("pageerror", wrongs.append)
        page.goto(typed)
        assert page.url.startswith(f"{reached}/login")
        page.on(
            "request", lambda asked: asked.url.startswith(f"{reached}/") or wrongs.append(asked)
        )
        assert page.evaluate("fetch('/metrics').then(answer => answer.status)") == 401

        refused = log_of(fleet.coordinator).count(f"password came from {SITE}")
        for password in ("a wrong one", PASSWORD):
            page.locator("[name=name]").fill("admin")
            page.locator("[name=password]").fill(password)
            with page.expect_navigation():
                page.keyboard.press("Enter")
        assert log_of(fleet.coordinator).count(f"password came from {SITE}") == refused + 1
        assert [each["secure"] for each in context.cookies() if each["httpOnly"]] == [True]

        page.goto(f"{reached}/invite")
        name = page.get_by_label("Name")
        name.fill(way)
        name.press("Enter")
        expect(page.get_by_text("nf1.").first).to_be_visible(timeout=90_000)
        assert not wrongs


def test_sites_behind_an_http_and_a_socks_proxy_join_renew_and_train(network, fleet):
    (settings := network.folder / "tinyproxy.conf").write_text(
        f"Listen {GATEWAY}\nPort 3128\nBasicAuth site sesame\nConnectPort 8470\nConnectPort 8471\n"
    )
    network.serve(3128, "tinyproxy", "-d", "-c", settings)
    network.serve(1080, "microsocks", "-i", GATEWAY, "-p", "1080", "-u", "site", "-P", "sesame")
    hub, at_site = fleet.coordinator, (*network.at_site, *NIGHTFLEET)
    in_a_shell = (*network.at_site, f"https_proxy=http://site:sesame@{GATEWAY}:3128", *NIGHTFLEET)
    ways = {"east": (in_a_shell,), "west": (at_site, "--proxy", f"socks5://site:sesame@{GATEWAY}")}
    for name, (program, *proxy) in ways.items():
        home, invite = ("--home", network.folder / name), invites.invite(hub, name, time.time())
        join = "agent", "join", invite.as_text(), "--profile", "generic", *home
        assert "unreachable" in refusal(*join, program=at_site)
        wrong = f"{'socks5' if proxy else 'http'}://site:shut@{GATEWAY}:{1080 if proxy else 3128}"
        assert "the proxy does not pass it on" in refusal(*join, "--proxy", wrong, program=at_site)
        assert "dials out through" in run(*join, *proxy, program=program)
        run("agent", "ingest", "travel", write_doors(network.folder / "doors.csv", name), *home)
        assert "through the proxy" in run("agent", "doctor", *home, program=at_site)

        fleet.agents[name] = agent = AgentHome.open(network.folder / name)
        key = keys.load_key(agent.credentials.key).public_key()
        expired = Authority(hub.credentials).for_device(key, time.time() - 200 * 86_400)
        agent.credentials.certificate.write_text(expired)
        fleet.start_agent(name, at_site)  # as a service is: with none of the shell's variables

    fleet.wait_until_connected()
    night = night_of(fleet, quorum=1)
    assert (night.state, len(night.took_part)) == ("released", 2)
    for agent in fleet.agents.values():
        assert "Renewed the certificate" in log_of(agent)
        assert "sesame" not in log_of(agent)
