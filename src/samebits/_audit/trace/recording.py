"""`trace record`: runs a target, once watched and once not, and writes its trace."""

import copy
import importlib
import os
import platform
import re
import sys
from pathlib import Path

from samebits._audit.targets import examining
from samebits._audit.targets.inputs import Source, load_batch
from samebits._audit.targets.loading import load_target
from samebits._audit.trace import file, seeding
from samebits._audit.trace.comparison import blind_spots, differing
from samebits._audit.trace.model import Trace
from samebits._audit.trace.recorder import Recorder
from samebits._settings import info
from samebits._support.wording import count, listing
from samebits.reports import Report

_LIBRARIES = ("numpy", "torch", "transformers", "tensorflow", "keras", "onnx")
# They choose stock's kernels, and no library reports them.
_VARIABLES = ("MKL_CBWR", "MKL_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA", "TF_ENABLE_ONEDNN_OPTS")


def _processor() -> str:
    table = Path("/proc/cpuinfo")
    named = re.search(r"^model name\s*: (.*)", table.read_text(), re.MULTILINE) if table.exists() else None
    return named[1] if named else platform.processor() or "unknown"


def _environment(name: str, is_ours: bool, recorder: Recorder) -> dict[str, str]:
    facts = info()
    return {
        "target": Path(name).name,  # the rest of a path tells about the machine and its user
        "ops": "samebits" if is_ours else "stock",
        "devices": ", ".join(sorted(recorder.devices)),
        "platform": f"{platform.system()} {platform.machine()}",
        "processor": _processor(),
        "python": platform.python_version(),
        "samebits": facts["version"],
        **{f"samebits {key}": str(facts[key]) for key in ("contract", "isa", "threads")},
        **{each: str(sys.modules[each].__version__) for each in _LIBRARIES if sys.modules.get(each)},
        **recorder.environment(),
        **{variable: os.environ[variable] for variable in _VARIABLES if variable in os.environ},
    }


def _report(trace: Trace, out: str) -> Report:
    report = Report("trace record", compared=len(trace.steps), runs=2)
    report._headline = "recorded" if trace.steps else "no op was recorded"
    report.summary = f"{count(len(trace.steps), 'op')} and {count(len(trace.weights), 'weight')}, in {out}."
    report.unchecked = blind_spots(trace)
    if changed := differing(trace.results, trace.untraced):
        report.notes.append(
            f"A second run, untraced, gave other bits in {listing(changed)}. The target keeps state, is not "
            "deterministic, or takes a fused or compiled route when nothing watches it."
        )
    return report


def record(name: str, invariant: bool, source: Source, out: str) -> Report:
    file.check_replaceable(out)
    out_path = os.path.abspath(out)  # the target may change the folder
    notes: list[str] = []
    with examining(name, invariant, notes) as noted:
        with seeding.loading(invariant):
            target = load_target(name, invariant, source.dtype)
        if target.framework not in ("torch", "tensorflow", "onnx"):
            raise ValueError(f"{name} uses neither torch nor TensorFlow, so it has no ops to trace")
        recorder: Recorder = importlib.import_module(f"{__package__}.{target.framework}").Recorder()
        x = load_batch(source, target, notes)
        spare = copy.deepcopy(x)  # the first run may change its input
        inputs = recorder.named(x, "input")
        takes_keywords = isinstance(x, dict) and target.framework != "onnx"  # a Hugging Face model does
        call = (lambda x: target.call(**x)) if takes_keywords else target.call
        seeding.seed()
        results = recorder.results(recorder.run(call, x))
        seeding.seed()
        untraced = recorder.named(call(spare), "output")
        trace = Trace(
            _environment(name, invariant or target.framework == "onnx", recorder),
            inputs,
            [*recorder.weights.values()],
            recorder.steps,
            results,
            {key: value._replace(source=None) for key, value in untraced.items()},
        )
        report = noted(_report(trace, out))
    file.write(trace, out_path)
    return report
