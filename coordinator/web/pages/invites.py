"""Making, showing and withdrawing invites."""

import threading
import time
import unicodedata

from fastapi import APIRouter, Response

from coordinator.members import invites
from coordinator.web.language.catalogues import _
from coordinator.web.pages.tag_lists import read_tags
from coordinator.web.rendering import go_to, render
from coordinator.web.visitors import Admin, Editor, Fields, Visitor, number_in
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.enrolment import Invite

MAX_REMEMBERED = 500


def routes() -> APIRouter:
    router, one_at_a_time = APIRouter(include_in_schema=False), threading.Lock()
    # Only a hash of an invite is stored. So that a page can be loaded again, the invite itself
    # stays in memory, for the account that made it.
    remembered: dict[tuple[str, str], Invite] = {}

    def recall(visitor: Visitor, name: str) -> Invite | None:
        made = remembered.get((str(visitor.account), name))
        return made if made and invites.is_open(visitor.home.store(), made, time.time()) else None

    @router.get("/invite")
    def show_invite(visitor: Editor, name: str = "") -> Response:
        if not name:
            return render("invite_form.html", visitor=visitor, fields={}, problem="")
        store, made = visitor.home.store(), recall(visitor, name)
        return render(
            "invite.html",
            visitor=visitor,
            refresh=3,
            name=name,
            invite=_open_invite(visitor, name),
            text=made and made.as_text(),
            former_tags=store.tags_of(name),
            has_joined=invites.has_let_in(store, name),
        )

    @router.post("/invite")
    def invite(visitor: Admin, fields: Fields) -> Response:
        name = unicodedata.normalize("NFC", fields.get("name", "")).strip()
        with one_at_a_time:
            # A new one would void an open one, which may be on its way to the device.
            if _open_invite(visitor, name) is None:
                try:
                    remembered[str(visitor.account), name] = _make(visitor, name, fields)
                except Refusal as refusal:
                    values = {"visitor": visitor, "fields": fields, "problem": str(refusal)}
                    return render("invite_form.html", 400, **values)
                for oldest in list(remembered)[:-MAX_REMEMBERED]:
                    del remembered[oldest]
        return go_to("/invite", name=name)

    @router.post("/withdraw")
    def withdraw(visitor: Admin, fields: Fields) -> Response:
        visitor.actions.withdraw(fields.get("name", ""))
        return go_to("/devices")

    return router


def _make(visitor: Visitor, name: str, fields: dict[str, str]) -> Invite:
    count, replace = number_in(fields, "count") if "count" in fields else 1, "replace" in fields
    if not 1 <= count <= invites.MAX_COUNT:
        raise Refusal(_("An invite is for 1 to %(most)d devices.", most=invites.MAX_COUNT))
    if count == 1 and not replace and invites.address_in_force(visitor.home.store(), name):
        raise Refusal(_("A device has that name. Choose another, or press Replace on its page."))
    tags = read_tags(fields.get("tags", ""))
    batch = count if count > 1 else None
    return Invite.from_text(visitor.actions.invite(name, batch, tags=tags, replace=replace))


def _open_invite(visitor: Visitor, name: str) -> invites.OpenInvite | None:
    found = invites.open_invites(visitor.home.store(), time.time())
    return next((each for each in found if each.name == name), None)
