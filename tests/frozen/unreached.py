"""Lists the definitions that no selftest case calls.

    python unreached.py PART... [--without CASE_PREFIX...]

Run it as a program: it has to wrap the definitions before a front end or a case imports them.
"""

import argparse
import functools
import importlib
import json
import pkgutil
import sys

from samebits import _core, _ops, _selftest
from samebits._ops.formula import Term

# These do no arithmetic, so no numeric case needs them.
NOT_NUMERIC_MODULES = {"arrays", "graph", "runtime", "shapes", "table"}
NOT_NUMERIC = {
    "attach_cuda",
    "attach_openmp",
    "available_isas",
    "count_floats",
    "cramp_gpu",
    "cuda_devices",
    "cuda_headers",
    "cuda_kernels",
    "current_isa",
    "dtype_of",
    "float_environment_is_standard",
    "load_cuda_driver",
    "offload_to",
    "register_tensors",
    "run_to_completion",
    "select_isa",
    "set_thread_count",
    "stand_in_for_bfloat16",
    "table_sums",  # of a checksum's words
    "thread_count",
}


def is_definition(value, module):
    if isinstance(getattr(value, "__self__", None), _core.Primitive):
        return value.__name__ == "formula" or module.__name__ == "samebits._ops.primitives"
    if isinstance(value, type) or not callable(value):
        return False
    if getattr(value, "__annotations__", {}).get("return") is Term:  # a part of a formula
        return False
    # The `__module__` of a public function is its package.
    home = getattr(value, "__globals__", {}).get("__name__", getattr(value, "__module__", None))
    return home == module.__name__


def definitions():
    """The owner and name of every function of the core, of `_ops`, of the NumPy API and of the streams."""
    found = pkgutil.walk_packages(_ops.__path__, "samebits._ops.")
    families = [module.name for module in found if module.name.split(".")[2] not in NOT_NUMERIC_MODULES]
    for module in map(importlib.import_module, ["samebits._core", *families, "samebits._numpy_api"]):
        skipped = NOT_NUMERIC if module is _core else ()
        for name, value in vars(module).items():
            if not name.startswith("_") and name not in skipped and is_definition(value, module):
                yield module, name
    for owner in map(pkgutil.resolve_name, ["samebits.random:Stream", "samebits.random._draw:Draw"]):
        for name, value in vars(owner).items():
            if callable(value) and not name.startswith("_"):
                yield owner, name


def watch_all():
    """Gives the labels of the definitions, each of which leaves when it is called."""
    left, wrappers, owners = {}, {}, set()

    def watched(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            left.pop(id(function), None)
            return function(*args, **kwargs)

        if hasattr(function, "__self__"):  # by which a recording knows a primitive
            wrapper.__self__ = function.__self__
        return wrapper

    for owner, name in list(definitions()):
        function = vars(owner)[name]
        left[id(function)] = f"{getattr(owner, '__module__', owner.__name__)}.{name}"
        wrappers[id(function)] = watched(function)
        owners.add(owner)
    # One module may have imported another's function by name.
    for owner in owners | {module for name, module in sys.modules.items() if name.startswith("samebits.")}:
        for name, value in list(vars(owner).items()):
            if id(value) in wrappers:
                setattr(owner, name, wrappers[id(value)])
    return left


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="+")
    parser.add_argument("--without", nargs="*", default=[])
    arguments = parser.parse_args()
    left, after = watch_all(), {}
    for part in arguments.parts:
        for case in _selftest.cases_of(part) if left else ():
            if left and not case.name.startswith(tuple(arguments.without)):
                case.results()
        after[part] = sorted(left.values())
    print(json.dumps(after))


if __name__ == "__main__":
    main()
