"""The routes that devices use. They need an invite or a key, and no login."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fastapi import APIRouter, Request, Response

from coordinator.home import audit
from coordinator.home.authority import succession_in
from coordinator.home.folder import Home
from coordinator.members import carrying, lockers, members
from coordinator.web.visitors import turned_away
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol import enrolment
from nightfleet_core.protocol.enrolment import Admission, Enrolment, Renewal
from nightfleet_core.protocol.lockers import LOCKER_PATH, Contents, Deposit
from nightfleet_core.protocol.removals import REMOVALS_PATH, Carrying, Listing

log = logging.getLogger(__name__)


def routes(home: Home) -> APIRouter:
    router = APIRouter(tags=["for agents"])

    @contextmanager
    def turning_away(request: Request) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            raise turned_away(request, 403, str(refusal)) from refusal

    @router.get(enrolment.AUTHORITY_PATH)
    def authority() -> Response:
        """The certificate of the fleet's authority."""
        return Response(home.credentials.authority.read_bytes(), media_type="text/plain")

    @router.get(enrolment.SUCCESSION_PATH)
    def succession() -> Response:
        """Each later authority's certificate, signed by the one before it."""
        text = succession_in(home.credentials.folder).model_dump_json()
        return Response(text, media_type="application/json")

    @router.post(enrolment.ENROL_PATH)
    def enrol(asked: Enrolment, request: Request) -> Admission:
        """A certificate, for an invite."""
        with turning_away(request):
            admission = members.enrol(home, asked, time.time())
        log.info("%s joined the fleet.", admission.name)
        where = request.client and request.client.host
        audit.record(
            home.folder, "enrolled", admission.name, f"{asked.invite.name} (invite), from {where}"
        )
        return admission

    @router.post(enrolment.RENEW_PATH)
    def renew(asked: Renewal, request: Request) -> Admission:
        """A new certificate, for a key that is in force."""
        with turning_away(request):
            return members.renew(home, asked, time.time())

    @router.post(REMOVALS_PATH)
    def removals(asked: Carrying, request: Request) -> Listing:
        """The sealed list of removals, which devices bring back after a restore."""
        with turning_away(request):
            return carrying.answer(home, asked, time.time())

    @router.post(LOCKER_PATH)
    def locker(asked: Deposit, request: Request) -> Contents:
        """A device's sealed list of forgotten households, which it fetches after a restore."""
        with turning_away(request):
            return lockers.answer(home, asked)

    return router
