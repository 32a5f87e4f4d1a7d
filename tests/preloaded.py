"""What the forks of `tests/forking.py` start with."""

import gc
from importlib import import_module

gc.disable()
for module in (
    "tests.forking",
    "torch._dynamo",  # which a model with constants needs
    "export.compiler",
    "export.cache.provenance",
    "coordinator.service",
    "edge_agent.service",
    "nightfleet.experiment",
):
    import_module(module)
gc.freeze()  # else a fork's first collection would copy every page
