"""What every request passes first: TLS from afar, a bounded body, and the headers of its answer."""

import ipaddress
from collections.abc import Awaitable, Callable

from fastapi import Request, Response
from fastapi.responses import JSONResponse, RedirectResponse

MAX_BODY_BYTES = 8192

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self' 'unsafe-inline'; "
    "script-src 'self'; connect-src 'self'; img-src data:; form-action 'self'; "
    "frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_from_this_machine(request: Request) -> bool:
    try:
        address = ipaddress.ip_address(request.client.host if request.client else "")
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


async def gate(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
    length = request.headers.get("Content-Length", "0")
    response: Response | None = None
    if (
        request.url.scheme != "https"
        and not is_from_this_machine(request)
        and request.url.path != "/healthz"
    ):
        response = RedirectResponse(request.url.replace(scheme="https"), 308)
    elif "Transfer-Encoding" in request.headers or len(length) > 9 or int(length) > MAX_BODY_BYTES:
        detail = f"A body has at most {MAX_BODY_BYTES} bytes, and states its length."
        response = JSONResponse({"detail": detail}, 413)
    answered = response or await answer(request)
    answered.headers.update(_HEADERS)
    return answered
