import signal


def pytest_configure():
    # A shell starts background jobs with SIGINT ignored, and the tests that interrupt endless loops would never end.
    signal.signal(signal.SIGINT, signal.default_int_handler)
