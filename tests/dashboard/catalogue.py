"""Finds every English text of the dashboard.

`python -m tests.dashboard.catalogue` adds the new ones to each language's catalogue, where they
wait for their translation, and drops those that are no longer used.
"""

import ast
import re
from itertools import count
from pathlib import Path

from babel.messages import Catalog
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import write_po

from coordinator.web.language.catalogues import catalogue_of
from coordinator.web.language.preferences import ENGLISH, LANGUAGES
from coordinator.web.language.sentences import CONTEXT

ROOT = Path(__file__).parents[2]
WEB = ROOT / "coordinator/web"

# Whose sentences reach a page as finished English text: a file, or some of its functions and values
SPEAKERS = (
    "coordinator/rules/**/*.py",
    "edge_agent/health/conditions.py",
    "edge_agent/health/reasons.py",
    "edge_agent/training/process.py",
    "edge_agent/training/trainer.py",
    "edge_agent/training/workplace.py",
    "nightfleet_tasks/*/training/terms.py",
    "nightfleet_tasks/*/training/dataset.py Refusal()",
    "nightfleet_tasks/table/task.py agree",
    "edge_agent/home/ledger.py Refusal()",
    "coordinator/actions.py in_words",
    "coordinator/broker/limits.py packet_limit_problem",
    "coordinator/home/database.py device job night",
    "coordinator/jobs/cautions.py",
    "coordinator/jobs/jobs.py",
    "coordinator/members/invites.py withdraw",
    "coordinator/records.py",
    "coordinator/watching/attention.py",
    "coordinator/watching/concerns.py",
    "coordinator/watching/next_steps.py NextStep()",
    "coordinator/web/visitors.py _OUT_OF_DATE OFF_SINCE_RESTORE editor_of",
    "edge_agent/health/bulletin.py FEEDS_FAIL",
    "edge_agent/health/watch.py",
    "edge_agent/serving/releases.py Refusal()",
    "edge_agent/serving/shelf.py notices",
    "edge_agent/training/*.py Refusal()",
    "firmware_profiles/fitting.py why_not _REMEDIES",
    "nightfleet_core/day/choice.py catching_up NAMES",
    "nightfleet_core/methods/update.py find_flaw_in_update",
    "nightfleet_core/models/weights.py find_flaw",
    "nightfleet_core/protocol/names.py",
    "nightfleet_core/workdays.py",
)
# Single words, and phrases that the code puts together from them
PIECES = (
    *("run {0}", "declined", "was left behind", "Combining", "Compiling", "newer", "older"),
    *("behind", "fits", "{0} residents", "{0} stations", "That login {0}"),
    *("better than {0}", "as good as {0}", "worse than {0}", "{0} is {1}", "{0} are {1}"),
    *("{0}, and {1}", "device", "job", "tag"),
    *("memory", "window", "deadline", "uplink", "latency", "allowance"),
)
NOT_SHOWN = re.compile(
    r"too few|next round|cut short|sat out|the restore|It is|, and|(better|worse) than|as good as"
    r"|anomaly .*|nightfleet [a-z].*|tail .*|pragma .*|.*where \w+ = \?.*"
    r"|.* calendar for the region .*"
)


def sentences_of(speakers):
    found = {}
    for pattern, *names in map(str.split, speakers):
        paths = sorted(ROOT.glob(pattern))
        assert paths, f"{pattern} has moved"
        for path in paths:
            nodes = list(_parts_of(ast.parse(path.read_text()), names))
            assert nodes or "*" in pattern, f"{pattern} no longer has {names}"
            found |= {it: None for node in nodes for text in _texts_in(node) for it in _split(text)}
    return [each for each in found if not NOT_SHOWN.fullmatch(each)]


def _parts_of(module, names):
    for node in ast.walk(module) if names else [module]:
        match node:
            case ast.Module() if not names:
                yield node
            case ast.Call(func=ast.Name(id=name)) if f"{name}()" in names:
                yield node
            case (
                ast.FunctionDef(name=name)
                | ast.Assign(targets=[ast.Name(id=name)])
                | ast.AnnAssign(target=ast.Name(id=name))
            ) if name in names:
                yield node


def _texts_in(node):
    """Its strings, with {} for each value. Not those of docstrings, logs, asserts and types."""
    match node:
        case ast.Assert() | ast.Expr(value=ast.Constant()) | ast.arg():
            return
        case ast.Call(func=ast.Attribute(value=ast.Name(id="log"))):
            return
        case ast.Constant(value=str(text)):
            yield text
        case ast.JoinedStr(values=parts):
            yield "".join(each.value if isinstance(each, ast.Constant) else "{}" for each in parts)
            for each in parts:
                if isinstance(each, ast.FormattedValue):
                    yield from _texts_in(each.value)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _texts_in(child)


def _split(text):
    # Values that only a space parts cannot be told apart, and one before a sentence is another.
    text = re.sub(r"^\{\} (?=[A-Z])", "", re.sub(r"\{\}( \{\})+", "{}", text.strip()))
    for sentence in re.split(r"(?<=\.) ", text):
        if " " in sentence and re.search("[a-z]{2}", sentence):
            numbers = count()
            yield re.sub(r"\{\}", lambda _, n=numbers: f"{{{next(n)}}}", sentence.removesuffix("."))


def english():
    """Every text that needs a translation, as a catalogue without any."""
    catalogue = Catalog()
    kinds = [("**.py", "python"), ("**.html", "jinja2.ext:babel_extract")]
    keywords = {"_": None, "marked": None, "translated": None, "ngettext": (1, 2)}
    for _, _, text, *_ in extract_from_dir(WEB, kinds, {"**.html": {"silent": "no"}}, keywords):
        catalogue.add(text)
    for sentence in (*sentences_of(SPEAKERS), *PIECES):
        catalogue.add(sentence, context=CONTEXT)
    return catalogue


def save(language, catalogue):
    """Under the header that it has: Babel's own is full of blanks and dates."""
    path = WEB / "language" / f"{language}.po"
    header = path.read_bytes().partition(b"\n\n")[0]
    with path.open("wb") as file:
        file.write(header + b"\n\n")
        write_po(file, catalogue, 0, no_location=True, omit_header=True, ignore_obsolete=True)


if __name__ == "__main__":
    for language in LANGUAGES.keys() - {ENGLISH}:
        known = catalogue_of(language)
        known.update(english(), no_fuzzy_matching=True, update_creation_date=False)
        save(language, known)
        print(language, "lacks", sum(not message.string for message in known), "translations")
