"""The optional packages: how to get a missing one, and which releases of the frameworks are supported."""

import platform
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

# The CPU-only build of TensorFlow is a separate package, made for x86-64 alone.
_TENSORFLOW = "tensorflow-cpu" if platform.machine() == "x86_64" else "tensorflow"

# For each extra of pyproject.toml: the modules that it brings, and the package of each.
EXTRAS = {
    "torch": {"torch": "torch"},
    "transformers": {"torch": "torch", "transformers": "transformers"},
    "trainer": {"torch": "torch", "transformers": "transformers", "accelerate": "accelerate"},
    "lightning": {"torch": "torch", "lightning": "lightning", "torchmetrics": "torchmetrics"},
    "tensorflow": {"tensorflow": _TENSORFLOW, "keras": "keras"},
    "onnx": {"onnx": "onnx"},
    "sklearn": {"sklearn": "scikit-learn"},
    "cuda": {"torch": "torch", "cuda": "cuda-bindings"},
    "tables": {"pandas": "pandas", "pyarrow": "pyarrow", "openpyxl": "openpyxl"},
}

# The oldest and the newest minor release that the tests have passed on.
TESTED = {
    "torch": ((2, 11), (2, 16)),
    "lightning": ((2, 6), (2, 6)),
    "tensorflow": ((2, 22), (2, 22)),
    "keras": ((3, 16), (3, 16)),
    "onnx": ((1, 24), (1, 24)),
    "sklearn": ((1, 9), (1, 9)),
    "transformers": ((5, 27), (5, 27)),  # for generate and Trainer. The commands take older releases too
    "accelerate": ((1, 16), (1, 16)),
    "torchmetrics": ((1, 9), (1, 9)),
}


@contextmanager
def needs(extra: str, purpose: str) -> Iterator[None]:
    """Around imports: if a module of `extra` is missing, the error says how to install the extra."""
    packages = EXTRAS[extra]
    try:
        yield
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        if missing not in packages:
            raise
        command = f"pip install {' '.join(packages.values())}"
        raise ModuleNotFoundError(
            f"{purpose} needs {missing}; install it with: {command}", name=missing
        ) from None


def check_release(framework: ModuleType) -> None:
    """Refuses a release older than the tested ones, and warns of a newer one."""
    name, version = framework.__name__, str(getattr(framework, "__version__", ""))
    numbers = re.match(r"(\d+)\.(\d+)", version)
    if not numbers:
        raise ImportError(f"{framework!r} has no version number; is a file or folder hiding {name}?")
    release = int(numbers[1]), int(numbers[2])
    oldest, newest = TESTED[name]
    if release < oldest:
        package = EXTRAS.get(name, {}).get(name, name)
        raise ImportError(
            f"samebits needs {name} {oldest[0]}.{oldest[1]} or newer, not {version}; "
            f"upgrade it with: pip install -U {package}"
        )
    if release > newest:
        front_end = "tensorflow" if name == "keras" else name
        command = f"samebits selftest --{front_end}"
        if name in ("transformers", "accelerate", "lightning", "torchmetrics"):  # the selftest runs none
            command = f'pip install "{name}=={newest[0]}.{newest[1]}.*"'
        warnings.warn(
            f"samebits is untested with {name} {version}; the newest tested is {newest[0]}.{newest[1]}. "
            f"Before you rely on its bits, run: {command}",
            stacklevel=3,  # the line that imports our front end
        )
