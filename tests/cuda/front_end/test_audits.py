"""`check` and `locate` on a model and a batch that are on the device."""

import torch
from cuda.front_end import stand_in
from cuda.front_end.support import values
from torch import nn

import samebits as sb
import samebits.torch as sbt


class _Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(0)


def _model(*more):
    return nn.Sequential(nn.Linear(9, 5), nn.Tanh(), *more).cuda()


def test_a_wrapped_model_passes():
    x = values(4, 9).cuda()
    assert sb.check(sbt.wrap(_model()), x).ok
    assert sbt.locate(sbt.wrap(_model()), x).ok


def test_a_model_that_couples_its_rows_is_found():
    model, x = _model(_Centred()), values(4, 9).cuda()
    assert not sb.check(sbt.wrap(model), x).ok
    assert "aten.mean" in str(sbt.locate(sbt.wrap(model), x))
    with stand_in.stock_bits():
        assert "aten.mean" in str(sbt.locate(nn.Sequential(nn.Tanh(), _Centred()), x))


def test_a_digest_does_not_show_the_device():
    for x in (values(4, 9).T, values(5, dtype=torch.bfloat16)):
        assert sb.digest(x.cuda()) == sb.digest(x)
