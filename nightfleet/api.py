"""`nightfleet.simulate`, for programs and notebooks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory

from coordinator.records import Aggregation
from nightfleet.experiment import Experiment, Run, is_fleet_only
from nightfleet.results import Results, prepare_folder, results_of, write_results
from nightfleet.simulation.cluster import connected_to
from nightfleet_core.errors import Refusal
from nightfleet_core.models.pruning import MAX_RATIO
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.values import Arrays, Json


@dataclass(frozen=True, repr=False)
class Simulation:
    """The result of `simulate`: one night's models and report. A notebook shows the report."""

    _experiment: Experiment
    _chosen: Run
    _rivals: Sequence[Run]
    _results: Results

    @property
    def report(self) -> Json:
        """What report.json holds."""
        return self._results.report

    def predictions(self) -> list[dict[str, str | int | float]]:
        """The rows of predictions.csv, as `pandas.DataFrame` takes them."""
        study = self._experiment.study
        return [
            dict(zip(study.prediction_columns, row, strict=True))
            for row in study.predictions(self._chosen.backtest)
        ]

    def onnx(self) -> dict[str, bytes]:
        """The file that each device would serve."""
        return {name: served.file() for name, served in self._chosen.trained.served.items()}

    def state_dict(self) -> Arrays:
        """The fleet's whole weights, under the names of the module's own `state_dict`."""
        if not (state := self._chosen.trained.state_dict):
            raise Refusal("The devices ended with several models. `onnx()` gives each one's.")
        return {name: array.copy() for name, array in state.items()}

    def save(self, out: str | Path) -> None:
        """Write what `nightfleet simulate --out` writes."""
        prepare_folder(Path(out))
        write_results(Path(out), self._experiment, self._chosen, self._rivals)

    def __repr__(self) -> str:
        return "\n".join(self._results.summary)

    def _repr_html_(self) -> str:
        frame = 'sandbox title="report" style="width: 100%; height: 720px; border: 0"'
        return f'<iframe {frame} srcdoc="{escape(self._results.page)}"></iframe>'


def simulate(
    task: str,
    data: str | Path | None = None,
    *,
    method: str | None = None,
    compare: Sequence[str] | None = None,
    devices: int | None = None,
    rounds: int | None = None,
    seed: int = 0,
    seeds: int = 1,
    ratios: Sequence[float] = (0.0,),
    test_from: date | None = None,
    settings: Mapping[str, object] | None = None,
    method_settings: Mapping[str, object] | None = None,
    tuning: Mapping[str, object] | None = None,
    start_from: str | Path | None = None,
    start_without: Sequence[str] = (),
    dealing: Mapping[str, object] | None = None,
    aggregation: Aggregation | None = None,
    privacy: Mapping[str, float] | None = None,
    compress: bool = True,
    fleet_only: bool | None = None,
    ray: str | None = None,
    one_process: bool = False,
    reading: ReadOptions | None = None,
    tell: Callable[[str], None] = lambda line: None,
) -> Simulation:
    """Run one night without a broker, as the command of that name does. Bad input is a `Refusal`.

    Without `data`, the records are synthetic. `tell=print` follows the rounds. From 32 devices on,
    other processes import the task and train it, unless `one_process` is set. `tuning` holds
    any of `optimiser`, `rate`, `weight_decay` and `momentum`. With several `seeds`, the report has
    the spread under `over_seeds`, and all else is of the first. A method named in `method` or
    `compare` is tested as it is. Otherwise, or with `fleet_only=False`, each device chooses.
    """
    if not ratios or not all(0 <= ratio <= MAX_RATIO for ratio in ratios):
        raise Refusal(f"Give one or more ratios, each between 0 and {MAX_RATIO}.")
    beside = None if compare is None else ",".join(compare)
    experiment = Experiment(
        task,
        method,
        dict(settings or {}),
        rounds=rounds,
        seed=seed,
        seeds=seeds,
        devices=devices,
        method_settings=dict(method_settings or {}),
        tuning=dict(tuning or {}),
        start_from=None if start_from is None else Path(start_from),
        start_without=[start_without] if isinstance(start_without, str) else start_without,
        ratios=ratios,
        dealing=dict(dealing or {}),
        protection={"aggregation": aggregation, "privacy": privacy},
        compress=compress,
        fleet_only=is_fleet_only(fleet_only, method, beside),
        one_process=one_process,
    )
    names = experiment.rivals(beside)
    with TemporaryDirectory() as scratch, connected_to(ray, one_process):
        if data is None:
            experiment.synthesise(Path(scratch))
        else:
            experiment.read(Path(data), reading or ReadOptions(), test_from)
        chosen, *rivals = experiment.simulate_beside(names, tell)
    return Simulation(experiment, chosen, rivals, results_of(experiment, chosen, rivals))
