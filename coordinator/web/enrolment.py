"""The routes that devices use. They need an invite or a certificate, and no login."""

import logging
import time

from fastapi import APIRouter, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import ValidationError

from coordinator.home import Home
from coordinator.invites import redeem
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.enrolment import ENROL_PATH, MAX_ENROLMENT_BYTES, Admission, Invite

log = logging.getLogger(__name__)


def routes(home: Home) -> APIRouter:
    router = APIRouter()

    @router.post(ENROL_PATH)
    async def enrol(request: Request) -> Admission:
        invite = await _read_invite(request)
        try:
            await run_in_threadpool(lambda: redeem(home.store(), invite, time.time()))
        except Refusal as refusal:
            raise HTTPException(403, str(refusal)) from refusal
        log.info("%s joined the fleet.", invite.name)
        return Admission(fleet=home.settings.fleet, broker=home.settings.mqtt)

    return router


async def _read_invite(request: Request) -> Invite:
    body = b""
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_ENROLMENT_BYTES:
            raise HTTPException(413, f"an invite has at most {MAX_ENROLMENT_BYTES} bytes")
    try:
        return Invite.model_validate_json(body)
    except ValidationError as error:
        raise HTTPException(400, "that is not an invite") from error
