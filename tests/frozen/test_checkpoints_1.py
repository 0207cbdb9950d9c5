"""Format 1 of the trainers' checkpoints. Each stored one is from inside the second epoch of a run below."""

from pathlib import Path

import lightning.pytorch as pl
import pytest
import torch
import torchmetrics
import transformers
from torch import nn

import samebits.lightning
import samebits.transformers

STORED = Path(__file__).with_name("stored")
X = (torch.arange(40.0).reshape(10, 4) * 37 % 23 - 11) / 16


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout, self.weight = nn.Dropout(0.25), nn.Parameter(torch.ones(4))

    def forward(self, x):
        return {"loss": (self.dropout(x) @ self.weight - x[:, 0]).square().mean()}


class Module(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.model, self.largest = Model(), torchmetrics.MaxMetric()

    def training_step(self, x):
        loss = self.model(x)["loss"]
        self.largest.update(loss)
        self.log_dict({"loss": loss, "largest": self.largest}, on_step=False, on_epoch=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.125, momentum=0.5)


def with_lightning(folder, resume=None):
    trainer = pl.Trainer(
        strategy=samebits.lightning.Strategy(2),
        accelerator="cpu",
        max_epochs=2,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[pl.callbacks.ModelCheckpoint(folder, "{step}", every_n_train_steps=4)],
    )
    trainer.fit(module := Module(), torch.utils.data.DataLoader(X, 4, shuffle=True), ckpt_path=resume)
    return module.model.weight.tolist(), {name: x.item() for name, x in trainer.callback_metrics.items()}


def with_transformers(folder, resume=None):
    args = transformers.TrainingArguments(
        str(folder),
        per_device_train_batch_size=4,
        num_train_epochs=2,
        learning_rate=0.125,
        logging_steps=5,
        save_steps=4,
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = samebits.transformers.Trainer(
        args=args, model_init=lambda: Model(), train_dataset=[{"x": x} for x in X], micro_batch=2
    )
    trainer.train(resume and str(resume))
    return trainer.model.weight.tolist(), trainer.state.log_history[0]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("run", "name"), [(with_lightning, "lightning-1.ckpt"), (with_transformers, "trainer-1")]
)
def test_a_stored_checkpoint_ends_as_a_run_that_never_stopped(tmp_path, monkeypatch, run, name):
    monkeypatch.delenv("PL_GLOBAL_SEED", raising=False)
    weights, logs = run(tmp_path / "resumed", STORED / name)
    assert (weights, logs) == run(tmp_path / "straight")
    assert weights != [1.0] * 4 and "loss" in logs
