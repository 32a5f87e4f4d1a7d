"""Puts the routes together."""

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from coordinator.home import Home
from coordinator.records import OUTCOMES
from coordinator.store import Store
from coordinator.web import enrolment
from nightfleet_core.version import VERSION


def make_app(home: Home) -> FastAPI:
    # The interactive pages would load their scripts from the internet.
    app = FastAPI(title="nightfleet", version=VERSION, docs_url=None, redoc_url=None)

    @app.get("/healthz")
    def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(_measure(home.store())), media_type=CONTENT_TYPE_LATEST)

    app.include_router(enrolment.routes(home))
    return app


def _measure(store: Store) -> CollectorRegistry:
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"nightfleet_{name}", meaning, labels, registry=registry)

    devices = store.devices()
    gauge("devices", "Enrolled devices").set(len(devices))
    gauge("devices_connected", "Connected devices").set(sum(each.connected for each in devices))
    release = gauge("release", "The number of the current release, or 0", "job")
    state = gauge("last_night", "1 for how the last finished night ended", "job", "state")
    ended = gauge("last_night_end_timestamp_seconds", "When that night ended", "job")
    for job in store.jobs():
        current, night = store.current_release(job.name), store.last_night(job.name)
        release.labels(job.name).set(current.number if current else 0)
        if night is not None:
            ended.labels(job.name).set(night.ended_at or 0)
            for outcome in OUTCOMES:
                state.labels(job.name, outcome).set(night.state == outcome)
    return registry
