"""Who did what, and who is logged in."""

from fastapi import APIRouter, Response

from coordinator.home import audit
from coordinator.members.accounts import Access
from coordinator.web.api import Number
from coordinator.web.figures import MAX_ROWS
from coordinator.web.rendering import render
from coordinator.web.visitors import Reader

router = APIRouter(include_in_schema=False)


@router.get("/audit")
def show_audit(visitor: Reader, before: Number = 0, find: str = "", did: str = "") -> Response:
    folder = visitor.home.folder
    return render(
        "audit.html",
        visitor=visitor,
        entries=audit.entries(folder, MAX_ROWS, before, find.strip(), did),
        actions=audit.actions(folder),
        find=find,
        did=did,
    )


@router.get("/operators")
def show_operators(visitor: Reader) -> Response:
    access = Access(visitor.home.folder)
    return render(
        "operators.html",
        visitor=visitor,
        operators=access.accounts("operator"),
        sessions=access.logged_in(),
    )
