"""Settings for the whole suite."""

import os

from hypothesis import HealthCheck, settings

# Tests use more threads than there are cores, where torch's spinning workers would slow them tenfold.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

# The same examples on every run, and no verdict that depends on the machine's speed.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
