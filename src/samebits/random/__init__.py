"""Named, stateless random streams. docs/random.md defines every value."""

from samebits.random._stream import Stream

__all__ = ["Stream"]
