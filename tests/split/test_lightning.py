"""`samebits.lightning.Strategy`, in this process and in real ranks."""

import itertools
import random
import runpy
import subprocess
import sys
import warnings

import lightning
import lightning.pytorch as pl
import pytest
import torch
import torchmetrics
from split import lightning_jobs as jobs
from split import ranks
from torch import nn
from torch.distributed.fsdp import FSDPModule
from torch.utils import data

import samebits as sb
import samebits.lightning
import samebits.torch as sbt

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    """A run on one process that never stops, and the folder of its checkpoints."""
    folder = tmp_path_factory.mktemp("checkpoints")
    with warnings.catch_warnings(action="ignore"):
        return jobs.fit(accumulation=3, save=folder), folder


def assert_same_run(found, expected, rank=0, world=1):
    """A resumed run has only the last of the history."""
    for name in ("weights", "steps", "tested"):
        assert found[name] == expected[name]
    for name in ("history", "losses"):
        assert found[name] == expected[name][len(expected[name]) - len(found[name]) :]
    assert found["predictions"] == expected["predictions"][rank::world]


def test_one_digest_at_any_world_size_and_across_a_resume_where_stock_differs(straight, tmp_path):
    expected, _ = straight
    assert expected["steps"] == (9, 9, 3) and len(expected["history"]) == 3
    on_two = ranks.succeed(2, jobs.each, [{"accumulation": 2, "save": tmp_path}, {"strategy": "ddp"}])
    on_three = ranks.succeed(3, jobs.each, [{}, {"resume": tmp_path / "step-4"}])
    for rank, (ours, _) in enumerate(on_two):
        assert_same_run(ours, expected, rank, 2)
        assert len(ours["losses"]) == 24
    for rank, (ours, resumed) in enumerate(on_three):
        assert_same_run(ours, expected, rank, 3)
        assert_same_run(resumed, expected, rank, 3)
        assert len(resumed["losses"]) == 13
    assert on_two[0][1]["weights"] != jobs.fit(strategy="auto")["weights"]


@pytest.mark.parametrize("name", ["step-5", "step-6", "validation-6", "epoch-6"])
def test_a_resume_misses_no_validation_scheduler_or_hook(straight, name):
    expected, folder = straight
    assert_same_run(jobs.fit(resume=folder / name), expected)


def test_a_run_that_max_steps_cut_short_goes_on_in_its_epoch(tmp_path):
    def fit(resume=None, **options):
        module = jobs.Classifier()
        module.configure_optimizers = lambda: torch.optim.Adam(module.parameters())
        trainer = jobs.make_trainer(**options)
        trainer.fit(module, jobs.loader(29, 12, noisy=True), jobs.loader(4, 4), ckpt_path=resume)
        trainer.save_checkpoint(tmp_path / "last")
        return jobs.weights(module)

    assert fit(max_steps=4) != fit(tmp_path / "last") == fit()


def test_without_noise_the_weights_and_logs_are_stocks_within_rounding():
    modules = [jobs.Classifier(noisy=False) for _ in range(2)]
    for strategy, module in zip(("ours", "auto"), modules, strict=True):
        trainer = jobs.make_trainer(
            strategy, accumulate_grad_batches=2, gradient_clip_val=0.5, limit_train_batches=4
        )
        trainer.fit(module, jobs.loader(40, 6), jobs.loader(8, 4))
    torch.testing.assert_close(*(dict(module.named_parameters()) for module in modules), atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(*(module.history for module in modules), atol=1e-5, rtol=1e-4)
    assert not torch.allclose(modules[0].head.weight, jobs.Classifier().head.weight, atol=1e-2)


def test_stock_resumes_from_our_checkpoint(straight):
    _, folder = straight
    assert torch.load(folder / "step-4", weights_only=True)["global_step"] == 4
    assert jobs.fit(strategy="auto", resume=folder / "epoch-6")["steps"] == (9, 9, 3)


def test_another_global_batch_cannot_resume(straight):
    with pytest.raises(ValueError, match="global batch is 12, but this run's is 6"):
        jobs.make_trainer().fit(jobs.Classifier(), jobs.loader(29, 6), ckpt_path=straight[1] / "step-4")


def test_other_rows_cannot_resume_inside_an_epoch(straight):
    with pytest.raises(ValueError, match="count of rows is 29, but this run's is 30"):
        jobs.make_trainer().fit(jobs.Classifier(), jobs.loader(30, 12), ckpt_path=straight[1] / "step-4")


class Plain(jobs.Classifier):
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit_plain(module, *callbacks, resume=None):
    trainer = jobs.make_trainer(callbacks=list(callbacks), num_sanity_val_steps=0)
    trainer.fit(module, jobs.loader(8, 4, noisy=True), jobs.loader(2, 4), ckpt_path=resume)
    return jobs.weights(module), trainer.global_step


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (lambda: pl.callbacks.StochasticWeightAveraging(0.01, 1, 3), ["step-1", "step-2"]),
        pytest.param(pl.callbacks.EMAWeightAveraging, ["step-3", "epoch-4"], marks=pytest.mark.slow),
        pytest.param(
            lambda: pl.callbacks.EarlyStopping("val_loss", 9, patience=1),
            ["step-2", "epoch-2", "step-3"],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_stocks_callbacks_go_on_after_a_resume(tmp_path, make, names):
    expected = fit_plain(Plain(), make(), jobs.SaveEverywhere(tmp_path))
    for name in names:
        assert fit_plain(Plain(), make(), resume=tmp_path / name) == expected


def test_what_a_hook_set_and_a_resume_loses_gets_a_warning(tmp_path):
    class Freezes(Plain):
        def on_train_epoch_start(self):
            if self.current_epoch == 1:
                self.head.requires_grad_(False)

    expected = fit_plain(Freezes(), jobs.SaveEverywhere(tmp_path))
    with pytest.warns(UserWarning, match="requires_grad|on_train_epoch_start") as caught:
        assert fit_plain(Freezes(), resume=tmp_path / "step-3") != expected
    texts = " ".join(str(each.message) for each in caught)
    assert "on_train_epoch_start of Freezes does" in texts and "2 parameters, such as head.bias" in texts


def test_a_step_that_returns_none_changes_no_weight():
    class Skips(Plain):
        def training_step(self, batch, batch_idx):
            loss = super().training_step(batch, batch_idx)
            return None if self.global_step else loss

    once = Plain()
    jobs.make_trainer(max_steps=1).fit(once, jobs.loader(4, 4), jobs.loader(2, 4))
    jobs.make_trainer().fit(skips := Skips(), jobs.loader(4, 4), jobs.loader(2, 4))
    assert torch.equal(skips.head.weight, once.head.weight) and len(skips.losses) == 3


@pytest.mark.slow
def test_ranks_that_split_the_data_differently_are_told():
    results = ranks.run(2, jobs.with_a_split_for_each_rank)
    assert all("the ranks hold different rows" in result.text for result in results)


@pytest.mark.parametrize("library", [lightning, torchmetrics], ids=lambda x: x.__name__)
def test_an_untested_release_is_named(monkeypatch, library):
    monkeypatch.setattr(samebits._support.lazy, "claim", lambda _: None)
    monkeypatch.setattr(library, "__version__", "99.0.0")
    with pytest.warns(UserWarning, match=f"untested with {library.__name__} 99"):
        runpy.run_path(samebits.lightning.__file__)


class Manual(jobs.Classifier):
    automatic_optimization = False


class Counts(jobs.Classifier):
    seen = 0

    def training_step(self, batch, batch_idx):
        self.seen += len(batch[0])
        return super().training_step(batch, batch_idx)


class Gathers(jobs.Classifier):
    def training_step(self, batch, batch_idx):
        return self.all_gather(super().training_step(batch, batch_idx)).mean()


class Normalised(jobs.Classifier):
    def __init__(self):
        super().__init__()
        self.head = nn.Sequential(nn.BatchNorm1d(16), self.head)


class Sharded(jobs.Classifier):
    def __init__(self):
        super().__init__()
        # As `fully_shard` does, but with no group, and so no shards to move.
        self.head.__class__ = type("FSDPLinear", (FSDPModule, nn.Linear), {"_apply": nn.Module._apply})


class UnderDeepSpeed(jobs.Classifier):
    def __init__(self):
        super().__init__()
        self.head.__class__ = type("Engine", (nn.Linear,), {"__module__": "deepspeed.runtime.engine"})


class ForeignOptimiser(jobs.Classifier):
    def configure_optimizers(self):
        return type("Adam8bit", (torch.optim.Adam,), {"__module__": "bitsandbytes.optim"})(self.parameters())


def with_own_generator(examples, rng=random.Random(0)):  # noqa: B008
    return jobs.pad(rng.sample(examples, len(examples)))


class Endless(data.IterableDataset):
    def __iter__(self):
        return itertools.count()


@pytest.mark.parametrize(
    ("name", "module", "loader", "options"),
    [
        ("manual optimisation", Manual, None, {}),
        ("self.seen", Counts, None, {}),
        ("all_gather", Gathers, None, {}),
        ("BatchNorm1d", Normalised, None, {}),
        ("FSDP", Sharded, None, {}),
        ("DeepSpeed", UnderDeepSpeed, None, {}),
        ("Adam8bit", ForeignOptimiser, None, {}),
        ("loaded twice", None, data.DataLoader(jobs.Texts(8, False), 4, collate_fn=with_own_generator), {}),
        ("16-mixed", None, None, {"plugins": [pl.plugins.MixedPrecision("16-mixed", "cpu")]}),
        ("IterableDataset", None, data.DataLoader(Endless()), {}),
        ("a list's rows", None, data.DataLoader(range(4), batch_sampler=[[0, 1]]), {}),
        ("a range's rows", None, data.DataLoader(range(4), sampler=range(4)), {}),
        ("collection of training loaders", None, [jobs.loader(4, 4)] * 2, {}),
        ("use_distributed_sampler", None, None, {"use_distributed_sampler": False}),
        ("val_check_interval=3", None, None, {"val_check_interval": 3, "accumulate_grad_batches": 2}),
        (
            "AccumulationScheduler",
            None,
            None,
            {"callbacks": [pl.callbacks.GradientAccumulationScheduler({0: 2})]},
        ),
    ],
)
def test_what_cannot_hold_is_refused_by_name_before_any_update(name, module, loader, options):
    trainer = jobs.make_trainer(**options)
    with pytest.raises(sb.UnsupportedError, match=name):
        trainer.fit((module or jobs.Classifier)(), jobs.loader(8, 4) if loader is None else loader)
    assert trainer.global_step == 0 and not sbt._state.state.blocks


def test_the_other_package_name_gets_a_plain_message():
    other = pytest.importorskip("pytorch_lightning")
    with pytest.raises(sb.UnsupportedError, match=r"import lightning\.pytorch as pl"):
        other.Trainer(strategy=samebits.lightning.Strategy(), accelerator="cpu", logger=False)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"val_check_interval": 0.4}, {"precision": "bf16-mixed"}])
def test_every_checkpoint_resumes_on_another_world_size(tmp_path, options):
    expected = jobs.fit(save=tmp_path, options=options, workers=1)
    calls = [{"resume": path, "options": options} for path in sorted(tmp_path.iterdir())]
    assert len(calls) >= 15
    for rank, results in enumerate(ranks.succeed(2, jobs.each, calls)):
        for found in results:
            assert_same_run(found, expected, rank, 2)


LORA = """
import sys
import lightning.pytorch as pl, peft, torch, transformers
import samebits as sb, samebits.lightning

class Tuned(pl.LightningModule):
    def __init__(self):
        super().__init__()
        config = transformers.BertConfig(
            vocab_size=30, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
        )
        lora = peft.LoraConfig(task_type="SEQ_CLS", lora_dropout=0.1)
        self.model = peft.get_peft_model(transformers.BertForSequenceClassification(config), lora)

    def training_step(self, batch):
        return self.model(batch[0], labels=batch[1]).loss

    def configure_optimizers(self):
        return torch.optim.AdamW([x for x in self.parameters() if x.requires_grad], 0.01)

pl.seed_everything(3)
world, module = int(sys.argv[1]), Tuned()
rows = torch.utils.data.TensorDataset(torch.randint(30, (21, 6)), torch.randint(2, (21,)))
sampler = torch.utils.data.WeightedRandomSampler(range(1, 22), 21)
trainer = pl.Trainer(strategy=samebits.lightning.Strategy(), accelerator="cpu", devices=world, max_epochs=2)
trainer.fit(module, torch.utils.data.DataLoader(rows, 12 // world, sampler=sampler))
if trainer.is_global_zero:
    print("\\n", sb.digest(torch.cat([x.detach().flatten() for x in module.parameters()])))
"""


@pytest.mark.slow
def test_lora_under_lightnings_launcher_and_torchrun(tmp_path):
    (tmp_path / "lora.py").write_text(LORA)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    digests = set()
    for arguments in (["lora.py", "1"], ["lora.py", "2"], [*torchrun, "lora.py", "2"]):
        result = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=600
        )
        assert result.returncode == 0, result.stderr
        digests.add(result.stdout.split()[-1])
    assert len(digests) == 1
