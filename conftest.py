"""How the notebooks are tested. Those that show optional extras are skipped without them."""

import pytest

from scripts.refresh_notebooks import missing_package


def pytest_configure(config):
    config.option.nbval_sanitize_with = str(config.rootpath / "tests" / "nbval.cfg")


def pytest_collection_modifyitems(items):
    for item in items:
        if package := missing_package(item.path):
            item.add_marker(pytest.mark.skip(reason=f"needs {package}"))
