"""The coordinator's HTTP side: enrolment, health and metrics."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest
from pydantic import ValidationError

from coordinator.home import Home
from coordinator.invites import redeem
from coordinator.records import OUTCOMES
from coordinator.store import Store
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.enrolment import ENROL_PATH, MAX_ENROLMENT_BYTES, Admission, Invite
from nightfleet_core.version import VERSION

log = logging.getLogger(__name__)


def make_app(home: Home) -> FastAPI:
    # The interactive pages would load their scripts from the internet.
    app = FastAPI(title="nightfleet", version=VERSION, docs_url=None, redoc_url=None)

    @app.get("/healthz")
    def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(_measure(home.store())), media_type=CONTENT_TYPE_LATEST)

    @app.post(ENROL_PATH)
    async def enrol(request: Request) -> Admission:
        invite = await _read_invite(request)
        try:
            await run_in_threadpool(lambda: redeem(home.store(), invite, time.time()))
        except Refusal as refusal:
            raise HTTPException(403, str(refusal)) from refusal
        log.info("%s joined the fleet.", invite.name)
        return Admission(fleet=home.settings.fleet, broker=home.settings.mqtt)

    return app


@contextmanager
def serving_http(home: Home) -> Iterator[None]:
    with home.listen(home.settings.http.port, "HTTP") as listener:
        config = uvicorn.Config(
            make_app(home), log_level="error", ws="none", timeout_graceful_shutdown=2
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()


async def _read_invite(request: Request) -> Invite:
    body = b""
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_ENROLMENT_BYTES:
            raise HTTPException(413, f"an invite has at most {MAX_ENROLMENT_BYTES} bytes")
    try:
        return Invite.model_validate_json(body)
    except ValidationError as error:
        raise HTTPException(400, "that is not an invite") from error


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
