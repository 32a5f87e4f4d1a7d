"""Carries out a night's orders on this device's records."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from edge_agent.home.database import Store
from edge_agent.home.ledger import Ledger
from edge_agent.serving.releases import check_release, stored_release, task_of
from edge_agent.training.exchanging import alone
from edge_agent.training.held_sum import HeldChange, HeldMeasures, HeldSum, left_out_by
from edge_agent.training.round import Round, Tonight
from edge_agent.training.scoring import HeldOut, tallies_of, tally_of
from nightfleet_core import gate
from nightfleet_core.errors import Refusal
from nightfleet_core.methods.method import Exchanging
from nightfleet_core.methods.update import Update, find_flaw_in_update
from nightfleet_core.models.graphs import LOSS, Engine, GraphName
from nightfleet_core.models.private import PrivateState
from nightfleet_core.models.pruning import restore
from nightfleet_core.models.runtime import Session
from nightfleet_core.models.unshared import unshared_of, with_unshared
from nightfleet_core.models.weights import flat, prefixed, unpack
from nightfleet_core.plugins import AnyTask, make_method
from nightfleet_core.privacy.fixed_point import reach_of
from nightfleet_core.privacy.floor import LEAST_CROWD
from nightfleet_core.protocol import messages as m
from nightfleet_core.storage.blobs import Blob, Blobs
from nightfleet_core.storage.database import DatabaseRefusal
from nightfleet_core.values import Array, Arrays

MOST_MOVE = 3.0  # times the sum of a round's rates

Item = TypeVar("Item")


class Superseded(Exception):
    """The coordinator has moved on, so nobody waits for this order's reply."""


@dataclass(frozen=True)
class Workplace:
    """What a driver lends to the training of one device."""

    device: str
    store: Store
    blobs: Blobs
    load_records: Callable[[AnyTask], Any]
    open_engine: Callable[[Mapping[GraphName, Blob]], Engine]
    latency_ms: float | None = None  # that a release may take to answer
    # Raises unless the device's owner lets this job run these graphs.
    permit: Callable[[m.Brief, Iterable[Blob]], None] = lambda brief, graphs: None
    open_release: Callable[[bytes], Session] = Session
    ledger: Ledger = field(default_factory=lambda: Ledger(None, clock=None))


class Trainer:
    def __init__(self, place: Workplace, is_wanted: Callable[[m.Turn], bool]) -> None:
        self._place = place
        self._is_wanted = is_wanted
        self._surveyed: tuple[int, Any] | None = None
        self._tonight: Tonight | None = None
        self._kit: m.Kit | None = None
        self._held: HeldSum | None = None

    def carry_out(self, order: m.Order) -> Exchanging[m.Reply]:
        match order:
            case m.Survey():
                return self._offer(order)
            case m.Train():
                return (yield from self._train(order, self._prepare(order)))
            case m.Score():
                return (yield from self._score(order, self._prepare(order)))
            case m.Trial():
                return self._try(order)
            case _ if self._held is None:
                raise Refusal("It started again in the middle of a secure sum.")
            case _:
                if isinstance(order, m.Conceal) and self._held.change:
                    self._keep_what_is_left_out(order, self._held.change.start)
                return self._held.take_step(order, self._place.blobs)

    def plan(self) -> m.Plan:
        assert self._tonight is not None
        return self._tonight.plan

    def rest(self) -> None:
        self._surveyed = self._tonight = self._held = None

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
        if self._tonight is None or (self._tonight.number, self._kit) != (number, order.kit):
            plan = m.Plan.model_validate_json(self._place.blobs.get(order.kit.plan))
            task = _task_to_train(plan.brief)
            self._place.permit(plan.brief, order.kit.graphs.values())
            surveyed_night, records = self._surveyed or (None, None)
            self.rest()
            if surveyed_night != number:
                records = self._place.load_records(task)
            self._kit = order.kit
            self._tonight = Tonight(
                number,
                plan,
                task,
                make_method(plan.brief.method, plan.brief.method_settings),
                (task.private_dataset if plan.brief.privacy else task.dataset)(records, plan.terms),
                self._place.open_engine(order.kit.graphs),
                _few_in(task, records),
            )
        return self._tonight

    def _train(self, order: m.Train, tonight: Tonight) -> Exchanging[m.Trained]:
        blobs, plan, self._held = self._place.blobs, tonight.plan, None
        private = self._private_before(order.turn, tonight)
        start = self._weights(order.weights, private, order.at_home)
        measures: Arrays = {}
        if order.score_first and not order.at_home and not plan.is_apart:
            measures = yield from self._held_out(order, tonight).measure(start, private)

        while_wanted = partial(self._while_wanted, order)
        device, spent = (
            Round(self._place.device, order, tonight, blobs, private, while_wanted),
            None,
        )
        if (budget := plan.brief.privacy) is not None:
            rho = budget.rho_of_round(plan.rounds)
            spent = self._place.ledger.charge(plan.brief.task, budget, rho, order)
            update = device.train_privately(start, rho)
        else:
            update = yield from tonight.method.train(device, start)
        trained = update.weights | device.private.weights
        if not all(np.isfinite(array).all() for array in trained.values()):
            raise Refusal("Training gave weights that are not finite.")
        hand_in = self._keep_for_a_sum if plan.brief.is_secure else self._show
        return hand_in(device, update, start, measures).with_(spent=spent)

    def _show(self, device: Round, update: Update, start: Arrays, measures: Arrays) -> m.Trained:
        order, tonight, private, base = device.order, device.tonight, device.private, None
        if tonight.plan.compress:
            sent = dict(zip(order.choices, device.choices(), strict=True)) | {order.weights: start}
            base = update.nearest(sent, device.layout)
            data, unsent = update.compress(sent[base], private.unsent, device.layout)
            private = replace(private, unsent=unsent)
        else:
            data = update.pack()
        self._keep(order.turn, tonight, private)
        return m.Trained(
            turn=order.turn,
            update=self._place.blobs.put(data),
            change_from=base,
            examples=tonight.weight,
            metrics=tallies_of(measures),
        )

    def _keep_for_a_sum(
        self, device: Round, update: Update, start: Arrays, measures: Arrays
    ) -> m.Trained:
        """Nobody else can check this update. If no sum takes it in, the device goes on from it."""
        order, tonight, put = device.order, device.tonight, self._place.blobs.put
        if flaw := find_flaw_in_update(update, start, device.layout, order.ratio):
            raise Refusal(f"Its update is broken: {flaw}.")
        if 0 < MOST_MOVE * device.rates < (move := update.move_from(start, device.layout)):
            raise Refusal(
                f"Its update was {move / device.rates:,.0f} times what its training can make."
            )
        whole = restore(update.weights, start, device.layout, update.mask)
        self._keep(order.turn, tonight, replace(device.private, trained=whole))
        if tonight.plan.is_apart:
            return m.Trained(turn=order.turn, update=put(Update({}, {}).pack()), examples=1)
        brief, weights = tonight.plan.brief, order.weights.sha256
        ordered = unpack(self._place.blobs.get(order.weights))
        numbers = update.change_from(ordered, device.layout)
        rounding = device.rng(f"rounding {self._place.device} {order.turn.round}")
        subject = self._held_out(order, tonight).digest() if measures else ""
        self._held = HeldSum(
            self._place.device,
            self._place.store,
            HeldMeasures(subject, measures),
            HeldChange(f"{brief.task} {weights}", ordered, numbers, rounding),
        )
        return m.Trained(
            turn=order.turn,
            update=put(replace(update, weights={}).pack()),
            examples=tonight.weight,
            keys=self._held.party.keys,
            reach=reach_of(numbers),
            tallied=tuple(measures),
        )

    def _keep_what_is_left_out(self, order: m.Conceal, shared: Arrays) -> None:
        assert self._tonight is not None
        blobs, following = self._place.blobs, order.turn._replace(round=order.turn.round + 1)
        private = self._private_before(following, self._tonight)
        if order.left_out or private.unshared:
            is_left_out = left_out_by(order, blobs, flat(shared).size)
            unshared = unshared_of(shared, private.trained, is_left_out)
            self._keep(order.turn, self._tonight, replace(private, unshared=unshared))

    def _score(self, order: m.Score, tonight: Tonight) -> Exchanging[m.Scored]:
        held_out, self._held = self._held_out(order, tonight), None
        private = self._private_before(order.turn, tonight)
        at_dusk = self._private_before(order.turn._replace(round=0), tonight)
        candidate = self._weights(order.candidate, private, order.at_home)
        own = at_dusk.own if order.current_at_home else {}
        is_against_own = order.judges and order.current_at_home
        current = own if is_against_own else order.current and self._weights(order.current, at_dusk)
        ours = yield from held_out.measure(candidate, private)
        theirs = simple = held_out.measure_baseline()
        if current:
            theirs = yield from held_out.measure(current, at_dusk)

        int8 = bool(ours) and self._prefers_int8(order, held_out, candidate, private, ours[LOSS])
        private = replace(
            private.at_dawn(),
            int8_for=order.candidate.sha256 if int8 else "",
            notes=tonight.dataset.notes(ours) if ours else private.notes,
            own=candidate if order.judges else {},
        )
        excess, verdict = _excess(ours, theirs), None
        if order.judges:
            verdict = gate.verdict_on(tally_of(excess))
        elif own:  # which it gives up only for a shared model that is as good
            against_own = _excess(ours, alone(held_out.measure(own, at_dusk)))
            verdict, current = gate.verdict_on(tally_of(against_own)), own
        if verdict and verdict not in gate.PASSING and (current or order.current_at_home):
            private = replace(at_dusk, own=current or {}, int8_for="")
        self._keep(order.turn, tonight, private)
        if order.judges:
            return m.Scored(turn=order.turn, verdict=verdict)
        if not tonight.plan.brief.is_secure:
            return m.Scored(
                turn=order.turn,
                metrics=tallies_of(ours),
                rival_metrics=tallies_of(theirs),
                baseline_metrics=tallies_of(simple),
                excess_loss=tally_of(excess),
                verdict=verdict,
            )
        measures = prefixed(gate.OURS, ours) | prefixed(gate.RIVALS, theirs)
        measures |= prefixed(gate.BASELINES, simple) | ({gate.EXCESS: excess} if ours else {})
        self._held = HeldSum(
            self._place.device,
            self._place.store,
            HeldMeasures(held_out.digest(), measures),
        )
        keys = self._held.party.keys
        return m.Scored(turn=order.turn, keys=keys, tallied=tuple(measures), verdict=verdict)

    def _prefers_int8(
        self, order: m.Score, held_out: HeldOut, whole: Arrays, private: PrivateState, losses: Array
    ) -> bool:
        # A simulated device has no clock to time it by, and must not depend on one.
        if "int8" not in order.kit.graphs or self._place.latency_ms is None:
            return False
        graphs = map(self._place.blobs.get, (order.kit.graphs["release"], order.kit.graphs["int8"]))
        return held_out.prefers_int8(graphs, whole, private, losses)

    def _try(self, order: m.Trial) -> m.Tried:
        self.rest()
        try_release(self._place, order.candidate)
        return m.Tried(turn=order.turn)

    def _held_out(self, order: m.Train | m.Score, tonight: Tonight) -> HeldOut:
        return HeldOut(tonight, order.ratio, partial(self._while_wanted, order))

    def _weights(self, ordered: Blob, private: PrivateState, at_home: bool = False) -> Arrays:
        if at_home and (own := private.trained or private.own):
            return own
        return with_unshared(unpack(self._place.blobs.get(ordered)), private.unshared)

    def _private_before(self, turn: m.Turn, tonight: Tonight) -> PrivateState:
        plan = tonight.plan
        state = self._place.store.private_before(plan.brief.job, turn.night, turn.round, plan.base)
        return state.for_rows(tonight.dataset.rows, plan.layout.private, plan.terms.seed)

    def _keep(self, turn: m.Turn, tonight: Tonight, state: PrivateState) -> None:
        self._place.store.keep_private(tonight.plan.brief.job, turn.night, turn.round, state)

    def _while_wanted(self, order: m.Order, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if not self._is_wanted(order.turn):
                raise Superseded
            yield item


def try_release(place: Workplace, order: m.Serve) -> None:
    """Raise unless this device may serve it, and can."""
    installed = stored_release(order, place.blobs, place.store)
    place.permit(installed.brief, order.graphs)
    check_release(installed, place.latency_ms, place.open_release)


def _task_to_train(brief: m.Brief) -> AnyTask:
    task = task_of(brief)
    if m.FLOORS not in brief.needs and not brief.shows_updates:
        raise Refusal("Its agent keeps updates more private. Upgrade the coordinator.")
    return task


def _excess(ours: Arrays, theirs: Arrays) -> Array:
    return ours[LOSS] - theirs[LOSS] if ours else np.zeros(0)


def _few_in(task: AnyTask, records: Any) -> int | None:
    crowd: int = task.crowd(records)
    return crowd if task.protects and crowd < LEAST_CROWD else None
