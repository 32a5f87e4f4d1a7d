"""Asks a device for its doctor's report. Command and coordinator meet in the database."""

import time

from coordinator.home.database import Store
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.messages import Diagnose, Diagnosis

WAIT_SECONDS, LOOK_SECONDS, LOOKS_FOR_EACH_TRY = 90.0, 0.1, 50


def fetch(store: Store, name: str) -> Diagnosis:
    device = store.device(name)
    if not device.connected:
        raise Refusal(f"{name} is not connected. On the device, run: nightfleet agent doctor")
    store.db.execute("insert or replace into diagnoses values (?, 0, null)", [device.name])
    try:
        for look in range(1, round(WAIT_SECONDS / LOOK_SECONDS)):
            time.sleep(LOOK_SECONDS)
            query = "select answer from diagnoses where device = ? and answer is not null"
            for (answer,) in store.db.execute(query, [device.name]).fetchall():
                return Diagnosis.model_validate_json(answer)
            if look % LOOKS_FOR_EACH_TRY == 0:  # any change makes the coordinator ask again
                store.db.execute("update diagnoses set tries = tries + 1")
    finally:
        store.db.execute("delete from diagnoses where device = ?", [device.name])
    raise Refusal(f"{name} did not answer. On the device, run: nightfleet agent doctor")


def unanswered(store: Store) -> list[tuple[str, Diagnose]]:
    rows = store.db.execute("select device from diagnoses where answer is null")
    return [(device, Diagnose()) for (device,) in rows]


def keep(store: Store, device: str, answer: Diagnosis) -> None:
    statement = "update diagnoses set answer = ? where device = ? and answer is null"
    store.db.execute(statement, [answer.model_dump_json(), device])
