"""torch's attention with `skip_masked`. The function mode hands whole calls over, above autograd."""

from samebits.torch._masked.calls import ATTENTION_CALLS

__all__ = ["ATTENTION_CALLS"]
