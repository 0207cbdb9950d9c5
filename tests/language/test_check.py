"""`check` on causal language models, and the table of architectures."""

import importlib.util
import json
from pathlib import Path

import pytest
import torch
import transformers

import samebits as sb
import samebits.torch as sbt
from samebits._cli import main
from samebits.transformers import generate

_spec = importlib.util.spec_from_file_location(
    "architectures", Path(__file__).parents[2] / "tools/architectures.py"
)
architectures = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(architectures)

IDS = torch.tensor([[5, 6, 7, 8, 9], [10, 11, 12, 13, 14]])


def tiny(name, **changes):
    return architectures.tiny(name, num_hidden_layers=1, **changes)


def kinds(report):
    return [finding.kind for finding in report.findings]


def unchecked(report):
    return " ".join(report.unchecked)


def test_an_honest_model_passes_every_way():
    report = sb.check(sbt.wrap(tiny("gpt2")), {"input_ids": IDS})
    assert report.ok and "cache" not in unchecked(report)
    assert "left padding, cached steps, chunked prefill, the head on the last token" in report.notes[0]


def test_stock_kernels_are_not_the_models_fault():
    report = sb.check(tiny("llama"), IDS)
    [cached] = [finding for finding in report.findings if finding.kind == "cache"]
    assert "Stock kernels are the cause" in cached.message and cached.module is None


def test_a_chunked_scan_is_blamed():
    report = sb.check(sbt.wrap(tiny("mamba2")), IDS)
    assert kinds(report) == ["padding", "cache", "prefill"]
    assert "3 steps of left padding" in report.findings[0].message
    for finding in report.findings:
        assert (finding.column, finding.module) == ("logits", "backbone.layers.0.mixer")
        assert "model's own code" in finding.message and "chunks of 4" in finding.message


@pytest.mark.parametrize(
    "name", ["llama with dynamic rotary scaling", pytest.param("phi3 with longrope", marks=pytest.mark.slow)]
)
def test_rotary_scaling_is_found_past_the_rows_length(name):
    model = sbt.wrap(tiny(name))
    long = torch.arange(3, 21)[None]
    before = model(long).logits
    report = sb.check(model, IDS)
    assert {"cache", "prefill"} <= set(kinds(report))
    assert all("rotary scaling" in x.message and x.module == "model.rotary_emb" for x in report.findings)
    assert torch.equal(model(long).logits, before)


def test_what_was_not_run_is_not_passed():
    model = tiny("llama with dynamic rotary scaling", max_position_embeddings=4096).model
    forward = model.forward

    def without_cache(input_ids, attention_mask=None, position_ids=None, **options):
        if options.get("use_cache"):
            raise NotImplementedError("no cache here")
        return forward(input_ids, attention_mask, position_ids, use_cache=False)

    model.forward = without_cache
    report = sb.check(sbt.wrap(model), IDS)
    assert report.ok and report.notes[0].endswith("a batch, left padding.")
    for words in ("Cached steps: the model failed", "Chunked prefill:", "has no head", "over 4,096 tokens"):
        assert words in unchecked(report)


def test_the_table_names_a_refused_op(monkeypatch):
    model = tiny("gpt2")

    def in_cached_calls(_, args, options):
        if options["use_cache"]:
            torch.linalg.eig(torch.eye(2))

    model.register_forward_pre_hook(in_cached_calls, with_kwargs=True)
    monkeypatch.setattr(architectures, "tiny", lambda name: model)
    assert architectures.row("gpt2").startswith("| `gpt2` | same | same | refused: `aten.linalg_eig")


@pytest.mark.slow
def test_models_that_cannot_be_tried_say_so():
    model = sbt.wrap(tiny("gpt2"))
    assert "the language model itself" in unchecked(sb.check(lambda ids: model(ids).logits, IDS))
    assert "no token ids" in unchecked(sb.check(model, {"inputs_embeds": torch.randn(2, 5, 32)}))
    assert "two runs on the same tokens disagree" in unchecked(sb.check(model.train(), IDS))
    config = transformers.BertConfig(
        vocab_size=20, hidden_size=12, num_hidden_layers=1, initializer_range=0.5
    )
    assert "not causal" in unchecked(sb.check(transformers.BertLMHeadModel(config).eval(), IDS))
    report = sb.check(sbt.wrap(transformers.BertModel(config).eval()), IDS)
    assert report.ok and "cache" not in unchecked(report)


@pytest.mark.slow
def test_left_padding_in_x_needs_position_ids():
    model, mask = sbt.wrap(tiny("llama")), torch.tensor([[0, 0, 1, 1, 1], [1] * 5])
    x = {"input_ids": IDS, "attention_mask": mask}
    [finding] = sb.check(model, x).findings
    assert "has no position_ids" in finding.message
    assert sb.check(model, x | {"position_ids": (mask.cumsum(1) - 1).clamp(min=0)}).ok


@pytest.mark.slow
def test_compiled_and_adapted_models():
    import peft

    adapted = peft.get_peft_model(tiny("llama"), peft.LoraConfig(task_type="CAUSAL_LM")).eval()
    for model in (sbt.wrap(adapted), sbt.compile(tiny("llama"))):
        report = sb.check(model, IDS)
        assert report.ok and "left padding, cached steps, chunked prefill" in report.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["PromptTuningConfig", "PrefixTuningConfig"])
def test_virtual_tokens_are_no_finding(kind):
    import peft

    config = getattr(peft, kind)(task_type="CAUSAL_LM", num_virtual_tokens=3)
    report = sb.check(sbt.wrap(peft.get_peft_model(tiny("llama"), config).eval()), IDS)
    assert report.ok and "adds tokens to each call" in unchecked(report)


def test_results_that_are_not_one_for_each_token_are_not_compared():
    model = tiny("gpt2")
    model.lm_head.register_forward_hook(lambda _, args, logits: logits[:, -1:])
    report = sb.check(sbt.wrap(model), IDS)
    assert report.ok and "one result for each token" in unchecked(report)


def test_the_command_loads_the_head(tmp_path, capsys):
    model = tiny("mamba2")
    model.save_pretrained(tmp_path)
    assert main(["check", str(tmp_path), "--invariant", "--json"]) == 1
    findings = json.loads(capsys.readouterr().out)["findings"]
    assert [x["kind"] for x in findings if x["column"] == "logits"] == ["padding", "cache", "prefill"]


def test_the_command_goes_on_without_a_head_that_does_not_fit(tmp_path, capsys):
    model = tiny("llama", vocab_size=1000)
    model.lm_head = torch.nn.Linear(32, 3, bias=False)
    model.save_pretrained(tmp_path)
    assert main(["check", str(tmp_path), "--invariant"]) == 0
    assert "has no head" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["mamba2", "mpt", "phi3 with longrope"])
def test_generate_warns_of_the_models_own_code(name):
    with pytest.warns(UserWarning, match="its own code"):
        generate(tiny(name), IDS, seeds=[1, 2], max_new_tokens=13, eos_token_id=list(range(64)))


@pytest.mark.parametrize("name", ["mixtral", "mamba", "qwen3_next", "recurrent_gemma"])
def test_a_row_of_the_table(name):
    assert architectures.row(name) in architectures.PAGE.read_text("utf-8").splitlines()


@pytest.mark.slow
def test_the_whole_table():
    page = architectures.PAGE.read_text("utf-8")
    assert architectures.updated(page) == page
