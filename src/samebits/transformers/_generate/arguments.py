"""What the caller of `generate` asked for, wherever transformers lets that be said."""

import copy
from collections.abc import Iterable
from typing import Any

import torch
from transformers import StopStringCriteria

from samebits.random._arguments import integer


class Arguments:
    def __init__(self, model: Any, inputs: Any, given: dict[str, Any]) -> None:
        if not hasattr(model, "generate") or getattr(model, "generation_config", None) is None:
            raise TypeError(
                f"generate takes a transformers model that can generate, not {type(model).__name__}; "
                "load it with its head, as AutoModelForCausalLM does"
            )
        if inputs is not None and not isinstance(inputs, torch.Tensor):
            raise TypeError(
                f"inputs must be a tensor, not {type(inputs).__name__}; spread a tokenizer's result with **"
            )
        self.model, self.given = model, dict(given)
        if inputs is not None:
            if given.get(model.main_input_name) is not None:
                raise ValueError(f"give inputs or {model.main_input_name}, not both")
            self.given[model.main_input_name] = inputs
        self.is_encoder_decoder = bool(model.config.is_encoder_decoder)
        self.copies: int = self.setting("num_return_sequences") or 1
        self.ids = self._checked_ids()
        self.mask = self._checked_mask()

    def setting(self, name: str, of_model: bool = True) -> Any:
        """None unless the call, its `generation_config` or the model's sets it."""
        if name in self.given:
            return self.given[name]
        configs = self.given.get("generation_config"), self.model.generation_config if of_model else None
        return next((value for config in configs if (value := getattr(config, name, None)) is not None), None)

    def _checked_ids(self) -> torch.Tensor | None:
        ids = self.given.get("input_ids")
        if ids is not None and not (isinstance(ids, torch.Tensor) and ids.ndim == 2 and len(ids)):
            found = f"shape {tuple(ids.shape)}" if isinstance(ids, torch.Tensor) else type(ids).__name__
            raise ValueError(f"input_ids must be a tensor of (prompts, tokens) with a prompt, not {found}")
        return ids

    def _checked_mask(self) -> torch.Tensor | None:
        mask, embeds = self.given.get("attention_mask"), self.given.get("inputs_embeds")
        prompts = self.ids if embeds is None else embeds
        if prompts is None:
            return mask if isinstance(mask, torch.Tensor) else None
        if mask is None:
            if embeds is None and self._may_be_padded(prompts):
                raise ValueError(
                    "a prompt starts or ends with the pad token, which may be padding or text; "
                    "give attention_mask"
                )
            # transformers would mask a pad token that was sampled, once the request is resumed.
            mask = torch.ones(prompts.shape[:2], dtype=torch.long, device=prompts.device)
        is_matrix = isinstance(mask, torch.Tensor) and mask.ndim == 2
        if not is_matrix or len(mask) != len(prompts) or mask.shape[1] < prompts.shape[1]:
            raise ValueError(f"attention_mask must be a tensor of shape {tuple(prompts.shape[:2])}")
        if not ((mask == 0) | (mask == 1)).all() or not mask.any(1).all():
            raise ValueError(
                "attention_mask must hold 0 at padding and 1 at tokens, with a token in each row"
            )
        return mask

    def _may_be_padded(self, ids: torch.Tensor) -> bool:
        pad, eos = self.setting("pad_token_id"), self.setting("eos_token_id")
        ends = [] if eos is None else torch.as_tensor(eos).flatten().tolist()
        if pad is None and ends and not self.is_encoder_decoder:
            pad = ends[0]
        if (
            pad is None
            or not ids.shape[1]
            or (len(ids) == 1 and pad in (*ends, self.setting("bos_token_id")))
        ):
            return False
        return bool((ids[:, [0, -1]] == pad).any())

    def stop_strings(self) -> Any:
        """Their criterion. transformers keeps the tokenizer from a loop that is not its own."""
        if (strings := self.setting("stop_strings")) is None:
            return None
        if self.given.get("tokenizer") is None:
            raise ValueError("stop_strings needs the model's tokenizer; pass it as tokenizer")
        return StopStringCriteria(self.given["tokenizer"], strings)

    def for_transformers(self) -> dict[str, Any]:
        options = dict(self.given)
        options.pop("custom_generate", None)
        if self.mask is not None:
            options["attention_mask"] = self.mask
        if self.setting("stop_strings") is not None:
            options["stop_strings"] = None
        if self.setting("do_sample", of_model=False) is None:
            if options.get("generation_config") is None or "do_sample" in options:
                options["do_sample"] = True
            else:  # transformers warns of settings beside a config
                options["generation_config"] = copy.deepcopy(options["generation_config"])
                options["generation_config"].do_sample = True
        return options


def checked_seeds(seeds: Any, arguments: Arguments) -> list[int]:
    values = seeds.tolist() if hasattr(seeds, "tolist") else seeds
    if isinstance(values, str | bytes | set | frozenset | dict) or not isinstance(values, Iterable):
        raise TypeError(f"seeds must be a list with an integer for each prompt, not {seeds!r}")
    found = [integer("each seed", seed) for seed in values]
    if arguments.mask is not None:
        check_seed_count(found, len(arguments.mask), arguments.copies)
    return found


def check_seed_count(seeds: list[int], prompts: int, copies: int) -> None:
    if len(seeds) not in (prompts, prompts * copies):
        other = f", or for each of the {prompts * copies} returned sequences" if copies > 1 else ""
        raise ValueError(f"seeds has length {len(seeds)}; give one for each of the {prompts} prompts{other}")
