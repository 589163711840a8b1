import os
import signal


def pytest_configure():
    # A shell starts background jobs with SIGINT ignored, and the tests that interrupt endless loops would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # On some processors TensorFlow swaps its kernels for oneDNN's, and the oracle must be the same on every machine.
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
