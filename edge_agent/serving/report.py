"""`agent report`: the one page that may show individuals, because it is made where they live."""

from pathlib import Path

from edge_agent.home.folder import Home
from edge_agent.serving.releases import Installed
from edge_agent.serving.scorecard import day_sections
from edge_agent.serving.scorekeeper import Scorekeeper
from edge_agent.serving.shelf import NothingServed, Shelf
from nightfleet_core.day.choice import NAMES
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import make_task
from nightfleet_core.reports.elements import Element, Headlines, Section, Text
from nightfleet_core.reports.html import render
from nightfleet_core.storage.blobs import write_atomically


def write_report(home: Home, path: Path, job: str | None) -> Path:
    if not (holdings := home.holdings()):
        raise Refusal("This device has no records to draw: nightfleet agent ingest TASK FILE")
    shelf = Shelf(home)
    sections = day_sections(home, Scorekeeper(home, shelf), list(holdings))
    for name in holdings:
        try:
            installed = shelf.choose(name, job)
            task, served = installed.task, installed.served
        except NothingServed:
            task, served = make_task(name, {}), None
        if served is not None:
            sections.append(_choice_of(installed))
        with home.records(task) as db:
            sections += task.device_report(db, served)
    page = render(
        home.identity.name,
        "Made on this device, from its own records.",
        sections,
        notice="This page shows private records. Keep it on this device.",
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, page.encode())
    return path


def _choice_of(installed: Installed) -> Section:
    (model, why), compared = installed.choice, installed.comparison
    parts: list[Element] = [Text(f"It answers with {NAMES[model]}. {why}")]
    if compared is not None:
        losses = compared.losses.items()
        parts.append(Headlines({f"Loss of {NAMES[name]}": f"{its:.4g}" for name, its in losses}))
        parts += [Text(gain)] if (gain := compared.gain_in_words()) else []
    return Section(f"What it serves for {installed.brief.job}", parts)
