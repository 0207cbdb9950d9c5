"""Reading op traces that are damaged, foreign or hostile to a terminal."""

import gzip
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samebits._audit.trace.comparison import compare
from samebits._audit.trace.file import read
from samebits._cli import main

GOOD = Path(__file__).parents[1] / "frozen/stored/op-trace-1-avx2.trace"
PACKED = GOOD.read_bytes()
FIRST, CONTENT = gzip.decompress(PACKED).split(b"\n")
quick = settings(max_examples=150, derandomize=True, deadline=None)


def packed(content, first=FIRST):
    return gzip.compress(
        first + b"\n" + (content if isinstance(content, bytes) else json.dumps(content).encode()), 1
    )


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("traces") / "bad.trace"


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: b"", "is empty"),
        (lambda: PACKED[:1], "is damaged"),
        (lambda: PACKED[:-1], "is cut short"),
        (lambda: PACKED + b"more", "is damaged"),
        (lambda: PACKED * 2, "is damaged"),
        (lambda: b"day,close\n1,2\n", "is not an op trace"),
        (lambda: gzip.compress(b"day,close\n1,2\n"), "is not an op trace"),
        (lambda: packed(b"anything", b"samebits op-trace 2"), "format 2, and this release reads format 1"),
        (lambda: packed(b"[" * 100_000), "is damaged"),
        (lambda: packed({}), "'steps' is missing"),
        (lambda: packed({"steps": [0] * 200_001}), "over 200,000 ops"),
        (lambda: packed(b"") + gzip.compress(b" " * (1 << 20)) * 65, "over 64 MiB"),
        (lambda: packed(b"[") + gzip.compress(b"[]," * 100_000) * 61, "over 12,000,000 items"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(file, capsys, make, reason):
    file.write_bytes(make())
    assert main(["trace", "diff", str(GOOD), str(file)]) == 2
    error = capsys.readouterr().err
    assert error.startswith(f"samebits trace: {file} ")
    assert reason in error


@quick
@given(st.integers(0, len(PACKED)), st.integers(0, len(PACKED)), st.binary(max_size=4))
def test_damage_is_refused_or_changes_nothing(file, start, removed, added):
    file.write_bytes(PACKED[:start] + added + PACKED[start + removed :])
    try:
        found = read(str(file))
    except ValueError as error:
        found = str(error)
    assert found.startswith(str(file)) if isinstance(found, str) else found == read(str(GOOD))


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


@quick
@given(
    st.data(), st.sampled_from([None, True, -1, 0, 3, 10**30, 0.5, "", "0" * 16, [], {}, [None, "", None]])
)
def test_wrong_contents_are_refused_or_compared(file, data, wrong):
    content = json.loads(CONTENT)
    spots = [*places(content)]
    holder, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    holder[key] = wrong
    file.write_bytes(packed(content))
    try:
        trace = read(str(file))
    except ValueError as error:
        trace = str(error)
    if isinstance(trace, str):
        assert "is damaged" in trace
    else:
        good = read(str(GOOD))
        assert compare(good, trace).ok == compare(trace, good).ok


def test_text_from_a_file_stays_text(file, capsys):
    markup = "<b id=x>\x1b[2J\ud800"
    content = json.loads(CONTENT)
    content["environment"][markup] = markup
    content["steps"][-1][1:3] = markup, markup
    content["steps"][-1][5] = [["0" * 16, markup, None]]
    file.write_bytes(packed(content))
    page = file.with_suffix(".html")
    assert main(["trace", "diff", str(file), str(GOOD), "--html", str(page)]) == 1
    text = capsys.readouterr().out
    assert "<b id=x>\\x1b[2J" in text
    assert "\x1b" not in text
    assert "&lt;b id=x&gt;" in page.read_text()
    assert "<b id=x>" not in page.read_text()
