"""What would let a request's text follow its batch, or torch's generator."""

import inspect
import warnings
from typing import Any

import torch
import transformers

from samebits._support.errors import UnsupportedError
from samebits.torch._internals import Dropout
from samebits.transformers._generate.arguments import Arguments
from samebits.transformers._habits import (
    has_virtual_tokens,
    rotary_scalings,
    rotary_settings,
    scans_in_chunks,
)

_ASSISTED = "assisted decoding draws for tokens that it then rejects"

# For each setting: the values that leave it off, and why no other can hold.
_SETTINGS: dict[str, tuple[tuple[Any, ...], str]] = {
    "num_beams": ((1,), "beam search and beam sampling choose among whole sequences, and cannot be resumed"),
    "assistant_model": ((), _ASSISTED),
    "prompt_lookup_num_tokens": ((), _ASSISTED),
    "assistant_early_exit": ((), _ASSISTED),
    "guidance_scale": ((1,), "guidance keeps a second sequence, which a resumed request has lost"),
    "token_healing": ((False,), "it rewrites and pads the prompts"),
    "custom_generate": ((), "another loop makes its own draws"),
}

# These hold something for each row of a batch. For each: the setting that makes one for each request.
_BATCH_PROCESSORS = {
    "PrefixConstrainedLogitsProcessor": "prefix_allowed_tokens_fn",
    "EncoderRepetitionPenaltyLogitsProcessor": "encoder_repetition_penalty",
    "EncoderNoRepeatNGramLogitsProcessor": "encoder_no_repeat_ngram_size",
}

# Model types that take no position_ids, and still count no left padding.
_WITHOUT_POSITIONS = ("bloom", "falcon_mamba", "mamba", "mamba2", "mpt")
# Those that neither scan in chunks nor scale by the length, and still move the logits of a cached step.
_OTHER_CACHED_STEP = ("mpt", "recurrent_gemma")


def check_call(arguments: Arguments) -> None:
    for name, (off, reason) in _SETTINGS.items():
        if (value := arguments.setting(name)) is not None and value not in off:
            way_out = f"pass {name}={off[0] if off else None}"
            raise UnsupportedError(f"generate does not take {name}: {reason}; {way_out}")
    if (cache := arguments.setting("cache_implementation")) in ("paged", "quantized"):
        raise UnsupportedError(
            f"generate does not take cache_implementation={cache!r}; use the default cache"
        )
    for processor in arguments.given.get("logits_processor") or ():
        for name, setting in _BATCH_PROCESSORS.items():
            if isinstance(processor, getattr(transformers, name)):
                raise UnsupportedError(f"generate cannot split a {name} among requests; pass {setting}")
    _check_dropout(arguments.model)
    if arguments.mask is not None:
        _check_padding(arguments.model, arguments.mask != 0, is_encoders=arguments.is_encoder_decoder)
    if (mask := arguments.given.get("decoder_attention_mask")) is not None:
        _check_padding(arguments.model, mask != 0, is_encoders=False)


def _check_dropout(model: Any) -> None:
    for path, module in model.named_modules():
        if not module.training:
            continue
        rates = [x for name, x in vars(module).items() if "drop" in name or "jitter" in name]
        rates += [module.p] if isinstance(module, Dropout) else []
        # Layer drop draws even at a rate of 0.
        if hasattr(module, "layerdrop") or any(isinstance(rate, float) and rate > 0 for rate in rates):
            raise UnsupportedError(
                f"{path or 'the model'} is in training mode, where its dropout draws from torch's generator; "
                "call model.eval() before generate"
            )


def has_gaps(real: torch.Tensor) -> bool:
    """Whether a row has masked steps between its tokens."""
    starts = real[:, 0].long() + (real[:, 1:] & ~real[:, :-1]).sum(1)
    return bool((starts > 1).any())


def _check_padding(model: Any, real: torch.Tensor, is_encoders: bool) -> None:
    if not is_encoders and not real[:, -1].all():
        raise UnsupportedError(
            "generate cannot go on from a prompt that is padded on the right; "
            'give the tokenizer padding_side="left"'
        )
    if has_virtual_tokens(model) and (not real[:, 0].all() or has_gaps(real)):
        raise _padding_error("prompt or prefix tuning puts its tokens in front of the padding")
    if model.config.is_encoder_decoder and has_gaps(real):
        raise _gap_error("an encoder-decoder counts it among its positions")
    # Encoder-decoders get no position ids, so only those with T5's relative positions can start late.
    is_absolute = not hasattr(model.config, "relative_attention_num_buckets")
    if model.config.is_encoder_decoder and is_absolute and not real[:, 0].all():
        way_out = (
            "pad the encoder's input on the right"
            if is_encoders
            else "batch only requests whose decoder_input_ids are equally long"
        )
        raise UnsupportedError(f"{type(model).__name__} counts left padding among its positions; {way_out}")


def check_positions(model: Any, real: torch.Tensor) -> None:
    """`model` is the one that transformers calls, inside any adapter."""
    is_exempt = model.config.is_encoder_decoder or model.config.model_type in _WITHOUT_POSITIONS
    if not (is_exempt or real[:, 0].all() or _takes_positions(model)):
        raise _padding_error(f"{type(model).__name__} takes no position_ids, so it counts the padding")


def _takes_positions(model: Any) -> bool:
    return "position_ids" in inspect.signature(model.forward).parameters


def _padding_error(reason: str) -> UnsupportedError:
    return UnsupportedError(f"a prompt is padded, and {reason}; batch only prompts that are equally long")


def check_gaps(model: Any, width: int) -> None:
    """`skip_masked` takes a gap out of torch's attention, and out of nothing else."""
    config = model.config.get_text_config()
    layers = set(getattr(config, "layer_types", None) or ())
    window = getattr(config, "sliding_window", None)
    if getattr(model, "_is_stateful", False) or layers - {"full_attention", "sliding_attention"}:
        raise _gap_error("this model has layers other than attention, which count it")
    if window and window < width and layers != {"full_attention"}:
        raise _gap_error(f"this model counts it in its sliding window of {window}")
    if not _takes_positions(model):
        raise _gap_error("this model takes no position_ids")
    if config._attn_implementation != "sdpa":
        raise _gap_error('only a model with attn_implementation="sdpa" can leave it out')


def _gap_error(reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"the attention mask has a gap between tokens, and {reason}; put all of a prompt's padding at one end"
    )


def check_mode(model: Any, config: Any, arguments: Arguments) -> None:
    if not config.do_sample and arguments.setting("do_sample", of_model=False) in (None, True):
        raise UnsupportedError(
            f"{type(model).__name__} has turned sampling off; give it a temperature, or pass do_sample=False"
        )
    if (mode := config.get_generation_mode().value) not in ("sample", "greedy_search"):
        raise UnsupportedError(f"generate samples or decodes greedily; leave out the settings for {mode}")


def check_room(model: Any, model_kwargs: dict[str, Any], longest: int) -> None:
    """For a batch whose padded rows run past the width that transformers planned for."""
    if any(getattr(value, "is_compileable", False) for value in model_kwargs.values()):
        raise UnsupportedError("a static cache counts padding towards max_length; give max_new_tokens")
    config = model.config.get_text_config()
    most = getattr(config, "max_position_embeddings", None)
    if most and longest > most and not rotary_settings(config):
        raise UnsupportedError(
            f"rows that have ended would pass the model's {most} positions while shorter prompts go on to "
            "max_length; give max_new_tokens"
        )


def warn_of_habits(model: Any, longest: int) -> None:
    """The draws still follow the seed, so the text is the same unless the logits move enough."""
    scalings = [x for x in rotary_scalings(model.config.get_text_config()) if longest > x.limit]
    if scalings:
        habit = f"has {scalings[0].kind} rotary scaling, which changes past {scalings[0].limit:,} tokens"
    elif any(map(scans_in_chunks, model.modules())):
        habit = "scans in chunks"
    elif model.config.model_type in _OTHER_CACHED_STEP:
        habit = "computes a cached step in another way"
    else:
        return
    warnings.warn(
        f"{type(model).__name__} {habit}. So its own code makes the logits, and at times the text, follow "
        "the batch and the point at which a request is resumed; samebits.check shows by how much",
        stacklevel=2,
    )


def own_loop(model: Any) -> UnsupportedError:
    return UnsupportedError(
        f"{type(model).__name__} generates in a loop of its own, which generate cannot seed; "
        "call the model's own generate inside samebits.torch.seeded"
    )
