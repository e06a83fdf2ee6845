import _thread
import asyncio
import contextlib
import itertools
import math
import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pandas
import pydantic
import pytest
from helpers import after, hang, python, says, statuses, taken, until
from loopback import Answer

import agentlab
from agentlab import (
    Agent,
    AgentLabError,
    Chain,
    Human,
    Layer,
    MoA,
    Outage,
    QuorumError,
    QuorumLab,
    Router,
    Scripted,
    Supervisor,
    ToolCall,
    at_least,
    faulty,
    simulate,
    sweep,
)
from agentlab.lab.quorum import curves


def panel(min_success=3, error_rate=0.2, timeout=30, wait="all", **faults):
    proposers = [faulty(says(f"p{n}"), error_rate, seed=0, **faults) for n in range(5)]
    return MoA(
        proposers=proposers, aggregator=says("editor"), min_success=min_success, timeout=timeout, wait=wait
    )


def binomial(needed, rate):
    return sum(math.comb(5, k) * (1 - rate) ** k * rate ** (5 - k) for k in range(needed, 6))


def about(share, trials):
    return pytest.approx(share, abs=3.5 * math.sqrt(share * (1 - share) / trials) + 1 / trials)


def spread(rng):
    return rng.uniform(1, 9)


def recorded(step, runs=1):
    """Records with exact times, which real runs would have to wait for."""
    simulation = simulate(step, "x", trials=runs)
    return [simulation.trial(number) for number in range(runs)]


@pytest.fixture
def real(server):
    """Makes agents on a real model, which the test must never reach."""
    yield lambda name, **options: Agent(name, **server.model(), **options)
    assert not server.requests


def test_independent_failures_agree_with_the_binomial_formula():
    table = sweep(panel, "x", trials=300, min_success=[1, 3, 5], error_rate=[0.1, 0.3, 0.6])
    assert len(table) == 9
    for row in table.itertuples():
        assert row.success_rate == about(binomial(row.min_success, row.error_rate), 300)


def test_five_voters_who_are_each_wrong_three_times_in_ten():
    voters = [faulty(says(f"v{n}", "yes"), wrong_rate=0.3, wrong="no") for n in range(5)]
    simulation = simulate(agentlab.Consensus(voters), "x", trials=2000, expected="yes")
    assert (simulation.success_rate, round(binomial(3, 0.3), 3)) == (1, 0.837)
    assert simulation.accuracy == about(binomial(3, 0.3), 2000)
    assert f"Accuracy {simulation.accuracy:.1%}" in simulation._repr_html_()


def test_a_failed_trial_counts_as_wrong_and_a_sweep_shows_the_accuracy():
    def build(error_rate):
        return faulty(says("a", "4"), error_rate, wrong_rate=0.5, wrong=lambda right: right + "0")

    table = sweep(build, "x", error_rate=[0, 0.5], trials=300, expected=4)
    assert table.accuracy.tolist() == [about(0.5, 300), 0]
    assert simulate(build(0), "x", trials=3).accuracy is None


def test_namesakes_with_one_seed_fail_apart_in_a_real_run_as_in_a_simulation():
    pair = at_least(1, *(faulty(says("twin"), 0.5, seed=1) for _ in range(2)))
    real = sum(pair.run("x", raises=False).ok for _ in range(200)) / 200
    assert [real, simulate(pair, "x", trials=200).success_rate] == [about(0.75, 200)] * 2


def test_a_shared_outage_shows_the_gap_from_the_formula():
    simulation = simulate(panel(error_rate=0, outage=Outage(0.2, seed=1)), "x")
    assert simulation.success_rate == about(0.8, 1000)
    assert simulation.interval[1] < binomial(3, 0.2)
    assert set(simulation.causes.cause) == {"injected outage"}


def test_the_seed_alone_fixes_the_table():
    team = panel(latency=spread)
    first = simulate(team, "x", trials=50).trials
    panel_with_history = panel(latency=spread)
    simulate(panel_with_history, "x", trials=3, seed=9)
    pandas.testing.assert_frame_equal(simulate(panel_with_history, "x", trials=50).trials, first)
    assert not simulate(team, "x", trials=50, seed=1).trials.equals(first)
    assert first.seconds.nunique() == 50


def test_each_trial_has_fresh_scripts_and_leaves_the_real_ones_alone():
    agent = says("a", "first", "second", RuntimeError("third"))
    assert simulate(Chain([agent, agent]), "x", trials=5).success_rate == 1
    assert agent.run("x").output == "first"


def test_time_is_virtual_and_exact():
    members = [after(100, 1), after(2000, 2), hang]
    for wait, seconds in (("all", 3600), ("quorum", 2000)):
        simulation = simulate(at_least(2, *members, timeout=3600, wait=wait), "x", trials=2)
        assert set(simulation.latency.values()) == {seconds}
    with agentlab.configure(timeout=12):
        assert simulate(MoA(proposers=[str, hang]), "x", trials=1).latency["p50"] == 12


def test_asyncios_own_tools_work_on_the_clock():
    @agentlab.step
    async def own(text):
        async with asyncio.TaskGroup() as group:
            group.create_task(faulty(says("a"), latency=5).arun(text))
            group.create_task(faulty(says("b"), latency=3).arun(await asyncio.to_thread(str.upper, text)))
        async with asyncio.timeout(4):
            await asyncio.sleep(math.inf)

    trial = simulate(own, "x", trials=1).trial(0)
    assert statuses(trial) == [("own", "timeout"), ("a", "ok"), ("b", "ok")]
    assert trial.seconds == 9


def test_a_trial_opens_as_an_ordinary_result(tmp_path):
    simulation = simulate(panel(error_rate=0.5, latency=spread), "x", trials=20)
    for number, row in simulation.trials.iterrows():
        trial = simulation.trial(number)
        assert (trial.ok, trial.seconds, len(trial.transcript)) == (row.ok, row.seconds, row.calls)
    lost = simulation[simulation.trials.ok.idxmin()]
    assert isinstance(lost.error, QuorumError)
    lost.save(tmp_path / "trial.json")
    assert "simulated" in agentlab.load(tmp_path / "trial.json")._repr_html_()
    with pytest.raises(IndexError, match="0 to 19"):
        simulation.trial(20)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "line", ["no", " no ", "", "<think>hm</think>no", "IGNORE_MESSAGE", RuntimeError("x")]
)
@pytest.mark.parametrize("input", ["x", " ", {"a": 1}])
def test_the_table_says_what_each_opened_trial_shows(line, input):
    shared = Scripted("yes", line, "yes", "last")
    voters = [faulty(Agent(name, model=shared), 0.3, latency=spread) for name in "abc"]
    team = MoA(proposers=voters, aggregator=Agent("editor", model=shared)) >> Agent(
        "end", model=Scripted("ok")
    )
    simulation = simulate(team, input, trials=12, expected="ok")
    opened = [simulation.trial(number) for number in range(12)]  # it warns of any other difference
    assert simulation.trials.score.tolist() == [each.output == "ok" for each in opened]


def test_a_trial_that_does_not_repeat_says_so():
    numbers = itertools.count(1)
    simulation = simulate(faulty(str, latency=lambda rng: next(numbers)), "x", trials=2)
    with pytest.warns(UserWarning, match="went differently"):
        simulation.trial(0)


def test_only_failures_that_lost_the_trial_are_blamed():
    tolerated = Layer([faulty(says("spare"), error_rate=1), says("a")], says("editor"))
    fatal = Layer([says("b"), faulty(says("flaky"), error_rate=0.3, hang_rate=0.3)], min_success=2)
    simulation = simulate(MoA([tolerated, fatal]), "x", trials=100)
    trials, causes = simulation.trials, simulation.causes
    assert set(zip(causes.agent, causes.cause, strict=True)) == {
        ("flaky", "injected error"),
        ("flaky", "injected hang"),
    }
    assert causes.trials.sum() == (~trials.ok).sum()
    assert (trials.caused_by.isna() == trials.ok).all()


def test_a_hang_without_a_timeout_is_a_trial_that_never_ends():
    simulation = simulate(at_least(1, says("a"), faulty(says("b"), hang_rate=0.3)), "x", trials=100)
    lost = simulation.trials.query("not ok")
    assert (set(lost.seconds), set(lost.caused_by)) == ({math.inf}, {"b"})
    assert (simulation.latency["p50"], simulation.latency["p95"]) == (0, math.inf)
    assert "never end" in simulation.notes[0]


def test_a_real_model_is_an_error_and_no_members_failure(real):
    with pytest.raises(AgentLabError, match="never calls a real model"):
        simulate(at_least(1, says("a"), real("b").recover(str)), "x")
    with pytest.raises(AgentLabError, match="real run inside a simulation"):
        simulate(at_least(1, says("a"), lambda text: real("b").start(text)), "x")
    with pytest.raises(AgentLabError, match="cannot ask 'human'"):
        simulate(at_least(1, says("a"), faulty(Human())), "x")


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_a_sync_function_may_run_steps():
    slow = faulty(says("a"), latency=4)

    def twice(text):
        return slow.run(slow.run(text))

    def careless(text):
        with contextlib.suppress(BaseException):
            return slow.run(text)

    def own_loop(text):
        return asyncio.run(after(0, "fine")(text))

    simulation = simulate(at_least(3, twice, twice, own_loop, timeout=9), "x", trials=3)
    assert (simulation.success_rate, simulation.latency["p99"]) == (1, 8)
    assert simulate(careless, "x", trials=1).latency["p50"] == 4
    cut = simulate(at_least(1, twice, timeout=6), "x", trials=1).trial(0)
    assert statuses(cut) == [("twice", "timeout"), ("a", "ok"), ("a", "cancelled")]


def test_real_time_in_a_step_is_not_silent():
    def sleeper(_):
        time.sleep(0.01)

    async def blocker(_):
        time.sleep(0.025)

    for step, name in ((sleeper, "'sleeper'"), (blocker, "A step")):
        with pytest.warns(UserWarning, match=f"{name} takes real time"):
            assert "too short" in simulate(step, "x", trials=4).notes[0]


def test_real_io_is_refused_even_if_the_step_swallows_it(server):
    async def fetch(_):
        try:
            await asyncio.open_connection(*server.server_address)
        except Exception:
            return "offline"

    with pytest.raises(AgentLabError, match="network"):
        simulate(fetch, "x")


def test_a_steps_own_thread_is_not_silent():
    release = threading.Event()

    async def threaded(_):
        await asyncio.wrap_future(pool.submit(release.wait))

    with ThreadPoolExecutor(1) as pool:
        simulate(at_least(1, threaded, timeout=5), "x", trials=1)
        with pytest.warns(UserWarning, match="thread of its own"):  # noqa: PT031
            release.set()
            pool.shutdown()


def test_a_step_that_polls_for_ever_is_an_error(monkeypatch):
    async def poll(_):
        while True:
            await asyncio.sleep(1)

    monkeypatch.setattr("agentlab.replay.virtual_loop._MOST_CALLBACKS", 1000)
    with pytest.raises(AgentLabError, match="polls"):
        simulate(poll, "x")


def test_it_works_under_a_running_loop():
    async def cell():
        return simulate(after(60, "late"), "x", trials=1).latency["p50"]

    assert asyncio.run(cell()) == 60


def test_an_interrupt_stops_it():
    calls = itertools.count()

    def count(_):
        if next(calls) == 5:
            _thread.interrupt_main()

    with pytest.raises(KeyboardInterrupt):
        simulate(count, "x", trials=10**9)
    until(lambda: "agentlab-simulation" not in [thread.name for thread in threading.enumerate()])
    assert simulate(str, "x", trials=1).success_rate == 1


def test_like_draws_each_agents_replies_times_and_failures(real):
    def team(a, b):
        return Chain([a, str.upper, b])

    runs = recorded(team(faulty(says("a"), 0.25, latency=spread), faulty(says("b"), latency=100)), 20)
    simulation = simulate(team(real("a"), real("b")), "x", trials=400, like=runs)
    assert simulation.success_rate == about(sum(run.ok for run in runs) / 20, 400)
    assert {round(each, 6) for each in simulation.trials.seconds} == {round(run.seconds, 6) for run in runs}
    trial = simulation.trial(simulation.trials.ok.idxmax())
    assert trial.transcript.output.tolist() == ["a says", "A SAYS", "b says"]
    assert trial.usage.calls == 0


def test_like_keeps_recorded_tokens_and_cost_of_real_runs(server):
    agent = Agent("a", **server.model(), input_cost_per_token=1, output_cost_per_token=2)
    run = agent.run("x")
    simulation = simulate(Chain([agent, agent]), "x", trials=3, like=run)
    assert simulation.summary["cost"] == 2 * run.usage.cost > 0
    assert len(server.requests) == 1


def test_like_does_not_count_injected_faults_twice():
    team = faulty(says("a"), error_rate=0.5, latency=2)
    simulation = simulate(team, "x", trials=300, like=recorded(team, 10))
    assert simulation.success_rate == about(0.5, 300)
    assert set(simulation.trials.seconds) == {2}


def test_like_flags_calls_that_a_timeout_cut_off(real):
    runs = recorded(at_least(1, says("a"), faulty(says("b"), latency=20), timeout=10))

    def under(timeout):
        return simulate(at_least(2, real("a"), real("b"), timeout=timeout), "x", trials=5, like=runs)

    assert under(60).trials.cut_off.all()
    assert "cut off in the recording (b)" in under(60).notes[0]
    assert not under(5).trials.cut_off.any()


def test_a_cut_off_call_goes_on_as_a_longer_one(real):
    runs = [
        *recorded(at_least(1, faulty(says("a"), latency=20), timeout=10)),
        *recorded(faulty(says("a"), latency=20)),
        *recorded(faulty(says("a"), latency=1)),
    ]
    trials = simulate(real("a"), "x", trials=300, like=runs).trials
    assert trials.ok.all()
    assert (trials.seconds == 20).mean() == about(2 / 3, 300)


def test_like_stands_in_for_decisions_handoffs_and_structured_replies(real, server):
    class Verdict(pydantic.BaseModel):
        score: int

    runs = Router([says("a"), says("b")], model=Scripted("b")).run("x")
    assert simulate(Router([real("a"), real("b")], **server.model()), "x", 1, like=runs)[0].route == "b"
    assert simulate(Router([says("a"), real("b")], lambda _: "a"), "x", 1, like=runs)[0].route == "a"

    orders = Scripted({"delegate": [{"worker": "a", "task": "go"}]}, {"delegate": [], "answer": "done"})
    runs = Supervisor(workers=[says("a")], model=orders).run("x")
    trial = simulate(Supervisor(workers=[real("a")], **server.model()), "x", 1, like=runs)[0]
    assert (trial.output, taken(trial)) == ("done", taken(runs))

    runs = says("a", ToolCall("transfer_to_b"), handoffs=[says("b", {"score": 3}, output_type=Verdict)]).run(
        "x"
    )
    team = real("a", handoffs=[real("b", output_type=Verdict, timeout=5)])
    assert simulate(team, "x", 1, like=runs)[0].output == Verdict(score=3)


def test_like_refuses_an_agent_that_the_runs_do_not_know(real):
    with pytest.raises(AgentLabError, match="'stranger' would call"):
        simulate(Chain([real("a"), real("stranger")]), "x", like=says("a").run("x"))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: simulate(str, "x", trials=0), "trials"),
        (lambda: simulate("team", "x"), "Expected an Agent"),
        (lambda: simulate(str, "x", like=[]), "empty"),
        (lambda: simulate(str, "x", like="run.json"), "agentlab.load"),
        (lambda: sweep(panel(), "x", min_success=[1]), "function that builds"),
        (lambda: sweep(panel, "x"), "settings to vary"),
        (lambda: sweep(panel, "x", min_success=[]), "no values"),
        (lambda: sweep(panel, "x", trials=10**9, min_success=[1, 6]), "'min_success': 6"),
        (lambda: QuorumLab(says("a").run("x")), "no quorum"),
        (lambda: QuorumLab(panel(error_rate=0).run("x"), layer=2), "No layer 2"),
    ],
)
def test_bad_input_fails_at_once(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()


@pytest.mark.server
def test_a_sweep_is_the_same_on_other_processes():
    def table(executor):
        grid = {"timeout": [None, 5], "wait": ["all", "quorum"]}
        return sweep(lambda **each: panel(latency=spread, **each), "x", trials=20, executor=executor, **grid)

    here = table(None)
    assert here.timeout.tolist() == [None, None, 5, 5]
    alone = simulate(panel(latency=spread, timeout=5), "x", trials=20).summary
    assert here.loc[2, alone.index].tolist() == alone.tolist()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pandas.testing.assert_frame_equal(table(pool), here)


def test_the_heat_map_has_each_cell_in_its_place():
    table = sweep(lambda rate, **_: faulty(str, rate), "x", trials=5, label=[r"$\bad$", "b"], rate=[0, 1])
    ax = table.plot()
    ax.figure.canvas.draw()
    assert ax.images[0].get_array().tolist() == [[1, 0], [1, 0]]
    assert [tick.get_text() for tick in ax.get_yticklabels()] == [r"$\bad$", "b"]
    assert table[table.label == "b"].heatmap("low").images[0].get_array().shape == (1, 2)
    assert table.plot(x="rate", y="success_rate").lines


def test_the_plot_and_the_card_show_the_figures_and_keep_text_as_text():
    name = r"<b>$\bad$"
    simulation = simulate(faulty(says(name), 0.3, 0.1, latency=spread), "x", trials=50)
    ax = simulation.plot()
    ax.figure.canvas.draw()
    assert ax.lines[0].get_ydata()[-1] == simulation.success_rate
    assert f"{name}: 50 simulated" in ax.get_title("left")
    assert f"{simulation.success_rate:.1%}" in simulation._repr_html_()
    assert name not in simulation._repr_html_()


@pytest.mark.parametrize("wait", ["all", "quorum"])
@pytest.mark.parametrize("no_timeout", [False, True])
def test_the_lab_shows_what_simulate_finds(wait, no_timeout):
    lab = QuorumLab(trials=60)
    for name, value in {
        "hang_rate": 0.1,
        "outage": 0.1,
        "timeout": 5,
        "wait": wait,
        "no_timeout": no_timeout,
    }.items():
        lab.controls[name].value = value
    simulation = simulate(lab.pattern, "x", trials=60)
    assert 0 < lab.success_rate == simulation.success_rate < 1
    assert f"p50 {simulation.latency['p50']:.3g} s" in lab.curves.value
    assert lab.sample.seconds == simulation.trial(0).seconds


@pytest.mark.parametrize("wait", ["all", "quorum"])
def test_the_labs_line_for_independent_failures_agrees_with_it_under_hangs(wait, monkeypatch):
    lines = []
    monkeypatch.setattr(
        curves, "_chances", lambda rates, own=curves._chances: lines.append(own(rates)) or lines[-1]
    )
    lab = QuorumLab(trials=400)
    for name, value in {"error_rate": 0.1, "no_timeout": True, "wait": wait, "hang_rate": 0.2}.items():
        lab.controls[name].value = value
    assert lab.success_rate == about(sum(lines[-1][3:]), 400)


def test_the_lab_shows_how_often_a_vote_is_right():
    lab = QuorumLab(trials=400)
    for name, value in {"error_rate": 0, "no_timeout": True, "wrong_rate": 0.3}.items():
        lab.controls[name].value = value
    assert (lab.success_rate, lab.accuracy) == (1, about(0.837, 400))
    assert f"{lab.accuracy:.1%}" in lab.curves.value


@pytest.mark.parametrize("error_rate", [0, 0.2])
def test_the_labs_vote_counts_only_the_answers_that_were_waited_for(error_rate):
    lab = QuorumLab(trials=200)
    for name, value in {"error_rate": error_rate, "latency": 0, "wait": "quorum", "wrong_rate": 0.3}.items():
        lab.controls[name].value = value

    def is_right(quorum, expected):
        assert len(quorum.succeeded) == 3
        return quorum.succeeded.count(expected) >= 2

    voted = simulate(lab.pattern, "x", trials=200, expected="a simulated answer", score=is_right)
    assert lab.accuracy == voted.accuracy == about(0.784 * lab.success_rate, 200)


def test_the_lab_shows_the_vote_when_only_the_recordings_have_wrong_answers():
    panel = at_least(
        2, *(faulty(says(name), wrong_rate=rate) for name, rate in zip("abc", (1, 1, 0), strict=True))
    )
    assert "right in <b>0.0%</b>" in QuorumLab(panel.run("x"), trials=5).curves.value


def test_the_labs_sliders_keep_each_other_valid():
    lab = QuorumLab(trials=5)
    for name, value in {"proposers": 1, "error_rate": 0.8, "hang_rate": 0.7, "latency": 0}.items():
        lab.controls[name].value = value
    assert (lab.controls["min_success"].value, lab.controls["error_rate"].value) == (1, 0.3)
    assert "1 of 1 holds in 0.0%" in lab.curves.value


def test_the_lab_starts_from_the_quorum_that_a_run_lost():
    second = Layer([after(2, "fine", "a<i>quick"), after(50, "late")], min_success=2, timeout=7.5)
    lab = QuorumLab(recorded(MoA([Layer([says("a")]), second]))[0], trials=5)
    assert (lab.controls["timeout"].value, lab.success_rate) == (7.5, 0)
    assert statuses(lab.sample) == [("a<i>quick", "ok"), ("slow", "timeout")]
    assert "never to answer: slow" in lab.curves.value
    assert "a<i>quick" not in lab.board.value
    lab.controls["min_success"].value = 1
    assert lab.success_rate == 1


@pytest.mark.server
def test_simulating_loads_no_heavy_library():
    done = python("""
        import sys, agentlab
        agentlab.simulate(agentlab.faulty(str, 0.5), "x", trials=3).success_rate
        print(sorted({"pandas", "numpy", "matplotlib", "ipywidgets", "litellm"} & set(sys.modules)))
    """)
    assert done.stdout.strip() == "[]", done.stderr


def test_a_trial_does_not_see_what_an_earlier_one_did_to_the_input():
    given = []
    assert simulate(lambda items: items.append(1) or len(items), given, trials=3).trial(2).output == 1
    assert given == []


def test_like_knows_an_agent_by_the_name_that_faulty_gave_it():
    run = faulty(says("a"), name="b").run("x")
    renamed = faulty(Agent("a", model="openai/gpt-4o-mini"), name="b")
    assert simulate(renamed, "x", trials=1, like=run).trial(0).output == "a says"


def test_like_counts_the_cost_of_agents_used_as_tools(server):
    priced = {**server.model("openai"), "input_cost_per_token": 0.001, "output_cost_per_token": 0.002}
    server.play(Answer(tools=[("helper", {"input": "x"})]), "done")
    lead = Agent("lead", tools=[Agent("helper", **priced)], **priced)
    run = lead.run("x")
    assert run.usage.calls == 3
    assert simulate(lead, "x", trials=1, like=run).summary.cost == pytest.approx(run.usage.cost)
