"""The commands on Hugging Face folders: speech models, no tokenizer, and --dtype."""

import json

import numpy as np
import pytest
import torch

from samebits._cli import main

transformers = pytest.importorskip("transformers")

SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    layers = {
        f"{side}_{name}": 1 for side in ("encoder", "decoder") for name in ("layers", "attention_heads")
    }
    configs = {
        "bert": transformers.BertConfig(vocab_size=30, **SMALL),
        "wav2vec2": transformers.Wav2Vec2Config(
            conv_dim=[4, 4],
            conv_stride=[20, 20],
            conv_kernel=[20, 20],
            num_conv_pos_embeddings=4,
            num_conv_pos_embedding_groups=2,
            **SMALL,
        ),
        "whisper": transformers.WhisperConfig(
            d_model=8, encoder_ffn_dim=8, decoder_ffn_dim=8, num_mel_bins=8, max_source_positions=50, **layers
        ),
    }
    torch.manual_seed(0)
    for name, config in configs.items():
        transformers.AutoModel.from_config(config).save_pretrained(root / name)
    transformers.AutoModel.from_config(configs["whisper"]).save_pretrained(root / "bare")
    transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1).save_pretrained(root / "whisper")
    np.save(root / "clips.npy", np.random.default_rng(0).normal(size=(3, 4000)))
    (root / "lines.txt").write_text("Up\nPrices fell\n")
    (root / "model.py").write_text("import torch\nlayer = torch.nn.Linear(2, 2)\n")
    (root / "whole.csv").write_text("a,b\n1,2\n3,5\n")
    return root


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)


@pytest.mark.parametrize(
    ("command", "note"),
    [
        ("check whisper", "clips of noise"),
        ("check whisper clips.npy", ""),
        ("locate wav2vec2", "clips of noise"),
        ("check bert", "random token ids"),
    ],
)
def test_runs(command, note, capsys):
    assert main([*command.split(), "--invariant", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["compared"] and note in " ".join(report["notes"])


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("check bert lines.txt", "has no tokenizer"),
        ("snoop bert lines.txt", "has no tokenizer"),
        ("check wav2vec2 lines.txt", "is a speech model"),
        ("check whisper talk.wav", "save the samples as an npy file"),
        ("check bare clips.npy", "no feature extractor"),
        ("snoop whisper clips.npy", "cannot cut"),
    ],
)
def test_plain_messages(command, words, capsys):
    assert main(command.split()) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("target", ["bert", "wav2vec2 clips.npy", "model.py:layer whole.csv"])
def test_dtype_is_obeyed(target):
    seen = set()

    def record(module, inputs, output):
        if isinstance(module, torch.nn.Linear):
            seen.add(output.dtype)

    with torch.nn.modules.module.register_module_forward_hook(record):
        assert main(["check", *target.split(), "--dtype", "float64"]) in (0, 1)
    assert seen == {torch.float64}
