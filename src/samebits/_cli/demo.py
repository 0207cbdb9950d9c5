"""`samebits demo`."""

import argparse
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from samebits.torch._demo import Job, Outcome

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


def _compare(job: "Job", *labels: str) -> list["Outcome"]:
    """Stock's outcome and ours, each printed."""
    from samebits.torch import _demo

    outcomes = [_demo.daily_check(job, use_samebits) for use_samebits in (False, True)]
    for label, outcome in zip(labels, outcomes, strict=True):
        changed = f"{outcome.changed} of {job.days - 1}"
        _print_row(label, changed, f"{outcome.largest_change:.2g}", f"{1e3 * outcome.seconds:,.0f} ms")
    return outcomes


def _run(arguments: argparse.Namespace) -> int:
    from samebits.torch import _demo

    def jobs_on(device: str) -> list[_demo.Job]:
        return (
            _demo.forecasters(device)
            if arguments.model is None
            else [_demo.text_model(arguments.model, device)]
        )

    jobs, gpu = jobs_on("cpu"), _demo.gpu_name()
    twins = jobs_on("cuda") if gpu else []
    print(_FORECASTS if arguments.model is None else _TEXTS)
    if gpu:
        print(f"They also run on the GPU, {gpu}, whose kernels are compiled on first use.")
    stock_changed = ours_changed = devices_differ = 0
    for job, twin in zip_longest(jobs, twins):
        print(f"\n{job.name}, {job.days} days")
        _print_row("", "old predictions changed", "largest change", "time")
        stock, ours = _compare(job, "stock PyTorch", "samebits")
        if twin:
            stock_there, ours_there = _compare(twin, "stock, GPU", "samebits, GPU")
            apart = [_demo.count_differing(*pair) for pair in ((stock, stock_there), (ours, ours_there))]
            print(f"  CPU and GPU differ in {apart[0]} of stock's predictions, and {apart[1]} of samebits'.")
            stock_changed += stock_there.changed
            ours_changed += ours_there.changed
            devices_differ += apart[1]
        gap = _demo.largest_difference(stock.published, ours.published)
        print(f"  The two sets of predictions differ by at most {gap:.2g}.")
        stock_changed += stock.changed
        ours_changed += ours.changed

    print("\nTimes are from one run on one thread. Small models feel samebits' fixed cost per op the most.")
    if ours_changed:
        print("Old predictions changed under samebits too: the model mixes its rows, or samebits has a bug.")
        return 1
    if devices_differ:
        print(
            "The GPU gave other bits than the CPU: the model picks its ops by device, or samebits has a bug."
        )
        return 1
    if not stock_changed:
        print("Stock PyTorch also held on this CPU at these sizes, though it does not promise to.")
    print("With samebits, every old prediction kept every bit.")
    print(_NEXT)
    return 0
