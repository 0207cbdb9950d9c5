"""Builds the native driver in each of its forms, and talks to it."""

import functools
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HOST = platform.machine().replace("arm64", "aarch64")
OTHER = "aarch64" if HOST == "x86_64" else "x86_64"


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def tool(name):
    return shutil.which(name) or unavailable(f"{name} is not installed; .ci/run lists the Debian packages")


def _check(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@functools.cache
def _configured(machine):
    folder = ROOT / "build" / f"test-{machine}"
    options = ["-DSAMEBITS_TEST_DRIVERS=ON", f"-DCMAKE_MAKE_PROGRAM={tool('ninja')}"]
    if machine != HOST:
        options += ["-DCMAKE_SYSTEM_NAME=Linux", f"-DCMAKE_SYSTEM_PROCESSOR={machine}"]
        options += [
            f"-DCMAKE_CXX_COMPILER={tool(f'{machine}-linux-gnu-g++')}",
            "-DCMAKE_EXE_LINKER_FLAGS=-static",
        ]
    _check(tool("cmake"), "-S", ROOT, "-B", folder, "-G", "Ninja", *options)
    return folder


def _built(machine, target):
    folder = _configured(machine)
    _check("cmake", "--build", folder, "--target", target, "--parallel", str(os.cpu_count()))
    return folder / "tests/native" / target


def _need_sanitizer(name):
    with tempfile.TemporaryDirectory() as folder:
        command = [os.environ.get("CXX", "c++"), f"-fsanitize={name}", "-xc++", "-", "-o", f"{folder}/probe"]
        if subprocess.run(command, input=b"int main() {}", capture_output=True).returncode != 0:
            unavailable(f"the compiler lacks the runtime for -fsanitize={name}")


@functools.cache
def command_for(form):
    if form == "host":
        return [_built(HOST, "driver")]
    if form == "no_avx":
        if HOST != "x86_64":
            pytest.skip("needs an x86-64 build")
        return [tool("qemu-x86_64"), "-cpu", "Nehalem", _built(HOST, "driver")]
    if form == "other_cpu":
        return [
            tool(f"qemu-{OTHER}"),
            "-cpu",
            "max" if OTHER == "x86_64" else "cortex-a72",
            _built(OTHER, "driver"),
        ]
    _need_sanitizer("thread" if form == "thread" else "address,undefined")
    return [_built(HOST, f"driver_{form}"), "--heap"]


class DriverStopped(Exception):
    """Carries the driver's standard error, where a sanitizer reports."""


class Driver:
    """One process serves many cases, and is started again after a crash."""

    def __init__(self, form, *options):
        self.command = [*command_for(form), *options]
        self._start()

    def _start(self):
        self.errors = tempfile.TemporaryFile("w+")  # noqa: SIM115 (closed in close)
        environment = {**os.environ, "TSAN_OPTIONS": "halt_on_error=1 atexit_sleep_ms=0"}
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            self.command, stdin=pipe, stdout=pipe, stderr=self.errors, text=True, env=environment
        )
        self.lanes = {isa: int(lanes) for isa, lanes in self._answer().items()}

    def _answer(self):
        line = self.process.stdout.readline()
        if not line.endswith("\n"):
            self.close()
            raise DriverStopped("the driver gave no answer")
        return dict(word.split("=") for word in line.split())

    def run(self, case, isa="scalar", threads=1):
        """The digest of each array, inputs included."""
        if self.process.returncode is not None:
            self._start()
        print(f"{case} isa={isa} threads={threads}", file=self.process.stdin, flush=True)
        return self._answer()

    def close(self):
        if self.errors.closed:
            return
        with self.errors:
            self.process.communicate()
            self.errors.seek(0)
            report = self.errors.read()
        if self.process.returncode != 0 or report:
            raise DriverStopped(f"status {self.process.returncode}\n{report}")
