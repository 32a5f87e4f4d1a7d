"""Who did what."""

from fastapi import Response

from coordinator.home.audit import entries
from coordinator.watching.views import moment
from coordinator.web.pages.frame import page
from coordinator.web.pages.parts import MAX_ROWS, link, records, when
from coordinator.web.visitors import Visitor
from nightfleet_core.reports.markup import tag


def draw(visitor: Visitor, before: int) -> Response:
    found = entries(visitor.home.folder, MAX_ROWS, before)
    rows = [(when(moment(each.at)), each.who, each.action, each.subject) for each in found]
    shown = [
        records(("When", "Who", "Did", "What"), rows)
        if rows
        else tag("p", "Nothing is recorded.", class_="card")
    ]
    if len(found) == MAX_ROWS:
        shown.append(tag("p", link("Older", "/audit", before=found[-1].number)))
    return page(visitor, "Audit", "Audit log", shown)
