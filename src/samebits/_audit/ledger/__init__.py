"""The ledger: an append-only record of published values, against which each day's table is compared.

This module needs no table library until a method runs, so that `samebits.Ledger` is there with NumPy alone.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from samebits._support.extras import needs
from samebits.reports import Report


def _names(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else list(map(str, names))


class Ledger:
    """The ledger in the file `path`, which the first run makes.

    `key` names the columns that identify a row. After the first run it may be left out.
    """

    def __init__(self, path: str | os.PathLike[str], key: str | Sequence[str] | None = None) -> None:
        self._path, self._key = os.path.abspath(path), _names(key)

    def __repr__(self) -> str:
        return f"Ledger({self._path!r}, key={self._key!r})"

    def record(
        self,
        frame: Any,
        strict: bool = False,
        ignore: str | Sequence[str] = (),
        accept: str | None = None,
        only: Mapping[str, Any] | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> Report:
        """Compares a pandas or Polars table with the ledger, and appends what is new.

        `accept` is the reason to adopt changed values, and `only` limits it, as in `{"ticker": ["AAA"]}` or
        `{"column": ["close"]}`. Findings are returned, not raised: test the report.
        """
        with needs("tables", "the ledger"):
            from samebits._audit.ledger.commands import record_frame
            from samebits._audit.ledger.recording import Request

        for name, value in (("only", only), ("meta", meta)):
            if value is not None and not isinstance(value, Mapping):
                raise TypeError(f"{name} takes a dict of names and values, not {type(value).__name__}")
        if accept is not None and not isinstance(accept, str):
            raise TypeError(f'accept takes the reason as text, such as "a split", not {accept!r}')
        texts = {str(name): str(value) for name, value in (meta or {}).items()}
        request = Request(strict, _names(ignore), accept, only, texts)
        return record_frame(frame, self._path, self._key, request)

    def read(self, run: int | None = None) -> Any:
        """A pandas table of the accepted values: now, or as they stood after that run."""
        with needs("tables", "the ledger"):
            from samebits._audit.ledger.commands import accepted_table
            from samebits._audit.ledger.frames import to_pandas

        return to_pandas(accepted_table(self._path, run))
