import json
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import samebits as sb
from samebits._cli import _reporting, main

FEATURES = """
def honest(d):
    print("a line of the user's own")
    return d.assign(average=d["Adj Close"].rolling(5).max())

def leaky(d):
    return d.assign(peek=d["Adj Close"].shift(-2))

def lazy(d):
    return d.with_columns(peek=d["Adj Close"].shift(-2))

def centred(x):
    return x - x.mean(0)

def total(x, mask):
    return x.max(1)

def broken(d):
    return 1 / 0
"""
MODEL = """
import torch

def predict(x):
    return x * (1 + 2e-7 * len(x))
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("features.py").write_text(FEATURES)
    Path("model.py").write_text(MODEL)
    values = np.random.default_rng(0).uniform(1, 2, (40, 3))
    table = pd.DataFrame({"Date": pd.bdate_range("2024-01-01", periods=40), "Adj Close": values[:, 0]})
    table.to_csv("clean.csv", index=False)
    messy = table[::-1].set_axis([" DATE", "adj_close "], axis=1)
    messy.to_csv("messy.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y", encoding="utf-16")
    pd.concat([table.assign(ticker=name) for name in "AB"]).to_csv("panel.csv", index=False)
    np.save("x.npy", values)
    np.save("mask.npy", np.arange(3) <= np.arange(40)[:, None] % 3)


def findings(capsys, command, status=1):
    assert main([*command.split(), "--json"]) == status
    return json.loads(capsys.readouterr().out)["findings"]


def test_snoop(capsys):
    assert {f["kind"] for f in findings(capsys, "snoop features.py:honest messy.csv", 0)} == {"history"}
    clean = findings(capsys, "snoop features.py:leaky clean.csv --time date")
    assert [(f["column"], f["inputs"], f["horizon"]) for f in clean] == [("peek", ["Adj Close"], 2)]
    assert findings(capsys, "snoop features.py:leaky messy.csv --time date") == clean
    assert findings(capsys, "snoop features.py:lazy messy.csv --polars")[0]["column"] == "peek"
    assert findings(capsys, "snoop features.py:leaky clean.csv --exempt peek --index", 0) == []


def test_check_and_locate(capsys):
    assert [f["kind"] for f in findings(capsys, "check features.py:centred x.npy")] == ["coupling"]
    assert [f["kind"] for f in findings(capsys, "check features.py:total x.npy --mask mask.npy")] == [
        "padding"
    ]
    [found] = findings(capsys, "locate model.py:predict x.npy --invariant")
    assert (found["op"], found["line"]) == ("aten.mul", "model.py:5")


def test_a_hugging_face_name(capsys):
    pytest.importorskip("transformers")
    Path("lines.txt").write_text("Up\nPrices fell\n")
    assert findings(capsys, "check sentence-transformers/all-MiniLM-L6-v2 lines.txt --invariant", 0) == []


def test_snoop_on_a_hugging_face_name(capsys):
    pytest.importorskip("transformers")
    Path("lines.txt").write_text("Prices fell again\n")
    command = "snoop sentence-transformers/all-MiniLM-L6-v2"
    [leak] = findings(capsys, f"{command} lines.txt --cuts 1")
    assert (leak["kind"], leak["column"]) == ("lookahead", "last_hidden_state")
    assert main(f"{command} x.npy".split()) == 2
    assert "takes text or token ids" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("snoop features.py:broken clean.csv", "failed at line 19 (return 1 / 0): ZeroDivisionError"),
        ("snoop features.py:nothing clean.csv", "It has 'honest', 'leaky'"),
        ("snoop absent.py:f clean.csv", "absent.py: no such file"),
        ("snoop features.py:honest absent.csv", "absent.csv: no such file"),
        ("snoop features.py:honest panel.csv", "Pass --by ticker"),
        ("snoop features.py:honest clean.csv --html clean.csv", "would overwrite"),
        ("check features.py:centred", "give a data file"),
        ("check clean.csv x.npy", "is not file.py:function"),
        ("check absent.pt x.npy", "is not file.py:function"),
        ("locate features.py:centred x.npy", "neither torch nor TensorFlow"),
    ],
)
def test_could_not_run(command, words, capsys):
    assert main(command.split()) == 2
    error = capsys.readouterr().err
    assert words in error and "Traceback" not in error


def test_progress_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr(_reporting, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    main(["snoop", "features.py:leaky", "clean.csv", "--html", "page.html"])
    printed = capsys.readouterr()
    assert "s, run 2" in printed.err and "LOOKAHEAD  peek" in printed.out
    assert '<rect class="alarm"' in Path("page.html").read_text()


def test_users_text_stays_text():
    name = '<script src="x">\x1b[2J</script>'
    report = sb.snoop(lambda d: d.shift(-1), pd.DataFrame({name: np.arange(9.0)}))
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.feed(report.to_html())
    assert "svg" in tags and not tags & {"script", "src", "href", "link"}
    assert "\x1b" not in str(report)
    assert json.loads(report.to_json())["findings"][0]["column"] == name


def test_the_json_report_has_these_keys():
    content = json.loads(sb.check(lambda x: x - x.mean(0), np.eye(3)).to_json())
    assert " ".join(content) == "format ok tool summary compared runs notes unchecked findings"
    assert " ".join(content["findings"][0]) == (
        "kind message column row time key inputs horizon warmup batch_size ulps before after op module line "
        "is_note"
    )


def test_a_shortened_flag_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["ledger", "diff", "clean.csv", "clean.csv", "--ke", "date"])
    assert "unrecognized arguments: --ke" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("package", "commands"),
    [
        (
            package,
            ["ledger show --db l.db", "ledger record x.npy --db l.db --key 0", "ledger diff x.npy x.npy"],
        )
        for package in ("pandas", "pyarrow")
    ]
    + [("openpyxl", ["ledger diff clean.xlsx clean.xlsx --key date"])],
)
def test_a_missing_package_gives_the_install_command(package, commands):
    pd.read_csv("clean.csv").to_excel("clean.xlsx", index=False)
    commands = [*commands, "snoop features.py:honest clean.xlsx", "check features.py:centred clean.xlsx"]
    code = f"""
import sys
sys.path.insert(0, {str(Path(sb.__file__).parents[1])!r})

class Hide:
    def find_spec(name, *_):
        if name == {package!r}:
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, Hide)
from samebits._cli import main
print([main(command.split()) for command in {commands}])
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == f"{[2] * len(commands)}\n"
    endings = [line.partition("install it with: ")[2] for line in result.stderr.splitlines()]
    assert endings == ["pip install pandas pyarrow openpyxl"] * len(commands)
