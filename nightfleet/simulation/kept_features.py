"""The features of all this process's simulations, in one passing file that its hosts share."""

import atexit
import shutil
import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from edge_agent.training.features import Features
from edge_agent.training.workplace import Workplace
from nightfleet_core.models.served import Served
from nightfleet_core.protocol.messages import Kit
from nightfleet_core.records.features import KeptFeatures


@cache
def own_folder() -> str:
    folder = tempfile.mkdtemp(prefix="nightfleet-features-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@cache
def features_in(folder: str) -> KeptFeatures:
    """A host on another machine cannot reach the folder, and keeps its own."""
    return KeptFeatures.in_scratch(f"{folder}/features.db" if Path(folder).is_dir() else "")


def on_kept_features(served: Served, kit: Kit, place: Workplace) -> Served:
    """The same model, for a backtest: the next method's will find the test's features computed."""
    if not served.layout.features:
        return served
    features = Features(kit, served.layout, place.open_engine, place.open_features(None))
    return replace(served, shortcut=partial(features.run, "predict"))
