"""snoop and nullcheck (`pip install nullcheck`), each with its defaults, on the pipelines of our tests."""

from collections.abc import Callable, Iterator
from typing import Any

import samebits as sb
from benchmarks.timing import print_table
from tests.audit.pipelines import (
    HONEST,
    HONEST_SETUPS,
    LEAKS,
    LEAKY_SETUPS,
    as_pipeline,
    prices,
    recurrent,
    transformer,
)

_MARKETS = ("sp500", "nasdaq")
_STOCK = {
    "LSTM on stock torch": lambda d: recurrent(d, "lstm"),
    "causal transformer on stock torch": transformer,
}


def _snoop(pipeline: Callable[[Any], Any], market: str) -> str:
    alarms = sb.snoop(pipeline, prices(market), time="date").alarms
    return ", ".join(alarm.kind for alarm in alarms) or "clean"


def _nullcheck(pipeline: Callable[[Any], Any], market: str) -> str:
    import nullcheck

    # It looks for calendar boundaries in the index.
    status = nullcheck.check(pipeline, prices(market).set_index("date", drop=False)).status
    return {"DIVERGENCE_OBSERVED": "divergence", "NO_DIVERGENCE_OBSERVED": "clean"}.get(
        status, status.lower()
    )


def _verdicts(features: dict[str, Any]) -> Iterator[list[str]]:
    for name, feature in features.items():
        both = ([tool(as_pipeline(feature), market) for market in _MARKETS] for tool in (_snoop, _nullcheck))
        yield [name, *(" / ".join(dict.fromkeys(verdicts)) for verdicts in both)]


def _setup_verdicts() -> Iterator[list[str]]:
    for truth, setups in (("leaky", LEAKY_SETUPS), ("honest", HONEST_SETUPS)):
        for name, (pipeline, data, options, *_) in setups.items():
            alarms = sb.snoop(pipeline, data(), **options).alarms
            yield [name, truth, ", ".join(alarm.kind for alarm in alarms) or "clean"]


def main() -> None:
    leaks = {name: feature for name, (feature, *_) in LEAKS.items()}
    for title, features in (("Planted leaks", leaks), ("Honest pipelines", HONEST | _STOCK)):
        print_table(f"{title} (S&P 500 / NASDAQ)", ("pipeline", "snoop", "nullcheck"), _verdicts(features))
    print_table(
        "Joins, late values, forecasts and survivors", ("pipeline", "truth", "snoop"), _setup_verdicts()
    )


if __name__ == "__main__":
    main()
