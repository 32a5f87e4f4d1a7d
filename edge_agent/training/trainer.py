"""Carries out a night's orders on this device's records, pausing at each exchange."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from edge_agent.health.reasons import reason_for
from edge_agent.serving.releases import task_of
from edge_agent.training.exchanging import Bond, Payloads, payloads_of
from edge_agent.training.features import Features
from edge_agent.training.held_out import HeldOut, tallies_of
from edge_agent.training.held_sum import HeldSum, hold, hold_update, keep_what_is_left_out
from edge_agent.training.round import Round
from edge_agent.training.scoring import score
from edge_agent.training.stepping import Graphs
from edge_agent.training.tonight import Superseded, Tonight, time_limit
from edge_agent.training.workplace import Workplace
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.method import Exchanging
from nightfleet_core.methods.update import Update
from nightfleet_core.plugins import AnyTask, make_method, replacing_package
from nightfleet_core.privacy.floor import LEAST_CROWD
from nightfleet_core.protocol import messages as m
from nightfleet_core.storage.database import DatabaseRefusal
from nightfleet_core.task import Dataset
from nightfleet_core.values import Arrays

Outcome = m.Reply | m.Part | None


class Trainer:
    """Carries out one device's orders, one at a time, and holds what a night needs between them."""

    def __init__(self, place: Workplace, is_wanted: Callable[[m.Turn], bool]) -> None:
        self._place = place
        self._is_wanted = is_wanted
        self._surveyed: tuple[int, Any] | None = None
        self._tonight: Tonight | None = None
        self._built_for: tuple[int, m.Kit] | None = None
        self._held: HeldSum | None = None
        self._paused: dict[tuple[m.Turn, int], Payloads] = {}  # by the sum that it waits for

    def carry_out(self, chore: m.Order | m.Sum) -> Outcome:
        """Go on until the order is done, or until it gives a part and must wait for the sum."""
        if isinstance(chore, m.Sum):
            paused = self._paused.pop((chore.turn, chore.index), None)
            return None if paused is None else self._advance(paused, chore.turn, chore)
        if not self._is_wanted(chore.turn):
            return None
        self._paused.clear()
        return self._advance(self._steps(chore), chore.turn, None)

    def rest(self) -> None:
        """Free the night's memory."""
        self._surveyed = self._tonight = self._held = None
        self._paused.clear()

    def _advance(self, steps: Payloads, turn: m.Turn, answer: m.Sum | None) -> Outcome:
        try:
            payload = next(steps) if answer is None else steps.send(answer)
        except StopIteration as finished:
            reply: m.Reply = finished.value
            return reply
        except Superseded:
            return None
        except Exception as error:
            return m.Declined(turn=turn, reason=reason_for(error))
        index = 0 if answer is None else answer.index + 1
        self._paused[turn, index] = steps
        return m.Part(turn=turn, index=index, payload=payload)

    def _steps(self, order: m.Order) -> Payloads:
        match order:
            case m.Survey():
                return self._offer(order)
            case m.Train() | m.Score():
                tonight, self._held = self._prepare(order), None
                steps = (
                    self._train(order, tonight)
                    if isinstance(order, m.Train)
                    else self._score(order, tonight)
                )
                return (yield from payloads_of(steps, tonight.plan, Bond(self._place.store, order)))
            case m.Trial():
                return self._try(order)
            case _ if self._held is None or self._tonight is None:
                raise Refusal("It started again in the middle of a secure sum.")
            case _:
                if isinstance(order, m.Conceal) and self._held.change:
                    keep_what_is_left_out(order, self._tonight, self._held.change)
                return self._held.take_step(order, self._place.blobs)

    def _offer(self, order: m.Survey) -> m.Offered | m.Declined:
        self.rest()
        task = _task_to_train(order.brief)
        self._place.permit(order.brief, ())
        try:
            records = self._place.load_records(task)
            offer = task.offer(records).with_(crowd=min(task.crowd(records), LEAST_CROWD))
        except DatabaseRefusal:
            raise
        except Refusal as refusal:
            reason = str(refusal)[: m.MAX_REASON_LENGTH]
            return m.Declined(turn=order.turn, reason=reason, lacks_records=True)
        self._surveyed = order.turn.night, records
        return m.Offered(turn=order.turn, offer=offer)

    def _prepare(self, order: m.Train | m.Score) -> Tonight:
        number = order.turn.night
        if self._tonight is None or self._built_for != (number, order.kit):
            plan = m.Plan.model_validate_json(self._place.blobs.get(order.kit.plan))
            task = _task_to_train(plan.brief)
            self._place.permit(plan.brief, order.kit.graphs.values())
            surveyed_night, records = self._surveyed or (None, None)
            self.rest()
            if surveyed_night != number:
                records = self._place.load_records(task)
            dataset, engine = self._examples_for(order, plan, task, records)
            self._built_for = number, order.kit
            self._tonight = Tonight(
                self._place,
                self._is_wanted,
                plan,
                task,
                make_method(plan.brief.method, plan.brief.method_settings),
                dataset,
                engine,
                _few_in(task, records),
            )
        return self._tonight

    def _examples_for(
        self, order: m.Train | m.Score, plan: m.Plan, task: AnyTask, records: Any
    ) -> tuple[Dataset, Graphs | Features]:
        """The night's dataset, and the engine that takes its batches."""
        place, layout, keyed = self._place, plan.layout, None
        make_dataset = task.private_dataset if plan.brief.privacy else task.dataset
        if not layout.features:
            return make_dataset(records, plan.terms), Graphs(order.kit, place.open_engine)
        if not plan.brief.privacy:
            keyed = task.keyed(records, plan.terms, layout)
        kept = place.open_features(task if keyed else None)
        features = Features(order.kit, layout, place.open_engine, kept, keyed)
        if keyed is None:
            return make_dataset(records, plan.terms), features
        has_time = time_limit(place, self._is_wanted, order)
        return keyed.dataset_of(features.prepare(plan.brief.job, keyed.keys, has_time)), features

    def _train(self, order: m.Train, tonight: Tonight) -> Exchanging[m.Trained]:
        plan = tonight.plan
        private = tonight.private_before(order.turn).for_weights(order.weights.sha256)
        start = tonight.weights(order.weights, private, order.at_home)
        private = replace(private, trained={})  # the last round's, which this one replaces
        measures: Arrays = {}
        if order.score_first and not order.at_home and not plan.is_apart:
            measures = yield from HeldOut(tonight, order).measure(start, private)
        tonight.engine.rest()

        while_wanted, spent = partial(tonight.while_wanted, order.turn), None
        device = Round(self._place.device, order, tonight, self._place.blobs, private, while_wanted)
        if (budget := plan.brief.privacy) is not None:
            rho = budget.rho_of_round(plan.rounds)
            spent = self._place.ledger.charge(plan.brief.task, budget, rho, order)
            update = device.train_privately(start, rho)
        else:
            update = yield from tonight.method.train(device, start)
        trained = update.weights | device.private.weights
        if not all(np.isfinite(array).all() for array in trained.values()):
            raise Refusal("Training gave weights that are not finite.")
        if plan.brief.is_secure:
            reply, self._held = hold_update(device, update, start, measures)
        else:
            reply = _show(device, update, start, measures)
        return reply.with_(spent=spent)

    def _score(self, order: m.Score, tonight: Tonight) -> Exchanging[m.Scored]:
        reply, secret = yield from score(order, tonight)
        if secret is None:
            return reply
        self._held = hold(order, tonight, secret.measures)
        self._held.news = secret.news
        return reply.with_(keys=self._held.party.keys, tallied=self._held.tallied)

    def _try(self, order: m.Trial) -> m.Tried:
        self.rest()
        self._place.try_release(order.candidate)
        return m.Tried(turn=order.turn)


def _show(device: Round, update: Update, start: Arrays, measures: Arrays) -> m.Trained:
    """The reply of a job without secure sums, in which the coordinator sees the update."""
    order, tonight, private, base = device.order, device.tonight, device.private, None
    if tonight.plan.compress:
        sent = dict(zip(order.choices, device.choices(), strict=True)) | {order.weights: start}
        base = update.nearest(sent, device.layout)
        data, unsent = update.compress(sent[base], private.unsent, device.layout)
        private = replace(private, unsent=unsent)
    else:
        data = update.pack()
    tonight.keep(order.turn, private)
    return m.Trained(
        turn=order.turn,
        update=device.blobs.put(data),
        change_from=base,
        examples=tonight.weight,
        metrics=tallies_of(measures),
    )


def _task_to_train(brief: m.Brief) -> AnyTask:
    task = task_of(brief)
    if m.FLOORS not in brief.needs and not brief.shows_updates:
        raise Refusal("Its agent keeps updates more private. Upgrade the coordinator.")
    if brief.is_own_method and replacing_package("method", brief.method) is None:
        raise Refusal(
            f"The coordinator has a package with its own method {brief.method}, and this device "
            "has only nightfleet's. Install the package here, or remove it there."
        )
    return task


def _few_in(task: AnyTask, records: Any) -> int | None:
    crowd: int = task.crowd(records)
    return crowd if task.protects and crowd < LEAST_CROWD else None
