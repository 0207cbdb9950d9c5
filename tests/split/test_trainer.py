"""`samebits.transformers.Trainer`, alone and in real processes."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import accelerate
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from split import ranks, trainers
from split.trainers import make, outcome
from torch import nn

import samebits as sb
import samebits.torch as sbt
from samebits.transformers import Trainer

STOCK = transformers.Trainer
SAVING = {"save_strategy": "steps", "save_steps": 2, "eval_strategy": "epoch"}
PLAIN = {"dropout": 0.0, "train_sampling_strategy": "sequential", "optim": "sgd", "max_grad_norm": 0}


@pytest.fixture(autouse=True)
def _one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def assert_one_outcome(folder, **options):
    """At 1, 2 and 3 processes, and when 3 go on from the middle of the second epoch of 2."""
    options = SAVING | options
    alone = outcome(folder / "1", **options)
    two = [{"folder": folder / "2", "accumulation": 2, **options}]
    three = [{"folder": folder / "3", **options}]
    three.append(three[0] | {"folder": folder / "resumed", "resume": folder / "2/checkpoint-4"})
    for world_size, runs in ((2, two), (3, three)):
        for results in ranks.succeed(world_size, trainers.outcomes, runs):
            assert results == [alone] * len(runs)
    return alone


def test_one_outcome_at_1_2_and_3_processes_and_across_a_resume(tmp_path):
    alone = assert_one_outcome(tmp_path, task="masked")
    assert [log["step"] for log in alone["logs"] if "loss" in log] == [1, 2, 3, 4, 5, 6]
    stock = {"folder": tmp_path / "stock", "task": "masked", "kind": STOCK}
    assert outcome(**stock)["weights"] != ranks.succeed(2, trainers.outcomes, [stock])[0][0]["weights"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lora": True},
        {"task": "causal", "lora": True, "bf16": True, "activation_checkpointing": True},
        {"task": "causal", "neftune_noise_alpha": 5.0, "label_smoothing_factor": 0.1},
        {"train_sampling_strategy": "group_by_length", "optim": "adafactor"},
        # This one resumes between two epochs.
        {"dataloader_drop_last": True, "max_steps": 6, "optim": "rmsprop", "eval_strategy": "steps"},
        {"task": "masked", "dataloader_num_workers": 1, "optim": "adamw_torch"},
        {"optim": "adagrad", "load_best_model_at_end": True, "eval_strategy": "steps", "eval_steps": 2},
        {
            "lr_scheduler_type": "reduce_lr_on_plateau",
            "lr_scheduler_kwargs": {"patience": 0},
            "max_steps": 10,
        },
    ],
    ids=str,
)
def test_one_outcome_with_other_settings(tmp_path, options):
    assert_one_outcome(tmp_path, **options)


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["torch.distributed.run", "accelerate.commands.launch"])
def test_the_launchers(tmp_path, launcher):
    script = tmp_path / "train.py"
    script.write_text(
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})\n"
        "from split import trainers\n"
        "import transformers\n"
        f"transformers.TrainingArguments({str(tmp_path)!r}, use_cpu=True)\n"
        f"print('digest', trainers.outcome({str(tmp_path)!r})['weights'])\n"
    )
    flags = ["--standalone", "--nproc-per-node", "2"] if "torch" in launcher else ["--cpu"]
    result = subprocess.run([sys.executable, "-m", launcher, *flags, script], capture_output=True, text=True)
    assert result.stdout.count(outcome(tmp_path)["weights"]) == 1 + ("torch" in launcher), result.stderr


@settings(derandomize=True, max_examples=4, deadline=None)
@given(st.integers(1, 30), st.integers(1, 7), st.sampled_from([1, 2, 3]))
def test_each_epoch_collates_every_row_once_in_micro_batches(tmp_path_factory, count, micro_batch, split):
    seen = []
    data = [row | {"labels": [i]} for i, row in enumerate(trainers.rows(count))]
    given = {"train_dataset": data, "micro_batch": micro_batch}
    given["data_collator"] = lambda rows: seen.append([row["labels"][0] for row in rows])
    list(make(tmp_path_factory.mktemp("run"), given=given, accumulation=split).get_train_dataloader())
    order = sbt.data.Sampler(count, trainers.GLOBAL_BATCH, seed=42, epochs=1)
    assert seen == [ids[at : at + micro_batch] for ids in order for at in range(0, len(ids), micro_batch)]


def test_padding_moves_a_weight_gradient_so_a_micro_batch_is_padded_by_its_own_rows(tmp_path):
    torch.manual_seed(0)
    layer, x = nn.Linear(16, 16), torch.randn(3, 5, 16)
    with sbt.invariant():
        tight, padded = (
            torch.autograd.grad(layer(each)[:, :5].square().sum(), layer.weight)[0]
            for each in (x, F.pad(x, (0, 0, 0, 2)))
        )
    assert torch.allclose(tight, padded, atol=1e-4) and not torch.equal(tight, padded), "the stated limit"
    batches = list(make(tmp_path).get_train_dataloader())
    assert all(batch["attention_mask"][:, -1].any() for batch in batches)
    assert len({batch["input_ids"].shape[1] for batch in batches[:3]}) > 1


def mean_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
    print(f"{num_items_in_batch}")  # this is no use of it
    return F.cross_entropy(model(**inputs).logits, inputs["labels"], label_smoothing=0.2)


def summed_loss(outputs, labels, num_items_in_batch):
    return F.cross_entropy(outputs.logits, labels, reduction="sum") / num_items_in_batch.item()


def sparse_labels(examples):
    """Leaves some micro-batches with no label."""
    batch = trainers.pad(examples)
    return batch | {"labels": batch["labels"].masked_fill(batch["input_ids"] > 3, -100)}


@pytest.mark.parametrize(
    ("options", "methods"),
    [
        ({}, {}),
        ({"task": "causal"}, {}),
        ({"task": "masked", "given": {"data_collator": sparse_labels}}, {}),
        ({}, {"compute_loss": mean_loss}),
        ({"given": {"compute_loss_func": summed_loss}}, {}),
    ],
    ids=["classes", "tokens", "few labels", "compute_loss", "compute_loss_func"],
)
def test_the_steps_are_stocks_within_rounding(tmp_path, options, methods):
    runs = []
    for base, accumulation in ((Trainer, 2), (STOCK, 1)):
        kind = type("Custom", (base,), methods)
        trainer = make(tmp_path, kind, accumulation=accumulation, learning_rate=0.3, **PLAIN, **options)
        start = trainers.weights(trainer)
        trainer.train()
        runs.append((trainers.weights(trainer), trainer.state.log_history[:-1]))
    (ours, our_logs), (theirs, their_logs) = runs
    assert (theirs - start).abs().max() > 1e-2
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-5)
    assert our_logs == [pytest.approx(log, rel=1e-4, nan_ok=True) for log in their_logs]


@pytest.mark.parametrize("task", ["classes", "causal"])
def test_predictions_and_metrics_are_stocks(tmp_path, task):
    def metrics(result):
        return {"right": np.mean(result.predictions == result.label_ids), "tokens": np.sum(result.inputs > 0)}

    given = {"compute_metrics": metrics, "preprocess_logits_for_metrics": lambda x, _: x.argmax(-1)}
    options = {
        "task": task,
        "given": given,
        "include_for_metrics": ["inputs"],
        "per_device_eval_batch_size": 4,
    }
    ours, theirs = (
        make(tmp_path, kind, **options).predict(trainers.rows(11, task)) for kind in (None, STOCK)
    )
    assert np.array_equal(ours.predictions, theirs.predictions)
    assert np.array_equal(ours.label_ids, theirs.label_ids)
    for key in ("test_loss", "test_right", "test_tokens"):
        assert ours.metrics[key] == pytest.approx(theirs.metrics[key])


def test_batch_eval_metrics_sees_each_micro_batch(tmp_path):
    calls = []

    def metrics(result, compute_result):
        calls.append((len(result.label_ids), compute_result))
        return {"calls": len(calls)}

    found = make(tmp_path, given={"compute_metrics": metrics}, batch_eval_metrics=True).evaluate()
    assert calls == [(4, False), (4, False), (3, True)] and found["eval_calls"] == 3


def test_noise_follows_the_seed_and_is_replayed_by_checkpointing(tmp_path):
    def trained(**options):
        torch.manual_seed(0)
        with sbt.invariant():
            given = {"model_init": None, "model": trainers.build()}
            trainer = make(tmp_path, given=given, max_steps=2, data_seed=0, **options)
        trainer.train()
        return sb.digest(trainers.weights(trainer))

    assert trained() == trained(activation_checkpointing=True) != trained(seed=1)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    make(folder, max_steps=2, **SAVING).train()
    return folder / "checkpoint-2"


def test_checkpoints_pass_between_stock_and_ours(tmp_path, checkpoint):
    assert make(tmp_path, max_steps=2).train(str(checkpoint)).global_step == 2
    assert make(tmp_path, STOCK, max_steps=4, **SAVING).train(str(checkpoint)).global_step == 4
    with pytest.warns(UserWarning, match="saved by the stock Trainer"):
        assert make(tmp_path, max_steps=5).train(str(tmp_path / "checkpoint-4")).global_step == 5


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"per_device_train_batch_size": 24}, "global_batch=12, and this run has 24"),
        ({"given": {"micro_batch": 2}}, "micro_batch=4"),
        ({"given": {"train_dataset": trainers.rows(30)}}, "rows=29"),
        ({"seed": 1}, "seed=42"),
    ],
)
def test_a_resume_that_would_go_another_way_is_refused(tmp_path, checkpoint, options, text):
    with pytest.raises(ValueError, match=text):
        make(tmp_path, **options).train(str(checkpoint))


def test_a_checkpoint_that_lacks_something_is_refused(tmp_path, checkpoint):
    folder = shutil.copytree(checkpoint, tmp_path / "copy")

    def with_a_weight_that_was_not_saved():
        model = trainers.build()
        model.extra = nn.Parameter(torch.ones(1), requires_grad=False)
        return model

    with pytest.raises(ValueError, match="does not hold them all"):
        make(tmp_path, given={"model_init": with_a_weight_that_was_not_saved}).train(str(folder))
    saved = json.loads((folder / "trainer_state.json").read_text())
    saved["stateful_callbacks"]["samebits"]["version"] = 2
    (folder / "trainer_state.json").write_text(json.dumps(saved))
    with pytest.raises(ValueError, match="upgrade samebits"):
        make(tmp_path).train(str(folder))
    (folder / "optimizer.pt").unlink()
    with pytest.raises(sb.UnsupportedError, match="lacks the optimiser"):
        make(tmp_path).train(str(folder))


PATIENT = transformers.EarlyStoppingCallback(9)


class Shakes(transformers.TrainerCallback):
    """Draws in the events that lie outside a step."""

    def on_epoch_begin(self, args, state, control, model, **_):
        if not state.global_step % 3:  # or else the event is repeated after a resume
            self.on_epoch_end(args, state, control, model)

    def on_epoch_end(self, args, state, control, model, **_):
        model.classifier.bias.data += torch.rand(3)

    on_evaluate = on_epoch_end


def test_a_resume_keeps_the_logged_loss_the_callbacks_draws_and_early_stopping(tmp_path):
    def run(folder, resume=None, restores=True):
        given = {"callbacks": [Shakes, transformers.EarlyStoppingCallback(3, 1e9)]}
        options = SAVING | {"eval_strategy": "steps", "eval_steps": 2, "logging_steps": 3, "max_steps": 12}
        options |= {"metric_for_best_model": "loss", "load_best_model_at_end": True}
        options["restore_callback_states_from_checkpoint"] = restores
        return outcome(tmp_path / folder, resume, given=given, **options)

    straight = run("straight")
    assert straight["logs"][-1]["step"] == 8
    assert run("straight", tmp_path / "straight/checkpoint-4") == straight
    with pytest.warns(UserWarning, match="EarlyStoppingCallback does not get its state back"):
        assert run("other", tmp_path / "straight/checkpoint-4", restores=False)["logs"][-1]["step"] == 10


class EndsEpochs(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        control.should_epoch_stop = True


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"given": {"callbacks": [EndsEpochs]}, "num_train_epochs": 3}, "ended an epoch early"),
        ({"lr_scheduler_type": "reduce_lr_on_plateau"}, "before ReduceLROnPlateau saw"),
        ({"given": {"callbacks": [PATIENT]}, "metric_for_best_model": "loss"}, "EarlyStoppingCallback saw"),
    ],
)
def test_a_checkpoint_whose_step_does_not_give_its_place_is_refused(tmp_path, options, text):
    options = SAVING | {"save_steps": 3} | options
    make(tmp_path, **options).train()
    with pytest.raises(sb.UnsupportedError, match=text):
        make(tmp_path, **options).train(str(tmp_path / "checkpoint-3"))


def test_weights_that_were_made_outside_get_a_warning(tmp_path, checkpoint, recwarn):
    def train(kind):
        given = {"model_init": None, "model": kind.from_pretrained(checkpoint)}
        make(
            tmp_path, task="masked" if "Masked" in kind.__name__ else "classes", given=given, max_steps=1
        ).train()

    train(transformers.BertForSequenceClassification)
    assert not [each for each in recwarn if "from_pretrained" in str(each.message)]
    with pytest.warns(UserWarning, match=r"cls\.predictions.*Pass model_init"):
        train(transformers.BertForMaskedLM)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "text"),
    [
        (trainers.with_unseeded_head, "the ranks disagree about the weights"),
        (trainers.with_a_seed_for_each_rank, "the ranks disagree about seed"),
        (trainers.with_an_order_for_each_rank, "the ranks hold different rows"),
        (trainers.with_a_bad_row, "NoneType"),
        (trainers.without_use_cpu, "use_cpu=True"),
    ],
)
def test_every_rank_says_what_is_wrong(tmp_path, job, text):
    assert all(text in result.text for result in ranks.run(2, job, tmp_path))


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(trainers.rows())


class SeededCollator:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    __call__ = staticmethod(trainers.pad)


def with_a_hidden_generator(examples, rng=np.random.default_rng(0)):  # noqa: B008
    return trainers.pad(examples) | {"labels": torch.tensor(rng.integers(3, size=len(examples)))}


def with_batch_norm():
    model = trainers.build()
    model.classifier = nn.Sequential(nn.BatchNorm1d(16), model.classifier)
    return model.eval()


OUTSIDE = torch.optim.SGD([nn.Parameter(torch.ones(1))])
REFUSED = {
    "auto_find_batch_size": {"auto_find_batch_size": True},
    "optim='adamw_bnb_8bit'": {"optim": "adamw_bnb_8bit"},
    "fp16": {"fp16": True},
    "batch_rebalance": {"train_sampling_strategy": "batch_rebalance"},
    "split_batches": {"accelerator_config": {"split_batches": True}},
    "ignore_data_skip": {"ignore_data_skip": True},
    "iterable datasets": {"given": {"train_dataset": Stream()}, "max_steps": 1},
    "generator of its own": {"given": {"data_collator": SeededCollator()}},
    "loaded twice": {"given": {"data_collator": with_a_hidden_generator}},
    "batch norm": {"given": {"model_init": with_batch_norm}},
    "DataParallel": {"given": {"model_init": lambda: nn.Sequential(nn.DataParallel(nn.Linear(1, 1)))}},
    "outside the model": {
        "given": {"model_init": None, "model": trainers.build(), "optimizers": (OUTSIDE, None)}
    },
    "own training_step": {"kind": type("Custom", (Trainer,), {"training_step": None})},
    "own get_train_dataloader": {"kind": type("Custom", (Trainer,), {"get_train_dataloader": lambda _: [1]})},
}


@pytest.mark.parametrize("text", REFUSED)
def test_what_cannot_hold_is_refused_by_name(tmp_path, text):
    with pytest.raises(sb.UnsupportedError, match=text):
        make(tmp_path, **REFUSED[text]).train()


def test_a_batch_norm_trains_once_it_is_frozen_as_its_refusal_says(tmp_path):
    with pytest.raises(sb.UnsupportedError, match=r"classifier\.0.*\n.*override the model's train"):
        make(tmp_path, given={"model_init": with_batch_norm}).train()

    def frozen():
        model = with_batch_norm()

        def train(mode=True):
            nn.Module.train(model, mode).classifier[0].eval()
            return model

        model.train = train
        return model

    assert make(tmp_path, given={"model_init": frozen}, max_steps=1).train().global_step == 1


@pytest.mark.parametrize("name", ["FSDP", "DeepSpeed"])
def test_sharding_by_the_arguments_is_refused(tmp_path, name):
    args = trainers.arguments(tmp_path)
    setattr(args, name.lower(), {"zero_optimization": {"stage": 2}} if name == "DeepSpeed" else True)
    with pytest.raises(sb.UnsupportedError, match=name):
        Trainer(trainers.build(), args)


@pytest.mark.parametrize("library", [transformers, accelerate], ids=lambda x: x.__name__)
def test_an_untested_release_is_named(monkeypatch, library):
    start = sys.modules["samebits.transformers._trainer"].__file__
    monkeypatch.setattr(sys.modules[library.__name__], "__version__", "99.0.0")
    with pytest.warns(UserWarning, match=f"untested with {library.__name__} 99.*pip install"):
        runpy.run_path(start)
    monkeypatch.setattr(sys.modules[library.__name__], "__version__", "1.0.0")
    with pytest.raises(ImportError, match=f"needs {library.__name__} .* or newer"):
        runpy.run_path(start)


@pytest.mark.parametrize("name", ["FSDP", "DeepSpeed"])
def test_sharding_by_the_launcher_is_refused(tmp_path, monkeypatch, name):
    args = trainers.arguments(tmp_path)
    monkeypatch.setenv(f"ACCELERATE_USE_{name.upper()}", "true")
    with pytest.raises(sb.UnsupportedError, match=name):
        Trainer(trainers.build(), args)
