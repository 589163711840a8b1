import os
import signal

import pytest

from workbench.ops.definition import _forget_lookups


def pytest_configure():
    # A shell starts background jobs with SIGINT ignored, and the tests that interrupt endless loops would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # On some processors TensorFlow swaps its kernels for oneDNN's, and the oracle must be the same on every machine.
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"


@pytest.fixture
def no_added_kernels(monkeypatch):
    """Kernels that the test registers are gone after it."""
    monkeypatch.setattr("workbench.ops.definition._added", {})
    _forget_lookups()
    yield
    _forget_lookups()
