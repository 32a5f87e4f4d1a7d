"""What gets traced in place of some of torch's functions, because its own form is slow or fixed.

A stand-in is ordinary torch code, which may call operators of our own. Those have a shape here and
a rule in `export/operators`, but no numbers: the check holds the graph against torch's function.
"""

from export.stand_ins import convolutions, lookups, norms, pooling, recurrences
from export.stand_ins.table import STAND_INS

__all__ = ["STAND_INS", "convolutions", "lookups", "norms", "pooling", "recurrences"]
