"""Real JupyterLab in Chromium, on loopback."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
EXTENSION = Path(__file__).parents[2] / "extensions" / "built"
PATIENCE_MS = 40_000
QUIET_SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/apputils-extension/themes": {"adaptive-theme": True},
}


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])
        yield browser
        browser.close()


def new_page(browser, width=1500, height=950, scheme="light", **options):
    """A page that keeps its script errors in `errors`, and the addresses that it asks for in `requested`."""
    page = browser.new_page(viewport={"width": width, "height": height}, color_scheme=scheme, **options)
    page.set_default_timeout(PATIENCE_MS)
    page.errors, page.requested = [], []
    page.on("pageerror", lambda error: page.errors.append(error.stack or str(error)))
    page.on("request", lambda request: page.requested.append(request.url))
    return page


class Lab:
    def __init__(self, folder, address, token):
        self.folder, self.address, self.token = folder, address, token

    def open(self, page, path=""):
        workspace = secrets.token_hex(4)
        page.goto(f"{self.address}/lab/workspaces/{workspace}{'/tree/' + path if path else ''}?token={self.token}")
        page.wait_for_selector("#jupyterlab-splash", state="detached")
        page.evaluate("window.jupyterapp.restored.then(() => null)")

    def open_notebook(self, page, *sources):
        name = f"notebook-{secrets.token_hex(2)}.ipynb"
        cell = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
        cells = [{**cell, "id": f"cell-{number}", "source": source} for number, source in enumerate(sources)]
        metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        notebook = {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}
        (self.folder / name).write_text(json.dumps(notebook))
        self.reopen_notebook(page, name)
        return self.folder / name

    def reopen_notebook(self, page, name):
        self.open(page, name)
        page.wait_for_function(
            "window.jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        page.evaluate("window.jupyterapp.shell.collapseLeft()")


def in_notebook(page, expression):
    """Evaluate and await JavaScript in which `panel` is the open notebook."""
    page.evaluate(f"async () => {{ const panel = window.jupyterapp.shell.currentWidget; await ({expression}); }}")


def run_cell(page, index):
    """Run a cell of the open notebook, and return the text of its outputs."""
    return page.evaluate(
        """async (index) => {
            const notebook = window.jupyterapp.shell.currentWidget.content;
            notebook.activeCellIndex = index;
            await window.jupyterapp.commands.execute("notebook:run-cell");
            const outputs = notebook.widgets[index].model.toJSON().outputs;
            return outputs.map((o) => o.text ?? o.data?.["text/plain"] ?? `${o.ename}: ${o.evalue}`).join("");
        }""",
        index,
    )


@contextmanager
def jupyterlab(folder: Path):
    for name, settings in QUIET_SETTINGS.items():
        file = folder / ".settings" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))
    # The extension under test is this checkout's, not one that was installed earlier.
    shutil.copytree(EXTENSION, folder / ".data" / "labextensions" / "tpu-workbench", dirs_exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    token = secrets.token_hex(16)
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "JUPYTER_PATH": str(folder / ".data"),
        "JUPYTERLAB_SETTINGS_DIR": str(folder / ".settings"),
        "JUPYTERLAB_WORKSPACES_DIR": str(folder / ".workspaces"),
        "JUPYTER_TOKEN": token,
    }
    flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}", "--expose-app-in-browser"]
    offline = ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    with (folder / ".log").open("w") as log:
        command = [sys.executable, "-m", "jupyterlab", *flags, *offline]
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            _wait_for(f"http://127.0.0.1:{port}/api", server)
            yield Lab(folder, f"http://127.0.0.1:{port}", token)
        finally:
            server.terminate()
            server.wait()


def _wait_for(url, server):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(PATIENCE_MS // 250):
        assert server.poll() is None, "JupyterLab stopped; see .log in its folder"
        try:
            return direct.open(url).close()
        except OSError:
            time.sleep(0.25)
    raise TimeoutError("JupyterLab did not start")
