"""Op-trace format 1: gzip around a line that names the format, and one JSON object."""

import gzip
import json
import os
import re
import tempfile
import zlib
from pathlib import Path
from typing import Any, TypeVar

from samebits._audit.trace.model import MOST_OPS, Step, Trace, Value, Weight

_FORMAT = 1
_MOST_BYTES = 64 << 20  # unpacked
_MOST_MARKS = 12_000_000  # of "[", "{" and ",": once parsed, an item takes far more memory than its text
_GZIP = b"\x1f\x8b"
_FIRST_LINE = re.compile(rb"samebits op-trace ([1-9][0-9]{0,8})\n")
_DIGEST = re.compile(r"[0-9a-f]{16}")

T = TypeVar("T")


def check_replaceable(path: str) -> None:
    """A trace replaces its file, which may happen only to another trace or to an empty file."""
    file = Path(path)
    if file.exists() and not file.is_file():
        raise ValueError(f"--out {path} is not a regular file")
    if file.exists() and file.stat().st_size and not _starts_as_trace(file):
        raise ValueError(f"--out {path} is not an op trace, and was left untouched; give another name")


def _starts_as_trace(file: Path) -> bool:
    with gzip.open(file) as stream:
        try:
            return bool(_FIRST_LINE.fullmatch(stream.readline(40)))
        except (EOFError, gzip.BadGzipFile, zlib.error):
            return False


def _excess(content: bytes) -> str | None:
    """The limit that a trace's JSON is over, if any."""
    if len(content) > _MOST_BYTES:
        return f"{_MOST_BYTES >> 20} MiB"
    return f"{_MOST_MARKS:,} items" if sum(map(content.count, b"[{,")) > _MOST_MARKS else None


def write(trace: Trace, path: str) -> None:
    """The file is either whole or as it was. Equal traces give equal bytes, with one zlib."""
    content = json.dumps(trace._asdict(), separators=(",", ":")).encode()
    if limit := _excess(content):
        raise ValueError(f"the trace is over {limit}; trace a part of the model, or fewer steps")
    check_replaceable(path)  # the target may have made it meanwhile
    file = Path(path).resolve()
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        with open(draft := Path(folder, "draft"), "wb") as stream:
            stream.write(gzip.compress(b"samebits op-trace %d\n" % _FORMAT + content, 6, mtime=0))
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(draft, file)


def read(path: str) -> Trace:
    content = _unpack(path)
    try:
        return _trace(json.loads(content))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged ({error}); record it again") from None


def _unpack(path: str) -> bytes:
    foreign = ValueError(f"{path} is not an op trace, as `samebits trace record` writes it")
    with open(path, "rb") as raw:
        start = raw.peek(len(_GZIP))[: len(_GZIP)]
        if not start:
            raise ValueError(f"{path} is empty; copy or record it again")
        if not _GZIP.startswith(start):
            raise foreign
        try:
            stream = gzip.GzipFile(fileobj=raw)
            if not (named := _FIRST_LINE.fullmatch(stream.readline(40))):
                stream.read(1 << 20)  # damage may be why, and it shows only later
                raise foreign
            if (number := int(named[1])) != _FORMAT:
                raise ValueError(
                    f"{path} has op-trace format {number}, and this release reads format {_FORMAT}; "
                    "upgrade samebits"
                )
            content = stream.read(_MOST_BYTES + 1)
        except EOFError:
            raise ValueError(f"{path} is cut short; copy or record it again") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is damaged ({error}); copy it as binary, or record it again") from None
    if limit := _excess(content):
        raise ValueError(f"{path} unpacks to over {limit}, which no op trace does")
    return content


def _a(kind: type[T], value: Any, what: str) -> T:
    if type(value) is not kind:
        raise ValueError(f"{what} is missing or of the wrong type")
    return value


def _fields(value: Any, number: int, what: str) -> list[Any]:
    if len(_a(list, value, what)) != number:
        raise ValueError(f"{what} has {len(value)} fields, not {number}")
    return value


def _name(value: Any) -> str | None:
    return None if value is None else _a(str, value, "a module or line")


def _digest(value: Any) -> str:
    if not _DIGEST.fullmatch(_a(str, value, "a digest")):
        raise ValueError("a digest is not 16 hexadecimal digits")
    return value


def _index(value: Any, end: int) -> int:
    if not 0 <= _a(int, value, "an op's number") < end:
        raise ValueError("it refers to an op that has not run")
    return value


def _value(stored: Any, steps: int) -> Value:
    """Its source is among the first `steps` ops. There may be millions, so this calls little."""
    if type(stored) is list and len(stored) == len(Value._fields):
        digest, kind, source = stored
        if (
            (digest is None or (type(digest) is str and _DIGEST.fullmatch(digest)))
            and type(kind) is str
            and (source is None or (type(source) is int and 0 <= source < steps))
        ):
            return tuple.__new__(Value, stored)
    raise ValueError("a value is not a digest, a type and the number of an earlier op")


def _step(stored: Any, at: int) -> Step:
    op, module, line, arguments, read, made = _fields(stored, 6, "an op")
    inputs = tuple([_value(x, at) for x in _a(list, read, "an op's inputs")])
    outputs = tuple([_value(x, at) for x in _a(list, made, "an op's outputs")])
    if not outputs:
        raise ValueError("an op has no output")
    return Step(_a(str, op, "an op's name"), _name(module), _name(line), _digest(arguments), inputs, outputs)


def _weight(stored: Any, steps: int) -> Weight:
    value, module, step = _fields(stored, 3, "a weight")
    return Weight(_value(value, 0), _name(module), _index(step, steps + 1))


def _trace(content: Any) -> Trace:
    steps = _a(list, _a(dict, content, "its object").get("steps"), "'steps'")
    if len(steps) > MOST_OPS:
        raise ValueError(f"it has over {MOST_OPS:,} ops")

    def values(member: str, end: int) -> dict[str, Value]:
        return {name: _value(x, end) for name, x in _a(dict, content.get(member), repr(member)).items()}

    environment = _a(dict, content.get("environment"), "'environment'")
    for at, stored in enumerate(steps):
        steps[at] = _step(stored, at)  # in place, to use the memory again
    return Trace(
        {name: _a(str, text, "a setting") for name, text in environment.items()},
        values("inputs", 0),
        [_weight(x, len(steps)) for x in _a(list, content.get("weights"), "'weights'")],
        steps,
        values("results", len(steps)),
        values("untraced", 0),
    )
