"""An ONNX model's feed, from a data file that holds only its main input, or from nothing."""

from typing import Any

import numpy as np

from samebits._support.wording import listing

_IDS = "input_ids"
_FROM_THE_MASK = ("attention_mask", "position_ids", "token_type_ids")
_FEWEST_TOKENS = 100  # a vocabulary is taken to have so many


def takes_ids(inputs: Any) -> bool:
    return any(each.name == _IDS for each in inputs)


def _converted(array: Any, spec: Any) -> Any:
    """Floats may round. Any other value must come through as it is."""
    with np.errstate(all="ignore"):
        result = np.asarray(array).astype(spec.dtype)
    if "float" not in spec.dtype and not np.array_equal(result, array):
        raise ValueError(f"the model's input {spec.name!r} is {spec.dtype}, which cannot hold this data")
    return result


def masked(feed: dict[str, Any], inputs: Any, mask: Any = None, lengths: Any = None) -> dict[str, Any]:
    """With the inputs that follow from a mask of the real steps, or from the rows' lengths."""
    data = feed.get(_IDS, next(iter(feed.values())))
    if data.ndim < 2:
        raise ValueError(f"this model takes an array of rows and steps, not one of shape {data.shape}")
    steps = np.arange(data.shape[1] + 1)
    if lengths is not None and not np.isin(lengths, steps).all():
        raise ValueError(f"lengths must be whole numbers from 0 to {steps[-1]}, the number of steps")
    mask = mask if lengths is None else steps[:-1] < lengths[:, None]
    if mask.shape != data.shape[:2]:
        raise ValueError(f"the mask or lengths must fit {len(data)} rows of {data.shape[1]} steps")
    given = {
        "attention_mask": mask,
        "position_ids": np.maximum(np.cumsum(mask != 0, axis=1) - 1, 0),
        "token_type_ids": np.zeros(mask.shape),
    }
    return feed | {each.name: _converted(given[each.name], each) for each in inputs if each.name in given}


def completed(array: Any, inputs: Any) -> dict[str, Any]:
    """A text model's other inputs are those of rows without padding."""
    own = [each for each in inputs if each.name not in _FROM_THE_MASK] or inputs
    if len(own) != 1:
        raise ValueError(
            f"this model takes {listing(each.name for each in inputs) or 'no input'}, and a data file holds "
            "one array. Leave the file out, or pass a dict to samebits.check or samebits.onnx.locate."
        )
    feed = {own[0].name: _converted(array, own[0])}
    return feed if len(inputs) == 1 else masked(feed, inputs, np.ones(array.shape[:2]))


def made_up(inputs: Any, axis: int, rows: int, steps: int) -> dict[str, Any]:
    """Every open size but the batch's is `steps`. A text model gets rows of several lengths."""
    rng, feed = np.random.default_rng(0), {}
    for each in inputs:
        shape = [
            (rows if i == axis else steps) if size is None else size for i, size in enumerate(each.shape)
        ]
        most = _FEWEST_TOKENS if each.name == _IDS else 2
        values = rng.uniform(0, 1, shape) if "float" in each.dtype else rng.integers(0, most, shape)
        feed[each.name] = _converted(values, each)
    if _IDS not in feed or feed[_IDS].ndim != 2:
        return feed
    rows, steps = feed[_IDS].shape
    return masked(feed, inputs, lengths=np.maximum(steps - np.arange(rows), 1))
