"""`agent join`: shows an invite to its coordinator, and makes the agent's folder."""

import json
import time
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from edge_agent.home import Home
from edge_agent.identity import IDENTITY_FILE, Identity
from firmware_profiles.profile import Profile
from nightfleet_core.errors import Refusal
from nightfleet_core.protocol.enrolment import ENROL_PATH, MAX_ENROLMENT_BYTES, Admission, Invite
from nightfleet_core.storage.blobs import write_atomically

STARTING_SECONDS = 10.0  # a coordinator that was started a moment ago is given this long


def join(folder: Path, invite: Invite, profile: Profile) -> Home:
    if (folder / IDENTITY_FILE).exists():
        raise Refusal(
            f'Cannot join: {folder} is the home of "{Home.open(folder).identity.name}" already. '
            "The invite is unused. Give another --home."
        )
    if (folder / "coordinator.json").exists():
        raise Refusal(f"Cannot join: {folder} is a coordinator's folder. Give another --home.")
    # First, so that a folder that cannot be made does not use up the invite.
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    admission = _enrol(invite)
    identity = Identity(
        name=invite.name, fleet=admission.fleet, broker=admission.broker, profile=profile
    )
    home = Home(folder, identity)
    home.store()
    write_atomically(folder / IDENTITY_FILE, identity.model_dump_json(indent=2).encode() + b"\n")
    return home


def _enrol(invite: Invite) -> Admission:
    try:
        status, body = _post(invite)
        if status == HTTPStatus.OK:
            return Admission.model_validate_json(body)
        cause = json.loads(body)["detail"]
    except OSError as error:
        raise Refusal(
            f"Cannot join: no coordinator answers at {invite.coordinator} "
            f"({error.strerror or error}). The invite still holds. Check that `nightfleet "
            "coordinator run` is running, and that this device can reach its --host and --listen."
        ) from error
    except (HTTPException, ValueError, LookupError, TypeError) as error:
        raise Refusal(
            f"Cannot join: what answers at {invite.coordinator} is not a nightfleet coordinator. "
            "Check the coordinator's --host and --http-port."
        ) from error
    raise Refusal(
        f"Cannot join: {cause}.\nNothing changed on this device. On the coordinator, make a new "
        "invite:\n  nightfleet coordinator invite NAME"
    )


def _post(invite: Invite) -> tuple[int, bytes]:
    deadline = time.monotonic() + STARTING_SECONDS
    while True:
        connection = HTTPConnection(invite.coordinator.host, invite.coordinator.port, timeout=30)
        try:
            headers = {"Content-Type": "application/json"}
            connection.request("POST", ENROL_PATH, invite.model_dump_json().encode(), headers)
            response = connection.getresponse()
            return response.status, response.read(MAX_ENROLMENT_BYTES)
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
        finally:
            connection.close()
