"""The daily check behind `samebits demo`, and the models that it runs on."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from samebits._digest import digest
from samebits._support.extras import needs
from samebits.torch._block import invariant

_DAYS, _WINDOW, _SERIES, _WIDTH = 60, 30, 5, 64
_HEADLINES = (
    "Shares rose.",
    "The central bank left its rate unchanged on Thursday.",
    "Oil fell again.",
    "Wheat futures climbed after a dry month cut the forecast for this year's harvest.",
    "Bond yields were flat.",
    "A late rally in chip makers lifted the index to a record.",
    "Gold slipped.",
    "Retail sales beat expectations, though most of the gain came from higher prices for fuel and food.",
    "The yen weakened against the dollar.",
    "Freight rates doubled in a week as storms closed two ports.",
    "Trading was thin.",
    "Lenders set aside more money for bad loans, and warned that defaults would keep rising well into next "
    "year unless hiring picked up.",
)


class Job(NamedTuple):
    name: str
    days: int
    predict: Callable[
        [int], Sequence[Tensor]
    ]  # on day n: a prediction for each of the first n rows, on the host


class Outcome(NamedTuple):
    changed: int  # predictions that, on some later day, no longer had the bits they were published with
    largest_change: float
    seconds: float
    published: list[Tensor]


def largest_difference(these: Sequence[Tensor], those: Sequence[Tensor]) -> float:
    return max(float((a.double() - b.double()).abs().max()) for a, b in zip(these, those, strict=False))


def count_differing(one: Outcome, other: Outcome) -> int:
    return sum(digest(a) != digest(b) for a, b in zip(one.published, other.published, strict=True))


def gpu_name() -> str | None:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


@contextmanager
def _one_thread() -> Iterator[None]:
    """On a busy machine, threads that wait for each other make these small ops hundreds of times slower."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@torch.no_grad()
@_one_thread()
def daily_check(job: Job, use_samebits: bool) -> Outcome:
    predict = invariant()(job.predict) if use_samebits else job.predict
    predict(2)  # first calls load code, which is not what we are timing
    published: list[Tensor] = []
    changed: set[int] = set()
    largest = seconds = 0.0
    for day in range(1, job.days + 1):
        start = time.perf_counter()
        rows = predict(day)
        seconds += time.perf_counter() - start
        published.append(rows[-1].clone())
        changed.update(i for i, old in enumerate(published) if digest(rows[i]) != digest(old))
        largest = max(largest, largest_difference(rows, published))
    return Outcome(len(changed), largest, seconds, published)


def _forecaster(name: str, encode: Callable[[Tensor], Tensor], windows: Tensor) -> Job:
    head = nn.Linear(_WIDTH, 1).to(windows.device)
    return Job(name, _DAYS, lambda day: head(encode(windows[:day])[:, -1]).cpu())


def forecasters(device: str = "cpu") -> list[Job]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        returns = torch.randn(_DAYS + _WINDOW - 1, _SERIES)
        windows = returns.unfold(0, _WINDOW, 1).transpose(1, 2).contiguous().to(device)
        gru = nn.GRU(_SERIES, _WIDTH, batch_first=True).to(device)
        layer = nn.TransformerEncoderLayer(_WIDTH, 4, 4 * _WIDTH, batch_first=True)
        transformer = nn.Sequential(nn.Linear(_SERIES, _WIDTH), nn.TransformerEncoder(layer, 2)).eval()
        return [
            _forecaster("GRU forecaster", lambda x: gru(x)[0], windows),
            _forecaster("Transformer", transformer.to(device), windows),
        ]


def text_model(name: str, device: str = "cpu") -> Job:
    """One headline arrives each day. Its prediction is the last hidden state of each of its tokens."""
    with needs("transformers", "--model"):
        import transformers
    transformers.logging.set_verbosity_error()
    try:
        model = transformers.AutoModel.from_pretrained(name, trust_remote_code=False).eval()
        if model.main_input_name != "input_ids":
            raise ValueError(f"it takes {model.main_input_name}, and the demo needs a text model")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"cannot load {name}: {reason}") from error
    encoder = (model.get_encoder() if model.config.is_encoder_decoder else model).to(device)
    texts = [torch.tensor(tokenizer(text)["input_ids"]) for text in _HEADLINES]

    def predict(day: int) -> list[Tensor]:
        ids = pad_sequence(texts[:day], batch_first=True, padding_value=tokenizer.pad_token_id or 0)
        mask = pad_sequence([torch.ones_like(text) for text in texts[:day]], batch_first=True)
        states = encoder(input_ids=ids.to(device), attention_mask=mask.to(device))[0].cpu()
        return [row[: len(text)] for row, text in zip(states, texts, strict=False)]

    return Job(name, len(texts), predict)
