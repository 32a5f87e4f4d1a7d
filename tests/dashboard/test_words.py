"""Every text has its translation, and every cause its next step."""

import re
import shlex
from pathlib import Path

import click
import pytest
from playwright.sync_api import expect

from coordinator.records import Device, Job
from coordinator.rules.phases.verdict import judge_at_home
from coordinator.watching import next_steps
from coordinator.watching.next_steps import NextStep, step_for_device, step_for_night, with_homes
from coordinator.web.language import preferences
from coordinator.web.language.catalogues import catalogue_of
from coordinator.web.language.preferences import ENGLISH, LANGUAGES, Preferences, best_language
from coordinator.web.language.sentences import said
from nightfleet.cli import nightfleet
from tests.dashboard import catalogue

_VALUE = re.compile(r"%\((\w+)\)|\{([0-9])")


def first(text):
    return text if isinstance(text, str) else text[0]


@pytest.mark.parametrize("language", LANGUAGES.keys() - {ENGLISH})
def test_no_text_lacks_its_translation(language):
    known = {(it.context, first(it.id)): it for it in catalogue_of(language) if it.id}
    wanted = {(it.context, first(it.id)) for it in catalogue.english() if it.id}
    done = {key for key, it in known.items() if first(it.string) and not it.fuzzy}
    assert not wanted ^ done, "run, and then translate: python -m tests.dashboard.catalogue"
    for (_, text), message in known.items():
        assert {*_VALUE.findall(first(message.string))} == {*_VALUE.findall(text)}, text
        assert not message.check()


@pytest.mark.parametrize(
    ("accepted", "language"),
    [
        ("zh-CN,zh;q=0.9,en;q=0.8", "zh"),
        ("en-GB,zh;q=0.5", "en"),
        ("de,en;q=0.2,zh-TW;q=0.7", "zh"),
    ],
)
def test_the_browsers_first_wish_that_can_be_met_counts(accepted, language):
    assert best_language(accepted) == language
    assert best_language("fr, zh;q=0, *;q=x") == ENGLISH


@pytest.mark.parametrize(
    ("text", "translated"),
    [
        (
            judge_at_home(["better", "better", "unknown"], "release 7")[1],
            "在它们的候选模型中，2 个优于版本 7，1 个没有留出记录。",
        ),
        ("memory, device: did not answer.", "memory, device：没有应答。"),
        ("Our pump is wet. It is on battery.", "Our pump is wet. 它正在使用电池供电。"),
        ("Round pegs need 3 devices", "Round pegs need 3 devices"),
    ],
)
def test_stored_sentences_are_translated_and_names_and_unknown_ones_are_not(text, translated):
    before = preferences._current.set(Preferences("zh"))
    try:
        assert said(text) == translated
    finally:
        preferences._current.reset(before)


@pytest.mark.slow
def test_on_a_chinese_phone_no_page_has_english_or_is_too_wide_after_any_night(stage, phones):
    stage.have_every_kind_of_night()
    phone = phones(locale="zh-CN")
    names = {"good", "held", "failed", "withdrawn", "east", "north", "west", "admin", "simulated"}
    names |= {
        "toy",
        "fedavg",
        "nightfleet",
        "settings",
        "toml",
        "UTC",
        "CSV",
        "kB",
        "MB",
        "NAME",
        "home",
    }
    paths = ["/devices", "/device?name=north", "/invite", "/job/edit?name=good", "/operators"]
    for job in stage.store.jobs():
        paths += [f"/job?name={job.name}", f"/night?number={stage.store.newest_night(job.name)}"]
    for path in (*paths, "/"):
        phone.goto(path)
        assert phone.evaluate("document.documentElement.scrollWidth") <= 360, path
        phone.evaluate("document.querySelectorAll('code, select').forEach((it) => it.remove())")
        assert {*re.findall("[A-Za-z]{2,}", phone.locator("main").inner_text())} <= names, path

    phone.goto("/device?name=north")
    phone.get_by_role("link", name="English").tap()
    expect(phone.get_by_text("Next step:")).to_be_visible()
    phone.goto("/")
    expect(phone.get_by_role("heading", level=1)).to_have_text("Overview")


@pytest.mark.parametrize(
    ("cause", "advice"),
    [
        ("No device has joined, or none that holds records for the task.", "Invite a device"),
        ("Its window had ended before it could train", "Keep the coordinator running"),
        ("The window ended in round 1. a: missed the deadline.", "longer window"),
        ("Round 2 had answers from 0 of 3 devices and needs 2. a: It met an error.", "Bring back"),
        ("Only 1 devices can take part, and the night needs 2.", "Bring back"),
        ("No device can take part. a: It fits at no ratio", "each device"),
        ("The secure sum of round 2 did not come out", "each device"),
        ("The candidate failed its trial on 2 of 3 devices.", "each device"),
        ("3 devices kept their weights at home. Of their candidates, 3 are worse than x", "import"),
        ("A device sent scores that no records can have.", "import"),
        ("No device had held-out records to score the candidate on.", "more records"),
        ("The candidate's held-out loss is not finite.", "learning rate"),
        ("The coordinator met an error, which its log shows in full: X", "log"),
        ("Compiling did not end in 30 minutes.", "log"),
        ("The coordinator's copy of a.pt is damaged or missing.", "checkpoint"),
        ("The model of toy has nothing to exchange.", "change it"),
        ("The broker passes packets of 9 bytes", "broker's limit"),
        ("The pumps are dry.", "Mend what is named"),
    ],
)
def test_each_cause_of_a_bad_night_has_its_step(cause, advice):
    assert advice in step_for_night(cause).words


@pytest.mark.parametrize(
    ("cause", "advice"),
    [
        ("fell silent in an exchange", "power"),
        ("missed the deadline", "longer deadline"),
        ("was revoked", "Nothing"),
        ("The job needs x, which this agent lacks. Upgrade this device.", "same version"),
        ("Its disk has 3 MB free, and needs 500.", "Free some"),
        ("It fits at no ratio: even at 0.9 it is over its memory budget", "profile"),
        ("Training was stopped at 900 MB of memory, and its profile allows 512.", "profile"),
        ("It is at 85 °C, and trains up to 80.", "has passed"),
        ("It is 09:00 there, outside its window of 22:00-06:00.", "has passed"),
        ("Its owner does not let a read its records for b.", "Ask its owner"),
        ("Too little history: the door records cover fewer than the 7 days", "more records"),
        ("its update was 90 times the usual size", "newest imports"),
        ("it counts in, and the others count out", "differ"),
        ("Training crashed (SIGSEGV). The device's log may say more.", "doctor's report"),
    ],
)
def test_each_cause_of_an_absence_has_its_step(cause, advice):
    assert advice in step_for_device(cause).words


def test_each_step_looks_for_words_that_the_code_still_says():
    spoken = [it for it in catalogue.SPEAKERS if "next_steps" not in it]
    text = "\n".join([*catalogue.sentences_of(spoken), *catalogue.PIECES])
    patterns = [*next_steps.OF_A_DEVICE, *next_steps.OF_A_NIGHT]
    assert [it for each in patterns for it in each.split("|") if not re.search(it, text)] == []


@pytest.mark.parametrize("name", ["a b'; rm", "-x"])
def test_the_command_of_each_step_parses_with_its_names_and_its_home(name):
    job, home = Job(name=name, task="travel", settings={}, method="", rounds=1), Path("/srv/a hub")
    steps = [*vars(next_steps).values(), *next_steps.OF_A_DEVICE.values()]
    steps += next_steps.OF_A_NIGHT.values()
    lines = [
        step.filled_in(home, job, Device(name=name)).command
        for step in steps
        if isinstance(step, NextStep) and step.command.startswith("nightfleet")
    ]
    assert len(lines) > 20
    for line in {*lines, with_homes("nightfleet coordinator operator add NAME", home)}:
        command, words = nightfleet, shlex.split(line)[1:]
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        options, extra, _ = command.make_parser(click.Context(command)).parse_args(words)
        assert not extra, line
        assert (options.get("home") == str(home)) != line.startswith("nightfleet agent"), line
        if name in line.replace("'\"'\"'", "'"):
            assert name in (*options.values(), *options.get("devices", ())), line
