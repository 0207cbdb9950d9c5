"""`samebits demo`."""

import argparse
from typing import Any

_FORECASTS = """\
Each day one more row of data arrives, and a job predicts all rows so far in one batch.
Neither the model nor the old rows change, so the old predictions should not either.
These two small models have random weights, and run on a made-up series."""

_TEXTS = """\
Each day one more headline arrives, and a job encodes all headlines so far in one padded batch.
Neither the model nor the old headlines change, so their outputs should not either."""

_NEXT = """
To do the same for your own code:

    import samebits.torch
    with samebits.torch.invariant():
        predictions = model(rows)

or run it unchanged: samebits run your_script.py"""


def add_parser(commands: Any) -> None:
    summary = "see whether old predictions change as new rows arrive, on stock PyTorch and with samebits"
    parser = commands.add_parser("demo", help=summary, description=summary)
    parser.add_argument(
        "--model",
        metavar="NAME",
        help="a Hugging Face text model or its folder, such as sentence-transformers/all-MiniLM-L6-v2",
    )
    parser.set_defaults(run=_run)


def _print_row(label: str, changed: str, largest: str, time: str) -> None:
    print(f"  {label:<15}{changed:>25}{largest:>17}{time:>11}", flush=True)


def _run(arguments: argparse.Namespace) -> int:
    from samebits.torch import _demo

    jobs = _demo.forecasters() if arguments.model is None else [_demo.text_model(arguments.model)]
    print(_FORECASTS if arguments.model is None else _TEXTS)
    stock_changed = ours_changed = 0
    for job in jobs:
        print(f"\n{job.name}, {job.days} days")
        _print_row("", "old predictions changed", "largest change", "time")
        stock, ours = _demo.daily_check(job, False), _demo.daily_check(job, True)
        for label, outcome in (("stock PyTorch", stock), ("samebits", ours)):
            changed = f"{outcome.changed} of {job.days - 1}"
            _print_row(label, changed, f"{outcome.largest_change:.2g}", f"{1e3 * outcome.seconds:,.0f} ms")
        gap = _demo.largest_difference(stock.published, ours.published)
        print(f"  The two sets of predictions differ by at most {gap:.2g}.")
        stock_changed += stock.changed
        ours_changed += ours.changed

    print("\nTimes are from one run on one thread. Small models feel samebits' fixed cost per op the most.")
    if ours_changed:
        print("Old predictions changed under samebits too: the model mixes its rows, or samebits has a bug.")
        return 1
    if not stock_changed:
        print("Stock PyTorch also held on this CPU at these sizes, though it does not promise to.")
    print("With samebits, every old prediction kept every bit.")
    print(_NEXT)
    return 0
