"""Some notebooks show optional extras, and are skipped without them."""

from importlib.util import find_spec

import pytest

NEEDS = {
    "10_your_own_model.ipynb": "tensorflow",
    "12_compiling_for_a_tpu.ipynb": "libtpu",
    "13_a_tpustrategy_script.ipynb": "tensorflow",
}


def pytest_collection_modifyitems(items):
    for item in items:
        if (package := NEEDS.get(item.path.name)) and find_spec(package) is None:
            item.add_marker(pytest.mark.skip(reason=f"needs {package}"))
