"""Sharing within `evaluate`, and `evaluation.rerun`. The loopback server's own count of requests is the witness."""

import asyncio
import dataclasses
import datetime
import gc
import itertools
import json
import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pandas
import pydantic
import pytest
from desk import PRICE, TICKETS, desk_at, model_at, sampling_model
from helpers import python, says
from loopback import Answer
from shop import Paid

import agentlab
from agentlab import (
    Agent,
    Budget,
    BudgetError,
    Consensus,
    Scripted,
    ToolCall,
    UnsafeRerunError,
    at_least,
    evaluate,
    last_evaluation,
    parallel,
    race,
)
from agentlab.lab.evaluation.evaluate import evaluate_apart

FEW = TICKETS[:8]


@pytest.fixture
def desk(server):
    server.reply = sampling_model()
    return desk_at(server.url)


@pytest.fixture
def asked(server):
    """The number of requests since it was last called."""

    def since():
        count, server.requests = len(server.requests), []
        return count

    return since


@pytest.fixture(params=["live", "loaded"])
def kept(request, tmp_path):
    def keep(found):
        found.save(tmp_path / "found.json")
        return found if request.param == "live" else agentlab.load(tmp_path / "found.json")

    return keep


def anything(output, expected):
    return True


def run(patterns, data=FEW, **options):
    return evaluate(patterns, data, input="text", expected="answer", **options)


def test_the_daily_loop_pays_only_for_the_change(server, desk, asked):
    found = run({"v1": desk, "twin": desk_at(server.url)}, TICKETS)
    assert asked() == found.usage.calls == 180
    assert found.usage.cost == pytest.approx(180 * PRICE)
    assert 0.3 < found.summary.score["v1"] < 0.9
    assert found.flips("v1", "twin").empty
    assert found.summary.calls.tolist() == [180, 180]
    assert found.summary.cost.tolist() == pytest.approx([180 * PRICE] * 2)

    same = found.rerun({"v2": desk.replace("writer", instructions="Write the answer.")})
    assert asked() == same.usage.calls == 0
    assert same.flips("v1", "v2").empty

    budget = Budget(calls=1000)
    better = same.rerun({"v2": desk.replace("writer", instructions="Write, and be careful.")}, budget=budget)
    assert asked() == better.usage.calls == budget.spent.calls == 60
    assert better.usage.cost == pytest.approx(60 * PRICE) == budget.spent.cost
    assert list(better.summary.index) == ["v1", "twin", "v2"]
    assert better.summary.calls["v2"] == 180
    assert set(better.flips("v1", "v2").better) == {"v2"}
    assert same.flips("v1", "v2").empty
    assert better.parent == same.id

    lenient = better.rerun(score=lambda output, expected: output in (expected, "sorry"))
    assert asked() == lenient.usage.calls == 0
    assert lenient.summary.score["v1"] > better.summary.score["v1"] == found.summary.score["v1"]


@pytest.mark.server
def test_the_daily_loop_goes_on_in_another_process(server, desk, asked, tmp_path):
    found = run({"v1": desk}, TICKETS)
    found.save(tmp_path / "found.json")
    assert asked() == 180
    support = str(Path(__file__).parents[1] / "support")
    done = python(
        f"""
        import json, agentlab
        from desk import desk_at
        desk, found = desk_at({server.url!r}), agentlab.load("found.json")
        same = found.rerun({{"v2": desk}})
        better = same.rerun({{"v3": desk.replace("writer", instructions="Write, and be careful.")}})
        gold = better.rerun(score=lambda output, row: row["plan"] == "gold")
        spent = [[each.usage.calls, each.usage.cost] for each in (same, better, gold)]
        print(json.dumps([spent, len(same.flips("v1", "v2")), gold.summary.score.tolist()]))
        """,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([support, str(Path(agentlab.__file__).parents[1])])},
    )
    assert done.returncode == 0, done.stderr
    spent, flips, gold = json.loads(done.stdout)
    assert spent == [[0, 0], [60, pytest.approx(60 * PRICE)], [0, 0]]
    assert (flips, gold) == (0, pytest.approx([2 / 3] * 3))
    assert [seen.system for seen in server.requests] == ["Write, and be careful."] * 60


def test_equal_requests_within_a_pattern_stay_separate_samples(server, desk, asked, kept):
    a, b = (Agent(name, "Look in books", model=model_at(server.url)) for name in "ab")
    found = run({"alone": a, "two": parallel(b, a), "again": parallel(b, a)}, repeats=2, score=anything)
    assert asked() == 2 * 2 * len(FEW)
    alone, two, again = (found.result(name, "T3", repeat=1).output for name in ("alone", "two", "again"))
    assert two == again
    assert two[1] == alone != two[0]
    assert alone != found.result("alone", "T3").output

    more = kept(found).rerun({"three": parallel(a, a, b)}, score=anything)
    assert asked() == 2 * len(FEW)
    three = more.result("three", "T3", repeat=1).output
    assert len(set(three)) == 3
    assert set(two) < set(three)


def test_another_model_or_option_shares_nothing(server, desk, asked):
    one, other = (Agent(name, "Look in books", model=model_at(server.url)) for name in ("one", "other"))
    run({"a": one, "warm": one.replace("one", temperature=0.9), "renamed": other})
    assert asked() == 2 * len(FEW)


def test_scripts_that_only_look_alike_share_nothing():
    def pupil(answers):
        return Agent("pupil", model=Scripted(lambda messages: next(answers)))

    counter = map(str, itertools.count())
    found = run({"a": pupil(itertools.repeat("paid")), "b": pupil(counter), "c": pupil(counter)})
    assert found.summary.score.tolist() == [0.5, 0, 0]
    assert next(counter) == str(len(FEW))


def test_failures_races_and_timeouts_flip_nothing(server, asked):
    turns = itertools.count()

    def reply(seen):
        turn = next(turns)
        return Answer(
            f"{seen.system} {turn}", delay=[0, 0.03, 5][turn % 3], status=400 if turn % 7 == 0 else 200
        )

    server.reply = reply
    members = [Agent(name, name, model=model_at(server.url)) for name in "abc"]
    for pattern in (race(*members), at_least(1, *members, timeout=0.5)):
        rows = run({"v1": pattern, "v2": pattern}, FEW[:4]).rows
        assert asked() <= 12
        assert list(map(str, rows.output[:4])) == list(map(str, rows.output[4:]))


def test_a_shared_reply_still_misses_a_timeout(server):
    server.reply = lambda seen: Answer("paid", delay=0.2)
    slow = Agent("slow", model=model_at(server.url))
    found = run({"patient": slow, "hasty": at_least(1, slow, timeout=0.05)}, FEW[:2])
    assert found.summary.failures.tolist() == [0, 2]
    assert len(server.requests) == 2


def test_a_judge_is_asked_once_for_each_answer_to_a_row(server, desk, asked, kept):
    judge = Agent("judge", "Judge it.", model=model_at(server.url))
    found = run({"v1": desk, "v2": desk}, TICKETS[:20], score=judge)
    assert asked() == found.usage.calls == 80
    assert found.flips("v1", "v2").empty
    later = kept(found).rerun({"v3": desk}, score=judge)
    assert asked() == 0
    assert later.flips("v1", "v3").empty
    found.rerun({"v3": desk}).rerun(score=judge).rerun(score=judge)
    assert asked() == 0
    later.rerun(score=judge.replace("judge", instructions="Judge it harshly."))
    assert asked() == 20


def test_fresh_draws_anew_and_the_patterns_share_the_new_reply(desk, asked):
    found = run({"v1": desk, "v2": desk})
    asked()
    again = found.rerun(fresh=["writer"])
    assert asked() == len(FEW)
    assert again.flips("v1", "v2").empty
    billed = sum(found.result("v1", row).route == "billing" for row in FEW.index)
    found.rerun({"v1": desk}, fresh="billing")
    assert asked() == 2 * billed > 0


def test_bad_input_is_refused_before_anything_is_spent(desk, asked, tmp_path):
    found = run({"v1": desk})
    found.save(tmp_path / "exact.json")
    found.rerun(score=lambda output, expected: 1).save(tmp_path / "own.json")
    loaded, changed = agentlab.load(tmp_path / "exact.json"), desk.replace("writer", instructions="Write!")
    asked()
    for attempt, message in [
        (lambda: found.rerun({"v2": changed}, fresh=["writter"]), "Did you mean 'writer'"),
        (lambda: found.rerun({"v2": changed}, keep=["nobody"]), "keep= names 'nobody'"),
        (lambda: found.rerun({"v2": changed}, fresh=["writer"], keep=["writer"]), "in both"),
        (lambda: found.rerun(fresh=3), "must be a list"),
        (lambda: found.rerun(changed), "must be a dict"),
        (lambda: found.rerun({"v2": changed}, budget=5), "Budget"),
        (lambda: found.rerun({"v2": changed}, score="close"), "score must be"),
        (lambda: found.rerun({"v2": changed}, executor=4), "executor must be"),
        (lambda: run({"v2": changed}, budget=5), "Budget"),
        (lambda: loaded.rerun(), r"holds no code.*rerun\(\{'v1': ...\}\)"),
        (lambda: loaded.rerun(fresh=["writer"]), "holds no code"),
        (lambda: agentlab.load(tmp_path / "own.json").rerun({"v2": changed}), "Give score="),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            attempt()
    assert asked() == 0


@pytest.mark.parametrize("threads", [0, 3])
def test_it_goes_on_after_a_spent_budget_and_pays_for_no_call_twice(desk, asked, kept, threads):
    judge = says("judge", "correct")
    with ThreadPoolExecutor(threads or 1) as pool:
        spread = {"executor": pool} if threads else {}
        with pytest.raises(BudgetError) as raised:
            run({"v1": desk}, TICKETS[:20], budget=Budget(calls=17), score=judge, **spread)
        assert "last_evaluation()" in raised.value.__notes__[0]
        with pytest.raises(BudgetError):
            kept(last_evaluation()).rerun({"v1": desk}, score=judge, budget=Budget(calls=17), **spread)
        assert "unfinished" in set(last_evaluation().rows.status)
        done = kept(last_evaluation()).rerun({"v1": desk}, score=judge, **spread)
    assert asked() == 60 == done.summary.calls["v1"]
    assert set(done.rows.status) == {"ok"}


def test_a_stopped_rerun_forgets_nothing(desk, asked, kept):
    found, careful = run({"v1": desk}, TICKETS), desk.replace("writer", instructions="Write, and be careful.")
    asked()
    with pytest.raises(BudgetError):
        found.rerun({"v1": careful}, budget=Budget(calls=5))
    stopped = last_evaluation()
    assert set(kept(stopped).rerun({"v1": careful}).rows.status) == {"ok"}
    assert asked() == 60
    assert set(stopped.rerun().rows.status) == {"ok"}
    assert asked() == 55
    assert "unfinished" in set(stopped.rerun(score="exact").rows.status)
    assert asked() == 0


def test_scoring_anew_settles_failures_and_leaves_the_earlier_one_alone(kept):
    found = run({"broken": says("a", RuntimeError("down")), "poor": says("b", "no")})
    negative = kept(found).rerun(score={"loss": lambda output, expected: -3})
    assert negative.summary.loss.tolist() == [-6, -3]
    assert found.summary.score.tolist() == [0, 0]
    worse = negative.rerun(
        {"worse": Consensus([says("c", "no")])}, score=lambda output, result: -len(result.name)
    )
    assert worse.summary.score.tolist() == [-18, -1, -9]


def test_functions_run_again_so_that_one_can_be_mended():
    ending = ["!"]
    found = run({"v1": says("a", "paid") >> (lambda text: text + ending[0])})
    ending[0] = ""
    assert found.rerun().summary.score["v1"] == 0.5
    assert found.summary.score["v1"] == 0


def test_the_async_form(desk, asked):
    found = run({"v1": desk})
    asked()
    later = asyncio.run(found.arerun({"v2": desk.replace("writer", instructions="Write!")}))
    assert asked() == len(FEW)
    assert isinstance(later.summary, pandas.DataFrame)
    assert later is last_evaluation()


def test_a_stopped_rerun_still_draws_anew_what_it_was_told_to(desk, asked, kept):
    found = run({"v1": desk, "v2": desk}, TICKETS[:20])
    asked()
    with pytest.raises(BudgetError):
        found.rerun(fresh=["writer"], budget=Budget(calls=5))
    done = kept(last_evaluation()).rerun({"v1": desk, "v2": desk})
    assert asked() == 20
    assert done.flips("v1", "v2").empty


def test_a_cache_gives_no_sample_twice_and_replays_what_was_shared(server, desk, asked, tmp_path):
    clerk, writer = Agent("clerk", "Look in books", model=model_at(server.url)), desk.steps[-1]
    other = clerk.replace("clerk", instructions="Look in files")
    with agentlab.configure(cache=tmp_path / "cache.jsonl"):
        run({"v1": other >> writer, "v2": clerk >> writer})
        found = run({"v1": clerk >> writer, "v2": clerk >> writer})
        assert found.steps("v1").equals(found.steps("v2"))
        more = found.rerun({"v3": parallel(clerk, clerk)}, score=anything)
        assert all(len(set(pair)) == 2 for pair in more.steps("v3").clerk)
    asked()
    with agentlab.configure(cache=tmp_path / "cache.jsonl", cache_mode="replay"):
        assert run({"v1": clerk >> writer, "v2": clerk >> writer}).steps("v2").equals(found.steps("v2"))
    assert asked() == 0


def test_a_replay_keeps_the_samples_that_patterns_drew_apart(server, desk, asked, tmp_path):
    """As they did in the caches of earlier releases."""
    both = {"v1": desk, "v2": desk_at(server.url)}
    with agentlab.configure(cache=tmp_path / "cache.jsonl"):
        apart = evaluate_apart(both, FEW, "text", "answer", "exact", None, missing="error")
    assert asked() == 6 * len(FEW)
    with agentlab.configure(cache=tmp_path / "cache.jsonl", cache_mode="replay"):
        assert run(both).steps("v2").equals(apart.steps("v2"))


def clerk_with(tool, instructions="Refund."):
    def reply(messages):
        order = int(messages[1]["content"].split()[-1])
        return "paid" if messages[-1]["role"] == "tool" else ToolCall("refund", {"order": order})

    return Agent("clerk", instructions, tools=[tool], model=Scripted(reply))


def refund_to(paid, share=1.0):
    def refund(order: int) -> str:
        """Pay an order back."""
        paid.append(order)
        return f"Paid {share:.0%}."

    return refund


def test_no_action_is_done_again_whichever_pattern_recorded_it(kept):
    paid = []
    clerk = clerk_with(refund_to(paid))
    found = run({"plain": says("clerk", "paid"), "v1": clerk})
    assert sorted(paid) == list(range(8))
    later = kept(found).rerun({"plain": clerk_with(refund_to(paid), "Be kind."), "v2": clerk})
    later = kept(later.rerun({name: says("clerk", "no") for name in ("plain", "v1", "v2")}))
    later = later.rerun({"v3": clerk}).rerun({"v3": clerk}, fresh=["clerk"])
    assert len(paid) == 8
    assert later.result("v3", "T3").call("refund").output == "Paid 100%."
    later.rerun({"v3": clerk}, fresh=["refund"])
    assert len(paid) == 16


def test_a_changed_action_stops_the_rerun_before_anything_is_spent(kept):
    paid, budget = [], Budget(calls=100)
    found, half = kept(run({"v1": clerk_with(refund_to(paid))})), clerk_with(refund_to(paid, 0.5), "Halve.")
    with pytest.raises(UnsafeRerunError, match=r"Row 'T0' of 'v2'.*fresh=\['refund'\].*keep="):
        found.rerun({"v2": half}, budget=budget)
    with pytest.raises(UnsafeRerunError, match="Row 'T0' of 'plain'"):
        found.rerun({"plain": says("plain")}).rerun({"plain": half}, budget=budget)
    assert budget.spent.calls == 0
    assert set(found.rerun({"v2": half}, keep=["refund"]).steps("v2").refund) == {"Paid 100%."}
    assert len(paid) == 8
    assert set(found.rerun({"v2": half}, fresh=["refund"]).steps("v2").refund) == {"Paid 50%."}


@pytest.mark.parametrize("way_on", ["fresh", "outputs"])
def test_an_action_that_was_cut_off_is_not_repeated_unasked(kept, way_on):
    begun = []

    async def refund(order: int) -> str:
        """Pay an order back."""
        begun.append(order)
        if order == 3 and begun.count(3) == 1:
            await asyncio.sleep(0.2)
            os.kill(os.getpid(), signal.SIGINT)
            await asyncio.Event().wait()
        return "Paid."

    clerk = clerk_with(refund)
    with pytest.raises(KeyboardInterrupt):
        run({"v1": clerk})
    stopped = kept(last_evaluation())
    with pytest.raises(UnsafeRerunError, match=r"Row 'T3'.*may have taken effect") as raised:
        stopped.rerun({"v1": clerk})
    (call,) = stopped.transcript.query("agent == 'refund' and status == 'cancelled'").call
    assert repr(call) in str(raised.value)
    done = stopped.rerun({"v1": clerk}, **{way_on: [call] if way_on == "fresh" else {call: "Paid."}})
    assert set(done.rows.status) == {"ok"}
    assert sorted(begun) == sorted([*range(8), *[3] * (way_on == "fresh")])


def test_a_rerun_warns_once_of_a_tool_that_may_be_out_of_date():
    def balance() -> int:
        """What is left."""
        return 5

    def reply(messages):
        turn = sum(message["role"] == "tool" for message in messages)
        return [ToolCall("refund", {"order": 1}), ToolCall("balance"), "paid"][turn]

    found = run({"v1": Agent("clerk", tools=[refund_to([]), balance], model=Scripted(reply))})
    with pytest.warns(UserWarning, match="'balance'.*read_only=True") as warned:
        found.rerun(fresh=["refund"])
    assert [each.filename for each in warned] == [__file__]


@pytest.mark.server
def test_it_goes_on_in_other_processes_within_its_budget(server, desk, asked):
    budget = Budget(calls=10)
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        with pytest.raises(BudgetError):
            run({"v1": desk}, budget=budget, executor=pool)
        assert len(server.requests) == budget.spent.calls == last_evaluation().usage.calls == 10
        done = last_evaluation().rerun(executor=pool)
        assert asked() == 24
        later = done.rerun({"v2": desk.replace("writer", instructions="Write!")}, executor=pool)
    assert asked() == later.usage.calls == 8
    assert later.transcript.call.is_unique


def test_a_script_with_other_numbers_is_another_model(kept):
    def pupil(knows):
        asked = 0

        def reply(messages):
            nonlocal asked
            asked += 1
            return "paid" if int(messages[-1]["content"].split()[-1]) < knows else "no"

        return Agent("pupil", model=Scripted(reply))

    found = kept(run({"v1": pupil(0)})).rerun({"same": pupil(0), "better": pupil(8)})
    assert found.summary.score.tolist() == [0, 0, 0.5]
    assert found.usage.calls == len(FEW)


def test_the_garbage_collector_is_left_as_it_was():
    before = gc.get_threshold()
    with pytest.raises(BudgetError):
        run({"v1": says("a")}, budget=Budget(calls=1))
    assert gc.get_threshold() == before


def test_progress_on_an_executor_shows_the_spending(desk, capsys):
    with agentlab.configure(progress=True), ThreadPoolExecutor(2) as pool:
        run({"v1": desk}, executor=pool)
    assert "evaluate: 8 of 8 rows | 24 calls | $0.6000" in capsys.readouterr().err


@pytest.mark.server
def test_in_a_notebook_a_stopped_evaluation_leaves_its_own_card(kernel):
    kernel.send('evaluate({"v1": agent}, {"input": list("abc"), "expected": "x"}, budget=Budget(calls=1))')
    shown = ""
    while (message := kernel.client.get_iopub_msg(timeout=120))["msg_type"] != "error":
        shown = message["content"].get("data", {}).get("text/html", shown)
    assert "1 row with a wrong answer" in shown
    assert "last_evaluation()" in shown
    assert "last_result()" not in message["content"]["evalue"]


QUESTIONS = pandas.DataFrame({"input": ["a", "b"], "expected": [3, 3]})


def test_a_scorer_sees_what_the_run_would_have_cost_alone(desk):
    scores = {
        f"used_{name}": lambda output, result, name=name: getattr(result.usage, name)
        for name in ("calls", "tokens", "cost")
    }
    found = evaluate({"v1": desk, "v2": desk}, FEW, input="text", score=scores).rerun({"v3": desk})
    for name in ("calls", "tokens", "cost"):
        assert found.rows[f"used_{name}"].tolist() == pytest.approx(found.rows[name].tolist())
    assert found.rows.used_cost.min() > 0


@dataclasses.dataclass
class Rating:
    urgency: int


class Dated(pydantic.BaseModel):
    day: datetime.date


def loaded(evaluation, folder):
    evaluation.save(folder / "evaluation.json")
    return agentlab.load(folder / "evaluation.json")


def test_a_scorer_reads_the_fields_of_a_loaded_output(tmp_path):
    reader = says("reader", '{"urgency": 3}', output_type=Rating)
    found = loaded(loaded(evaluate({"v1": reader}, QUESTIONS), tmp_path), tmp_path)
    assert found.rows.output.tolist() == [{"urgency": 3}] * 2
    for score in ("exact", lambda output, expected: output.urgency == output["urgency"] == expected):
        assert found.rerun(score=score).summary.score["v1"] == 1


def test_a_loaded_output_gets_its_type_back_from_a_pattern_that_is_given(tmp_path):
    def score(output, expected):
        return output.day == datetime.date(2024, 1, 5)

    desk = says("first", "Read.") >> says("reader", '{"day": "2024-01-05"}', output_type=Dated)
    found = loaded(evaluate({"v1": desk}, QUESTIONS, score=score), tmp_path)
    with pytest.warns(UserWarning, match="could not be scored"):  # and is not compared as text
        found.rerun(score=score)
    later = found.rerun({"v2": desk.replace("reader", instructions="Be exact.")}, score=score)
    assert later.summary.score.tolist() == [1, 1]


def test_a_new_version_follows_the_replies_that_were_drawn_last():
    first = Agent("first", model=Paid())
    desk = first >> says("last", "3")
    found = evaluate({"a": desk, "b": desk}, QUESTIONS).rerun({"a": desk}, fresh=["first"])
    later = found.rerun({"c": desk.replace("last", instructions="Be brief.")})
    assert later.steps("c")["first"].tolist() == later.steps("a")["first"].tolist()
    assert first.model.requests == 4


@pytest.mark.parametrize("repeats", [1, 2])
def test_flips_can_be_joined_to_a_table_with_several_levels(repeats):
    data = QUESTIONS.assign(expected=[3, 4], shop="x", number=[7, 8]).set_index(["shop", "number"])
    found = evaluate({"a": says("a", "5"), "b": says("b", "4")}, data, repeats=repeats)
    assert data.join(found.flips("a", "b").better, how="inner").better.to_dict() == {("x", 8): "b"}
    assert found.flips("a", "a").index.names == ["shop", "number"]


def test_a_row_whose_label_is_missing_can_be_opened():
    found = evaluate({"a": says("a", "3")}, QUESTIONS.set_axis([1.5, float("nan")]))
    assert found.result("a", found.rows.row[1]).input == "b"
