import _thread
import asyncio
import math
import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pandas
import pytest
from helpers import says, until
from loopback import Answer
from pydantic import BaseModel

import agentlab
from agentlab import Agent, Budget, Chain, Consensus, Scripted, configure, evaluate, last_evaluation
from agentlab.lab.stats import mean_interval, paired_interval, wilson

WORDS = pandas.DataFrame({"word": ["a", "b", "c", "d"], "loud": ["A", "B", "C", "D"]}, index=[10, 20, 30, 40])
PRICED = {"input_cost_per_token": 0.001, "output_cost_per_token": 0.002}  # 11 in and 7 out: $0.025 a call


def shout(patterns, data=WORDS, **options):
    return evaluate(patterns, data, **{"input": "word", "expected": "loud", **options})


def half(word):
    if word == "d":
        raise OSError("disk full")
    return word.upper() if word < "c" else word


def test_intervals_agree_with_published_values():
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert (wilson(0, 20)[0], wilson(20, 20)[1], wilson(0, 0)) == (0, 1, (0, 1))
    assert mean_interval([2.0, 4.0, 6.0]) == pytest.approx((4 - 4.969, 4 + 4.969), abs=1e-3)
    assert mean_interval([*range(11)])[1] == pytest.approx(5 + 2.228, abs=1e-3)
    low, high = paired_interval([1, 1, 0], [1, 1, 0])
    assert low < -0.3 < 0.3 < high  # three agreeing rows prove little


def test_summary_counts_failed_rows_and_pairs_the_difference():
    found = shout({"half": half, "all": str.upper})
    summary = found.summary
    assert list(summary.index) == ["half", "all"]
    assert summary[["score", "difference", "rows", "failures"]].to_numpy().tolist() == [
        [0.5, 0, 4, 1],
        [1, 0.5, 4, 0],
    ]
    assert tuple(summary.loc["half", ["low", "high"]]) == wilson(2, 4)
    failed = found.rows[found.rows.status == "failed"]
    assert failed[["pattern", "row", "score", "error"]].to_numpy().tolist() == [
        ["half", 40, 0, "OSError: disk full"]
    ]
    assert found.result("all", 30).transcript.output.tolist() == ["C"]
    assert "disk full" in repr(found)


def test_pairing_finds_a_gain_that_the_separate_intervals_hide():
    data = pandas.DataFrame({"input": range(200), "expected": True}, index=[0] * 200)
    summary = evaluate({"a": lambda n: n < 100, "b": lambda n: n < 112}, data).summary
    assert summary.low["b"] < summary.high["a"]
    assert 0 < summary.difference_low["b"] < 0.06 < summary.difference_high["b"]


@pytest.mark.parametrize("source", ["<{word}>", lambda row: f"<{row['word']}>"])
def test_input_may_be_a_template_or_a_function(source):
    found = shout({"same": str}, WORDS.to_dict("records"), input=source, expected="<{word}>")
    assert found.rows.output.tolist() == ["<a>", "<b>", "<c>", "<d>"]
    assert found.summary.score["same"] == 1


def test_exact_match_forgives_space_and_number_types_only():
    data = pandas.DataFrame(
        {"input": [" 18\n", "18", "18 eggs", "paris"], "expected": [18, 18.0, 18, "Paris"]}
    )
    assert evaluate({"same": str}, data).rows.score.tolist() == [1, 1, 0, 0]


def test_a_score_function_gets_the_live_output_and_may_be_async():
    async def closeness(output, expected):
        return len(output) / 4

    found = shout({"set": lambda word: {word, "a"}}, score=closeness)
    assert found.rows.score.tolist() == [0.25, 0.5, 0.5, 0.5]


def test_a_failing_score_is_told_apart_from_a_failing_pattern():
    with pytest.warns(UserWarning, match="1 of 4 answers could not be scored.*row 20.*finite number"):
        found = shout({"up": str.upper}, score=lambda output, expected: math.nan if output == "B" else True)
    assert found.summary.loc["up", ["score", "failures", "unscored"]].tolist() == [0.75, 0, 1]


@pytest.mark.parametrize(
    ("verdict", "score"),
    [
        ("Correct", 1),
        ("**Incorrect.**", 0),
        ('<think>no</think>{"verdict": "yes"}', 1),
        ("Correct: no", 0),
        ("Score: 0.75", 0.75),
        ("**Score:** **8**", 8),
    ],
)
def test_a_judges_words_are_read(verdict, score):
    found = shout({"up": str.upper}, WORDS[:1], score=Agent("judge", "Be strict.", model=Scripted(verdict)))
    assert found.rows[["score", "status"]].to_numpy().tolist() == [[score, "ok"]]


def test_a_judge_sees_the_case_and_is_asked_again_once():
    seen = []

    def mumble(messages):
        seen.append(messages[-1]["content"])
        return "It is not correct, I suppose"

    with pytest.warns(UserWarning, match="verdict of judge could not be read"):
        found = shout({"up": lambda word: "zzz"}, WORDS[:1], score=Agent("judge", model=Scripted(mumble)))
    first, second = seen
    assert first == "Question: a\n\nExpected answer: A\n\nAnswer to judge: zzz"
    assert "It is not correct, I suppose" in second
    assert found.summary.loc["up", ["score", "unscored", "calls"]].tolist() == [0, 1, 0]


def test_a_judge_may_be_structured_or_a_function_step_and_needs_no_expectation():
    class Grade(BaseModel):
        reason: str
        score: int

    graded = Agent("judge", output_type=Grade, model=Scripted({"reason": "no", "score": 4}))
    assert shout({"up": str.upper}, expected=None, score=graded).summary.score["up"] == 4
    plain = agentlab.step(lambda case: case["output"].lower() == case["input"] == "a")
    assert shout({"up": str.upper}, score=plain).summary.score["up"] == 0.25


@pytest.mark.parametrize("source", ["word", "Say {word}", lambda row: f"Say {row['word']}"])
def test_a_missing_cell_never_reaches_a_model(source):
    heard = []
    agent = Agent("a", model=Scripted(lambda messages: heard.append(messages[-1]["content"]) or "A"))
    data = WORDS.assign(word=["a", None, "c", "d"], unused=math.nan)
    with pytest.raises(ValueError, match=r"Row 20 has no value in column 'word'.*missing=.skip"):
        shout({"a": agent}, data, input=source)
    assert not heard
    assert shout({"a": agent}, data, input=source, missing="skip").rows.row.tolist() == [10, 30, 40]
    assert sorted(prompt[-1] for prompt in heard) == ["a", "c", "d"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"patterns": [str.upper]}, "dict from name to step"),
        ({"patterns": {}}, "is empty"),
        ({"data": "words.csv"}, "read_csv"),
        ({"data": WORDS[:0]}, "no rows"),
        ({"input": "wrod"}, r"'wrod' is no column.*\['word', 'loud'\]"),
        ({"input": WORDS.word}, "not its values"),
        ({"expected": None}, "needs expected="),
        ({"score": len}, "two arguments"),
        ({"score": "fuzzy"}, "score must be"),
        ({"score": {}}, "score is empty"),
        ({"score": {"cost": "exact"}}, "cannot be named 'cost'"),
        ({"score": {"a": "exact", "score": "exact"}}, "cannot be named 'score'"),
        ({"repeats": 0}, "repeats must be"),
        ({"executor": 4}, "Executor"),
        ({"missing": "drop"}, "missing must be"),
    ],
)
def test_bad_arguments_name_the_remedy(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        shout(**{"patterns": {"up": str.upper}, **options})


def test_rows_run_at_once():
    everybody = threading.Barrier(4, timeout=10)
    assert shout({"meet": lambda word: (everybody.wait(), word.upper())[1]}).summary.score["meet"] == 1


def test_a_row_does_not_wait_on_its_own_clock_for_all_the_others_to_start():
    events = []

    async def opening(n):
        events.append("start")
        return n

    async def closing(n):
        events.append("end")
        return n

    data = pandas.DataFrame({"input": range(200), "expected": range(200)})
    evaluate({"team": Consensus([opening]) >> closing}, data)
    assert events.index("end") < 20


def test_an_interrupt_keeps_the_finished_rows():
    async def stall(word):
        if word == "d":
            while len(last_rows()) < 3:
                await asyncio.sleep(0.01)
            _thread.interrupt_main()
            await asyncio.Event().wait()
        return word.upper()

    def last_rows():
        calls = agentlab.core.frame.current_frame().run.root.frame.call.children
        return [call for call in calls if call.status == "ok"]

    with pytest.raises(KeyboardInterrupt):
        shout({"stall": stall})
    assert last_evaluation().rows.status.tolist() == ["ok", "ok", "ok", "unfinished"]
    assert last_evaluation().summary.loc["stall", ["score", "rows", "failures"]].tolist() == [1, 3, 0]
    assert "stopped early" in repr(last_evaluation())
    assert agentlab.last_result().transcript.output.tolist()[:3] == ["A", "B", "C"]


def test_a_budget_ends_it_with_whole_rows_and_the_cache_resumes(server, tmp_path):
    server.reply = lambda seen: seen.last.upper()
    patterns = {name: Agent(name, name, **server.model()) for name in ("one", "two")}
    configure(cache=tmp_path / "replies.jsonl", max_concurrency=1)
    Agent("warm", **server.model()).run("up")
    with configure(budget=Budget(calls=4)), pytest.raises(agentlab.BudgetError):
        shout(patterns)
    assert last_evaluation().summary[["rows", "failures"]].to_numpy().tolist() == [[2, 0], [2, 0]]
    with configure(cache_mode="replay"), pytest.raises(agentlab.CacheMissError):
        shout(patterns)
    assert shout(patterns).summary.score.tolist() == [1, 1]
    assert len(server.requests) == 1 + 8


def test_a_replay_shows_the_recorded_costs_and_latencies(server, tmp_path):
    server.reply = lambda seen: Answer(seen.last.upper(), delay=0.03)
    a, b, c = (Agent(name, name, **server.model(), **PRICED) for name in "abc")
    patterns = {"alone": a, "chain": Chain([b, c]), "vote": Consensus([a, b, c])}
    configure(cache=tmp_path / "replies.jsonl", max_concurrency=2)
    live, requests = shout(patterns), len(server.requests)
    replayed = shout(patterns)
    assert len(server.requests) == requests
    assert live.summary.cost.tolist() == pytest.approx([0.1, 0.2, 0.3])
    assert live.summary.tokens.tolist() == [72, 144, 216]
    same = ["score", "calls", "tokens", "cost"]
    pandas.testing.assert_frame_equal(live.summary[same], replayed.summary[same])
    seconds = replayed.rows.set_index(["pattern", "row"]).seconds
    for name, combine in (("alone", sum), ("chain", sum), ("vote", max)):
        calls = live.result(name, 40).record.walk()  # the last row queued longest
        recorded = combine(exchange.seconds for call in calls for exchange in call.exchanges)
        assert seconds[name, 40] == pytest.approx(recorded, abs=1e-3)
    queued = live.result("alone", 40)
    waited = queued.attempts.queued.sum()
    assert live.rows.seconds[3] == pytest.approx(queued.seconds - waited)
    assert replayed.plot().get_xlabel() == "dollars a row"


def test_the_plot_falls_back_when_cost_says_nothing(server):
    free = Agent("free", model=Scripted("A"))
    ax = shout({"_$1 or $2\\x": free, "vote": Consensus([free] * 3)}).plot()
    ax.figure.canvas.draw()
    assert (ax.get_xlabel(), "scripted" in ax.get_title("left")) == ("model calls a row (all cost $0)", True)
    assert [bars.lines[0].get_xdata()[0] for bars in ax.containers] == [1, 3]
    assert ax.get_legend().get_texts()[0].get_text() == "_$1 or $2\\x: 0.25"
    unpriced = shout({"a": Agent("a", **server.model())})
    assert math.isnan(unpriced.summary.cost["a"])
    assert unpriced.plot().get_xlabel() == "tokens a row (a price is unknown)"
    with pytest.raises(ValueError, match="No pattern's cost is known"):
        unpriced.plot(against="cost")


def test_the_display_escapes_names_and_errors():
    def fail(word):
        raise ValueError("<script>")

    shown = shout({"<b>": fail})._repr_html_()
    assert "&lt;b&gt;" in shown
    assert "&lt;script&gt;" in shown
    assert "<script>" not in shown


def test_threads_share_the_settings_and_the_budget(server):
    server.reply = lambda seen: seen.last.upper()
    budget, unsendable = Budget(calls=3), threading.Lock()
    configure(**server.model(), budget=budget)
    with ThreadPoolExecutor(2) as pool, pytest.raises(agentlab.BudgetError):
        shout({"a": Agent("a") >> (lambda text: unsendable and text)}, executor=pool)
    assert budget.spent.calls == len(server.requests) == 3


def test_progress_on_an_executor_counts_rows(capsys):
    configure(progress=True)
    with ThreadPoolExecutor(2) as pool:
        shout({"up": str.upper}, executor=pool)
    assert "evaluate: 4 of 4 rows" in "".join(capsys.readouterr())


def test_a_hedged_verdict_gets_no_full_marks():
    judge = Agent("judge", model=Scripted("Partially correct", "Incorrect"))
    assert shout({"up": str.upper}, WORDS[:1], score=judge).summary.score["up"] == 0


@pytest.mark.filterwarnings("error")
def test_odd_names_can_be_drawn_and_shown():
    found = shout({"历史 \ud800": str.upper})
    found.plot().figure.canvas.draw()
    assert "历史".encode() in found._repr_html_().encode()


def test_a_repeated_label_never_opens_another_rows_run():
    found = shout({"up": str.upper}, WORDS.set_axis([1, 2, 1, 1]))
    with pytest.raises(ValueError, match=r"3 rows have the index label 1.*occurrence=0 to 2"):
        found.result("up", 1)
    opened = [found.result("up", each.row, occurrence=each.occurrence) for each in found.rows.itertuples()]
    assert [each.output for each in opened] == ["A", "B", "C", "D"]
    assert found.result("up", 2).output == "B"


def test_several_scores_have_columns_of_their_own():
    def picky(output, expected):
        return 1 / (output != "B")

    scores = {"right": "exact", "long": lambda output, _: len(output), "picky": picky}
    with pytest.warns(UserWarning, match="picky: ZeroDivisionError"):
        found = shout({"twice": lambda word: word * 2, "up": str.upper}, score=scores)
    assert found.summary[["score", "right", "long", "picky", "long_difference"]].to_numpy().tolist() == [
        [0, 0, 2, 1, 0],
        [1, 1, 1, 0.75, -1],
    ]
    assert tuple(found.summary.loc["up", ["picky_low", "picky_high"]]) == wilson(3, 4)
    assert found.rows.loc[5, ["right", "picky", "status"]].tolist() == [1, 0, "unscored"]
    assert "long: gain over the first" in repr(found)
    assert found.flips("twice", "up", score="long").better.tolist() == ["twice"] * 3


def test_repeats_of_the_same_answer_do_not_narrow_the_interval():
    once, often = (shout({"half": half, "all": str.upper}, repeats=n).summary for n in (1, 25))
    estimates = ["score", "low", "high", "difference", "difference_low", "difference_high", "rows"]
    pandas.testing.assert_frame_equal(once[estimates], often[estimates])


def test_repeats_of_a_noisy_pattern_narrow_it():
    data = pandas.DataFrame({"input": range(30), "expected": range(30)})
    noisy = agentlab.faulty(Agent("a", model=Scripted(lambda m: m[-1]["content"])), error_rate=0.4, seed=1)
    once, often = (evaluate({"a": noisy}, data, repeats=n).summary.loc["a"] for n in (1, 12))
    assert often.low < 0.6 < often.high
    assert often.high - often.low < (once.high - once.low) / 2


@pytest.mark.parametrize("threads", [0, 2])
def test_each_repeat_is_a_sample_of_its_own_in_the_cache(server, tmp_path, threads):
    server.reply = lambda seen: f"{seen.last} {seen.at}"
    configure(cache=tmp_path / "replies.jsonl")
    patterns = {"a": Agent("a", **server.model(), **PRICED)}
    shout(patterns)
    with ThreadPoolExecutor(2) as pool:
        first, again = (shout(patterns, repeats=3, executor=pool if threads else None) for _ in "12")
    assert first.rows.output.nunique() == len(server.requests) == 12
    assert first.rows.output.tolist() == again.rows.output.tolist()
    assert first.result("a", 20, repeat=2).output == first.rows.set_index(["row", "repeat"]).output[20, 2]
    assert first.plot().containers[0].lines[0].get_xdata()[0] == pytest.approx(0.025)


def test_flips_are_the_rows_that_one_pattern_alone_got_right():
    found = shout({"half": half, "rest": lambda word: word.upper() if word > "a" else "?"})
    flips = found.flips("half", "rest")
    assert flips.better.to_dict() == {10: "half", 30: "rest", 40: "rest"}
    assert flips.loc[30].tolist() == ["c", "C", "rest", "c", "C", 0, 1]
    assert found.flips("half", "half").empty
    with pytest.raises(ValueError, match=r"no pattern 'hlaf'. It has: half, rest"):
        found.flips("hlaf", "rest")


def test_flips_with_repeats_show_the_answer_that_made_the_difference():
    found = shout({"up": str.upper, "shaky": says("shaky", "A", "oops", "A")}, WORDS[:1], repeats=3)
    (flip,) = found.flips("up", "shaky").itertuples()
    assert (flip.better, flip.output_b, flip.score_b) == ("up", "oops", pytest.approx(2 / 3))


def processes():
    return ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("spawn"))


@pytest.mark.parametrize("executor", [lambda: ThreadPoolExecutor(2), processes], ids=["threads", "processes"])
def test_an_interrupt_keeps_every_finished_row_of_an_executor(executor, tmp_path):
    async def stall(n):
        if n == 3:
            await asyncio.Event().wait()
        return n

    async def check(output, expected):
        (tmp_path / str(output)).touch()
        return output == expected

    def interrupt():
        until(lambda: len(list(tmp_path.iterdir())) == 119)
        _thread.interrupt_main()

    threading.Thread(target=interrupt, daemon=True).start()
    data = pandas.DataFrame({"input": range(120), "expected": range(120)})
    # Leaving the pool waits for its jobs, so the stalled row must have been stopped too.
    with executor() as pool, pytest.raises(KeyboardInterrupt):
        evaluate({"stall": stall}, data, score=check, executor=pool)
    rows = last_evaluation().rows
    assert rows.row[rows.status != "ok"].tolist() == [3]
    assert last_evaluation().result("stall", 4).output == 4


def test_on_result_runs_in_the_caller_for_what_workers_finished():
    seen, unsendable = [], threading.Lock()
    configure(on_result=lambda result: unsendable and seen.append(result))
    with processes() as pool:
        assert shout({"up": str.upper}, executor=pool).summary.score["up"] == 1
    assert sorted(output for run in seen for output in run.transcript.output) == ["A", "B", "C", "D"]
