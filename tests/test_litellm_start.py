import json
import subprocess
import sys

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
