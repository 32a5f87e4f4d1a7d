"""Notices to chat programs and by mail, against stand-ins that answer as those services do."""

import base64
import hmac
import json
import socket
import threading
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from apprise.plugins.dingtalk import NotifyDingTalk
from apprise.plugins.wecombot import NotifyWeComBot
from requests.adapters import HTTPAdapter

from coordinator.watching import delivery
from coordinator.watching.concerns import Concern
from coordinator.watching.delivery import post
from nightfleet_core.errors import Refusal
from tests.outside.relays import Relay

TOKEN, TEXT = "0123456789abcdef0123", "东门 has been silent for 6 hours."
TEAMS = (
    f"https://prod-1.westus.logic.azure.com:443/workflows/{TOKEN}/triggers/manual/paths/invoke"
    f"?api-version=2016-06-01&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig={TOKEN}"
)
NO_ROBOT = 200, {"errcode": 310000, "errmsg": f"keywords not in content, {TOKEN}"}

# An address as its user has it; where the service looks for the text; its yes; and its no.
SERVICES = {
    "DingTalk": (
        f"https://oapi.dingtalk.com/robot/send?access_token={TOKEN}",
        lambda body: body["msgtype"] == "text" and body["text"]["content"],
        *((200, {"errcode": 0, "errmsg": "ok"}), NO_ROBOT),
    ),
    "WeCom": (
        f"https://qyapi.weixin.qq.com/cgi-bin/webhook/send?key={TOKEN}",
        lambda body: body["msgtype"] == "text" and body["text"]["content"],
        *((200, {"errcode": 0, "errmsg": "ok"}), NO_ROBOT),
    ),
    "Feishu": (
        f"https://open.feishu.cn/open-apis/bot/v2/hook/{TOKEN}",
        lambda body: body["msg_type"] == "text" and body["content"]["text"],
        *((200, {"code": 0, "msg": "success"}), (200, {"code": 19024, "msg": "Key Words"})),
    ),
    "Discord": (
        f"https://discord.com/api/webhooks/123456/{TOKEN}",
        lambda body: body["content"],
        *((204, ""), (404, {"message": "Unknown Webhook", "code": 10015})),
    ),
    "Slack": (
        f"slack://T0000000/B0000000/{TOKEN}",
        lambda body: body["attachments"][0]["text"],
        *((200, "ok"), (403, "invalid_token")),
    ),
    "Teams": (
        TEAMS,
        lambda body: body["attachments"][0]["content"]["body"][-1]["text"].replace("\\", ""),
        *((202, ""), (401, {"error": {"code": "AuthorizationFailed"}})),
    ),
}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.heard.append((self.path, body))
        status, reply = self.server.answer
        self.send_response(status)
        for name, value in self.server.more_headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def service(monkeypatch):
    """Every service's address leads here, and no other host can be reached."""
    look_up, send = socket.getaddrinfo, HTTPAdapter.send

    def only_here(host, *rest, **named):
        assert host == "127.0.0.1"
        return look_up(host, *rest, **named)

    def redirected(adapter, request, **named):
        request.url = server.url + request.path_url
        return send(adapter, request, **named | {"proxies": {}})

    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url, server.heard = f"http://127.0.0.1:{server.server_port}", []
        server.answer, server.more_headers = (200, ""), []
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(socket, "getaddrinfo", only_here)
        monkeypatch.setattr(HTTPAdapter, "send", redirected)
        for robot in (NotifyDingTalk, NotifyWeComBot):
            path = robot.notify_url.partition(".com")[2]
            monkeypatch.setattr(robot, "notify_url", server.url + path)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("name", SERVICES)
def test_a_chat_program_gets_its_own_form_and_its_refusal_is_a_failure(service, name, caplog):
    url, text_in, service.answer, no = SERVICES[name]
    post(url, f"{TEXT} <!channel> @everyone")
    [(path, body)] = service.heard
    assert TOKEN in path
    assert TEXT in text_in(body)
    assert not {"<", "@"} & {*text_in(body)}

    service.answer = no
    with pytest.raises(Refusal, match="did not take") as refused:
        post(url, TEXT)
    assert TOKEN not in str(refused.value) + caplog.text


def test_dingtalk_gets_its_signature_and_wecom_no_more_than_it_takes(service):
    post(f"dingtalk://SEC{TOKEN}@{TOKEN}", TEXT)
    post(f"wecombot://{TOKEN}", "门" * 2000)
    (signed, _), (_, long) = service.heard
    query, secret = parse_qs(urlsplit(signed).query), f"SEC{TOKEN}"
    digest = hmac.digest(secret.encode(), f"{query['timestamp'][0]}\n{secret}".encode(), "sha256")
    assert query["sign"] == [base64.b64encode(digest).decode()]
    assert 2000 < len(long["text"]["content"].encode()) <= 2048


@pytest.mark.parametrize(
    ("reply", "is_taken"),
    [
        *((each, True) for each in ("", "ok", "<html>", [1], {"errcode": 0}, {"code": 200})),
        *((each, True) for each in ({"ok": True, "error": None}, {"code": "ok"})),
        *((each, False) for each in (NO_ROBOT[1], {"code": 19001}, {"errcode": "-1"})),
        *((each, False) for each in ({"ok": False}, {"error": "no room"}, {"success": False})),
    ],
)
def test_a_plain_webhook_keeps_its_form_and_a_refusal_in_its_reply_counts(service, reply, is_taken):
    service.answer, concern = (200, reply), Concern(kind="silent", subject="a", since="", text="b")
    url = f"{service.url}/hooks/{TOKEN}"
    if is_taken:
        post(url, "a <b>", [concern])
    else:
        with pytest.raises(Refusal, match="it answered") as refused:
            post(url, "a <b>", [concern])
        assert TOKEN not in str(refused.value)
    assert service.heard[0][1] == {"text": "a &lt;b&gt;", "concerns": [concern.model_dump()]}


def test_an_https_address_that_apprise_cannot_read_stays_a_plain_webhook(monkeypatch):
    posted = []
    monkeypatch.setattr(delivery, "_post_json", lambda *given: posted.append(given))
    post(url := f"https://discord.com/api/webhooks/123456/{TOKEN}/slack", TEXT)
    assert posted == [(url, {"text": TEXT, "concerns": []})]


def test_no_library_logs_the_address_when_a_reply_is_malformed(service, caplog):
    service.answer, service.more_headers = (200, "ok"), [("not a name", "")]
    post(SERVICES["Slack"][0], TEXT)
    assert TOKEN not in caplog.text


@pytest.mark.parametrize(("written", "password"), [("s3same", "s3same"), ("a%40b!c+d", "a@b!c+d")])
def test_a_refusal_quotes_no_password_however_short(written, password):
    refusal = delivery._not_taken(f"mailtos://ops:{written}@hub", f"{password} {written} fail")
    assert str(refusal).endswith(": ... ... fail.")


class MailServer(Relay):
    mails, verdict = (), b"250 taken"

    def serve(self, near):
        with near, near.makefile("rb") as lines:
            near.sendall(b"220 here\r\n")
            for line in lines:
                if line.upper().startswith(b"DATA"):
                    near.sendall(b"354 go on\r\n")
                    data = b"".join(iter(lines.readline, b".\r\n"))
                    self.mails += (message_from_bytes(data, policy=policy.default),)
                    near.sendall(self.verdict + b"\r\n")
                else:
                    near.sendall(b"250 ok\r\n")


def test_a_mail_address_is_kept_only_once_a_mail_has_been_taken(hub, command):
    with MailServer() as server:
        url = f"mailto://127.0.0.1:{server.port}?from=hub@example.org&to=ops@example.org"
        server.verdict = b"554 spam"
        with pytest.raises(Refusal, match="did not take"):
            command("webhook", url)
        with pytest.raises(Refusal, match="Apprise"):
            command("webhook", "nosuch://thing")
        assert hub.watching().url is None

        server.verdict = b"250 taken"
        assert command("webhook", url)["on"]
        post(hub.watching().url, TEXT)
    mail = server.mails[-1]
    assert (mail["To"], mail["Subject"]) == ("ops@example.org", "nightfleet")
    assert TEXT in mail.get_body(("plain",)).get_content()
