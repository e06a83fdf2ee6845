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
    "@jupyterlab/apputils-extension/themes": {"theme": "JupyterLab Light"},
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
}


class Notebook:
    """An open notebook. `page` is playwright's, and `foreign` lists the requests it kept from leaving."""

    def __init__(self, page, foreign, path):
        self.page, self.foreign, self.path = page, foreign, path

    def command(self, name, **arguments):
        script = "([name, args]) => { window.jupyterapp.commands.execute(name, args) }"
        self.page.evaluate(script, [name, arguments])

    def cell(self, number):
        return self.page.locator(".jp-Notebook .jp-CodeCell").nth(number)

    def output(self, number):
        return self.cell(number).locator(".jp-Cell-outputArea")

    def start(self, number):
        """Run a cell without waiting for it. Gives its output area."""
        # In one go, since a change of focus in between would choose another cell.
        script = """number => {
            window.jupyterapp.shell.currentWidget.content.activeCellIndex = number
            window.jupyterapp.commands.execute("notebook:run-cell")
        }"""
        self.page.evaluate(script, number)
        return self.output(number)

    def wait(self, number):
        """Until the cell has an execution count."""
        script = """number => window.jupyterapp.shell.currentWidget.content.model.cells.get(number).executionCount"""
        self.page.wait_for_function(script, arg=number)
        return self.output(number)

    def run(self, number):
        self.start(number)
        return self.wait(number)

    def widget(self, number):
        """Run a cell, and give the live widget that it shows."""
        widget = self.run(number).locator(".al-widget")
        widget.wait_for()
        return widget

    def press(self, target, hold=0.1, again_after=None):
        """Click as a hand does: the pointer stays where it is, whatever the page does meanwhile."""
        target.click(trial=True)  # waits until it is enabled and at rest
        place, mouse = target.bounding_box(), self.page.mouse
        mouse.move(place["x"] + place["width"] / 2, place["y"] + place["height"] / 2)
        for pause in (0,) if again_after is None else (0, again_after):
            time.sleep(pause)
            mouse.down()
            time.sleep(hold)
            mouse.up()

    def type(self, text, pause=0.03):
        """Key by key, into whatever has the focus."""
        self.page.keyboard.type(text, delay=pause * 1000)

    def save(self):
        self.page.evaluate("() => window.jupyterapp.shell.currentWidget.context.save()")

    def saved(self):
        """The notebook's file, as a dict."""
        self.save()
        return json.loads(self.path.read_text("utf-8"))

    def reload(self):
        self.save()
        self.page.reload()

    def set_theme(self, name):
        """`name` is Light or Dark."""
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.locator(f"body[data-jp-theme-name='JupyterLab {name}']").wait_for(state="attached")
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")


class JupyterLab:
    def __init__(self, folder):
        self.folder = folder
        self.token, self.numbers = secrets.token_hex(16), itertools.count(1)
        # The developer's own settings, kernels and workspaces stay out of it.
        places = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
        environment = {name: str(folder / name.lower()) for name in places}
        environment["JUPYTERLAB_SETTINGS_DIR"] = str(folder / "settings")
        environment["JUPYTERLAB_WORKSPACES_DIR"] = str(folder / "workspaces")
        environment["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"  # a kernel's default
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

    def _write_settings(self, subshells):
        kernels = {"commsOverSubshells": "perCommTarget" if subshells else "disabled"}
        for name, values in {**_SETTINGS, "@jupyterlab/apputils-extension/kernels-settings": kernels}.items():
            path = self.folder / "settings" / f"{name}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(values))

    def open(self, *cells, subshells=True):
        """Each cell is its source, or a whole cell with outputs, which JupyterLab will not trust.

        Without `subshells` a click waits until no cell is running, as in older front ends and kernels.
        """
        import nbformat

        self._write_settings(subshells)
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
        return Notebook(page, foreign, self.folder / f"{name}.ipynb")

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


def _chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextlib.contextmanager
def started(folder):
    """JupyterLab on a folder, with its browser. Benchmarks and the docs' pictures use it too."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE * 1000)
    with contextlib.ExitStack() as stack:
        lab = JupyterLab(folder)
        stack.callback(lab.stop)
        playwright = stack.enter_context(sync_playwright())
        lab.connect(stack.enter_context(playwright.chromium.launch(executable_path=_chromium(), args=_FLAGS)))
        yield lab


@pytest.fixture(scope="session")
def jupyter_lab(tmp_path_factory):
    if _chromium() is None:
        pytest.skip("there is no chromium on PATH")
    pytest.importorskip("jupyterlab")
    pytest.importorskip("playwright.sync_api")
    with _running(None), started(tmp_path_factory.mktemp("jupyter")) as lab:
        lab.loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)
        yield lab
        asyncio._set_running_loop(lab.loop)


@pytest.fixture
def notebook(jupyter_lab):
    with _running(jupyter_lab.loop):
        yield jupyter_lab.open
        jupyter_lab.close_notebooks()
