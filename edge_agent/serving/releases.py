"""Installs a release: joins its files with the device's private state, checks it and stores it."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from zoneinfo import ZoneInfo

import numpy as np

from edge_agent.health.reasons import reason_for
from edge_agent.home.database import Store
from edge_agent.rules import Serving
from nightfleet_core.day.choice import (
    NAMES,
    Choice,
    Comparison,
    Fallback,
    Model,
    choice_of,
    constant_rule,
    valid_under,
)
from nightfleet_core.errors import Refusal
from nightfleet_core.models.graphs import Layout
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.pruning import mask_to_serve, prune
from nightfleet_core.models.runtime import Run, Session
from nightfleet_core.models.served import Rule, Served
from nightfleet_core.models.unshared import with_unshared
from nightfleet_core.models.weights import find_flaw, loader, unpack
from nightfleet_core.plugins import AnyTask, find_method, find_task, make_task
from nightfleet_core.protocol.messages import ABILITIES, Brief, Plan, Serve, Withdraw
from nightfleet_core.storage.blobs import Blobs
from nightfleet_core.values import Arrays

_TIMINGS, _MOST_TIMING_MS = 7, 300


@dataclass(frozen=True)
class Installed:
    """A release as this device serves it, with the task that answers its questions."""

    brief: Brief
    task: AnyTask
    served: Served
    order: Serve
    choice: Choice
    fallback: Fallback | None = None
    fleet_only: bool = False

    def today(self) -> date:
        return self.now().date()

    def now(self) -> datetime:
        return now_for(self.brief, self.task)

    @property
    def comparison(self) -> Comparison | None:
        return Comparison.of(self.served.as_released.private.comparison)

    @property
    def rule(self) -> Rule | None:
        """The simple rule, if this task can serve it."""
        outputs = self.comparison.rule_outputs if self.comparison else {}
        return self.task.simple_rule(self.served.terms) or constant_rule(outputs)

    @property
    def summarises(self) -> bool:
        """Whatever it serves itself: its peers' model counts on it, and so do the floors."""
        return find_method(self.brief.method).exchanges and not self.order.at_home

    @property
    def exchanges(self) -> bool:
        return self.why_alone is None

    @property
    def why_alone(self) -> str | None:
        if not find_method(self.brief.method).exchanges:
            return f"the method {self.brief.method} does not exchange"
        if self.order.at_home:
            return "its model is its own, since too few devices can share one"
        return None if self.choice.model == "fleet" else f"it serves {NAMES[self.choice.model]}"


def now_for(brief: Brief, task: AnyTask) -> datetime:
    """In the zone that the operator named for the job, or else in the device's own.

    A device that is left on UTC goes by the zone in which the job is scheduled.
    """
    own = datetime.now().astimezone()
    zone = task.settings.timezone or (own.tzname() == "UTC" and brief.timezone)
    return own.astimezone(ZoneInfo(zone)) if zone else own


def change_release(
    order: Serve | Withdraw,
    store: Store,
    blobs: Blobs,
    check: Callable[[Serve], None],
    publish: Callable[[str, Installed | None], None] = lambda job, installed: None,
) -> Serving:
    """`publish` is given each job's model when it starts to be served, and None at its end."""
    release = order.release if isinstance(order, Serve) else None
    try:
        if isinstance(order, Serve):
            check(order)
            installed = stored_release(order, blobs, store)
            blobs.flush(order.blobs())
            store.serve(order, installed.served.as_released.private)
            publish(order.job, installed)
        else:
            store.withdraw(order.job)
            publish(order.job, None)
    except Exception as error:
        return Serving(order.job, release, reason_for(error))
    return Serving(order.job, release)


def task_of(brief: Brief) -> AnyTask:
    if unknown := sorted(set(brief.needs) - ABILITIES):
        raise Refusal(f"The job needs {unknown[0]}, which this agent lacks. Upgrade this device.")
    ours = find_task(brief.task).version
    if ours != brief.task_version:
        older = "this device" if ours < brief.task_version else "the coordinator"
        raise Refusal(
            f"The job needs version {brief.task_version} of the task {brief.task}, and this "
            f"device has version {ours}. Upgrade {older}."
        )
    return make_task(brief.task, brief.settings)


def open_release(order: Serve, blobs: Blobs, private: PrivateState) -> Installed:
    plan = Plan.model_validate_json(blobs.get(order.plan))
    task = task_of(plan.brief)
    int8 = order.int8 if private.int8_for == order.weights.sha256 else None
    metadata = {
        "precision": "int8" if int8 else "float32",
        "job": order.job,
        "model": "own" if order.at_home else "fleet",
        "task": plan.brief.task,
        "ratio": json.dumps(order.ratio),
        "settings": json.dumps(plan.brief.settings),
    }
    # A graph cannot load without its private weights, so a device that has none gets a blank row.
    rows = private.rows or ([""] if plan.layout.private else [])
    ordered = unpack(blobs.get(order.weights))
    weights = private.own if order.at_home else with_unshared(ordered, private.unshared)
    if order.at_home and find_flaw(weights, ordered):
        raise Refusal("Its own model is lost, and the next night trains a new one.")
    mask = mask_to_serve(private.mask, weights, plan.layout, order.ratio)
    private = replace(private.at_dawn().for_weights(order.weights.sha256), mask=mask)
    served = Served(
        release=order.release,
        graph=blobs.get(int8 or order.graph),
        layout=plan.layout,
        weights=private.with_statistics(prune(weights, plan.layout, mask)),
        private=private.for_rows(rows, plan.layout.private, plan.terms.seed),
        terms=plan.terms,
        metadata=metadata | task.metadata(plan.terms),
        frozen=loader(blobs, order.frozen),
    )
    choice = choice_of(order, None, None)
    return Installed(plan.brief, task, served, order, choice, fleet_only=plan.fleet_only)


def stored_release(order: Serve, blobs: Blobs, store: Store) -> Installed:
    """With the model that this device has chosen for it, or has fallen back to."""
    plan = Plan.model_validate_json(blobs.get(order.plan))
    private = valid_under(plan, store.private_to_serve(order, plan.base))
    released = open_release(order, blobs, private)
    fallback = store.fallback(order.job, order.night)
    choice = choice_of(order, released.comparison, fallback)
    if choice.model == released.choice.model:
        return replace(released, choice=choice, fallback=fallback)
    if (served := stand_in(released, choice.model, blobs, store)) is None:
        lost = f"It would serve {NAMES[choice.model]}, but that does not open."
        return replace(released, choice=released.choice._replace(why=lost), fallback=fallback)
    return replace(released, served=served, choice=choice, fallback=fallback)


def stand_in(installed: Installed, model: Model, blobs: Blobs, store: Store) -> Served | None:
    """Another model in place of the release's, if this device has it."""
    order, released, compared = installed.order, installed.served.as_released, installed.comparison
    served = None
    with suppress(Refusal):
        if model == "rule" and (rule := installed.rule):
            notes = compared.rule_notes if compared else {}
            served = replace(released, rule=rule, private=replace(released.private, notes=notes))
        elif model == "own" and (own := store.own_model(order.job, compared)):
            served = open_release(order.with_(at_home=True), blobs, own).served
        elif model == "previous" and (before := store.previous(order.job)):
            found = open_release(before, blobs, store.private_of_release(order.job, before.night))
            served = found.served if found.brief.settings == installed.brief.settings else None
    return served and replace(
        served, metadata={**served.metadata, "model": model}, in_place_of=released
    )


def check_release(
    installed: Installed, latency_ms: float | None, open_file: Callable[[bytes], Session] = Session
) -> None:
    """Raise unless the release loads here, answers with finite numbers, and does so in time."""
    served = installed.served.as_released
    run, question = served.open(open_file), one_question(served.layout, served.private)
    # The weights too, since an operator such as Max can hide a NaN from one question.
    numbers = served.weights | served.private.weights | run(question)
    if not all(np.isfinite(array).all() for array in numbers.values()):
        raise Refusal("The model's weights or answers are not finite.")
    if latency_ms is None:
        return
    if (taken := answer_ms(run, question, _TIMINGS, latency_ms)) > latency_ms:
        raise Refusal(
            f"The model takes {taken:.3g} ms to answer, and the device's profile allows "
            f"{latency_ms:g} ms. Raise latency_ms or least_ratio in the profile."
        )


def answer_ms(
    run: Run, question: Arrays, tries: int, enough: float = 0, most_ms: float = _MOST_TIMING_MS
) -> float:
    """The best try, by this thread's own clock, so that a busy moment decides nothing."""
    timings = []
    for _ in range(tries):
        started = time.thread_time()
        run(question)
        timings.append(1000 * (time.thread_time() - started))
        if timings[-1] <= enough or (len(timings) > 2 and sum(timings) > most_ms):
            break
    return min(timings)


def one_question(layout: Layout, private: PrivateState) -> Arrays:
    """Ones, since a model may divide by an input. Other free axes count the private rows."""
    rows = max(1, len(private.rows))

    def length(axis: int | str) -> int:
        return axis if isinstance(axis, int) else 1 if axis == "batch" else rows

    ports = layout.inputs.items()
    return {
        name: np.full([*map(length, port.shape)], port.ids != 1, port.dtype) for name, port in ports
    }
