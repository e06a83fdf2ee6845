"""The live view and the display of errors: in a real kernel, a terminal and a pipe."""

import asyncio
import gc
import io
import re
import sys
import textwrap
import weakref

import pytest
from helpers import after, boom, hang, says, until
from jupyter_client.manager import start_new_kernel
from loopback import KEY

import agentlab
from agentlab import Agent, Chain, MapReduce, QuorumError, at_least
from agentlab.record.calls import Call
from agentlab.views.live import display as live
from agentlab.views.live.progress import Progress

# `watched` goes on only once it has been painted, so no test depends on the machine's speed.
SETUP = """
import asyncio, agentlab
from agentlab import *
from agentlab.views import cell_output

paints, show = [], cell_output.Slot.show
cell_output.Slot.show = lambda *args: (show(*args), paints.append(1))

@step
async def watched(text):
    seen = len(paints)
    while len(paints) == seen:
        await asyncio.sleep(0.01)
    return f"saw {text}"

def boom(text):
    raise ValueError("no luck")
"""


class Cell:
    """A cell's outputs as a front end ends up showing them, and all that was painted on the way."""

    def __init__(self, client, code, on_kept=None):
        self.outputs, self.painted, self.first_seen, self.traceback = [], [], [], ""
        request, slots = client.execute(textwrap.dedent(code), stop_on_error=False), {}
        while True:
            message = client.get_iopub_msg(timeout=120)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != request:
                continue
            if content.get("execution_state") == "idle":
                return
            if kind in ("display_data", "execute_result"):
                slots[content.get("transient", {}).get("display_id")] = len(self.outputs)
                self.outputs.append(content["data"])
                self.first_seen.append(content["data"])
            elif kind == "update_display_data":
                self.outputs[slots[content["transient"]["display_id"]]] = content["data"]
                self.painted.append(content["data"].get("text/html", ""))
                if on_kept and "kept" in self.painted[-1]:
                    on_kept()
                    on_kept = None
            elif kind == "stream":
                self.outputs.append({"text/plain": content["text"]})
            elif kind == "error":
                self.traceback = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(content["traceback"]))

    @property
    def cards(self):
        return [output["text/html"] for output in self.outputs if "text/html" in output]


@pytest.fixture(scope="module")
def kernel():
    manager, client = start_new_kernel(startup_timeout=120)
    assert Cell(client, SETUP).traceback == ""
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def cell(kernel):
    return lambda code, **options: Cell(kernel[1], code, **options)


@pytest.mark.parametrize(
    "code",
    [
        "watched.run('x')",
        "result = watched.run('x')",
        "result = watched.run('x'); result",
        "display(await watched.arun('x'))",
        "for _ in range(2): watched.run('x')",
        "_ = await asyncio.gather(watched.arun('x'), watched.arun('x'))",
        "talk = Session([watched]); talk.broadcast('x'); talk",
    ],
)
def test_progress_gives_way_to_exactly_one_card(cell, code):
    ran = cell(code)
    assert "running" in ran.painted[0]
    assert len(ran.cards) == 1
    assert "Prompts and replies" in ran.cards[0]
    assert ran.first_seen[0] == {}  # all that nbval sees of the live view


def test_a_huge_run_leaves_its_counts_in_place_of_a_card(cell):
    ran = cell("""
        from unittest.mock import patch
        with patch("agentlab.views.live.display._CARD_CALLS", 1):
            Chain([watched, str]).run("x")
    """)
    (left,) = ran.cards
    assert "2 calls done" in left
    assert "running" not in left


def test_quick_runs_leave_nothing(cell):
    # On a busy machine one of them may be slow, and all slow runs share one output.
    assert len(cell("for n in range(2000): step(str).run(n)").outputs) <= 1


def test_a_slow_replay_leaves_no_card(cell, server, tmp_path):
    code = f"""
        with configure(cache={str(tmp_path / "cache")!r}):
            result = Chain([Agent("a", model=Endpoint("{server.url}/v1", "m")), watched]).run("x")
    """
    assert len(cell(code).cards) == 1
    assert cell(code).outputs == [{}]


def test_nothing_is_painted_when_captured_or_switched_off(cell):
    cell("async def nap(text): await asyncio.sleep(0.7)")
    assert cell("with configure(progress=False): step(nap).run('x')").outputs == []
    cell("%%capture caught\n_ = step(nap).run('x')")
    assert cell("len(caught.outputs)").outputs == [{"text/plain": "0"}]


def test_an_interrupt_leaves_the_finished_work(cell, kernel):
    code = "Chain([lambda text: 'kept', step(lambda text: asyncio.sleep(1000))]).run('x')"
    ran = cell(code, on_kept=kernel[0].interrupt_kernel)
    assert "KeyboardInterrupt" in ran.traceback
    (card,) = ran.cards
    assert "cancelled" in card
    assert "kept" in card
    assert "agentlab.last_result()" in card


def test_the_routing_report_has_no_card_above_it(cell):
    ran = cell("""
        desk = Router({"saw x": str}, classifier=watched)
        evaluate_routing(desk, [{"input": "x", "expected": "saw x"}])
    """)
    assert "running" in ran.painted[0]
    (report,) = ran.cards
    assert "routed as expected" in report


def test_a_lost_quorum_shows_one_board_and_only_the_users_frames(cell):
    ran = cell("def ask():\n    at_least(2, watched, boom).run('x')\nask()")
    (board,) = ran.cards
    assert "quorum lost: 1 of 2 succeeded, 2 needed" in board
    assert re.findall(r"Cell In\[\d+\], (line.*)\n +(\w+)", ran.traceback) == [
        ("line 3", "ask"),
        ("line 2, in ask", "at_least"),
    ]
    assert "boom: ValueError: no luck" in ran.traceback
    assert "File" not in ran.traceback


def test_an_error_without_a_run_shows_its_cause(cell):
    ran = cell("raise QuorumError('too few') from KeyError('why')")
    assert ran.outputs == []
    assert re.search(r"QuorumError: too few\n+Caused by:\nKeyError: 'why'", ran.traceback)


class Stderr(io.StringIO):
    def __init__(self, *, terminal):
        super().__init__()
        self.isatty = lambda: terminal


@pytest.fixture
def no_delay(monkeypatch):
    monkeypatch.setattr(live, "_QUIET", 0.0)


def waits_for(text, stream):
    async def item(number):
        while number and text not in stream.getvalue():
            await asyncio.sleep(0.01)

    return MapReduce(item, name="長い名前" * 7)


def test_a_terminal_gets_one_line_that_is_erased(monkeypatch, no_delay):
    monkeypatch.setattr(sys, "stderr", stream := Stderr(terminal=True))
    with agentlab.configure(progress=None):
        waits_for("[########-", stream).run(range(2), budget=agentlab.Budget(seconds=60))
    *_, last, erased = filter(None, stream.getvalue().split("\r"))
    assert "\n" not in stream.getvalue()
    assert erased == " " * 79
    assert len(last) + 28 == 79  # each of the name's characters takes two columns


def test_a_pipe_is_silent_unless_asked(monkeypatch, no_delay):
    monkeypatch.setattr(sys, "stderr", stream := Stderr(terminal=False))
    monkeypatch.setitem(sys.modules, "ipykernel", sys)  # imported, but no kernel runs
    with agentlab.configure(progress=None):
        agentlab.step(after(0.3, "x")).run("x")
    assert stream.getvalue() == ""
    with agentlab.configure(progress=True):
        waits_for("running item", stream).run(range(2), budget=agentlab.Budget(seconds=60))
    assert stream.getvalue().endswith("| ok\n")
    assert "\r" not in stream.getvalue()


def test_a_broken_view_does_not_break_the_run_or_keep_it_alive(monkeypatch, no_delay):
    tried = []
    monkeypatch.setattr(Progress, "look", lambda self: tried.append(1) or 1 / 0)

    def waiter(text):
        until(lambda: tried)
        return text

    with agentlab.configure(progress=True):
        result = agentlab.step(waiter).run("x")
        assert result.output == "x"
        earlier = weakref.ref(result)
        del result
        agentlab.step(waiter).run("y")
    until(lambda: gc.collect() is not None and earlier() is None)


def test_streamed_text_is_shown_without_keys(server):
    Agent("a", **server.model())
    handle = says("ada", hang).start("x")
    root = handle.record
    until(lambda: root.attempts)
    root.frame.streamed = f"the key is {KEY}, <b>and"
    progress = Progress(root)
    progress.look()
    shown = progress.html(1.0)
    handle.cancel()
    assert "&lt;b&gt;and" in shown
    assert KEY not in shown


def test_counts_agree_with_the_transcript_when_read_during_the_run():
    item = Chain([says("ada"), at_least(1, after(0.001, "x"), boom), lambda quorum: 1])
    handle = MapReduce(item).start(range(300))
    progress = Progress(handle.record)
    until(lambda: progress.look() or (progress.html(0.0) and handle.done()))
    progress.look()
    assert progress.statuses == {"ok": 900, "failed": 300}


def test_a_look_never_goes_back_to_calls_that_have_ended():
    root = Call("1", "run", "pattern", 0)
    root.children = [Call(f"1.{n}", "f", "function", 1, root, status="ok") for n in range(1000)]
    progress = Progress(root)
    progress.look()
    root.children[:] = [None] * 1000 + [Call("1.1000", "last", "function", 2, root)]
    progress.look()
    assert progress.line(2.0) == "run | 2.00 s | 1,000 calls done | running last"


def test_outside_ipython_an_error_renders_as_text_alone(capsys):
    with pytest.raises(QuorumError) as caught:
        at_least(1, boom).run("x")
    *frames, message = caught.value._render_traceback_()
    assert [__file__ in frame for frame in frames] == [True]
    assert "boom: RuntimeError: boom" in message
    assert capsys.readouterr().out == ""
