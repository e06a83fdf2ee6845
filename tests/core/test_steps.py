import asyncio
import contextlib
import functools
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import after, boom, hang, parrot, python, says, statuses, taken, until

import agentlab
from agentlab import (
    AgentLabError,
    Chain,
    LimitError,
    MapReduce,
    MoA,
    RunCancelledError,
    Step,
    at_least,
    derive,
    step,
)


class Counter(Step):
    def __init__(self):
        self.calls = 0

    async def execute(self, input):
        self.calls += 1
        return f"{input}{self.calls}"


def test_every_kind_of_step_fits_a_slot():
    async def exclaim(text):
        return text + "!"

    suffix = functools.partial(lambda text, end: text + end, end="?")
    result = Chain([parrot("a"), str.upper, exclaim, suffix, Counter, Counter, Chain([Counter()])]).run("x")
    assert result.output == "X!?111"
    assert list(result.transcript.agent) == [
        "a",
        "upper",
        "exclaim",
        "lambda",
        "Counter",
        "Counter",
        "Counter#2",
    ]


def test_transcript_columns_and_dtypes():
    table = (says("a") >> len).run("x").transcript
    assert " ".join(table.columns) == (
        "call parent path item agent kind status input output error model start seconds attempts "
        "tokens_in tokens_out cost cached"
    )
    assert [table[name].dtype.kind for name in ("start", "attempts", "tokens_in", "cost", "cached")] == list(
        "fiifb"
    )
    assert table[["path", "kind", "input", "output"]].values.tolist() == [
        ["Chain", "agent", "x", "a says"],
        ["Chain", "function", "a says", "6"],
    ]


def test_edges_follow_the_data_through_nesting():
    pattern = (
        says("a")
        >> Chain([MoA(proposers=[says("b"), says("c")], aggregator=says("d"))], name="in")
        >> says("e")
    )
    edges = {("a", "b"), ("a", "c"), ("b", "d"), ("c", "d"), ("d", "e")}
    assert taken(pattern.run("x")) == edges == set(pattern.graph.edges)


def test_equal_values_make_no_edge_but_results_and_derive_do():
    a, b, c, d = map(parrot, "abcd")

    @step
    async def mine(text):
        first = await a.arun(text)
        await b.arun(f"{first}")
        await c.arun(derive(f"see {first}", first))
        return await d.arun([first])

    result = (mine >> parrot("e")).run("x")
    assert taken(result) == {("mine", "a"), ("mine", "b"), ("a", "c"), ("a", "d"), ("d", "e")}
    assert result.output == "1. x"


def test_own_pattern_is_ordered_by_structure_not_by_timing():
    async def side(name, delay):
        await asyncio.sleep(delay)
        return await says(f"{name}2").arun(await says(f"{name}1").arun("x"))

    @step
    async def debate(_):
        for _ in range(2):
            await asyncio.gather(side("slow", 0.03), side("quick", 0))

    table = debate.run("x").transcript
    assert [name.split("#")[0] for name in table.agent] == [
        "debate",
        *["slow1", "slow2", "quick1", "quick2"] * 2,
    ]
    assert set(table.parent[1:]) == {table.call[0]}
    assert set(table.path[1:]) == {"debate"}


def test_the_record_is_a_snapshot():
    def grow(items):
        items.append(2)
        return items

    result = Chain([lambda _: [1], grow]).run(None)
    assert list(result.transcript.output) == ["[1]", "[1, 2]"]


def test_str_and_repr_hold_the_whole_output_and_no_timing():
    result = says("a", "word " * 500).run("x")
    assert str(result) == f"{result}" == "word " * 500
    assert repr(result) == f"Result(a: {result})"
    assert pickle.loads(pickle.dumps(result)).transcript.equals(result.transcript)


def test_failure_keeps_finished_work():
    with pytest.raises(RuntimeError, match="boom"):
        (says("a") >> boom >> says("b")).run("x")
    assert statuses(agentlab.last_result()) == [("a", "ok"), ("boom", "failed")]
    result = step(boom).run("x", raises=False)
    assert (result.ok, str(result.error)) == (False, "boom")


def test_run_inside_an_async_step_says_to_await_and_inside_a_sync_one_joins():
    async def wrong(text):
        return says("a").run(text)

    with pytest.raises(AgentLabError, match="await"):
        step(wrong).run("x")
    assert list(step(lambda text: says("a").run(text)).run("x").transcript.agent) == ["lambda", "a"]
    other_loop = step(lambda text: asyncio.run(says("a").arun(text))).run("x")
    assert (other_loop.output, len(other_loop.transcript)) == ("a says", 2)


def test_stream_gives_nested_events_with_the_transcripts_ids():
    async def collect():
        return [event async for event in Chain([Chain([says("a", "hi")], name="inner")]).stream("x")]

    events = asyncio.run(collect())
    assert [(event.type, event.agent) for event in events] == [
        ("started", "Chain"), ("started", "inner"), ("started", "a"), ("text", "a"),
        ("completed", "a"), ("completed", "inner"), ("completed", "Chain"),
    ]  # fmt: skip
    assert (events[3].data, events[3].parent) == ("hi", events[1].call)
    assert events[3].call == agentlab.last_result().transcript.call[0]


def test_closing_a_stream_or_cancelling_arun_cancels_the_run():
    pattern = says("a") >> hang >> says("b")

    async def leave():
        async with contextlib.aclosing(pattern.stream("x")) as events:
            async for event in events:
                if event.agent == "hang":
                    break

    async def give_up():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(pattern.arun("x"), 0.3)

    for way in (leave, give_up):
        asyncio.run(way())
        assert statuses(agentlab.last_result()) == [("a", "ok"), ("hang", "cancelled")]


def test_start_gives_a_handle_that_can_be_cancelled():
    handle = (says("a") >> hang).start("x")
    until(lambda: len(agentlab.last_result().transcript) == 2)
    assert not handle.done()
    handle.cancel()
    with pytest.raises(RunCancelledError) as stopped:
        handle.result()
    assert statuses(stopped.value.result) == [("a", "ok"), ("hang", "cancelled")]
    assert says("a").start("x").result().output == "a says"


def test_sync_functions_run_side_by_side():
    barrier = threading.Barrier(40, timeout=30)
    assert len(MapReduce(lambda _: barrier.wait()).run(range(40)).output) == 40


def test_a_failed_gather_leaves_no_sibling_running():
    stopped = threading.Event()

    async def sibling(_):
        try:
            await hang(_)
        finally:
            stopped.set()

    @step
    async def both(text):
        await asyncio.gather(step(sibling).arun(text), step(boom).arun(text))

    assert statuses(both.run("x", raises=False)) == [
        ("both", "failed"),
        ("sibling", "cancelled"),
        ("boom", "failed"),
    ]
    assert stopped.wait(10)


def test_abandoned_work_is_final_and_starts_nothing():
    asked, finished = [], threading.Event()
    late = says("late", lambda messages: asked.append(1) or "too late")

    async def stubborn(text):
        with contextlib.suppress(asyncio.CancelledError):
            await hang(text)
        try:
            return await late.arun(text)
        finally:
            finished.set()

    result = at_least(1, after(0, "ok"), stubborn, timeout=0.2).run("x")
    assert finished.wait(10)
    assert (statuses(result), asked) == ([("slow", "ok"), ("stubborn", "timeout")], [])


@pytest.mark.parametrize("fatal", [SystemExit, KeyboardInterrupt, MemoryError])
def test_fatal_errors_reach_the_caller_and_the_next_run_works(fatal):
    def die(_):
        raise fatal

    async def die_in_a_task(_):
        async def inner():
            raise fatal

        await asyncio.gather(inner())

    for member in (die, die_in_a_task):
        with pytest.raises(fatal):
            at_least(1, hang, member).recover(str).run("x", raises=False)
        assert says("a").run("x").ok


@pytest.mark.server
def test_stuck_members_hold_neither_the_layer_nor_the_exit():
    done = python("""
        import asyncio, time, agentlab
        async def deaf(x):
            while True:
                try: await asyncio.sleep(1000)
                except asyncio.CancelledError: pass
        async def threaded(x): await asyncio.to_thread(time.sleep, 1000)
        async def quick(x): return x
        members = [deaf, threaded, lambda x: time.sleep(1000), quick]
        print(*agentlab.MoA(proposers=members, timeout=0.3).run(1).transcript.status)
    """)
    assert (done.stdout, done.stderr) == ("timeout timeout timeout ok\n", "")


@pytest.mark.server
def test_import_is_light_and_silent():
    done = python("""
        import sys
        sys.addaudithook(lambda event, args: event.startswith("socket.") and print(event))
        import agentlab, agentlab.testing
        heavy = "litellm pandas numpy matplotlib mistralrs onnxruntime aiohttp pydantic networkx ipywidgets"
        print(*[name for name in heavy.split() if name in sys.modules], end="")
    """)
    assert (done.stdout, done.stderr) == ("", "")


def test_runs_from_many_threads_keep_their_records_apart():
    def pause(text):
        time.sleep(0.002)
        return text

    pattern = MoA(
        proposers=[parrot("a") >> pause, parrot("b")], aggregator=lambda quorum: quorum.succeeded[0]
    )

    def work(number):
        result = pattern.run(f"job {number}")
        return set(result.transcript.output), len(result.transcript), agentlab.last_result() is result

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(50))) == [({f"job {number}"}, 4, True) for number in range(50)]


def test_endless_nesting_is_refused():
    @step
    async def again(text):
        return await again.fallback(again).arun(text)

    with pytest.raises(LimitError, match="100 deep"):
        again.run("x")
    assert functools.reduce(lambda chain, _: chain >> abs, range(300), step(abs)).run(-1).output == 1


def test_configure_restores_and_refuses_nonsense():
    agent = agentlab.Agent("a", "Talk.")
    with agentlab.configure(model=agentlab.Scripted("outer")):
        with agentlab.configure(model=agentlab.Scripted("inner")):
            assert agent.run("x").output == "inner"
        assert agent.run("x").output == "outer"
    with pytest.raises(TypeError, match="max_concurrency"):
        agentlab.configure(max_concurency=3)
    for bad in ({"timeout": -1}, {"cache_mode": "record"}, {"max_concurrency": 0}, {"retries": 1.5}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            agentlab.configure(**bad)


def test_a_returned_failure_or_a_stray_cancellation_is_a_failure():
    async def hides(text):
        return await step(boom).arun(text, raises=False)

    async def stray(_):
        raise asyncio.CancelledError

    assert len(at_least(1, str, hides, stray).run("x").output.failed) == 2
