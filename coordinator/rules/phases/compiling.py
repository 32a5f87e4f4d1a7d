"""The compiling: the model becomes graphs, and the night finds its ratios and its first weights."""

from functools import partial

from coordinator.records import Device, Night, Release, Start
from coordinator.rules.link_budget import link_budget, profiles_of
from coordinator.rules.phases.phase import Phase, Step, Steps
from coordinator.rules.phases.ratios import check_quorum, with_ratios
from coordinator.rules.phases.survey import is_long_gone
from export.cache import compiled
from nightfleet_core.errors import Refusal
from nightfleet_core.footprint import is_large
from nightfleet_core.methods.combiner import Combiner, Lineup, make_combiner
from nightfleet_core.methods.robust import ROBUST
from nightfleet_core.models.graphs import Compiled, Layout
from nightfleet_core.models.onnx_file import WIDTH_OF
from nightfleet_core.models.state_dict import started_from
from nightfleet_core.models.statistics import statistics_in
from nightfleet_core.models.weights import find_flaw, pack, unpack
from nightfleet_core.plugins import find_method, make_method, make_task
from nightfleet_core.protocol import messages as m
from nightfleet_core.storage.blobs import Blobs


class Compiling(Phase):
    """Has the model compiled off to the side, and equips the night for its first round."""

    def run(self) -> Steps[Step]:
        context, fleet = self.context, self.context.presence.devices
        devices = [fleet[name] for name in self.night.offers if name in fleet]
        model, night = yield from self.aside(partial(_fitted, self.night, devices), "Compiling")
        self.night = night
        check_quorum(night)
        if start := self.job.start:
            model = yield from self.aside(partial(_started, model, start, context.blobs))
        if find_method(self.job.method).exchanges and not model.layout.exchanges:
            raise Refusal(f"The model of {self.job.task} has nothing to exchange.")
        if self.job.privacy is not None and statistics_in(model.weights):
            raise Refusal(
                "A private job cannot measure running statistics, such as batch norm's. "
                "Use nn.GroupNorm or nn.LayerNorm, or freeze the norm."
            )
        night = equip(night, model, context.releases.current.get(self.job.name), context.blobs)
        if gone := self._long_gone(night.lineup.groups.keys() - {*night.devices}):
            lineup = combiner_of(night, context.blobs).without(night.lineup, gone)
            night = night.with_(lineup=lineup)
        return Step(
            "done", night.with_(round=1, offers={}, exchange_every=self._planned_pace(model.layout))
        )

    def _long_gone(self, absent: set[str]) -> set[str]:
        """Their old signatures would go on shaping the groups of those that are left."""
        fleet = self.context.presence.devices
        away = (name for name in absent if name not in fleet or not fleet[name].connected)
        return {name for name in away if is_long_gone(fleet.get(name), self.now)}

    def _planned_pace(self, layout: Layout) -> int:
        job, fleet = self.job, self.context.presence.devices
        cost = make_task(job.task, job.settings).round_cost()
        profiles = profiles_of(fleet[name] for name in self.night.devices if name in fleet)
        if not find_method(job.method).exchanges or cost is None or not profiles:
            return 1
        return link_budget(job, cost.under(layout), profiles).exchange_every


def _fitted(night: Night, devices: list[Device]) -> tuple[Compiled, Night]:
    assert night.blueprint is not None
    model = compiled(night.blueprint, night.job.seed)
    # A night that an earlier version began has its ratios already, and no offers.
    return model, with_ratios(night, devices, model.costs, model.layout) if night.offers else night


def _started(model: Compiled, start: Start, blobs: Blobs) -> Compiled:
    if not blobs.is_sound(start.weights):
        raise Refusal(
            f"The coordinator's copy of {start.file} is damaged or missing. "
            "Give it again: nightfleet job edit NAME --start-from FILE"
        )
    return started_from(model, unpack(blobs.get(start.weights)), start.without, start.file)


def equip(night: Night, model: Compiled, current: Release | None, blobs: Blobs) -> Night:
    """The night with all that its compiled model settles."""
    if current is not None and not all(
        map(blobs.is_sound, [current.plan, *current.lineup.blobs()])
    ):
        remark = f"A file of release {current.number} is damaged, so the night started afresh."
        remark = f"{night.remark} {remark} Check the coordinator's disk.".strip()
        night, current = night.with_(remark=remark), None
    frozen = blobs.put(pack(model.frozen)) if model.frozen else None
    is_alike = (
        current and current.frozen == frozen and _can_start_from(current, night, model, blobs)
    )
    base = current if is_alike else None
    if current is not None and base is None:
        cause = (
            f"its settings, method, model or checkpoint are not those of release {current.number}"
        )
        night = night.with_(remark=f"{night.remark} It started afresh, since {cause}.".strip())
    assert night.brief is not None and night.terms is not None
    plan = m.Plan(
        brief=night.brief.with_(needs=(*night.brief.needs, *_needs_of(model))),
        terms=night.terms,
        layout=model.layout,
        rounds=night.job.rounds,
        base=base.night if base else None,
        first_night=_first_night_of(base, blobs) if base else night.number,
        compress=night.job.compress,
        is_apart=night.is_apart,
        is_pruned=any(night.pruned.values()),
        fleet_only=night.job.fleet_only,
    )
    untrained = blobs.put(pack(model.weights))
    kit = m.Kit(
        plan=blobs.put(plan.model_dump_json().encode()),
        graphs={name: blobs.put(graph) for name, graph in model.graphs.items()},
        frozen=frozen,
        untrained=None if night.is_apart or night.job.fleet_only else untrained,
        large=tuple(name for name in model.graphs if is_large(model.costs, name)),
    )
    night = night.model_copy(
        update={"kit": kit, "layout": model.layout, "untrained": untrained, "base": base}
    )
    lineup = lineup_at_dusk(night) if base else combiner_of(night, blobs).first_lineup()
    return night.model_copy(update={"lineup": lineup})


def _first_night_of(release: Release, blobs: Blobs) -> int:
    return m.Plan.model_validate_json(blobs.get(release.plan)).first_night


def _needs_of(model: Compiled) -> list[str]:
    takes_ids = any(port.ids for port in model.layout.inputs.values())
    is_plain = not (model.frozen or statistics_in(model.weights) or model.layout.draws or takes_ids)
    has_spans = any(layer.spans for layer in model.layout.layers.values())
    has_widths = any(WIDTH_OF.encode() in graph for graph in model.graphs.values())
    return [] if is_plain and not has_spans and not has_widths else [m.ANY_MODEL]


def combiner_of(night: Night, blobs: Blobs) -> Combiner:
    method = make_method(night.job.method, night.job.method_settings)
    return make_combiner(
        method,
        night.job.aggregation,
        night.layout,
        night.untrained,
        night.job.seed,
        blobs,
        ROBUST.get(night.job.aggregation),
    )


def lineup_at_dusk(night: Night) -> Lineup:
    """A fleet that has grown large enough for a sum goes back to one model."""
    assert night.base is not None
    lineup = night.base.lineup
    if night.is_apart or not lineup.home:
        return lineup
    if not lineup.groups:
        return lineup.with_(home=frozenset(), own={})
    sharing = {lineup.of(name) for name in night.devices if name not in lineup.home}
    return lineup.with_(home=frozenset(k for k in lineup.home if lineup.of(k) not in sharing))


def _can_start_from(release: Release, night: Night, model: Compiled, blobs: Blobs) -> bool:
    """After an upgrade, or with other channels, the task may have another model."""
    before = m.Plan.model_validate_json(blobs.get(release.plan)).brief
    if not night.learns_as(before) or release.blueprint != night.blueprint:
        return False
    if release.origin != night.job.origin:
        return False
    return find_flaw(unpack(blobs.get(release.lineup.models()[0])), model.weights) is None
