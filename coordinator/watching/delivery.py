"""Delivers a notice: as JSON to a plain webhook, or through Apprise to a chat or by mail."""

import json
import logging
import re
from collections.abc import Sequence
from http.client import HTTPException
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from coordinator.watching.concerns import Concern
from nightfleet_core.dialling import cause_of
from nightfleet_core.errors import Refusal
from nightfleet_core.values import Json

if TYPE_CHECKING:
    from apprise import NotifyBase

WAIT_SECONDS = 15
MAX_REPLY_BYTES = 64 * 1024

# The addresses that these programs hand out are https too, but they refuse the plain form.
_READ_BY_APPRISE = re.compile(
    r"qyapi\.weixin\.qq\.com|open\.larksuite\.com|discord(app)?\.com|chat\.googleapis\.com"
    r"|.+\.logic\.azure\.com|.+\.powerplatform\.com"
)
_REWRITTEN = {
    r"https://oapi\.dingtalk\.com/robot/send\?access_token=(\w+)": r"dingtalk://\1",
    r"https://open\.feishu\.cn/open-apis/bot/v2/hook/([\w-]+)/?": r"feishu://\1",
}
# Or a name such as <!channel> or @everyone would call a whole team at night.
_NO_MARKUP = str.maketrans({"<": "＜", ">": "＞", "@": "＠"})


def post(url: str, text: str, found: Sequence[Concern] = ()) -> None:
    """Raises unless the other end has taken it. The URL is a secret, and no error names it."""
    if (service := _service_of(url)) is None:
        plain = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        _post_json(url, {"text": plain, "concerns": [each.model_dump() for each in found]})
    else:
        _notify(service, url, text.translate(_NO_MARKUP))


def _service_of(url: str) -> "NotifyBase | None":
    for address, for_apprise in _REWRITTEN.items():
        if match := re.fullmatch(address, url):
            url = match.expand(for_apprise)
    is_web = url.startswith(("http://", "https://"))
    if is_web and not _READ_BY_APPRISE.fullmatch(_parts_of(url).hostname or ""):
        return None
    from apprise import Apprise, AppriseAsset  # only now, since it loads some 200 services

    # Their lines may hold the URL. Apprise's own are still read, for the cause of a failure.
    logging.getLogger("apprise").propagate = False
    logging.getLogger("urllib3").setLevel(logging.CRITICAL)
    nameplate = AppriseAsset(
        app_id="nightfleet", app_desc="nightfleet", image_url_mask="", async_mode=False
    )
    # Those hosts have addresses for the plain form too, such as Discord's that ends in /slack.
    if (service := Apprise.instantiate(url, nameplate)) is None and not is_web:
        raise Refusal(
            "That URL is neither a webhook's nor one that Apprise can read, and nothing changed. "
            "Give the whole https:// address that the service shows, or one such as "
            "dingtalk://SECRET@TOKEN or mailtos://USER:PASSWORD@HOST?to=ADDRESS."
        )
    return service


def _parts_of(url: str) -> SplitResult:
    try:
        return urlsplit(url)
    except ValueError:
        return urlsplit("")


def _notify(service: "NotifyBase", url: str, text: str) -> None:
    from apprise import Apprise, NotifyFormat
    from apprise.plugins.dingtalk import NotifyDingTalk
    from apprise.plugins.wecombot import NotifyWeComBot

    # These two refuse a message with status 200 and an `errcode`, and Apprise does not look.
    if isinstance(service, NotifyDingTalk):
        url = service.notify_url.format(token=service.token)
        if service.secret:
            url += "&timestamp={}&sign={}".format(*service.get_signature())  # type: ignore[no-untyped-call]
        _post_json(url, _robots_text(service, text) | {"at": {"atMobiles": service.targets}})
    elif isinstance(service, NotifyWeComBot):
        _post_json(service.api_url, _robots_text(service, text))
    elif not (sent := Apprise(service).notify(text, "nightfleet", body_format=NotifyFormat.TEXT)):
        cause = next((entry.message for entry in sent.logs()), "it gave no cause")
        raise _not_taken(url, cause)


def _robots_text(service: "NotifyBase", text: str) -> Json:
    """It begins with our name, which can so be the keyword that a DingTalk robot asks for."""
    whole = f"nightfleet\n{text}".encode()
    cut = whole if len(whole) <= service.body_maxlen else whole[: service.body_maxlen - 3] + b"..."
    return {"msgtype": "text", "text": {"content": cut.decode(errors="ignore")}}


def _post_json(url: str, body: Json) -> None:
    try:
        request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
        with build_opener(_NoRedirects).open(request, timeout=WAIT_SECONDS) as response:
            reply = response.read(MAX_REPLY_BYTES)
    except (OSError, HTTPException, ValueError) as error:
        reason = getattr(error, "reason", None) or type(error).__name__
        raise _not_taken(
            url, cause_of(reason) if isinstance(reason, OSError) else reason
        ) from error
    if words := _refusal_in(reply):
        raise _not_taken(url, f"it answered {words}")


def _refusal_in(reply: bytes) -> str | None:
    """Many services answer a refusal with status 200, and say it only in their JSON."""
    try:
        fields = dict(json.loads(reply))
    except (ValueError, TypeError, RecursionError):
        return None
    codes = (str(fields.get(name) or 0) for name in ("errcode", "code", "StatusCode"))
    # Some put the HTTP status there, and some a word such as "ok".
    has_bad_code = any(re.fullmatch(r"(?!0+$|20\d$)-?\d+", code) for code in codes)
    says_no = fields.get("ok") is False or fields.get("success") is False or fields.get("error")
    is_refused = has_bad_code or says_no or fields.get("status") in ("error", "failed")
    return json.dumps(fields, ensure_ascii=False) if is_refused else None


def _not_taken(url: str, cause: str) -> Refusal:
    """A service may quote the token or the password that it refuses."""
    secrets = re.findall(r"[\w-]{8,}", unquote(url.partition("://")[2]))
    if password := _parts_of(url).password:
        secrets += password, unquote(password)
    for secret in sorted(secrets, key=len, reverse=True):
        cause = cause.replace(secret, "...")
    return Refusal(f"The webhook did not take the message: {cause[:300].rstrip('.')}.")


class _NoRedirects(HTTPRedirectHandler):
    """urllib would follow one with a GET, and so lose the message."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None
