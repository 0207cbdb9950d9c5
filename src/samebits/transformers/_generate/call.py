"""transformers prepares the inputs and runs its own loop. Only the choice of tokens and the stop are ours."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from transformers import LogitsProcessorList, MaxLengthCriteria, StoppingCriteriaList

from samebits._support.errors import UnsupportedError
from samebits.torch import invariant
from samebits.transformers._generate import refusals
from samebits.transformers._generate.arguments import Arguments, checked_seeds
from samebits.transformers._generate.requests import split_requests
from samebits.transformers._generate.sampler import Sampler


def generate(model: Any, inputs: Any = None, *, seeds: Iterable[int], **kwargs: Any) -> Any:
    """As `model.generate`, but a token's draw depends only on its request's seed and its position.

    So a request gives the same text alone, in any batch, and when it is resumed from its prompt and its
    output so far. `seeds` has an integer for each prompt, or for each returned sequence. It samples unless
    it is given `do_sample=False`, runs in an `invariant()` block, and leaves torch's generator alone.

    Logits processors get one request at a time, without its padding. Each request has its own copy of those
    in `logits_processor`.
    """
    arguments = Arguments(model, inputs, kwargs)
    refusals.check_call(arguments)
    decoder = _Decoder(arguments, checked_seeds(seeds, arguments))
    options = arguments.for_transformers()
    with invariant():
        result = model.generate(**options, custom_generate=decoder.decode)
    if not decoder.has_run:
        raise refusals.own_loop(model)
    return result


class _Decoder:
    def __init__(self, arguments: Arguments, seeds: list[int]) -> None:
        self._arguments, self._seeds = arguments, seeds
        self.has_run = False

    def decode(
        self,
        model: Any,
        input_ids: torch.Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **model_kwargs: Any,
    ) -> Any:
        """Called by transformers in place of its sampling loop, with the rows repeated for their copies."""
        if self.has_run:
            raise refusals.own_loop(model)
        self.has_run = True
        refusals.check_mode(model, generation_config, self._arguments)
        given = self._arguments.given
        requests = split_requests(
            model, input_ids, generation_config, model_kwargs, self._arguments, self._seeds
        )
        # A model's own `generate` may have added processors, which must reach the requests too.
        if list(map(type, logits_processor)) != list(map(type, requests[0].processors)):
            raise UnsupportedError(
                f"generate cannot give each request the logits processors that {type(model).__name__} adds; "
                "call the model's own generate inside samebits.torch.seeded"
            )
        steps = max(request.budget for request in requests)
        width = input_ids.shape[1] + steps
        refusals.warn_of_habits(model, max(request.start + request.budget for request in requests) - 1)
        if width > generation_config.max_length:
            refusals.check_room(model, model_kwargs, max(request.start for request in requests) + steps - 1)
        mask = self._arguments.mask
        if mask is not None:
            refusals.check_positions(model, mask != 0)
        has_gaps = mask is not None and refusals.has_gaps(mask != 0)
        if mask is not None and has_gaps:
            refusals.check_gaps(model, mask.shape[1] + steps)
        # The batch's length limit counts padding, so each request has its own.
        criteria = [x for x in stopping_criteria if type(x) is not MaxLengthCriteria or self._is_users(x)]
        sampler = Sampler(
            requests, input_ids.shape[1], generation_config, criteria, self._arguments.stop_strings()
        )
        config = copy.copy(generation_config)
        config.do_sample = False  # the loop takes the largest score, which the sampler gives to its choice
        config.disable_compile = True  # torch's compiler would bring its own kernels
        with invariant(skip_masked=has_gaps):
            result = model._sample(
                input_ids,
                logits_processor=LogitsProcessorList([sampler.choose]),
                stopping_criteria=StoppingCriteriaList([MaxLengthCriteria(width), sampler]),
                generation_config=config,
                synced_gpus=bool(given.get("synced_gpus")),
                streamer=given.get("streamer"),
                **model_kwargs,
            )
        if sampler.scores is not None:
            result.scores = sampler.scores[: len(result.scores)]
        return result

    def _is_users(self, criterion: Any) -> bool:
        return any(criterion is own for own in self._arguments.given.get("stopping_criteria") or ())
