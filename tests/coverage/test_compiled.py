"""On torch's own samples, `compile` has the bits and the layouts of `wrap`, forward and backward."""

import pytest

# Those whose shape rules turn on a size of 1. The script takes any others, at seconds for each.
OPS = """
    add cat chunk cumsum diagonal einsum expand flatten gather index_select kron matmul mean narrow outer
    repeat reshape roll softmax split squeeze stack sum tensor_split tril unbind unfold var where
    nn.functional.(conv1d|cosine_similarity|layer_norm|linear|normalize|pad.constant)
"""


@pytest.mark.slow
def test_no_sample_differs(script):
    verdicts = script("coverage/compiled.py", "--samples", 6, "--only", f"^op ({'|'.join(OPS.split())})$")
    assert {name: found for name, found in verdicts.items() if found["wrong"] or found["layouts"]} == {}
    assert sum("runs as a plan" in found["log"] for found in verdicts.values()) >= 20
