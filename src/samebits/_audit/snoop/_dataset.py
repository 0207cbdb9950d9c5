"""The pipeline's input: one table or several, on one time axis."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from samebits._audit.experiments.bits import Array
from samebits._audit.experiments.nested import is_table
from samebits._audit.snoop._frames import Frame, Rows, frame_of
from samebits._audit.snoop._timeline import Schedule, Timeline, guess_time
from samebits._audit.tables.names import matching
from samebits._support.wording import listing

Selection: TypeAlias = tuple[Rows, ...]  # some rows of each table


class InputTable(NamedTuple):
    key: Any  # in the dict of tables
    frame: Frame
    line: Timeline


class InputColumn(NamedTuple):
    name: Any  # as a report gives it: "close", or "prices.close" among several tables
    table: int
    position: int


class Dataset:
    def __init__(self, data: Any, time: Any, by: Any, lag: Any) -> None:
        self._data = data
        self.is_several = _holds_tables(data, time)
        self.tables = _several(data, time, by) if self.is_several else [_single(data, time, by)]
        self.line = self.tables[0].line  # every table's has the same steps
        self.size = sum(table.frame.size for table in self.tables)
        self.whole: Selection = (slice(None),) * len(self.tables)
        timed = {table.key for table in self.tables}
        self.static = [key for key in data if key not in timed] if self.is_several else []
        self.columns = [
            InputColumn(self.name_of(table, name), number, position)
            for number, table in enumerate(self.tables)
            for position, name in enumerate(table.frame.names)
            if name not in (*table.line.names, *table.line.by)
        ]
        self.lags = self._lags({} if lag is None else lag)
        self._schedules: dict[tuple[int, int], Schedule] = {}

    def name_of(self, table: InputTable, column: Any) -> Any:
        return f"{table.key}.{column}" if self.is_several else column

    def _lags(self, lag: Any) -> dict[int, int]:
        if not isinstance(lag, Mapping):
            raise TypeError(f'lag must map columns to numbers of steps, as {{"close": 1}} does, not {lag!r}')
        names = [column.name for column in self.columns]
        bare = [self.tables[column.table].frame.names[column.position] for column in self.columns]
        lags = {}
        for name, steps in lag.items():
            if isinstance(steps, bool) or not isinstance(steps, int | np.integer) or steps < 0:
                raise ValueError(f"the lag of {name!r} must be a whole number of steps from 0, not {steps!r}")
            known = names if matching(name, names) else bare
            found = [index for index, other in enumerate(known) if other in matching(name, known)]
            if len(found) != 1:
                problem = "fits more than one" if found else "is not one"
                choices = listing([names[index] for index in found] or names, 20)
                raise ValueError(f"lag {name!r} {problem} of the columns of values: {choices}")
            if steps:
                lags[found[0]] = int(steps)
        return lags

    def schedule(self, column: int) -> Schedule:
        """When each value of a column becomes known."""
        key = self.columns[column].table, self.lags.get(column, 0)
        if key not in self._schedules:
            self._schedules[key] = self.tables[key[0]].line.delayed(key[1])
        return self._schedules[key]

    def rows(self, first: int, stop: int) -> Selection:
        return tuple(table.line.rows(first, stop) for table in self.tables)

    def build_tables(self, rows: Selection, changes: Mapping[int, Array]) -> list[Any]:
        own: list[dict[int, Array]] = [{} for _ in self.tables]
        for index, change in changes.items():
            own[self.columns[index].table][self.columns[index].position] = change
        return [table.frame.build(rows[number], own[number]) for number, table in enumerate(self.tables)]

    def as_argument(self, tables: list[Any]) -> Any:
        """What the pipeline takes, from the result of `build_tables`."""
        if not self.is_several:
            return tables[0]
        built = {table.key: value for table, value in zip(self.tables, tables, strict=True)}
        return {key: built[key] if key in built else copy.deepcopy(old) for key, old in self._data.items()}


def _holds_tables(data: Any, time: Any) -> bool:
    """Tells a dict of tables from a dict of arrays, which is one table."""
    if isinstance(time, Mapping):
        if not isinstance(data, Mapping):
            raise TypeError(f"time is a dict, so data must be a dict of tables, not {type(data).__name__}")
        return True
    if not isinstance(data, Mapping) or not (tables := list(filter(is_table, data.values()))):
        return False
    if time is None:
        return any(guess_time(frame_of(table).labels()) for table in tables)
    return isinstance(time, str) and not matching(time, data)


def _single(data: Any, time: Any, by: Any) -> InputTable:
    frame = frame_of(data)
    if frame.size < 2:
        raise ValueError(f"snoop needs at least two rows, and the data has {frame.size}")
    return InputTable(None, frame, Timeline(frame, time, by))


def _several(data: Mapping[Any, Any], time: Any, by: Any) -> list[InputTable]:
    """The tables that have a time, the one with the most steps first."""
    for role, given in (("time", time), ("by", by)):
        if isinstance(given, Mapping) and (unknown := [key for key in given if key not in data]):
            raise ValueError(f"{role} names {listing(unknown)}, and the tables are {listing(data)}")
    times = time if isinstance(time, Mapping) else {} if time is None else dict.fromkeys(data, time)
    shared = [] if by is None or isinstance(by, Mapping) else by if isinstance(by, list | tuple) else [by]
    tables = []
    for key, value in data.items():
        if key in times and times[key] is None:
            continue
        try:
            frame = frame_of(value)
            if not frame.size:
                raise ValueError("it has no rows")
            own = [name for name in shared if matching(name, frame.labels())]
            line = Timeline(frame, times.get(key), by.get(key) if isinstance(by, Mapping) else own)
            if line.is_row_order:
                raise ValueError("name its time column in time, or give None there if it is known all along")
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"table {key!r}: {error}") from None
        tables.append(InputTable(key, frame, line))
    if not tables:
        raise ValueError("snoop needs a table that has a time")
    for name in shared:
        if not any(matching(name, table.line.by) for table in tables):
            raise ValueError(f"by {name!r} is not a column of any table that has a time")
    for table in tables[1:]:
        if table.line.kind != tables[0].line.kind:
            raise ValueError(
                f"table {tables[0].key!r} has {tables[0].line.kind} and table {table.key!r} has "
                f"{table.line.kind}; give all tables one kind of time"
            )
    tables.sort(key=lambda table: -table.line.count)
    axis = np.unique(np.concatenate([table.line.times for table in tables]))
    for table in tables:
        table.line.move_to(axis)
    return tables
