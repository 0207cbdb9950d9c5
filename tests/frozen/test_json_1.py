"""The members of what `--json` prints. Scripts read them by name, so a release may only add to these."""

import json
from pathlib import Path

import pytest

from samebits._cli import main


@pytest.fixture
def printed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command):
        main([*command.split(), "--json"])
        return json.loads(capsys.readouterr().out)

    for value in (0.25, 0.5):
        Path(f"{value}.csv").write_text(f"day,p\n1,{value}\n")
    return run


def members(content):
    return " ".join(sorted(content))


def test_a_report(printed):
    report = printed("ledger diff 0.25.csv 0.5.csv --key day")
    assert members(report) == "compared findings format notes ok runs summary tool unchecked"
    assert (report["format"], report["ok"], report["tool"]) == (1, False, "ledger diff")
    [finding] = report["findings"]
    assert members(finding) == (
        "after batch_size before column horizon inputs is_note key kind line message module op row time ulps "
        "warmup"
    )
    assert [finding[name] for name in ("kind", "key", "before", "after")] == [
        "changed",
        {"day": "1"},
        0.25,
        0.5,
    ]


def test_a_ledgers_runs(printed):
    printed("ledger record 0.25.csv --db l.db --key day")
    shown = printed("ledger show --db l.db")
    assert members(shown) == "columns key rows runs schema"
    assert (
        members(shown["runs"][0])
        == "accepted added changed columns contract key rows run samebits source time"
    )


def test_info(printed):
    assert members(printed("info")) == "available_isas contract gpus isa packages platform threads version"
