"""The front end names the device of each tensor that it makes, so that no default can place it elsewhere."""

import ast
from pathlib import Path

import samebits

FACTORIES = """
    arange as_tensor empty empty_strided eye full linspace logspace ones rand randint randn randperm
    scalar_tensor tensor zeros
"""


def without_device(source):
    """The lines of such calls. One that hands on its caller's options takes the device from them."""
    factories = {f"torch.{name}" for name in FACTORIES.split()}
    return [
        node.lineno
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) in factories
        and not any(keyword.arg in ("device", None) for keyword in node.keywords)
    ]


def test_no_op_draw_or_batch_leaves_the_device_open():
    root = Path(samebits.__file__).parent / "torch"
    paths = [*root.glob("_ops/*.py"), *root.glob("_seeded/*.py"), root / "rnn.py", root / "data.py"]
    assert len(paths) > 30
    assert [f"{path.name}:{line}" for path in paths for line in without_device(path.read_text("utf-8"))] == []


def test_an_open_device_is_noticed():
    assert without_device("torch.zeros(3, device=x.device)\ny = f(torch.arange(3, dtype=t))") == [2]
