"""What snoop and the ledger cost on large tables.

For ten million rows, which takes minutes and over 10 GiB, set SAMEBITS_BENCH_ROWS=1000000,10000000.
"""

import contextlib
import io
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import samebits as sb
from benchmarks.timing import print_table
from samebits._cli import main

_COLUMNS = 20


def _table(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    walks = {
        f"c{column}": 100 * np.exp(np.cumsum(rng.normal(0, 1e-4, rows))) for column in range(_COLUMNS - 1)
    }
    return pd.DataFrame({"date": pd.date_range("2000-01-01", periods=rows, freq="min"), **walks}, copy=False)


def _snoop(table: pd.DataFrame) -> list[str]:
    inside = 0.0

    def z_scores(data: pd.DataFrame) -> pd.DataFrame:
        nonlocal inside
        start = time.process_time()
        scores = {}
        for name in data.columns[1:]:
            window = data[name].rolling(20)
            scores[name] = (data[name] - window.mean()) / window.std()
        inside += time.process_time() - start
        return pd.DataFrame(scores, copy=False)

    start = time.process_time()
    report = sb.snoop(z_scores, table, time="date")
    own = time.process_time() - start - inside
    assert report.ok, report
    return [f"{len(table):,}", str(report.runs), f"{inside:.1f}", f"{own:.1f}", f"{own / inside:.2f}"]


def _record(file: Path, ledger: Path, key: str = "date", status: int = 0) -> str:
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(["ledger", "record", str(file), "--db", str(ledger), "--key", key]) == status
    return f"{time.process_time() - start:.1f}"


def _ledger(rows: int) -> Iterator[list[str]]:
    for form in ("Parquet", "CSV"):
        with tempfile.TemporaryDirectory() as folder:
            file, ledger = Path(folder, "day"), Path(folder, "ledger.db")
            if form == "CSV":
                pyarrow.csv.write_csv(pa.table(_table(rows)), file)
            else:
                _table(rows).to_parquet(file, use_dictionary=False)
            yield [
                f"{rows:,}",
                form,
                _record(file, ledger),
                _record(file, ledger),
                f"{ledger.stat().st_size >> 20:,}",
            ]


def _wide_ledger(columns: int) -> Iterator[list[str]]:
    values = np.random.default_rng(0).normal(size=(11, columns))
    table = pd.DataFrame(values, pd.bdate_range("2024-01-01", periods=11, name="date")).add_prefix("e")
    for form, save in (("Parquet", pd.DataFrame.to_parquet), ("CSV", pd.DataFrame.to_csv)):
        with tempfile.TemporaryDirectory() as folder:
            file, ledger, times = Path(folder, "day"), Path(folder, "ledger.db"), []
            for day, status in ((table[:10], 0), (table, 0), (table + 1, 1)):
                save(day, file)
                times.append(_record(file, ledger, status=status))
            yield [f"{columns:,}", form, *times]


def run(rounds: int) -> None:
    """Each figure is one long run, so `rounds` is not used."""
    sizes = [int(size) for size in os.environ.get("SAMEBITS_BENCH_ROWS", "100000,1000000").split(",")]
    print_table(
        f"snoop on rolling z-scores of {_COLUMNS} columns (CPU seconds)",
        ("rows", "runs", "in the pipeline", "in snoop", "ratio"),
        (_snoop(_table(size)) for size in sizes),
    )
    print_table(
        f"ledger record of {_COLUMNS} columns (CPU seconds)",
        ("rows", "file", "first run", "comparing run", "ledger MiB"),
        (line for size in sizes for line in _ledger(size)),
    )
    print_table(
        "ledger record of 11 rows (CPU seconds)",
        ("columns", "file", "first run", "comparing run", "all changed"),
        (line for columns in (1536, 6144) for line in _wide_ledger(columns)),
    )
