"""What a model's graphs cost, as the compiler counts it: in `formulas` of the free axes."""

from nightfleet_core.values import Value


class GraphCost(Value):
    """The work and the memory of one run of a graph."""

    products: str = "0"  # floating-point operations in matrix products and convolutions
    numbers: str = "0"  # that its operators read and write
    patches: str = "0"  # numbers that convolutions copy, to lay them under their kernels
    calls: int = 0  # of operators
    peaks: tuple[str, ...] = (
        "0",
    )  # numbers held at once; which is the largest depends on the axes
    frozen: int = 0  # weights that it reads


class Costs(Value):
    """A model's size and the cost of each of its graphs. The default is no model at all."""

    widths: dict[str, int] = {}  # the axes that pruning shortens, each with its whole length
    weights: str = "0"  # the shared ones
    batch: str = "0"  # numbers in the inputs and the targets
    graphs: dict[str, GraphCost] = {}
    left_out: dict[str, str] = {}  # layers that cannot be pruned, each with the reason
