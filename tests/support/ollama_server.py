"""A real Ollama server on loopback, with a small model."""

import os
import shutil
import socket
import subprocess
import time
import urllib.request

import pytest

from agentlab.models import hub

NAME = "smol"


MODELFILE = '''FROM {folder}
TEMPLATE """{{{{ range .Messages }}}}<|im_start|>{{{{ .Role }}}}
{{{{ .Content }}}}<|im_end|>
{{{{ end }}}}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
PARAMETER num_ctx 1024
PARAMETER num_thread 1
'''


def wait_for(url, server, log):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return direct.open(url, timeout=5).close()
        except OSError:
            time.sleep(0.1)
    pytest.fail(f"ollama did not start:\n{log.read_text()}")


@pytest.fixture(scope="module")
def base_url(tmp_path_factory):
    home = tmp_path_factory.mktemp("ollama")
    source = "HuggingFaceTB/SmolLM2-135M-Instruct"
    (home / "Modelfile").write_text(MODELFILE.format(folder=hub.fetch(home / "weights", [source]) / source))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{probe.getsockname()[1]}"
    own = {
        "HOME": str(home),
        "OLLAMA_HOST": host,
        "OLLAMA_MODELS": str(home / "models"),
        "OLLAMA_NO_CLOUD": "1",
    }
    environment = {**os.environ, **own}
    with (home / "log").open("w") as log:
        server = subprocess.Popen(["ollama", "serve"], env=environment, stdout=log, stderr=log)
    try:
        wait_for(f"http://{host}", server, home / "log")
        created = subprocess.run(
            ["ollama", "create", NAME], cwd=home, env=environment, capture_output=True, text=True, timeout=300
        )
        assert created.returncode == 0, created.stderr
        yield f"http://{host}"
    finally:
        server.terminate()
        server.wait(30)
        shutil.rmtree(home)
