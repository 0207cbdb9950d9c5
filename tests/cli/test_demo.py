import re

import pytest
import torch
import transformers

from samebits._cli import main
from samebits.torch import _demo


def changed(output, label):
    return [int(count) for count in re.findall(rf"^  {label} +(\d+) of \d+", output, re.MULTILINE)]


def gaps(output):
    return [float(gap) for gap in re.findall(r"differ by at most (\S+)\.$", output, re.MULTILINE)]


def test_the_forecasters_keep_their_bits_and_agree_with_stock(capsys):
    assert main(["demo"]) == 0
    output = capsys.readouterr().out
    assert changed(output, "samebits") == [0, 0]
    assert len(changed(output, "stock PyTorch")) == 2
    assert max(gaps(output)) < 1e-5


@pytest.mark.parametrize(
    "name",
    ["sentence-transformers/all-MiniLM-L6-v2", pytest.param("distilbert/distilgpt2", marks=pytest.mark.slow)],
)
def test_a_text_model_keeps_its_bits_and_agrees_with_stock(name, capsys):
    assert main(["demo", "--model", name]) == 0
    output = capsys.readouterr().out
    assert changed(output, "samebits") == [0]
    assert max(gaps(output)) < 1e-2


def test_a_last_bit_that_changes_for_one_day_is_counted(monkeypatch, capsys):
    def predict(day):
        rows = torch.ones(day, 3)
        if day == 4:
            rows[:2, 1] += 2.0**-23
        return rows

    monkeypatch.setattr(_demo, "forecasters", lambda device: [_demo.Job("planted", 6, predict)])
    assert main(["demo"]) == 1
    output = capsys.readouterr().out
    assert changed(output, "samebits") == changed(output, "stock PyTorch") == [2]
    assert "1.2e-07" in output
    assert "kept every bit" not in output


def test_it_admits_when_stock_holds_too(monkeypatch, capsys):
    monkeypatch.setattr(_demo, "forecasters", lambda device: [_demo.Job("steady", 3, torch.ones)])
    assert main(["demo"]) == 0
    assert "Stock PyTorch also held" in capsys.readouterr().out


def test_a_folder_without_a_model_gives_status_2(tmp_path, capsys):
    assert main(["demo", "--model", str(tmp_path)]) == 2
    assert f"cannot load {tmp_path}" in capsys.readouterr().err


def test_a_model_that_takes_no_text_gives_status_2(tmp_path, capsys):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    transformers.ResNetModel(config).save_pretrained(tmp_path)
    assert main(["demo", "--model", str(tmp_path)]) == 2
    assert "needs a text model" in capsys.readouterr().err
