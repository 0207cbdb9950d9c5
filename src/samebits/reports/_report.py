"""What `check`, `locate`, `snoop` and the ledger return."""

import json
import math
from dataclasses import dataclass
from typing import Any

from samebits.reports._html import as_fragment, as_html
from samebits.reports._model import Outcome
from samebits.reports._text import as_text

_JSON_FORMAT = 1
_JSON_MEMBERS = ("tool", "summary", "compared", "runs", "notes", "unchecked")


@dataclass(repr=False)
class Report(Outcome):
    """`ok` is true if something was compared and no finding is more than a note."""

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return as_text(self)

    def to_json(self) -> str:
        """Strict JSON: NaN and the infinities are written as strings."""
        content: dict[str, Any] = {"format": _JSON_FORMAT, "ok": self.ok}
        content |= {name: getattr(self, name) for name in _JSON_MEMBERS}
        content["findings"] = [{**vars(finding), "is_note": finding.is_note} for finding in self.findings]
        return json.dumps(_plain(content), allow_nan=False)

    def to_html(self) -> str:
        """One self-contained page."""
        return as_html(self)

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        return as_fragment(self)


def _plain(value: Any) -> Any:
    """`value` in JSON's types."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    return value if value is None or isinstance(value, str | int) else str(value)
