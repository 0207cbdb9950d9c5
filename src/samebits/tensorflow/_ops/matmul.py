"""Matrix products and einsum."""

from samebits._ops import einsum, primitives
from samebits._ops.arrays import Array
from samebits._ops.table import NO_KERNEL, Unsupported
from samebits.tensorflow._graph import Node
from samebits.tensorflow._table import Family, Kernel, OnHost

family = Family("matmul")


@family.kernel("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def matmul(node: Node) -> Kernel:
    if any(value.dtype != node.outputs[0].dtype for value in node.inputs):
        raise Unsupported(f"{NO_KERNEL} for mixed dtypes. Cast both factors first.")
    names = ("transpose_a", "transpose_b") if node.type == "MatMul" else ("adj_x", "adj_y")
    turn_a, turn_b = (node[name] for name in names)
    return lambda a, b: primitives.matmul(
        a.swapaxes(-1, -2) if turn_a else a, b.swapaxes(-1, -2) if turn_b else b
    )


@family.kernel("Einsum")
def summation(node: Node) -> Kernel | OnHost:
    given, _, wanted = node["equation"].partition("->")
    terms = given.split(",")

    def run(*operands: Array) -> Array:
        return einsum.einsum(terms, wanted, operands)

    has_diagonal = any(term.count(label) > 1 for term in (*terms, wanted) for label in term if label != ".")
    return OnHost(run) if has_diagonal else run
