import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper

from export.checking.check import example
from export.running.torch_engine import TorchEngine
from nightfleet_core.errors import Refusal
from nightfleet_core.models.onnx_file import assemble
from nightfleet_core.models.runtime import OnnxEngine, Session
from tests.export.models import Line, Pool

quick = settings(derandomize=True, deadline=None, max_examples=50)
LINE_WEIGHTS = {"slope": np.array([1.0, 2, 3]), "offset": np.array(1.0), "spare": np.ones(2)}


@pytest.mark.parametrize("stations", [1, 200])
def test_a_release_is_a_valid_file_with_only_the_models_inputs(pool_graphs, stations):
    weights, arrays = example(Pool(), {"batch": 2, "stations": stations})
    file = assemble(pool_graphs["release"], weights, {})

    model = onnx.load_from_string(file)
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, model.opset_import[0].version) == (10, 18)
    assert [helper.printable_value_info(port) for port in model.graph.input] == [
        "%x[FLOAT, batchxstationsx3]",
        "%peers[FLOAT, batchx4]",
    ]
    assert b".py" not in pool_graphs["release"]
    expected = TorchEngine(Pool()).run("predict", weights, arrays)
    assert_allclose(Session(file).run(arrays)["y"], expected["y"], rtol=1e-4, atol=1e-4)


def test_plain_onnxruntime_runs_a_release_without_a_warning(line_graphs, pool_graphs, tmp_path):
    weights, _ = example(Pool(), {"batch": 1, "stations": 5})
    (tmp_path / "pool.onnx").write_bytes(assemble(pool_graphs["release"], weights, {}))
    (tmp_path / "line.onnx").write_bytes(assemble(line_graphs["release"], LINE_WEIGHTS, {}))
    code = (
        "import os; os.environ['ORT_DISABLE_TELEMETRY'] = '1'\n"
        "from onnxruntime import InferenceSession\n"
        "InferenceSession('pool.onnx')\n"
        "print(*InferenceSession('line.onnx').run(None, {'x': [[1, 1, 1]], 'unread': [[0]]}))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("[7.]\n", "")


@quick
@given(st.dictionaries(st.text(), st.text(max_size=300)), st.lists(st.integers(0, 140), max_size=2))
def test_onnx_reads_back_what_was_assembled(line_graphs, metadata, shape):
    slope = np.random.default_rng(0).normal(size=shape).astype(">f4").T
    file = assemble(line_graphs["release"], LINE_WEIGHTS | {"slope": slope}, metadata)

    model = onnx.load_from_string(file)
    assert {entry.key: entry.value for entry in model.metadata_props} == metadata
    stored = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    assert_array_equal(stored["weight/slope"], slope.astype("float32"), strict=True)


@quick
@given(st.data())
def test_a_graph_that_is_cut_short_is_refused(line_graphs, data):
    graph = line_graphs["release"]
    with pytest.raises(Refusal):
        Session(assemble(graph[: data.draw(st.integers(0, len(graph) - 8))], LINE_WEIGHTS, {}))


@quick
@given(st.binary(max_size=40))
def test_bytes_that_are_no_graph_are_refused(junk):
    with pytest.raises(Refusal):
        Session(junk)


def test_a_missing_weight_is_named(line_graphs):
    with pytest.raises(Refusal, match="needs: slope"):
        assemble(line_graphs["release"], {"offset": np.zeros(())}, {})


@pytest.mark.parametrize("in_a_node", [False, True])
def test_a_graph_that_reads_other_files_is_refused(line_graphs, in_a_node):
    tensor = onnx.TensorProto(name="far", data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="numbers.bin")
    model = onnx.load_from_string(line_graphs["predict"])
    if in_a_node:
        model.graph.node.append(helper.make_node("Constant", [], ["far"], value=tensor))
    else:
        model.graph.initializer.append(tensor)
    with pytest.raises(Refusal, match="other files"):
        Session(model.SerializeToString())


def test_an_array_that_is_missing_or_misshapen_is_named(line_graphs):
    engine = OnnxEngine(line_graphs)
    weights, _ = example(Line(), {"batch": 1})
    with pytest.raises(Refusal, match="takes wanted"):
        engine.run("train", weights, {"x": np.ones((2, 3))})
    with pytest.raises(Refusal, match="input: x"):
        engine.run("predict", weights, {"x": np.ones((2, 4))})


def test_onnxruntime_is_not_imported_until_a_graph_runs():
    code = (
        "import sys; from nightfleet_core.models.runtime import OnnxEngine\n"
        "OnnxEngine({'train': b''}); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"onnxruntime", "onnx", "torch"} & set(loaded)
