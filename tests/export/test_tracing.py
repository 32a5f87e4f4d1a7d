import pytest
import torch

from export.compiler import compile_graphs, trace_of
from export.tracing.faults import NO_VALUES, explain
from export.tracing.lengths import free_lengths
from nightfleet_core.errors import Refusal
from tests.export.models import Formula

STEPS = torch.tensor(7.0)


def scales_by_a_number_changed_through_a_view(x):
    number = torch.tensor([4.0])
    view = number[0]
    number += 5
    return x * view.sqrt().item()


def reads_a_view_of_what_it_changed(x):
    changed = x.clone()
    view = changed[:, :2]
    changed.mul_(x)
    return view


def logs_a_number(x):
    x.lgamma().sum().item()
    return x * STEPS.item()


@pytest.mark.parametrize(
    "function",
    [scales_by_a_number_changed_through_a_view, reads_a_view_of_what_it_changed, logs_a_number],
)
def test_constants_views_and_unused_steps_compile(function):
    assert compile_graphs(Formula(function))


@pytest.mark.parametrize(
    "function",
    [lambda x: x * x.sum().item(), lambda x: x * x[x > 0].sum(), lambda x: x * (STEPS + 1).item()],
)
def test_a_length_or_a_number_from_a_tensors_values_is_refused_with_its_line(function):
    with pytest.raises(Refusal, match=r"depend on a tensor's values.* line \d+ of .*test_tracing"):
        compile_graphs(Formula(function))


@pytest.mark.parametrize("is_view", [False, True])
def test_a_branch_on_a_typed_number_that_the_input_has_changed_is_refused(is_view):
    def rarely_halves(x):
        largest = torch.tensor([0.0])
        read = largest[0] if is_view else largest
        largest += x.detach().abs().amax()
        return x / 2 if read > 1e6 else x

    with pytest.raises(Exception) as caught:
        compile_graphs(Formula(rarely_halves))
    assert explain(caught.value).startswith(NO_VALUES)


def test_graphs_share_their_lengths_until_one_assumes_something():
    plain = Formula(torch.tanh)
    lengths = free_lengths(plain, ["batch"])
    trace_of(plain, "predict")
    assert free_lengths(plain, ["batch"]) is lengths

    branching = Formula(lambda x: x if branching.training or x.shape[0] < 200 else -x)
    assert trace_of(branching, "predict").turning_points == {("batch", 200)}
    assert trace_of(branching, "train").turning_points == set()
