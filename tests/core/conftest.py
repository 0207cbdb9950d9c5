import numpy as np
import pytest
from core.support import DTYPES


@pytest.fixture(autouse=True, scope="module")
def _quiet_numpy():
    """The reference meets infinities and NaN on purpose."""
    with np.errstate(all="ignore"):
        yield


@pytest.fixture(params=DTYPES, ids=str, scope="session")
def dtype(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)
