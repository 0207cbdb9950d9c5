"""`compile`: module calls that run as plans.

`model` decides which calls to try, and `compiler` keeps what was made for each module. Dynamo gives a call's
graph and guards (`dynamo`). The graph is traced to the aten ops that the eager mode would see (`tracing`,
`gradients`), those are recorded into plans (`lowering`), and a `program` runs them.
"""

from samebits.torch._compile.model import compile

__all__ = ["compile"]
