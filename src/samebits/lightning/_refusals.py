"""What cannot give the same weights at any world size, and is known before the first step."""

import inspect

from lightning.pytorch import LightningModule, Trainer, callbacks, plugins
from lightning.pytorch.utilities.model_helpers import is_overridden

from samebits._support.errors import UnsupportedError
from samebits.torch._trainers import comes_from
from samebits.torch.distributed._peers import Peers

_PRECISIONS = (plugins.Precision, plugins.DoublePrecision, plugins.HalfPrecision, plugins.MixedPrecision)
_STEPS = ("training_step", "validation_step", "test_step", "predict_step")


def refusal(what: str, way_out: str) -> UnsupportedError:
    return UnsupportedError(f"samebits.lightning.Strategy does not cover {what}.\n{way_out}.")


def check_any_run(trainer: Trainer, module: LightningModule) -> None:
    precision = trainer.precision_plugin
    if type(precision) not in _PRECISIONS:
        raise refusal(f"the plugin {type(precision).__name__}", "Choose a type with precision= alone")
    for name in _STEPS:
        if "dataloader_iter" in inspect.signature(getattr(module, name)).parameters:
            raise refusal(f"{name}(dataloader_iter)", "Take the batch as the argument")
    for path, part in module.named_modules():
        for name, home in (("FSDP", "torch.distributed.fsdp"), ("DeepSpeed", "deepspeed")):
            if comes_from(part, home):
                raise refusal(f"{name}, which holds {path or 'the module'}", "Leave the model unsharded")


def check_fit(trainer: Trainer, module: LightningModule) -> None:
    if Peers(None).size != trainer.world_size:
        raise refusal(
            f"training on {trainer.world_size} of the {Peers(None).size} processes of a group",
            "Set devices and num_nodes to match the launcher",
        )
    if not module.automatic_optimization:
        raise refusal("manual optimisation", "Return the loss, or write a loop on samebits.torch.distributed")
    if is_overridden("backward", module):
        raise refusal("a LightningModule's own backward", "Move that work to on_after_backward")
    if getattr(trainer.precision_plugin, "scaler", None) is not None:
        raise refusal('precision="16-mixed", which scales the loss', 'Use "bf16-mixed"')
    if any(isinstance(x, callbacks.GradientAccumulationScheduler) for x in vars(trainer)["callbacks"]):
        raise refusal("GradientAccumulationScheduler", "Set accumulate_grad_batches once")
    if vars(trainer).get("_val_check_time_interval") is not None:
        raise refusal("a val_check_interval in time", "Give a count of batches, or a fraction of the epoch")
