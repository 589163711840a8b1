import pytest

from tests.browser import driving


@pytest.fixture(scope="session")
def browser():
    if driving.CHROMIUM is None:
        pytest.skip("browser tests need Chromium on the PATH")
    with driving.chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def lab(browser, tmp_path_factory):
    with driving.jupyterlab(tmp_path_factory.mktemp("lab")) as running:
        yield running


@pytest.fixture
def page(browser):
    """Whatever a test does, no script of ours fails and nothing leaves this machine."""
    opened = driving.new_page(browser)
    yield opened
    errors, requested = opened.errors, opened.requested
    opened.close()
    assert [error for error in errors if "blob:" in error or "tpu-workbench" in error] == []
    assert [url for url in requested if not url.startswith(("http://127.0.0.1", "blob:", "data:", "file:"))] == []
