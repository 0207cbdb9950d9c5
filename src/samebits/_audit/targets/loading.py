"""What `check`, `locate` and `snoop` examine: a function, a Keras or ONNX file, or a Hugging Face model."""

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

from samebits._audit.experiments.models import is_language_model, is_onnx
from samebits._audit.experiments.nested import library, rebuild
from samebits._support.errors import UnsupportedError
from samebits._support.extras import needs
from samebits._support.wording import listing

SPEECH_INPUTS = ("input_values", "input_features")


class Target(NamedTuple):
    call: Callable[..., Any]
    framework: str  # "torch", "tensorflow", "onnx" or "numpy"
    model: Any = None  # where it came from a model file
    tokenizer: Any = None
    extractor: Any = None  # turns sound into a speech model's input
    language_model: Any = None  # a causal one, with its head if it has one. `call` leaves the head out

    @property
    def input_name(self) -> str | None:
        """Of a Hugging Face model's main input."""
        return getattr(self.model, "main_input_name", None)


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


def _keras_in(dtype: str, model: Any) -> Any:
    """A copy that computes in `dtype`. A layer casts its input to its own, so the input's would not do."""

    def retyped(path: tuple[Any, ...], value: Any) -> Any:
        names_dtype = path[-1] == "dtype" or path[-3:] == ("dtype", "config", "name")
        return dtype if names_dtype and isinstance(value, str) and "float" in value else value

    if model.compute_dtype == dtype and all(w.dtype == dtype for w in model.weights if "float" in w.dtype):
        return model
    saving = sys.modules["keras"].saving
    try:
        twin = saving.deserialize_keras_object(rebuild(saving.serialize_keras_object(model), retyped))
        twin.set_weights(model.get_weights())
    except (TypeError, ValueError, NotImplementedError) as error:
        raise ValueError(f"--dtype {dtype}: Keras cannot rebuild this model; build it in {dtype}") from error
    return twin


def _from_keras(path: str, dtype: str | None) -> Target:
    if not Path(path).is_file():
        raise FileNotFoundError(f"{path}: no such file")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    with needs("tensorflow", "a .keras file"):
        import keras

    model = keras.saving.load_model(path, compile=False)
    model = _keras_in(dtype, model) if dtype else model
    return Target(model, _keras_backend(), model)


def _from_onnx(path: str, dtype: str | None) -> Target:
    if not Path(path).is_file():
        raise FileNotFoundError(f"{path}: no such file")
    if dtype:
        raise ValueError("an ONNX file fixes its own types; leave out --dtype")
    with needs("onnx", "a .onnx file"):
        from samebits._audit.locate.onnx import Model

    model = Model.of(path)
    return Target(model, "onnx", model)


def _tokenizer(name: str) -> Any:
    try:
        tokenizer = sys.modules["transformers"].AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError, KeyError, TypeError):
        return None
    # Without its files, a tokenizer is made with special tokens alone, and every text becomes the same.
    if len(set(tokenizer.get_vocab()) - set(tokenizer.all_special_tokens)) < 2:
        return None
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.pad_token or tokenizer.eos_token, "right"
    return tokenizer


def _extractor(name: str) -> Any:
    try:
        return sys.modules["transformers"].AutoFeatureExtractor.from_pretrained(name)
    except (OSError, ValueError):
        return None


def _with_causal_head(name: str) -> Any:
    """None unless the checkpoint is that of a causal language model, with a head that fits."""
    import transformers

    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError):  # an adapter's folder has none. AutoModel loads that, or says what is wrong
        return None
    heads: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if type(config) not in heads or heads[type(config)].__name__ not in (config.architectures or ()):
        return None
    try:
        return transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    except RuntimeError:  # a head of another shape. The rest may still load, and the report says so
        return None


def _from_hub(name: str, dtype: str | None, with_head: bool) -> Target:
    is_file = Path(name).exists() or name.endswith((".pt", ".pth", ".ckpt", ".safetensors"))
    if not Path(name).is_dir() and (is_file or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name)):
        raise ValueError(
            f"{name!r} is not file.py:function, a .keras or .onnx file, or a Hugging Face name or folder"
        )
    with needs("transformers", "a Hugging Face model"):
        import torch
        import transformers

    transformers.logging.disable_progress_bar()
    whole = _with_causal_head(name) if with_head else None
    bodies: Any = transformers.MODEL_MAPPING
    if whole is not None and type(whole.base_model) is bodies.get(type(whole.config), None):
        model = whole.base_model
    else:
        model = transformers.AutoModel.from_pretrained(name).eval()
    whole = model if whole is None else whole
    if dtype:
        model, whole = model.to(getattr(torch, dtype)), whole.to(getattr(torch, dtype))
    takes = model.main_input_name
    if model.config.is_encoder_decoder:
        model = model.get_encoder()
        model.main_input_name = takes
    model.config.use_cache = False
    call = torch.no_grad()(lambda *args, **kwargs: model(*args, **kwargs))
    if takes in SPEECH_INPUTS:  # its tokenizer, if it has one, is for its output
        return Target(call, "torch", model, extractor=_extractor(name))
    return Target(
        call, "torch", model, _tokenizer(name), language_model=whole if is_language_model(whole) else None
    )


def load_target(text: str, invariant: bool, dtype: str | None = None, with_head: bool = False) -> Target:
    """`dtype` is the type of floats that a model is to compute in. `with_head` also loads a causal head."""
    if is_onnx(text) and ".py:" not in text:  # it runs under samebits in any case
        return _from_onnx(text, dtype)
    path, _, name = text.rpartition(":")
    if path.endswith(".py") or text.endswith(".py"):
        target = _from_source(Path(path), name) if path.endswith(".py") else _from_source(Path(text), "")
        if dtype and library(target.call) == "keras":
            target = target._replace(call=_keras_in(dtype, target.call))
        elif dtype and library(target.call) == "torch" and hasattr(target.call, "to"):
            target.call.to(getattr(sys.modules["torch"], dtype))
    else:
        target = (
            _from_keras(text, dtype)
            if text.endswith((".keras", ".h5"))
            else _from_hub(text, dtype, with_head)
        )
    if not invariant:
        return target
    if target.framework == "numpy":
        raise ValueError(
            "--invariant is for torch and TensorFlow; in NumPy code, call samebits' functions, "
            "and pass scikit-learn's estimators through samebits.sklearn.wrap"
        )
    front_end = importlib.import_module(f"samebits.{target.framework}")
    if target.language_model is not None:
        target = target._replace(language_model=front_end.wrap(target.language_model))
    return target._replace(
        call=(front_end.wrap if target.framework == "torch" else front_end.function)(target.call)
    )
