"""Runs front_end/ in a process of its own, since its stand-in device changes torch for good."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_the_front_end_on_cuda_tensors(marks):
    command = [sys.executable, "-m", "pytest", "-q", "-m", marks, Path(__file__).with_name("front_end")]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
