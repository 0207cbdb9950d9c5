"""`allow=` takes a public function's name. tests/coverage/around.py tries each refused one."""

import pytest
import torch
from pytorch.support import normal

import samebits as sb
import samebits.torch as sbt


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "name", ["torch.linalg.solve", "linalg.solve", "linalg_solve", "torch.ops.aten.linalg_solve.default"]
)
def test_a_public_name_allows_the_ops_of_that_function_alone(name, grad_mode):
    a, b = normal(3, 3), normal(3)
    with sbt.invariant(allow=[name]) as block, grad_mode():
        solution = torch.linalg.solve(a, b)
        covered = torch.linalg.solve_ex(a, b).result
    assert torch.equal(solution, torch.linalg.solve(a, b))
    assert torch.equal(covered, torch.from_numpy(sb.linalg.solve(a.numpy(), b.numpy())))
    assert block.stock_ops["linalg_solve_ex"] == 1


def test_a_function_written_in_python_can_be_allowed_in_a_wrapped_model():
    class Reduce(torch.nn.Module):
        def forward(self, x):
            return torch.pca_lowrank(x, 2)[1]

    x = normal(5, 4).to(torch.complex64)
    with pytest.raises(sb.UnsupportedError):
        sbt.wrap(Reduce())(x)
    assert sbt.wrap(Reduce(), allow=["torch.pca_lowrank"])(x).shape == (2,)


def test_allowing_a_function_does_not_allow_the_code_that_it_calls_back():
    x = normal(3, 3).requires_grad_()
    with sbt.invariant(allow=["torch.vmap", "Tensor.backward", "special.i0"]):
        with pytest.raises(sb.UnsupportedError, match="linalg_eig"):
            torch.vmap(lambda a: torch.linalg.eig(a))(x[None])
        loss = torch.special.i0(x).sum()
        with pytest.raises(sb.UnsupportedError):
            loss.backward()


@torch.library.custom_op("flip::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x + x


def test_a_library_may_share_its_name_with_an_op():
    with pytest.raises(sb.UnsupportedError, match=r'allow=\["flip.twice"\]'), sbt.invariant():
        twice(torch.ones(1))
    with sbt.invariant(allow=["flip.twice"]):
        assert twice(torch.ones(1)) == 2


@pytest.mark.parametrize("name", ["torch", "torch.linalg", "linalg.solv", "torch.float32", "torch.", "a..b"])
def test_a_name_that_is_no_function_is_refused(name):
    with pytest.raises(ValueError, match="no torch op"):
        sbt.invariant(allow=[name])
