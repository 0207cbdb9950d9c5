"""One step of the loop: each request's next token, and whether it has ended."""

from typing import Any

import torch
import transformers
from torch import Tensor

from samebits._support.errors import UnsupportedError
from samebits.random._tokens import draw_token
from samebits.transformers._generate.requests import Request

# These read only a row's own scores, so one call serves the whole batch.
_SCORES_ONLY = (
    transformers.TemperatureLogitsWarper,
    transformers.TopKLogitsWarper,
    transformers.TopPLogitsWarper,
    transformers.MinPLogitsWarper,
    transformers.LogitNormalization,
)


class Sampler:
    def __init__(
        self, requests: list[Request], width: int, config: Any, criteria: list[Any], stop_strings: Any
    ) -> None:
        """`width` is that of the padded prompts, and `criteria` stop rows of the padded batch."""
        self._requests, self._width, self._criteria = requests, width, criteria
        self._stop_strings, self._samples = stop_strings, config.do_sample
        self._pad = None if config._pad_token_tensor is None else int(config._pad_token_tensor)
        self._ended = [False] * len(requests)
        self._chosen: list[int | None] = [None] * len(requests)
        if self._pad is not None:  # the loop pads the rows that have ended only if a criterion has this
            self.eos_token_id = config._eos_token_tensor
        processors = requests[0].processors
        self._split = len(processors)
        while self._split and type(processors[self._split - 1]) in _SCORES_ONLY:
            self._split -= 1
        self._shared = processors[self._split :]
        # What `output_scores` returns. The loop would keep the scores that `choose` makes up.
        self.scores: tuple[Tensor, ...] | None = (
            () if config.return_dict_in_generate and config.output_scores else None
        )

    def _tokens_of(self, row: int, ids: Tensor) -> Tensor:
        return torch.cat([self._requests[row].prompt, ids[row : row + 1, self._width :]], 1)

    def _processed_alone(self, row: int, ids: Tensor, scores: Tensor) -> Tensor:
        if self._ended[row]:
            return scores
        tokens, shape = self._tokens_of(row, ids), scores.shape
        for processor in self._requests[row].processors[: self._split]:
            scores = processor(tokens, scores)
            if scores.shape != shape:
                raise ValueError(
                    f"{type(processor).__name__} made scores of shape {tuple(scores.shape)} from "
                    f"{tuple(shape)}; a logits processor gets one request at a time"
                )
        return scores

    def choose(self, ids: Tensor, scores: Tensor) -> Tensor:
        """Scores whose largest in each row is at its next token."""
        if self._split:
            # A processor may write to the scores, and they are the logits.
            rows = enumerate(scores.clone().split(1))
            scores = torch.cat([self._processed_alone(row, ids, own) for row, own in rows])
        for processor in self._shared:
            scores = processor(ids, scores)
        if self.scores is not None:
            self.scores += (scores,)
        tokens = (
            self._draw(scores, ids.shape[1] - self._width) if self._samples else scores.argmax(1).tolist()
        )
        if self._pad is None and any(self._ended) and not all(self._ended):
            raise ValueError("one request has ended before the others; give pad_token_id to fill its row")
        self._chosen = list(tokens)
        chosen = torch.tensor(tokens, device=scores.device)[:, None]
        return torch.zeros_like(scores).scatter_(1, chosen, 1)

    def _draw(self, scores: Tensor, made: int) -> list[int]:
        tokens = [0] * len(scores)
        for row, weights in enumerate(scores.softmax(1).cpu().double().numpy()):
            if not self._ended[row]:
                request = self._requests[row]
                position = request.start + made
                try:
                    tokens[row] = draw_token(weights, request.seed, position, request.copy)
                except ValueError as error:
                    raise ValueError(
                        f"row {row} has no token to draw at position {position}: "
                        "its scores hold NaN or infinity, or the processors rule out every token"
                    ) from error
        return tokens

    def __call__(self, ids: Tensor, _: Any, **kwargs: Any) -> Tensor:
        """As a stopping criterion: which rows have ended."""
        self._check_taken(ids[:, -1].tolist())
        made = ids.shape[1] - self._width
        ended = torch.tensor(
            [self._ended[row] or self._ends(row, ids, made) for row in range(len(ids))], device=ids.device
        )
        for criterion in self._criteria:
            ended = ended | criterion(ids, self.scores, **kwargs)
        self._ended = ended.tolist()
        return ended

    def _check_taken(self, tokens: list[int]) -> None:
        """The loop is private to transformers, and a model may override it."""
        rows = zip(tokens, self._chosen, self._ended, strict=True)
        if any(token != chosen and not ended for token, chosen, ended in rows):
            raise UnsupportedError(
                f"the model's sampling loop, on transformers {transformers.__version__}, did not take the "
                "token that generate chose; call the model's own generate inside samebits.torch.seeded"
            )

    def _ends(self, row: int, ids: Tensor, made: int) -> bool:
        if made >= self._requests[row].budget:
            return True
        return self._stop_strings is not None and bool(self._stop_strings(self._tokens_of(row, ids), None))
