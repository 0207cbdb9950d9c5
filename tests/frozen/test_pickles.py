"""A pickle names samebits only by its public names, and a saved wrapped model opens as one."""

import importlib
import io
import pickle

import pytest
import torch

import samebits as sb
import samebits.torch as sbt

# wrap(torch.nn.Softmax(0), ["linalg_svd"]), but for the module's own state, whose form is torch's.
STORED = b"csamebits.torch\nwrap\n(ctorch.nn\nSoftmax\n(I0\ntR(lVlinalg_svd\natR."


@pytest.mark.parametrize(
    "path",
    ["", ".random", ".reports", ".testing", ".torch", ".torch.data", ".torch.distributed", ".torch.rnn"],
)
def test_public_functions_and_classes_are_pickled_by_their_public_names(path):
    module = importlib.import_module(f"samebits{path}")
    for name in module.__all__:
        if callable(value := getattr(module, name)):
            stored = pickle.dumps(value, protocol=0)
            assert stored.startswith(f"csamebits{path}\n{name}\n".encode())
            assert pickle.loads(stored) is value


def test_a_stored_wrapped_model_opens_with_its_allowances():
    model, matrix = pickle.loads(STORED), torch.eye(2)
    x = torch.arange(37.0) / 7
    assert sb.digest(model(x)) == sb.digest(sb.softmax(x.numpy()))
    model.register_forward_hook(lambda *_: torch.linalg.svd(matrix).S)
    with sbt.invariant() as block:
        assert model(x).tolist() == [1, 1]
    assert block.stock_ops == {"linalg_svd": 1}
    model.register_forward_hook(lambda *_: torch.linalg.eig(matrix))
    with pytest.raises(sb.UnsupportedError):
        model(x)


def test_a_wrapped_model_is_saved_under_that_name():
    torch.save(sbt.wrap(torch.nn.Softmax(0)), file := io.BytesIO())
    names = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(file.getvalue()))
    assert [name for name in names if name.startswith("samebits")] == ["samebits.torch.wrap"]
