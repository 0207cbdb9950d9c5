"""A small Lightning run with everything in it, for one rank or several."""

import os
import random
from pathlib import Path

import lightning.pytorch as pl
import torch
import torch.distributed as dist
import torchmetrics
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import nn
from torch.utils.data import DataLoader

import samebits as sb
import samebits.lightning

ROWS, GLOBAL_BATCH, EPOCHS = 29, 12, 3  # so an epoch has steps of 12, 12 and 5 rows


class Launched(LightningEnvironment):
    """The ranks are running, and have met through a file."""

    creates_processes_externally = True

    def local_rank(self):
        return dist.get_rank() if dist.is_initialized() else 0


class Texts(torch.utils.data.Dataset):
    def __init__(self, rows, noisy):
        generator = torch.Generator().manual_seed(rows)
        self.texts = [torch.randint(1, 20, (2 + row % 5,), generator=generator) for row in range(rows)]
        self.noisy = noisy

    def __len__(self):
        return len(self.texts)

    def __getitem__(self, row):
        text = self.texts[row]
        return text.flip(0) if self.noisy and random.random() < 0.5 else text, int(text.sum()) % 3


def pad(examples):
    texts, labels = zip(*examples, strict=True)
    return nn.utils.rnn.pad_sequence(texts, batch_first=True), torch.tensor(labels)


class Classifier(pl.LightningModule):
    def __init__(self, noisy=True):
        super().__init__()
        torch.manual_seed(0)
        self.noisy = noisy
        self.embedding = nn.Embedding(20, 8, padding_idx=0)
        self.hidden = nn.Sequential(nn.Linear(8, 16, bias=False), nn.Tanh(), nn.Dropout(0.2 * noisy))
        self.head = nn.Linear(16, 3)
        self.register_buffer("average", torch.zeros(3))
        self.error, self.accuracy = (
            torchmetrics.MeanMetric(),
            torchmetrics.Accuracy("multiclass", num_classes=3),
        )
        self.losses, self.history = [], []

    def forward(self, texts):
        return self.head(self.hidden(self.embedding(texts)).sum(1))

    def training_step(self, batch, batch_idx):
        logits = self(batch[0])
        loss = nn.functional.cross_entropy(logits, batch[1]) * (1 + random.random() * self.noisy)
        self.accuracy(logits, batch[1])
        self.log_dict({"loss": loss, "accuracy": self.accuracy}, on_step=True, on_epoch=True)
        self.losses.append(loss.detach())
        return loss

    def on_train_batch_end(self, *_):
        self.average += self.head.bias.detach() * (torch.rand(()) if self.noisy else 1)

    def validation_step(self, batch):
        loss = nn.functional.cross_entropy(self(batch[0]), batch[1])
        self.error.update(loss)
        self.log("val_loss", loss, sync_dist=True)
        self.log("val_error", self.error)

    test_step = validation_step

    def predict_step(self, batch):
        return self(batch[0])

    def on_train_epoch_end(self):
        names = ("loss_epoch", "accuracy_epoch", "val_loss", "val_error")
        self.history.append([self.trainer.callback_metrics[name].item() for name in names])

    def configure_optimizers(self):
        self.steps = self.trainer.estimated_stepping_batches
        optimiser = torch.optim.AdamW(self.parameters(), 0.3 / self.steps)
        if not self.noisy:
            return optimiser
        decay = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.9)
        # No epoch after the first counts as better, so each one cuts the rate.
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(
            optimiser, patience=0, threshold=0.99, factor=0.5
        )
        return [optimiser], [
            {"scheduler": decay, "interval": "step"},
            {"scheduler": plateau, "monitor": "val_loss"},
        ]


class SaveEverywhere(pl.callbacks.Checkpoint):
    """At each kind of place where ModelCheckpoint can save."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def save(self, trainer, place):
        if not trainer.sanity_checking:
            trainer.save_checkpoint(self.folder / f"{place}-{trainer.global_step}", weights_only=False)

    def on_train_batch_end(self, trainer, *_):
        self.save(trainer, "step")

    def on_validation_end(self, trainer, module):
        self.save(trainer, "validation")

    def on_train_epoch_end(self, trainer, module):
        self.save(trainer, "epoch")


def make_trainer(strategy="ours", **options):
    world = dist.get_world_size() if dist.is_initialized() else 1
    defaults = {
        "accelerator": "cpu",
        "devices": world,
        "plugins": [Launched()],
        "max_epochs": EPOCHS,
        "logger": False,
        "enable_checkpointing": any(
            isinstance(x, pl.callbacks.Checkpoint) for x in options.get("callbacks", ())
        ),
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return pl.Trainer(
        strategy=samebits.lightning.Strategy(4) if strategy == "ours" else strategy, **defaults | options
    )


def loader(rows, batch_size, noisy=False, **options):
    return DataLoader(Texts(rows, noisy), batch_size, shuffle=noisy, collate_fn=pad, **options)


def weights(module):
    return sb.digest(torch.cat([x.flatten() for x in module.state_dict().values()]))


def fit(accumulation=1, save=None, resume=None, strategy="ours", options=(), workers=0):
    """The weights' digest, each epoch's metrics, and what else must not follow the world size."""
    os.environ.pop("PL_GLOBAL_SEED", None)
    module = Classifier()
    trainer = make_trainer(
        strategy,
        accumulate_grad_batches=accumulation,
        gradient_clip_val=0.5,
        callbacks=[SaveEverywhere(save)] if save else [],
        **dict(options),
    )
    batch_size = GLOBAL_BATCH // accumulation // trainer.world_size
    training = loader(ROWS, batch_size, noisy=True, num_workers=workers)
    trainer.fit(module, training, loader(7, batch_size), ckpt_path=resume)
    assert trainer.accumulate_grad_batches == accumulation
    (tested,) = trainer.test(module, loader(7, batch_size), verbose=False)
    return {
        "weights": weights(module),
        "steps": (trainer.global_step, module.steps, trainer.current_epoch),
        "tested": tested,
        "history": module.history,
        "losses": [x.item() for x in module.losses],
        "predictions": torch.cat(trainer.predict(module, loader(7, batch_size))).tolist(),
    }


def with_a_split_for_each_rank():
    generator = torch.Generator().manual_seed(dist.get_rank())
    rows, _ = torch.utils.data.random_split(Texts(ROWS, noisy=False), [20, 9], generator)
    make_trainer().fit(Classifier(), DataLoader(rows, 4, collate_fn=pad), loader(4, 4))


def each(calls):
    return [fit(**call) for call in calls]
