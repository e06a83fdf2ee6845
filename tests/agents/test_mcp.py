"""MCP servers as real processes, on stdio and over HTTP."""

import contextlib
import gc
import json
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
import psutil
import pytest
from helpers import python, says, statuses, until
from kernels import Kernel
from loopback import Answer
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import agentlab
from agentlab import (
    Agent,
    AgentLabError,
    MapReduce,
    MCPServer,
    Scripted,
    ToolCall,
    evaluate,
    faulty,
    simulate,
)

pytestmark = pytest.mark.server

SCRIPT = str(Path(__file__).parents[1] / "support" / "mcp_servers.py")
COMMAND = [sys.executable, SCRIPT, "stdio"]
BADGE = {"X-Badge": "open-sesame"}


def last(messages):
    return messages[-1]["content"]


def ask_for_pid(messages):
    return last(messages) if messages[-1]["role"] == "tool" else ToolCall("pid")


def use(server, tool, /, **arguments):
    return says("a", ToolCall(tool, arguments), last, tools=[server]).run("q")


def gone(*pids):
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            if psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                return False
    return True


@pytest.fixture
def tools():
    with MCPServer(COMMAND) as running:
        yield running


@contextlib.contextmanager
def over_http(port="0"):
    with subprocess.Popen(
        [sys.executable, SCRIPT, "http", port], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def test_the_git_and_time_servers(tmp_path):
    def git(*arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return subprocess.check_output(["git", "-C", tmp_path, *who, *arguments], text=True)

    git("init", "-q")
    git("commit", "-q", "--allow-empty", "-m", "Count the tides")
    repo = {"repo_path": str(tmp_path)}
    calls = [
        ToolCall("git_log", repo),
        ToolCall("git_create_branch", repo | {"branch_name": "wanted"}),
        ToolCall("git_create_branch", repo | {"branch_name": "unwanted"}),
        ToolCall(
            "convert_time", {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
        ),
        ToolCall("get_current_time", {"timezone": "Atlantis"}),
    ]

    def policy(name, arguments):
        return arguments.get("branch_name") != "unwanted"

    with (
        MCPServer([sys.executable, "-m", "mcp_server_git", "-r", tmp_path], approve=policy) as repository,
        MCPServer([sys.executable, "-m", "mcp_server_time"]) as clock,
    ):
        assert list(clock.tools.name) == ["get_current_time", "convert_time"]
        rows = says("a", calls, "done", tools=[repository, clock]).run("q").transcript[1:]
    assert list(rows.agent) == [call.name for call in calls]
    assert set(rows.kind) == {"tool"}
    assert list(rows.status) == ["ok", "ok", "failed", "ok", "failed"]
    assert "Count the tides" in rows.output[1]
    assert "policy refused" in rows.error[3]
    assert "21:00" in rows.output[4]
    assert [each for each in git("branch").split() if "wanted" in each] == ["wanted"]


def test_over_http_with_headers_and_a_restart(tmp_path):
    with over_http() as port:
        shop = MCPServer(f"http://127.0.0.1:{port}/mcp", headers=BADGE)
        assert list(shop.tools.description[:2]) == ["How many are left.", "All that is sold."]
        result = use(shop, "stock", item="bolts")
        assert result.call("stock").output == {"bolts": 12, "crates": 1}
        result.save(tmp_path / "run.json")
        assert "sesame" not in (tmp_path / "run.json").read_text() + repr(shop) + shop._repr_html_()
        with pytest.raises(AgentLabError, match=r"HTTP 401\. Check headers="):
            use(MCPServer(f"http://127.0.0.1:{port}/mcp"), "items")
        with pytest.raises(AgentLabError, match=r"HTTP 404\. Check the address"):
            use(MCPServer(f"http://127.0.0.1:{port}/", headers=BADGE), "items")
    with pytest.raises(AgentLabError, match=f"127.0.0.1:{port} is not available"):
        use(shop, "items")
    with over_http(port), shop:
        assert use(shop, "items").output == '["bolts", "nuts"]'
        with MCPServer(f"http://127.0.0.1:{port}/mcp/", headers=BADGE, timeout=1) as hasty:  # redirected
            assert "no answer to stall within 1 s" in use(hasty, "stall").output
        assert "may have taken effect" in use(shop, "stall", die=True).output


def test_pages_of_tools_and_only(tools):
    assert len(tools.tools) == 11
    with MCPServer(COMMAND, only=["pid", "hang"]) as some:
        assert "The tools are: pid, hang." in use(some, "echo").output
    with MCPServer(COMMAND, only="pdi") as mistyped, pytest.raises(ValueError, match="offers: pid, echo"):
        use(mistyped, "pid")


def test_kinds_of_result(tools):
    assert use(tools, "echo", numbers="[1, 2]").output == '{"numbers": [1, 2]}'
    assert use(tools, "weather").output == 'Mild.\n{"celsius": 18}'
    assert "4 bytes of audio/wav" in use(tools, "sound").output
    failed = use(tools, "fail")
    assert (statuses(failed)[1], failed.output) == (("fail", "failed"), "Error: ToolError: no access to None")


@pytest.mark.parametrize("backend", ["endpoint", "anthropic"])
def test_an_image_reaches_the_model(tools, server, backend):
    server.play(Answer(None, tools=[("picture", {})]), "A red dot.")
    assert Agent("a", tools=[tools], **server.model(backend)).run("q").output == "A red dot."
    assert server.requests[1].messages[-1]["content"][-1]["type"] in ("image_url", "image")


def test_two_servers_with_the_same_tool(tools):
    with MCPServer(COMMAND, name="other", only=["pid"]) as other:
        calls = [ToolCall("mcp_servers_pid"), ToolCall("other_pid")]
        result = says("a", calls, "done", tools=[tools, other]).run("q")
        assert list(result.transcript.output[1:]) == [use(each, "pid").output for each in (tools, other)]
        first = says("a", calls[0], last, tools=[tools, other]).run("q")
        switched = Agent("a", "Ask the other.", model=Scripted(calls[1], last), tools=[tools, other])
        assert switched.rerun(first).output == use(other, "pid").output
    with MCPServer(COMMAND) as twin, pytest.raises(ValueError, match="its own name="):
        says("a", tools=[tools, twin]).run("q")


def test_one_process_serves_many_runs_and_is_one_node(tools):
    result = MapReduce(says("a", ask_for_pid, tools=[tools])).run(["q"] * 20)
    assert set(result.output) == {use(tools, "pid").output}
    assert set(result.transcript.agent) == {"a", "pid"}


def test_it_starts_again_after_it_died(tools):
    first = use(tools, "pid").output
    told = use(tools, "die").output
    assert all(part in told for part in ("went away during die", "out of memory", "exit code 1"))
    second = use(tools, "pid").output
    psutil.Process(int(second)).kill()
    until(lambda: gone(second))
    assert len({first, second, str(int(use(tools, "pid").output))}) == 3


def test_a_server_that_is_still_at_work_is_left_to_finish(tmp_path):
    with MCPServer(COMMAND, timeout=0.2) as busy:
        pid = use(busy, "pid").output
        assert "may have taken effect" in use(busy, "write", path=str(tmp_path / "file"), seconds=6).output
        assert use(busy, "pid").output == pid
    assert (tmp_path / "file").read_text() == "begun, finished"


def test_a_server_that_hangs_in_a_call_gets_no_other_until_it_is_closed(tmp_path):
    with MCPServer(COMMAND, timeout=0.5, start_timeout=2) as stuck:
        calls = ToolCall("hang", {"note": str(tmp_path / "pids")}), ToolCall("pid")
        told = says("a", *calls, last, tools=[stuck]).run("q").output
        assert "may still be working on hang, so no further call was sent" in told
        pids = (tmp_path / "pids").read_text().split()
        assert not gone(*pids)
        stuck.close()
        assert use(stuck, "pid").output.isdigit()
        assert gone(*pids)


def test_a_server_that_freezes_with_no_call_open_is_replaced():
    with MCPServer(COMMAND, start_timeout=2) as idle:
        pid = use(idle, "pid").output
        psutil.Process(int(pid)).suspend()
        assert int(use(idle, "pid").output) != int(pid)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["no-such-server"], "There is no command 'no-such-server'"),
        ([sys.executable, "-m", "no_such_module"], "No module named no_such_module"),
    ],
)
def test_a_command_that_does_not_start(command, words):
    with pytest.raises(AgentLabError, match=words):
        use(MCPServer(command), "pid")


def test_a_command_that_never_answers():
    before = set(psutil.Process().children(recursive=True))
    with pytest.raises(TimeoutError, match="start_timeout"):
        use(MCPServer([sys.executable, "-c", "import time; time.sleep(600)"], start_timeout=0.5), "pid")
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.parametrize(
    ("target", "options", "words"),
    [
        ("uvx mcp-server-time", {}, "as a list"),
        ([], {}, "as a list"),
        (COMMAND, {"headers": BADGE}, "headers= with an address"),
        (COMMAND, {"env": {"TOKEN": None}}, "must be text"),
        (COMMAND, {"approve": True}, "approve must be"),
    ],
)
def test_bad_arguments(target, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        MCPServer(target, **options)


def test_env_reaches_the_server_and_no_record(tmp_path):
    env = {"SHOP_TOKEN": "shop-8f3a91-plain", "DATABASE": "db://me:hunter@vault", "CITY": "Valparaiso"}
    with MCPServer(COMMAND, env=env) as shop, agentlab.configure(runs=tmp_path):
        assert use(shop, "variable", name="CITY").output == "Valparaiso"
        assert use(shop, "variable", name="SHOP_TOKEN").output == "[redacted]"
        assert use(shop, "fail").output.endswith("no access to [redacted]")
        crashing = MCPServer([sys.executable, "-c", "import os; exit(os.environ['DATABASE'])"], env=env)
        assert "[redacted]" in str(says("a", tools=[crashing]).run("q", raises=False).error)
    saved = "".join(path.read_text() for path in tmp_path.iterdir())
    assert "8f3a91" not in saved
    assert "hunter" not in saved


def test_env_reaches_no_cache_request_page_or_span(server, tmp_path):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    server.play(Answer(None, tools=[("variable", {"name": "SHOP_TOKEN"}), ("fail", {})]), "done")
    env = {"SHOP_TOKEN": "shop-77c1d0-plain", "DATABASE": "ledger-77c1d0"}
    with MCPServer(COMMAND, env=env) as shop, agentlab.configure(cache=tmp_path / "cache.jsonl"):
        agent = Agent("a", tools=[shop], **server.model())
        for _ in range(2):
            result = agent.run("q")
    assert (statuses(result)[1:], len(server.requests)) == ([("variable", "ok"), ("fail", "failed")], 2)
    result.to_html(tmp_path / "run.html")
    result.to_otel(provider, content=True)
    for text in (
        (tmp_path / "cache.jsonl").read_text(),
        (tmp_path / "run.html").read_text(),
        str(server.requests[1].body),
        "".join(span.to_json() for span in spans.get_finished_spans()),
    ):
        assert "[redacted]" in text
        assert "77c1d0" not in text


def test_a_rerun_of_a_saved_run_makes_no_call_again(tools, tmp_path):
    agent = says("a", ask_for_pid, tools=[tools])
    first = agent.run("q")
    first.save(tmp_path / "run.json")
    tools.close()  # so that a new call would give another pid
    saved = agentlab.load(tmp_path / "run.json")
    assert agent.rerun(saved).output == first.output != agent.rerun(saved, fresh=["pid"]).output


def test_a_worker_starts_its_own_server_and_leaves_none(tools):
    agent, own = says("a", ask_for_pid, tools=[tools]), use(tools, "pid").output
    rows = pd.DataFrame({"q": ["x", "y"], "a": own})
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        pids = list(evaluate({"a": agent}, rows, input="q", expected="a", executor=pool).rows.output)
    assert all(pid.isdigit() and pid != own for pid in pids)
    until(lambda: gone(*pids))


@pytest.mark.filterwarnings("ignore:.* takes real time")
def test_with_faults_simulations_and_copies(tools):
    assert "injected error" in use(faulty(tools, error_rate=1), "pid").output
    agent = says("a", ToolCall("pid"), last, tools=[tools])
    assert simulate(agent, "q", trials=3).success_rate == 1
    with pickle.loads(pickle.dumps(tools)) as copy:
        assert use(copy, "pid").output != use(tools, "pid").output


def test_no_process_is_left_by_close_or_by_a_forgotten_server():
    with MCPServer(COMMAND) as server:
        pid = use(server, "pid").output
    assert gone(pid)
    pid = use(server, "pid").output
    del server
    says("a").run("q")  # so that last_result() lets go of it
    until(lambda: gc.collect() >= 0 and gone(pid))


def hanging(note):
    return f"""
        from agentlab import *
        server = MCPServer({COMMAND!r})
        agent = Agent("a", tools=[server], model=Scripted(ToolCall("hang", {json.dumps({"note": str(note)})})))
    """


def test_no_process_is_left_when_a_script_ends(tmp_path):
    note = tmp_path / "pids"
    wait = f"""
        import os, time
        agent.start("q")
        while not os.path.exists({str(note)!r}): time.sleep(0.01)
    """
    assert python(hanging(note) + wait).stderr == ""
    assert gone(*note.read_text().split())


def test_no_process_is_left_by_an_interrupt_or_a_killed_kernel(tmp_path):
    note, kernel = tmp_path / "pids", Kernel()
    try:
        assert kernel.cell(hanging(note) + "\n        print(len(server.tools))") == "11\n"
        kernel.send("agent.run('q')")
        until(note.exists)
        kernel.manager.interrupt_kernel()
        assert kernel.printed() == "KeyboardInterrupt"
        until(lambda: gone(*note.read_text().split()))
        note.unlink()
        kernel.send("agent.run('q')")
        until(note.exists)
    finally:
        kernel.client.stop_channels()
        kernel.manager.shutdown_kernel(now=True)
    until(lambda: gone(*note.read_text().split()))
