"""What `check`, `locate` and `snoop` examine: a function in a file, a Keras file or a Hugging Face model."""

import importlib.util
import operator
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from samebits._errors import UnsupportedError
from samebits._experiments.nested import library
from samebits._extras import needs
from samebits._wording import listing


class Target(NamedTuple):
    call: Callable[..., Any]
    framework: str  # "torch", "tensorflow" or "numpy"
    model: Any = None  # where it came from a model file
    tokenizer: Any = None


@contextmanager
def blaming(target: str) -> Iterator[None]:
    """Words an error from the user's code with the user's line."""
    try:
        yield
    except (UnsupportedError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        path = os.path.abspath(target.rpartition(":")[0] or target)
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename == path]
        is_ours = frames[-1].filename.startswith(str(Path(__file__).parents[2]))
        if not own and is_ours and isinstance(error, ValueError | OSError | ImportError):
            raise
        place = f" at line {own[-1].lineno} ({own[-1].line})" if own else ""
        raise ValueError(f"{target} failed{place}: {type(error).__name__}: {error}") from error


def _from_source(path: Path, name: str) -> Target:
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such file")
    sys.path.insert(0, str(path.absolute().parent))  # as when the file is run
    module_name = path.stem if path.stem not in sys.modules else f"_samebits_target_{path.stem}"
    spec = importlib.util.spec_from_file_location(module_name, os.path.abspath(path))
    assert spec is not None and spec.loader is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    try:
        call = operator.attrgetter(name)(module)
    except AttributeError:
        call = None
    if not callable(call):
        own = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise ValueError(
            f"{path} has no function {name!r}; name one as {path}:NAME. It has {listing(own) or 'none'}"
        )
    names = (
        getattr(value, "__name__", "") if type(value) is type(sys) else "" for value in vars(module).values()
    )
    homes = [library(call), *map(library, vars(module).values()), *(name.partition(".")[0] for name in names)]
    framework = next((home for home in homes if home in ("torch", "keras", "tensorflow")), "numpy")
    return Target(call, _keras_backend() if framework == "keras" else framework)


def _keras_backend() -> str:
    return sys.modules["keras"].backend.backend()


def _from_keras(path: str) -> Target:
    if not Path(path).is_file():
        raise FileNotFoundError(f"{path}: no such file")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    with needs("tensorflow", "a .keras file"):
        import keras

    model = keras.saving.load_model(path, compile=False)
    return Target(model, _keras_backend(), model)


def _from_hub(name: str) -> Target:
    is_file = Path(name).exists() or name.endswith((".pt", ".pth", ".ckpt", ".safetensors", ".onnx"))
    if not Path(name).is_dir() and (is_file or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name)):
        raise ValueError(f"{name!r} is not file.py:function, a .keras file, or a Hugging Face name or folder")
    with needs("transformers", "a Hugging Face model"):
        import torch
        import transformers

    transformers.logging.disable_progress_bar()
    model = transformers.AutoModel.from_pretrained(name).eval()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        tokenizer.pad_token, tokenizer.padding_side = tokenizer.pad_token or tokenizer.eos_token, "right"
    except (OSError, ValueError, KeyError):  # not a text model
        tokenizer = None
    if model.config.is_encoder_decoder:
        model = model.get_encoder()
    model.config.use_cache = False
    return Target(torch.no_grad()(lambda *args, **kwargs: model(*args, **kwargs)), "torch", model, tokenizer)


def load_target(text: str, invariant: bool) -> Target:
    path, _, name = text.rpartition(":")
    if path.endswith(".py") or text.endswith(".py"):
        target = _from_source(Path(path), name) if path.endswith(".py") else _from_source(Path(text), "")
    else:
        target = _from_keras(text) if text.endswith((".keras", ".h5")) else _from_hub(text)
    if not invariant:
        return target
    if target.framework == "numpy":
        raise ValueError("--invariant is for torch and TensorFlow; in NumPy code, call samebits' functions")
    front_end = importlib.import_module(f"samebits.{target.framework}")
    return target._replace(
        call=(front_end.wrap if target.framework == "torch" else front_end.function)(target.call)
    )
