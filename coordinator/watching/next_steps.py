"""What to do about each cause of a failed or held night, of an absence, and of a notice.

Causes are stored as sentences, and many come from devices of other versions or from users' tasks.
So a cause is known by its words, and one that is not known gets the step that finds out more.
"""

import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from coordinator.records import Device, Job
from nightfleet_core.logs import LOG_FILE

Page = Literal["", "invite", "job", "edit", "device"]


@dataclass(frozen=True)
class NextStep:
    """Advice, with the command that carries it out and the dashboard's page that can too."""

    words: str
    command: str = ""
    page: Page = ""
    device: str = ""  # whose --home the command has

    @property
    def is_on_device(self) -> bool:
        return self.command.startswith("nightfleet agent")

    def filled_in(self, home: Path, job: Job | None, device: Device | None) -> "NextStep":
        """With the names, and with the --home of the program that the command is for."""
        if not self.command:
            return self
        values = {
            "{job}": job.name if job else "JOB",
            "{task}": job.task if job else "TASK",
            "{deadline}": f"{min(2 * job.deadline_seconds, 86_400):g}" if job else "SECONDS",
            "{device}": device.name if device else "NAME",
            "--device={device}": f"--device={device.name if device else 'NAME'}",
            "{log}": str(home.absolute() / LOG_FILE),
        }
        parts = self.command.split()
        # A name that starts like an option must come last, behind "--".
        dashed = [
            values[it] for it in ("{job}", "{device}") if it in parts and values[it][0] == "-"
        ]
        words = [values.get(part, part) for part in parts if values.get(part) not in dashed]
        folder = home_of(device) if self.is_on_device else str(home.absolute())
        words += ["--home", folder] if folder and parts[0] == "nightfleet" else []
        line = shlex.join(words + ["--", *dashed] * bool(dashed))
        return replace(self, command=line, device=device.name if device and folder else "")


def home_of(device: Device | None) -> str:
    """The agent's folder, if it has told it."""
    folder = device.hello.home if device and device.hello else ""
    return folder if folder.isprintable() else ""


def with_homes(text: str, home: Path, device: Device | None = None) -> str:
    """Give each command inside a text the --home that it needs."""

    def completed(found: re.Match[str]) -> str:
        folder = home_of(device) if found[1] == "agent" else str(home.absolute())
        return f"{found[0]} --home {shlex.quote(folder)}" if folder else found[0]

    command = r"nightfleet (agent|coordinator|job|release) (?:operator |token )?[a-z-]+"
    return text if "--home " in text else re.sub(command, completed, text)


_RUN, _DIAGNOSE = "nightfleet job run {job}", "nightfleet coordinator diagnose {device}"
_DOCTOR, _STATUS = "nightfleet agent doctor", "nightfleet agent status"
_IMPORTS, _INGEST = "nightfleet agent imports", "nightfleet agent ingest {task} FILE"

WAKE = NextStep("Check that it has power and a network, and that its agent runs.", _DOCTOR)
START = NextStep("Give it records, and start its agent.", "nightfleet agent run")
IS_BACK = NextStep(
    "It is connected again, and is asked next night. If this repeats, fetch its doctor's report.",
    _DIAGNOSE,
)
FEED = NextStep("Check the export or the feed that brings its records.", _STATUS)
CONFIRM = NextStep(
    "Confirm it, unless it was revoked or replaced since the backup.",
    "nightfleet coordinator confirm --device={device}",
    "device",
)
ROLL_BACK = NextStep(
    "Wait for the next night, or go back to the release before.",
    "nightfleet release rollback {job}",
    "job",
)
ASK_DOCTOR = NextStep("Fetch its doctor's report, which has the end of its log.", _DIAGNOSE)
MEND_AND_RUN = NextStep("Mend what is named here, and run a night again.", _RUN, "job")

# In both tables, the first pattern that is found in the cause counts.
OF_A_DEVICE = {
    r"did not answer|fell silent|was left behind|started again in the middle": WAKE,
    r"missed the deadline": NextStep(
        "It gets a smaller model next night. If this repeats, give the job a longer deadline.",
        "nightfleet job edit {job} --deadline {deadline}",
        "edit",
    ),
    r"was revoked|secure sum that did not come out|were taken back|own model is lost": NextStep(
        "Nothing needs mending on this device."
    ),
    r"Upgrade|lacks": NextStep("Bring both programs to the same version.", _STATUS),
    r"Its disk": NextStep("Free some of its disk, or lower keep_days in settings.toml.", _DOCTOR),
    r"fits at no ratio|profile|out of memory": NextStep(
        "Correct its profile in device.json, or give the job a smaller model.", _DOCTOR, "edit"
    ),
    r"memory free|°C|battery|MB of data|outside its window": NextStep(
        "It trains again when that has passed. Its owner sets these limits in settings.toml.",
        _STATUS,
    ),
    r"Its owner|is wrong": NextStep("Ask its owner to look at settings.toml.", _STATUS),
    r"budget": NextStep(
        "Its privacy budget returns with time. The job's page says when.",
        "nightfleet job show {job}",
        "job",
    ),
    r"no records|no readings|Too little history|too few windows|[Aa] night needs|[Ii]ngest": (
        NextStep("Give it more records.", _INGEST)
    ),
    r"not finite|the usual size|more than it holds|far larger|training can make|can have": NextStep(
        "Look at its newest imports, and undo a wrong one. If you do not trust it, revoke it.",
        _IMPORTS,
        "device",
    ),
    r"Its offer|its offer|the others|others'|its steps of|sensors|classes|other columns": NextStep(
        "Its records differ from the fleet's. Compare them with another device's.", _STATUS
    ),
    r"Two machines": NextStep(
        "Invite the second machine under a name of its own.",
        "nightfleet coordinator invite NAME",
        "invite",
    ),
    r"Its clock": NextStep("Set its clock.", _DOCTOR),
    r"source or an output": FEED,
}

OF_A_NIGHT = {
    r"No device has joined": NextStep(
        "Invite a device and give it records, or check the job's tags.",
        "nightfleet coordinator invite NAME",
        "invite",
    ),
    r"Its window had ended": NextStep(
        "Keep the coordinator running at night, or move the job's hour. You can run a night now.",
        _RUN,
        "job",
    ),
    r"The window ended": NextStep(
        "Give the job a longer window, or fewer rounds.",
        "nightfleet job edit {job} --window MINUTES",
        "edit",
    ),
    r"had answers from|devices can take part": NextStep(
        "Bring back the devices that sat out, or lower the job's quorum. Then run a night again.",
        _RUN,
        "job",
    ),
    r"No device can take part|failed its trial|did not come out": NextStep(
        "Follow the step for each device that is named, and run a night again.", _RUN, "job"
    ),
    r"worse than|no records can have": NextStep(
        "Once, this needs nothing. If it repeats, look for a wrong import on the devices.", _IMPORTS
    ),
    r"held-out records|Too little history": NextStep("Give the devices more records.", _INGEST),
    r"loss is not finite": NextStep(
        "Look for a wrong import on the devices, or give the job a lower learning rate.",
        "nightfleet job edit {job} --rate RATE",
    ),
    r"met an error|did not end in": NextStep(
        "Read the end of the coordinator's log, and then run a night again.",
        "tail -n 100 {log}",
        "job",
    ),
    r"damaged or missing": NextStep(
        "Give the job its checkpoint again.", "nightfleet job edit {job} --start-from FILE"
    ),
    r"nothing to exchange|running statistics|secure exchange takes": NextStep(
        "The job cannot run as it is, so change it.", "nightfleet job show {job}", "edit"
    ),
    r"broker": NextStep("Raise the broker's limit, and run a night again.", _RUN, "job"),
}


def step_for_device(cause: str) -> NextStep:
    return _first_match(OF_A_DEVICE, cause) or ASK_DOCTOR


def step_for_night(cause: str) -> NextStep:
    """The night's own cause is in its first sentence, and the devices' causes follow."""
    first = cause.partition(". ")[0]
    return _first_match(OF_A_NIGHT, first) or _first_match(OF_A_NIGHT, cause) or MEND_AND_RUN


def _first_match(steps: dict[str, NextStep], cause: str) -> NextStep | None:
    return next((step for pattern, step in steps.items() if re.search(pattern, cause)), None)
