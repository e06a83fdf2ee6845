import os
import signal
import sys

import pytest
from jupyter_lab import jupyter_lab, notebook  # noqa: F401 (fixtures)
from kernels import kernel  # noqa: F401
from loopback import Server
from ollama_server import base_url  # noqa: F401

import agentlab

_KEPT = ("AGENTLAB_MODELS_DIR", "AGENTLAB_THREADS")

# A shell that starts pytest in the background has it ignore SIGINT, and the tests of interrupts would hang.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["MPLBACKEND"] = "Agg"
# The tests start dozens of interpreters, each of which would compile pandas and litellm anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ.setdefault("AGENTLAB_THREADS", "1")  # of the local engine: the other cores run tests too
# Whatever the developer has set, no test may reach a paid provider or a class server.
for name in list(os.environ):
    if name.endswith("_API_KEY") or (name.startswith("AGENTLAB_") and name not in _KEPT):
        del os.environ[name]


_NEEDS = {"kernel": "server", "jupyter_lab": "browser", "base_url": "model"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks what a fixture or a lesson's kernel makes slow."""
    for item in items:
        if item.path.suffix == ".ipynb":
            item.add_marker("server")
        for fixture in _NEEDS.keys() & getattr(item, "fixturenames", ()):
            item.add_marker(_NEEDS[fixture])


@pytest.fixture(autouse=True)
def _own_settings():
    with agentlab.configure(progress=False):
        yield


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def server():
    running = Server()
    yield running
    running.stop()


@pytest.fixture(params=["live", "loaded"])
def kept(request, tmp_path):
    """Gives a result as it is, or as it comes back from a file."""

    def keep(result):
        result.save(tmp_path / "run.json")
        return result if request.param == "live" else agentlab.load(tmp_path / "run.json")

    return keep
