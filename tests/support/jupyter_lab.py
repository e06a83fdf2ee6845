"""Real JupyterLab on loopback, driven in the `chromium` on PATH.

The `notebook` fixture opens cells in a new kernel. All tests share one server and one browser:

    def test_sum(notebook):
        lab = notebook("1 + 1")
        expect(lab.run(0)).to_contain_text("2")
"""

import asyncio
import contextlib
import itertools
import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
import urllib.request

import pytest

PATIENCE = 90  # seconds; only a failing test waits this long
_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
_SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
}


class Notebook:
    """An open notebook. `page` is playwright's, and `foreign` lists the requests it kept from leaving."""

    def __init__(self, page, foreign):
        self.page, self.foreign = page, foreign

    def command(self, name, **arguments):
        script = "([name, args]) => { window.jupyterapp.commands.execute(name, args) }"
        self.page.evaluate(script, [name, arguments])

    def cell(self, number):
        return self.page.locator(".jp-Notebook .jp-CodeCell").nth(number)

    def output(self, number):
        return self.cell(number).locator(".jp-Cell-outputArea")

    def start(self, number):
        """Run a cell without waiting for it. Gives its output area."""
        script = "number => { window.jupyterapp.shell.currentWidget.content.activeCellIndex = number }"
        self.page.evaluate(script, number)
        self.command("notebook:run-cell")
        return self.output(number)

    def wait(self, number):
        """Until the cell has an execution count."""
        script = """number => window.jupyterapp.shell.currentWidget.content.model.cells.get(number).executionCount"""
        self.page.wait_for_function(script, arg=number)
        return self.output(number)

    def run(self, number):
        self.start(number)
        return self.wait(number)


class JupyterLab:
    def __init__(self, folder):
        self.folder = folder
        self.token, self.numbers = secrets.token_hex(16), itertools.count(1)
        for name, values in _SETTINGS.items():
            path = folder / "settings" / f"{name}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(values))
        # The developer's own settings, kernels and workspaces stay out of it.
        places = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
        environment = {name: str(folder / name.lower()) for name in places}
        environment["JUPYTERLAB_SETTINGS_DIR"] = str(folder / "settings")
        environment["JUPYTERLAB_WORKSPACES_DIR"] = str(folder / "workspaces")
        environment["JUPYTER_TOKEN"] = self.token
        options = [
            "--no-browser", "--ip=127.0.0.1", "--port=0", f"--ServerApp.root_dir={folder}", "--expose-app-in-browser",
            "--LabApp.extension_manager=readonly", "--ServerApp.jpserver_extensions=jupyter_lsp=False",
            *(["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
        ]  # fmt: skip
        with (folder / "server.log").open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "jupyterlab", *options],
                env=os.environ | environment,
                stdout=log,
                stderr=log,
            )

    def connect(self, browser):
        self.context = browser.new_context(viewport={"width": 1200, "height": 1000})
        self.context.set_default_timeout(PATIENCE * 1000)
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                about = json.loads(
                    next((self.folder / "jupyter_runtime_dir").glob("jpserver-*.json")).read_text()
                )
                self.url = f"http://127.0.0.1:{about['port']}"
                self.api("GET", "status")
                return
            except (StopIteration, OSError, ValueError):
                time.sleep(0.1)
        pytest.fail(f"JupyterLab did not start:\n{(self.folder / 'server.log').read_text()}")

    def api(self, method, path):
        request = urllib.request.Request(
            f"{self.url}/api/{path}", method=method, headers={"Authorization": f"token {self.token}"}
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=PATIENCE) as response:
            return json.loads(response.read() or "null")

    def open(self, *cells):
        """Each cell is its source, or a whole cell with outputs, which JupyterLab will not trust."""
        import nbformat

        name = f"notebook{next(self.numbers)}"
        document = nbformat.v4.new_notebook(
            cells=[nbformat.v4.new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells],
            metadata={"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}},
        )
        nbformat.write(document, self.folder / f"{name}.ipynb")
        page, foreign = self.context.new_page(), []

        def refuse(route):
            foreign.append(route.request.url)
            route.abort()

        page.route(re.compile(f"^(?!{re.escape(self.url)}/)"), refuse)
        page.goto(f"{self.url}/lab/workspaces/{name}/tree/{name}.ipynb?token={self.token}")
        page.wait_for_function(
            """() => {
                const kernel = window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel
                return kernel?.connectionStatus === "connected" && kernel.status === "idle"
            }"""
        )
        page.evaluate("() => window.jupyterapp.restored.then(() => window.jupyterapp.shell.collapseLeft())")
        return Notebook(page, foreign)

    def close_notebooks(self):
        for page in self.context.pages:
            page.close()
        for session in self.api("GET", "sessions"):
            self.api("DELETE", f"sessions/{session['id']}")

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(20)
        except subprocess.TimeoutExpired:
            self.process.kill()


@contextlib.contextmanager
def _running(loop):
    """Playwright leaves its loop marked as running, which would break `asyncio.run` in every later test."""
    asyncio._set_running_loop(loop)
    try:
        yield
    finally:
        asyncio._set_running_loop(None)


@pytest.fixture(scope="session")
def jupyter_lab(tmp_path_factory):
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("there is no chromium on PATH")
    pytest.importorskip("jupyterlab")
    api = pytest.importorskip("playwright.sync_api")
    api.expect.set_options(timeout=PATIENCE * 1000)
    with contextlib.ExitStack() as stack:
        lab = JupyterLab(tmp_path_factory.mktemp("jupyter"))
        stack.callback(lab.stop)
        stack.enter_context(_running(None))
        playwright = stack.enter_context(api.sync_playwright())
        browser = stack.enter_context(playwright.chromium.launch(executable_path=path, args=_FLAGS))
        lab.connect(browser)
        lab.loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        yield lab
        asyncio._set_running_loop(lab.loop)


@pytest.fixture
def notebook(jupyter_lab):
    with _running(jupyter_lab.loop):
        yield jupyter_lab.open
        jupyter_lab.close_notebooks()
