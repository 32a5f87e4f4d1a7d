import numpy as np
import pytest

from edge_agent.training.exchanging import _in_packets
from nightfleet_core.protocol.wire import MAX_PAYLOAD_BYTES


@pytest.mark.parametrize(("shape", "packets"), [((16, 16, 10), 1), ((32, 60, 10), 3)])
def test_a_summary_is_summed_in_packets_of_whole_examples(shape, packets):
    part = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)

    def training():
        return (yield part)

    steps, sizes = _in_packets(training()), []
    piece = next(steps)
    with pytest.raises(StopIteration) as finished:
        while True:
            sizes.append(piece.nbytes)
            piece = steps.send(2 * piece)
    assert len(sizes) == packets and max(sizes) <= MAX_PAYLOAD_BYTES
    np.testing.assert_array_equal(finished.value.value, 2 * part)
