"""Each row of a batch, with the limits and the logits processors that it would have alone."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from transformers import LogitsProcessorList, PreTrainedTokenizerBase

from samebits._support.errors import UnsupportedError
from samebits.transformers._generate.arguments import Arguments, check_seed_count

_DEFAULT_NEW_TOKENS = 20  # as in transformers


@dataclass
class Request:
    seed: int
    copy: int  # its place among the sequences that share its seed
    prompt: torch.Tensor  # of shape (1, tokens), without padding
    start: int  # the position of its first new token, which also counts a prompt given as embeddings
    budget: int  # the most new tokens
    processors: list[Any]


def split_requests(
    model: Any,
    ids: torch.Tensor,
    config: Any,
    model_kwargs: dict[str, Any],
    arguments: Arguments,
    seeds: list[int],
) -> list[Request]:
    copies = config.num_return_sequences
    check_seed_count(seeds, len(ids) // copies, copies)
    if arguments.is_encoder_decoder:
        mask = model_kwargs.get("decoder_attention_mask")
    else:
        mask = None if arguments.mask is None else arguments.mask.repeat_interleave(copies, 0)
    real = torch.ones_like(ids, dtype=torch.bool) if mask is None else (mask != 0).to(ids.device)
    requests, sharing = [], len(ids) // len(seeds)
    for row, start in enumerate(real.sum(1).tolist()):
        prompt = ids[row, real[row, real.shape[1] - ids.shape[1] :]][None]
        own = _config_alone(model, config, arguments, prompt.shape[1], start)
        processors = model._get_logits_processor(
            generation_config=own,
            input_ids_seq_length=prompt.shape[1],
            encoder_input_ids=_source(arguments, row // copies) if arguments.is_encoder_decoder else prompt,
            prefix_allowed_tokens_fn=_for_prompt(
                arguments.given.get("prefix_allowed_tokens_fn"), row // copies
            ),
            logits_processor=LogitsProcessorList(
                map(_own_copy, arguments.given.get("logits_processor") or ())
            ),
            device=ids.device,
            model_kwargs={},
        )
        budget = own.max_length - prompt.shape[1]
        requests.append(
            Request(seeds[row // sharing], row % sharing, prompt, start, budget, list(processors))
        )
    return requests


def _config_alone(model: Any, config: Any, arguments: Arguments, length: int, start: int) -> Any:
    """Its lengths count the `length` ids that processors see, of the request's `start` tokens."""
    own, unseen = copy.copy(config), start - length
    own.num_return_sequences = 1
    if config.max_new_tokens is not None:
        own.max_length = length + config.max_new_tokens
    elif (limit := arguments.setting("max_length")) is not None:
        own.max_length = limit - unseen
    else:
        own.max_length = length + _DEFAULT_NEW_TOKENS
        own.max_length = min(
            own.max_length, getattr(model.config, "max_position_embeddings", None) or own.max_length
        )
    if config.min_new_tokens is not None:
        own.min_length = length + config.min_new_tokens
    elif least := arguments.setting("min_length"):
        own.min_length = max(least - unseen, 1)  # at 0 the requests would have different processors
    return own


def _source(arguments: Arguments, prompt: int) -> torch.Tensor | None:
    """The encoder's ids, without padding."""
    if arguments.ids is None or arguments.mask is None:
        return None
    return arguments.ids[prompt, arguments.mask[prompt] != 0][None]


def _for_prompt(allowed: Callable[..., Any] | None, prompt: int) -> Callable[..., Any] | None:
    """A processor that sees one row takes it for the batch's first."""
    return None if allowed is None else lambda _, ids: allowed(prompt, ids)


def _own_copy(processor: Any) -> Any:
    """A processor may keep state between steps. Its models and tokenizers are shared, as they are large."""
    parts = getattr(processor, "__dict__", {}).values()
    shared = {id(x): x for x in parts if isinstance(x, torch.nn.Module | PreTrainedTokenizerBase)}
    try:
        return copy.deepcopy(processor, shared)
    except (TypeError, RuntimeError, copy.Error) as error:
        raise UnsupportedError(
            f"generate cannot copy {type(processor).__name__} for each request ({error}); "
            "if it keeps no state, pass a function that calls it"
        ) from error
