"""A pipeline's result as tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from samebits._audit.experiments.bits import Array, as_array
from samebits._audit.experiments.nested import Path, leaves, library, path_name
from samebits._audit.snoop._frames import (
    array_columns,
    as_polars_table,
    column_values,
    labels_of,
)
from samebits._audit.tables.names import matching


@dataclass
class Table:
    size: int
    columns: dict[Any, Any]  # still in their library's type, since many are never read
    labels: dict[Any, Any]
    index: Any = None

    def values(self, name: Any) -> Array:
        column = self.columns[name]
        return column if isinstance(column, np.ndarray) else column_values(column)


def _table(path: Path, value: Any) -> Table | None:
    home = library(value)
    columns: list[tuple[Any, Any]]
    if home == "pandas" and hasattr(value, "iloc"):
        single = value.ndim == 1
        columns = [(value.name, value)] if single else list(value.items())
        table = Table(len(value), {}, labels_of(value.to_frame(0) if single else value), value.index)
    elif home == "polars":
        frame = as_polars_table(value)
        single = not hasattr(value, "collect_schema")
        columns = [(column.name or None, column) for column in frame.get_columns()]
        table = Table(frame.height, {}, {} if single else labels_of(frame))
    elif isinstance(value, list) or (hasattr(value, "shape") and len(value.shape)):
        array = as_array(value)
        if array.ndim > 2 and len(array) == 1:  # a sequence model's batch of one
            array = array[0]
        columns = [(name, array[place]) for name, place in array_columns(array).items()]
        single = len(columns) == 1 and not array.dtype.names
        table = Table(len(array), {}, dict(columns) if array.dtype.names else {})
    else:
        return None
    for name, column in columns:
        if single and (name is None or (path and isinstance(path[-1], str))):
            name = path_name(path)
        elif path:
            name = f"{path_name(path)}.{name}"
        while name in table.columns:
            name = f"{name} (again)"
        table.columns[name] = column
    return table


def tables_of(result: Any, output_time: Any = None) -> dict[Path, Table | None]:
    """None stands for a part that has no rows."""
    tables = {path: _table(path, value) for path, value in leaves(result)}
    for path, dates in tables.items() if output_time is not None else ():
        # In a dict of arrays, one array gives the time of those beside it.
        if dates and len(dates.columns) == 1 and matching(output_time, path[-1:]):
            for other, table in tables.items():
                if table and other[:-1] == path[:-1] and table.size == dates.size:
                    table.labels.setdefault(path[-1], *dates.columns.values())
    return tables
