"""The figures for Prometheus."""

import time
from collections import Counter
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from coordinator.home.folder import Home
from coordinator.records import OUTCOMES
from coordinator.watching.concerns import Concern, concerns
from coordinator.watching.days import RECENT_NIGHTS, DaysView


def measure(home: Home) -> bytes:
    registry, store = CollectorRegistry(), home.store()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"nightfleet_{name}", meaning, labels, registry=registry)

    devices = store.devices()
    gauge("devices", "Enrolled devices").set(len(devices))
    gauge("devices_connected", "Connected devices").set(sum(each.connected for each in devices))
    gauge("nights_open", "Nights that run or wait").set(len(store.open_nights()))
    carried = gauge("bytes", "To and from today's devices, up to the last night's end", "direction")
    carried.labels("up").set(sum(each.bytes_up for each in devices))
    carried.labels("down").set(sum(each.bytes_down for each in devices))
    found = Counter(each.kind for each in concerns(store, home.watching(), time.time()))
    by_kind = gauge("concerns", "Jobs and devices that need attention", "kind")
    for kind in get_args(Concern.model_fields["kind"].annotation):
        by_kind.labels(kind).set(found[kind])

    # Not "job", which is Prometheus's own label.
    release = gauge("release", "The number of the current release, or 0", "name")
    state = gauge("last_night", "1 for how the last finished night ended", "name", "state")
    ended = gauge("last_night_end_timestamp_seconds", "When that night ended", "name")
    took_part = gauge("last_night_devices", "Devices that took part in it", "name")
    quality = gauge("last_night_metric", "Its candidate on held-out records", "name", "metric")
    card = gauge("scorecard", "The devices' answers, as last told in a sum", "name", "figure")
    carded = gauge("scorecard_devices", "Devices in that sum", "name")
    serving = gauge("devices_serving", "Devices that chose each model", "name", "model")
    gain = gauge("gain_over_alone_ratio", "By which the fleet's held-out loss is lower", "name")
    own = gauge("own_training_ratio", "Steps trained alone, over a first night's", "name")
    for job in store.jobs():
        days = DaysView.of(store.nights(job.name, RECENT_NIGHTS))
        if days.scorecard is not None:
            carded.labels(job.name).set(days.scorecard.devices)
            for figure, value in days.scorecard.figures.items():
                card.labels(job.name, figure).set(value)
        for model, count in days.serving.items():
            serving.labels(job.name, model).set(count)
        if days.gain_over_alone is not None:
            gain.labels(job.name).set(days.gain_over_alone)
            own.labels(job.name).set(days.own_training or 0)
        current, night = store.current_release(job.name), store.last_night(job.name)
        release.labels(job.name).set(current.number if current else 0)
        if night is not None:
            ended.labels(job.name).set(night.ended_at or 0)
            took_part.labels(job.name).set(len(night.took_part))
            how = "cancelled" if night.is_cancelled else night.state
            for outcome in (*OUTCOMES, "cancelled"):
                state.labels(job.name, outcome).set(how == outcome)
            for metric, value in night.metrics.items():
                quality.labels(job.name, metric).set(value)
    return generate_latest(registry)
