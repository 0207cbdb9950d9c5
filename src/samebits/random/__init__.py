"""Named, stateless random streams. docs/random.md defines every value."""

from samebits._support.lazy import claim
from samebits.random._stream import Stream

__all__ = ["Stream"]
claim(__name__)
