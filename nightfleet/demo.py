"""The demo: one real night on this machine, from records to a prediction and a report."""

import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from coordinator.broker.supervisor import Broker
from coordinator.home.settings import Watching
from coordinator.jobs import jobs
from coordinator.jobs.cautions import cautions_for
from coordinator.jobs.waiting import wait_for_night
from coordinator.members.accounts import Access, random_password
from coordinator.records import Night
from edge_agent.serving.shelf import Shelf
from nightfleet.demo_day import play_day
from nightfleet.experiment import Experiment, Run
from nightfleet.local_fleet import NIGHTFLEET, LocalFleet
from nightfleet.progress import Progress
from nightfleet.results import prepare_folder, write_results
from nightfleet.simulation.train import placements_of, state_dict_of
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import find_method
from nightfleet_core.storage.lock import is_running
from nightfleet_core.study import TrainedFleet
from nightfleet_tasks.traffic.evaluation.study import TrafficStudy

MAX_AGENTS = 40  # each is a process of about 100 MB
ANY_AGE = 36_500  # days: the demo's records are old ones, and no feed has stalled
_MARK = "made-by-the-demo"

Tell = Callable[[str], None]


def run_demo(
    experiment: Experiment,
    out: Path,
    tell: Tell,
    *,
    synthesise: bool,
    broker: str,
    keep_running: bool,
) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # leave as tidily as on Ctrl-C
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if find_method(experiment.job.method).pools_records:
        raise Refusal(
            f"The method {experiment.job.method} needs all records in one place, which no fleet "
            "has. Use `nightfleet simulate`, or choose another --method."
        )
    folder = fresh_folder(out)
    if synthesise:
        (folder / "synthetic").mkdir()
        experiment.synthesise(folder / "synthetic")
        tell(f"No --data was given, so the records are synthetic: {experiment.data}")
    study = experiment.study
    by_device = study.partition(experiment.records, experiment.devices)
    if len(by_device) > MAX_AGENTS:
        raise Refusal(
            f"The records are of {len(by_device)} devices, and the demo starts at most "
            f"{MAX_AGENTS} agents. Give --devices, or use `nightfleet simulate`."
        )

    with LocalFleet(folder, broker) as fleet:
        fleet.coordinator.watch(Watching(stale_days=ANY_AGE))
        kind = Broker(fleet.coordinator).kind
        tell(f"Starting a coordinator, its broker ({kind}) and {len(by_device)} agents.")
        _start_agents(fleet, experiment, by_device)
        outcome = _start_night(fleet, experiment, tell)
        # The methods that the report compares with are simulated meanwhile.
        rivals = [experiment.simulate(method) for method in experiment.rivals()]
        chosen = _test_release(fleet, experiment, by_device, outcome.result())

        name, records = next(iter(by_device.items()))
        question = study.sample_question(study.before(records, experiment.test_from))
        if question is not None and not keep_running and not chosen.trained.exchanges:
            fleet.stop_coordinator()
            tell("\nThe coordinator and its broker are stopped, and a device still answers.")
        if question is not None:
            tell(ask_in_words(fleet, name, experiment.job.task, question))
        tell("\n".join(write_results(out, experiment, chosen, rivals).summary))
        tell(f"\nReport: {out / 'report.html'}")
        if keep_running:
            _stay(fleet, experiment, by_device, tell)


def fresh_folder(out: Path) -> Path:
    prepare_folder(out)
    folder = out / "fleet"
    if folder.exists():
        if not (folder / _MARK).exists():
            raise Refusal(f"{folder} exists, and no demo made it. Give another --out.")
        if (folder / "coordinator").exists() and is_running(folder / "coordinator"):
            raise Refusal(f"A demo is still running in {out}. Stop it, or give another --out.")
        shutil.rmtree(folder)
    folder.mkdir()
    (folder / _MARK).touch()
    return folder


def _start_agents(fleet: LocalFleet, experiment: Experiment, by_device: Mapping[str, Any]) -> None:
    """Each agent gets its own records up to the test period, which the report keeps for itself."""
    study = experiment.study
    for name, records in by_device.items():
        with tempfile.TemporaryDirectory(dir=fleet.folder) as scratch:
            files = study.write(study.before(records, experiment.test_from), Path(scratch))
            fleet.add_device(name, experiment.job.task, files)
        fleet.start_agent(name)
    fleet.wait_until_connected()


def _start_night(fleet: LocalFleet, experiment: Experiment, tell: Tell) -> Future[Night]:
    store = fleet.coordinator.store()
    job = experiment.job.model_copy(update={"paused": True})
    jobs.add(store, job)
    if experiment.checkpoint is not None:
        experiment.checkpoint.keep_in(fleet.coordinator.blobs())
    for caution in cautions_for(job, store.devices()):
        tell(caution)
    night = store.add_night(job)
    assert night is not None
    outcome: Future[Night] = Future()

    def follow() -> None:
        try:
            outcome.set_result(wait_for_night(fleet.coordinator, night.number, Progress(tell))[0])
        except Exception as error:
            outcome.set_exception(error)

    # A daemon, so that Ctrl-C need not wait for the night.
    threading.Thread(target=follow, daemon=True).start()
    return outcome


def _test_release(
    fleet: LocalFleet, experiment: Experiment, by_device: Mapping[str, Any], night: Night
) -> Run:
    if night.state != "released":
        raise Refusal(f"The night made no release. {night.reason}")
    job = night.job
    served = {
        name: Shelf(home).choose(job.task, job.name).served
        for name, home in fleet.agents.items()
        if job.name in home.store().serving()
    }
    exchanges = find_method(job.method).exchanges and not night.lineup.home
    placed = list(placements_of(night, experiment.study, by_device))
    state = state_dict_of(night, fleet.coordinator.blobs())
    trained = TrainedFleet(
        job.method, exchanges, by_device, served, night.by_round, placed, night.ratios, state
    )
    return experiment.backtest(night, trained)


def ask_in_words(
    fleet: LocalFleet, name: str, task: str, question: Mapping[str, str | bytes]
) -> str:
    arguments = ["agent", "predict", task, "--home", str(fleet.agents[name].folder)]
    for option, value in question.items():
        if isinstance(value, bytes):
            (fleet.folder / f"sample-{option}").write_bytes(value)
            value = str(fleet.folder / f"sample-{option}")
        arguments += [f"--{option}", value]
    answer = subprocess.run([*NIGHTFLEET, *arguments], capture_output=True, text=True)
    if answer.returncode:
        raise Refusal(answer.stderr.strip())
    return f"\n$ nightfleet {shlex.join(arguments)}\n{answer.stdout}"


def _stay(
    fleet: LocalFleet, experiment: Experiment, by_device: Mapping[str, Any], tell: Tell
) -> None:
    activity = next(iter(fleet.agents.values())).activity()
    tell("\nThe fleet keeps running until Ctrl-C. Try:")
    Access(fleet.coordinator.folder).add_operator("admin", "admin", password := random_password())
    tell(f"  {fleet.coordinator.settings.dashboard}, as admin, with the password {password}")
    tell(f"  nightfleet coordinator status --home {shlex.quote(str(fleet.coordinator.folder))}")
    if activity is not None:
        tell(f"  curl http://{activity.api}/status")
    try:
        study, first = experiment.study, experiment.test_from
        if isinstance(study, TrafficStudy) and play_day(
            fleet.agents, study, by_device, first, tell
        ):
            _end_day(fleet, experiment.job.name, tell)
        threading.Event().wait()
    except KeyboardInterrupt:
        tell("Stopping the fleet.")


def _end_day(fleet: LocalFleet, job: str, tell: Tell) -> None:
    """Scorecards leave the devices only in a night's secure sum."""
    tell("\nA second night runs, whose scores bring the devices' scorecards to the dashboard.")
    store = fleet.coordinator.store()
    night = store.add_night(store.job(job))
    assert night is not None
    tell(wait_for_night(fleet.coordinator, night.number, lambda _: None)[0].in_words())
    quoted_home = shlex.quote(str(next(iter(fleet.agents.values())).folder))
    tell("\nThe day is over, and the fleet keeps running. Try the dashboard, and:")
    tell(f"  nightfleet agent alarms --closed --home {quoted_home}")
    tell(f"  nightfleet agent report --home {quoted_home}")
