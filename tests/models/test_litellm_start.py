import json
import subprocess
import sys

import pytest
from helpers import python

pytestmark = pytest.mark.server

# In a fresh process, since litellm loads only once.
FIRST_CALLS = """
import gc, json, sys, threading
from agentlab import Agent

hosts, on_the_loop = set(), []

def watch(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", b"127.0.0.1"):
        hosts.add(str(arguments[0]))
        raise OSError("This test stays on loopback.")
    if event in ("import", "open") and threading.current_thread().name == "agentlab-loop":
        on_the_loop.append(str(arguments[0]))

sys.addaudithook(watch)
outputs = [Agent("a", **options).start("hi").result().output for options in json.loads(sys.argv[1])]
heavy = [name for name in on_the_loop if name in ("litellm", "openai") or "tokenizers" in name]
print(json.dumps([outputs, sorted(hosts), heavy, gc.isenabled(), gc.get_freeze_count()]))
"""


def test_the_first_streamed_calls_fetch_nothing_and_load_nothing_heavy_on_the_loop(server):
    models = json.dumps([server.model("openai"), server.model("anthropic")])
    done = subprocess.run(
        [sys.executable, "-c", FIRST_CALLS, models], capture_output=True, text=True, check=True
    )
    outputs, hosts, heavy, collecting, frozen = json.loads(done.stdout)
    assert outputs == ["echo hi"] * 2
    assert (hosts, heavy) == ([], [])
    assert (collecting, frozen) == (True, 0)


def test_the_exit_is_silent_after_calls_with_many_clients(server):
    script = """
import json, sys
from agentlab import Agent

for number in range(12):  # litellm keeps a client for each key
    Agent("a", **json.loads(sys.argv[1]) | {"api_key": f"key-number-{number}"}).run("hi")
"""
    command = [sys.executable, "-c", script, json.dumps(server.model("openai"))]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stderr == ""


def test_a_dotenv_file_gives_its_keys_but_cannot_switch_the_default_model(server, tmp_path):
    (tmp_path / ".env").write_text("AGENTLAB_MODEL=openai/gpt-4o\nOPENAI_API_KEY=sk-from-dotenv\n")
    code = f"""
        import os
        from agentlab import Agent
        Agent("a", model="openai/gpt-4o-mini", api_base="{server.url}").run("hi")
        print(os.environ.get("AGENTLAB_MODEL"), os.environ.get("LITELLM_MODE"))
    """
    assert python(code, cwd=tmp_path).stdout == "None None\n"
    assert server.requests[0].headers["Authorization"] == "Bearer sk-from-dotenv"


def test_without_litellm_an_endpoint_works_and_a_name_gives_the_remedy(server):
    code = f"""
        import sys
        sys.modules["litellm"] = None
        from agentlab import Agent, Endpoint
        print(Agent("a", model=Endpoint("{server.url}", "m")).run("hi"))
        print(Agent("a", model="openai/m", api_base="{server.url}").run("hi", raises=False).error)
    """
    assert python(code).stdout.startswith("echo hi\nThis model name needs litellm")


def test_a_kernel_loads_litellm_between_cells_but_not_for_a_replay(kernel, server, tmp_path):
    loaded = """
        import sys, threading
        for thread in threading.enumerate():
            if thread.name == "agentlab-warming":
                thread.join()
        print("litellm" in sys.modules)
    """
    cache = str(tmp_path / "cache.jsonl")
    assert kernel.cell("Agent('a', model='local/any'); agent.run('q');") + kernel.cell(loaded) == "False\n"
    kernel.cell(f"named = Agent('a', **{server.model('openai')}); configure(cache={cache!r}); agent.run('q')")
    assert kernel.cell(loaded) == "False\n"
    kernel.cell("configure(cache=None)")
    assert (kernel.cell(loaded), len(server.requests)) == ("True\n", 2)
    assert kernel.cell("print(named.run('hi'))") == "echo hi\n"
