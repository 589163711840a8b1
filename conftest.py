"""How the notebooks are tested. Those that show optional extras are skipped without them."""

from importlib.util import find_spec

import pytest

NEEDS = {
    "10_your_own_model.ipynb": "tensorflow",
    "12_compiling_for_a_tpu.ipynb": "libtpu",
    "13_a_tpustrategy_script.ipynb": "tensorflow",
}


def pytest_configure(config):
    config.option.nbval_sanitize_with = str(config.rootpath / "tests" / "nbval.cfg")


def pytest_collection_modifyitems(items):
    for item in items:
        if (package := NEEDS.get(item.path.name)) and find_spec(package) is None:
            item.add_marker(pytest.mark.skip(reason=f"needs {package}"))
