"""Keras 3 on its torch backend, under the PyTorch mode."""

import os
import subprocess
import sys

from tf.models import LAYERS


def test_every_layer():
    environment = {**os.environ, "KERAS_BACKEND": "torch", "PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run(
        [sys.executable, "-m", "tf.on_torch"], env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr[-3000:]
    assert run.stdout.splitlines() == list(LAYERS)
