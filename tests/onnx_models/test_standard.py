"""The standard's own node tests, which come with the onnx package. `pytest -s` shows the counts."""

import collections
import copy
import warnings

import numpy as np
import onnx
import pytest
from bits import assert_same_bits
from onnx.backend.test.loader import load_model_tests
from onnx_models.models import assert_close, ours, peer

from samebits import UnsupportedError

# A share runs in CI, and all of them in the slow suite.
each_share = pytest.mark.parametrize("step", [37, pytest.param(1, marks=pytest.mark.slow)])


def plain(x):
    if isinstance(x, onnx.TensorProto):
        return onnx.numpy_helper.to_array(x)
    return np.asarray(x) if isinstance(x, np.generic) else x


class Case:
    def __init__(self, case):
        self.name, self.model, self.tolerances = case.name, case.model, (case.rtol, case.atol)
        inputs, outputs = case.data_sets[0]
        self.feed = {info.name: plain(x) for info, x in zip(case.model.graph.input, inputs, strict=False)}
        self.expected = [*map(plain, outputs)]
        arrays = [*self.feed.values(), *self.expected]
        self.is_plain = all(isinstance(x, np.ndarray) and x.dtype.isbuiltin == 1 for x in arrays) and all(
            x.dtype.kind in "biuf" for x in arrays
        )

    def agrees(self, got, expected):
        try:
            assert_close(got, expected, *self.tolerances)
        except AssertionError:
            return False
        return True


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return [*map(Case, load_model_tests(kind="node"))]


def run_ours(model, feed):
    try:
        return ours(model).run(None, feed)
    except UnsupportedError:
        return None


def run_peer(model, feed):
    try:
        return peer(model).run(None, feed)
    except Exception:  # its errors have no common base
        return None


@pytest.mark.parametrize("step", [4, pytest.param(1, marks=pytest.mark.slow)])
def test_most_run_the_rest_are_refused_and_none_is_wrong(cases, step):
    counts, wrong = collections.Counter(), []
    for case in cases[::step]:
        got, theirs = run_ours(case.model, case.feed), run_peer(case.model, case.feed)
        counts[
            case.is_plain and theirs is not None and case.agrees(theirs, case.expected), got is not None
        ] += 1
        if got is None or case.agrees(got, case.expected):
            continue
        # A few tests expect what no runtime gives: the log of 1 + 2^-25, for one.
        if theirs is None or case.agrees(theirs, case.expected) or not case.agrees(got, theirs):
            wrong.append(case.name)
    print(f"\nOf {counts.total()}, by (plain and passed by ONNX Runtime, run by samebits): {dict(counts)}")
    assert wrong == []
    assert counts[True, True] >= max(0.9 * (counts[True, True] + counts[True, False]), 1000 / step)


def with_open_sizes(model, feed):
    for info in model.graph.input:
        for dimension in info.type.tensor_type.shape.dim:
            dimension.Clear()
    return feed


def with_open_ranks(model, feed):
    for info in model.graph.input:
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")
    return feed


def with_constants(model, feed):
    """All inputs but the first, so that sizes and axes are known at load, and weights are packed."""
    names = list(feed)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(feed[name], name) for name in names[1:])
    del model.graph.input[1:]
    return {name: feed[name] for name in names[:1]}


def with_constants_and_open_sizes(model, feed):
    return with_open_sizes(model, with_constants(model, feed))


@each_share
@pytest.mark.parametrize(
    "change", [with_open_sizes, with_open_ranks, with_constants, with_constants_and_open_sizes]
)
def test_what_is_known_at_load_changes_no_bit(cases, change, step):
    compared = 0
    for case in cases[::step]:
        if change is with_open_ranks and len(case.model.graph.node) > 1:
            continue  # a spelled-out op is fused only where its rank is known
        if case.is_plain and (expected := run_ours(case.model, case.feed)) is not None:
            model = copy.deepcopy(case.model)
            feed = change(model, case.feed)
            for pair in zip(ours(model).run(None, feed), expected, strict=True):
                assert_same_bits(*pair, case.name)
            compared += 1
    assert compared > 1000 / step


def older_forms(case):
    """The same node under each earlier version of its op, with inputs as attributes where they were."""
    [node], [opset] = case.model.graph.node, case.model.opset_import
    names = [x.name for x in onnx.defs.get_schema(node.op_type, opset.version).inputs]
    schemas = {}
    for version in range(7, opset.version):
        if onnx.defs.has(node.op_type, version):
            schema = onnx.defs.get_schema(node.op_type, version)
            schemas[schema.since_version] = version, schema
    for version, schema in schemas.values():
        model = copy.deepcopy(case.model)
        model.opset_import[0].version, model.ir_version, old = version, 8, model.graph.node[0]
        for role, name in zip(names[schema.max_input :], old.input[schema.max_input :], strict=False):
            role = {"K": "k", "constant_value": "value"}.get(role, role)
            if role in schema.attributes and name and (x := case.feed[name]).size:
                is_list = schema.attributes[role].type.name.endswith("S")
                old.attribute.append(
                    onnx.helper.make_attribute(role, x.tolist() if is_list else x.flat[0].item())
                )
        del old.input[schema.max_input :]
        for info in model.graph.output:
            info.type.tensor_type.ClearField("shape")
        yield version, model


@pytest.mark.parametrize("step", [11, pytest.param(1, marks=pytest.mark.slow)])
def test_older_opsets_mean_what_they_do_in_onnx_runtime(cases, step):
    compared, wrong = 0, []
    for case in cases[::step]:
        nodes = case.model.graph.node
        if not case.is_plain or len(nodes) != 1 or nodes[0].domain or len(case.model.opset_import) != 1:
            continue
        if "onehot_negative" in case.name or "onehot_out_of" in case.name:
            continue  # ONNX Runtime counts from the end in opset 9 too, where the standard does not
        for version, model in older_forms(case):
            if (theirs := run_peer(model, case.feed)) is None:
                continue
            try:
                got = run_ours(model, case.feed)
            except ValueError as error:
                wrong.append((case.name, version, str(error)))
                continue
            compared += got is not None
            if got is not None and not case.agrees(got, theirs) and not case.agrees(got, case.expected):
                wrong.append((case.name, version))
    print(f"\n{compared} older forms")
    assert wrong == []
    assert compared > 1000 / step
