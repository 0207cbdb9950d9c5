"""What the stand-in has no model of."""

import pytest
import torch
from bits import assert_same_bits
from cuda.front_end import stand_in
from cuda.front_end.support import values

import samebits.torch as sbt

pytestmark = pytest.mark.skipif(stand_in.state.native is not None, reason="needs a real GPU")


@sbt.wrap
def _scores(x):
    return (x @ x.T).softmax(-1)


def test_work_waits_its_turn_on_a_side_stream():
    x, later = torch.zeros(67, 131).cuda(), values(67, 131).cuda()
    _scores(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)  # so that a kernel on another stream would read the zeros
        found = _scores(x.copy_(later)).cpu()
    assert_same_bits(found, _scores(later.cpu()))


def test_a_captured_graph_replays_our_kernels():
    x, graph = torch.zeros(67, 131).cuda(), torch.cuda.CUDAGraph()
    _scores(x)
    with torch.cuda.graph(graph):
        y = _scores(x)
    x.copy_(values(67, 131))
    graph.replay()
    assert_same_bits(y.cpu(), _scores(x.cpu()))


def test_a_full_gpu_raises_torchs_own_error_and_recovers():
    with pytest.raises(torch.OutOfMemoryError):
        _scores(torch.zeros(2**20, 1).cuda())
    assert_same_bits(_scores(values(3, 5).cuda()).cpu(), _scores(values(3, 5)))
