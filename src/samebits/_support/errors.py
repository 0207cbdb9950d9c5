"""The errors that users may catch."""


class UnsupportedError(RuntimeError):
    """samebits cannot keep its promise for this op, dtype or device, and will not fall back silently."""
