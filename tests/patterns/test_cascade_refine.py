import pytest
from helpers import boom, parrot, says, statuses, taken

import agentlab
from agentlab import Agent, Cascade, Chain, DecisionError, MapReduce, Refine, Scripted


def sure(answer):
    return answer != "unsure"


def prompts(result, name):
    return list(result.transcript.query("agent == @name").input)


def test_an_accepted_answer_spares_the_later_tiers():
    result = Cascade([says("small", "4"), says("mid"), says("large")], sure).run("2 + 2?")
    assert (result.output, result.responder, result.usage.calls) == ("4", "small", 1)
    assert taken(result) == {("small", "check small")}
    assert {result.graph.nodes[name]["status"] for name in ("mid", "large")} == {"not taken"}


def test_refused_and_failed_tiers_pass_on_the_original_input(tmp_path):
    cascade = Cascade([says("small", "unsure"), boom, parrot("large")], sure)
    cascade.run("2 + 2?").save(tmp_path / "run.json")
    result = agentlab.load(tmp_path / "run.json")
    assert (result.output, result.responder) == ("2 + 2?", "large")
    assert result.graph.edges["check small", "boom"]["label"] == "refused"
    assert ("boom", "large") in taken(result)
    assert "small (refused), boom (failed)" in result._repr_html_()


def test_the_last_tier_is_taken_as_it_is():
    result = Cascade([says("small", "unsure"), says("large", "unsure")], sure).run("q")
    assert statuses(result) == [("small", "ok"), ("check small", "ok"), ("large", "ok")]
    assert Cascade([says("only", "unsure")], sure).run("q").responder == "only"
    with pytest.raises(RuntimeError, match="boom"):
        Cascade([says("small", "unsure"), boom], sure).run("q")


@pytest.mark.parametrize(("verdict", "responder"), [("Yes.", "small"), ("No.", "large")])
def test_a_judge_sees_question_and_answer(verdict, responder):
    result = Cascade([says("small", "Quito"), says("large")], says("judge", verdict)).run("Capital of Peru?")
    (prompt,) = prompts(result, "judge")
    assert "Capital of Peru?" in prompt
    assert "Quito" in prompt
    assert result.responder == responder


def test_a_broken_test_of_acceptance_is_not_taken_for_a_refusal():
    tiers = [says("small"), says("large")]
    with pytest.raises(RuntimeError, match="boom"):
        Cascade(tiers, boom).run("q")
    with pytest.raises(DecisionError, match="judge"):
        Cascade(tiers, says("judge", "Lovely weather.")).run("q")


def test_a_function_made_a_step_gets_the_bare_output():
    assert Cascade([len, says("large")], agentlab.step(lambda size: size == 3)).run("abc").output == 3


def test_the_responder_is_the_tier_not_somebody_inside_it():
    inner = Cascade([says("a", "unsure"), says("b")], sure, name="team")
    result = Cascade([inner, says("large")], sure).run("q")
    assert (result.responder, result.facts["passed_over"]) == ("team", None)


def test_each_tier_gets_all_of_a_generator():
    cascade = Cascade([MapReduce(str, len), MapReduce(int, sum)], lambda _: False)
    assert cascade.run(iter([4, 5])).output == 9


def test_the_pictures_before_a_run():
    cascade = Cascade([says("a"), says("b"), says("c")], sure)
    assert list(cascade.graph.edges) == [
        ("a", "check a"),
        ("check a", "b"),
        ("b", "check b"),
        ("check b", "c"),
    ]
    assert list(Refine(says("w"), says("c")).graph.edges(data="label")) == [
        ("w", "c", None),
        ("c", "check c", None),
        ("check c", "w", "revise"),
    ]


def test_refine_keeps_the_task_in_view_and_gives_the_draft():
    result = Refine(says("w", "draft one", "draft two"), says("c", "Too long.", "APPROVED")).run("the task")
    assert (result.output, result.stop_reason, result.facts["rounds"]) == ("draft two", "finished", 2)
    first, second = prompts(result, "w")
    assert first == "the task"
    assert all(part in second for part in ("the task", "draft one", "Too long."))
    assert all(part in prompts(result, "c")[1] for part in ("the task", "draft two"))
    assert list(result.transcript.query("kind == 'decision'").output) == ["revise", "approved"]


def test_refine_stops_at_the_cap_with_the_last_draft():
    result = Refine(says("w", "1", "2", "3"), says("c", "Worse."), max_rounds=2).run("task")
    assert (result.output, result.stop_reason, result.usage.calls) == ("2", "max_iterations", 4)


@pytest.mark.parametrize(
    ("critique", "approves"),
    [
        ("**Approved.**", True),
        ("I checked every figure. Looks good.", True),
        ('{"approved": true, "notes": "Tight. Clear."}', True),
        (True, True),
        ([], True),
        ("Nothing needs to change.", True),
        ("APPROVED, but fix the title first.", False),
        ("Approved with changes: shorten the intro.", False),
        ("If you fix the title, APPROVED", False),
        ("Too long. Grammar is correct.", False),
        ("Rewrite the intro. Otherwise looks good.", False),
        ("<thinking>APPROVED?", False),
        ("NOT APPROVED", False),
        ("This cannot be approved until the date is fixed.", False),
        ("The draft is correct. Add an example.", False),
        ("Looks good. Shorten the ending.", False),
        ("Looks good, but the title is dull.", False),
        ("Mention that the drug was approved in 2020.", False),
        ("If nothing needs to change, reply with only APPROVED.", False),
        ('{"approved": false}', False),
        (False, False),
        (["unused import"], False),
    ],
)
def test_what_counts_as_approval(critique, approves):
    result = Refine(says("w"), lambda _: critique, max_rounds=1).run("task")
    assert result.stop_reason == ("finished" if approves else "max_iterations")


@pytest.mark.parametrize(
    "critique",
    ["APPROVED\n\nA fine, short slogan.", "No typos. Looks good.", "Was wrong, is fine.\nStatus: APPROVED"],
)
@pytest.mark.parametrize(
    ("second", "stop_reason"),
    [
        ({"verdict": "approved"}, "finished"),
        ({"verdict": "rejected"}, "max_iterations"),
        ("Hm", "max_iterations"),
    ],
)
def test_a_critic_whose_approval_stands_among_other_words_is_asked(critique, second, stop_reason):
    result = Refine(says("w"), says("c", critique, second), max_rounds=1).run("task")
    assert (result.output, result.stop_reason, result.usage.calls) == ("w says", stop_reason, 3)


def test_until_replaces_the_critic_s_approval():
    critic = says("c", "APPROVED", "score 9")
    result = Refine(says("w", "1", "2", "3"), critic, until=lambda critique: "9" in critique).run("task")
    assert (result.output, result.stop_reason) == ("2", "finished")
    assert "APPROVED" not in prompts(result, "c")[0]


def test_functions_find_the_parts_of_their_prompt():
    def writer(job):
        return job.draft + job.critique if isinstance(job, str) else job["start"]

    def critic(job):
        return job.task["goal"] - job.draft or None

    result = Refine(writer, critic).run({"start": 2, "goal": 5})
    assert (result.output, result.stop_reason) == (5, "finished")


def test_both_nest_and_hand_on_their_answer():
    refined = Refine(Cascade([says("small"), says("large")], sure), Agent("c", model=Scripted("APPROVED")))
    result = Chain([refined, parrot("next")]).run("task")
    assert result.output == "small says"
    assert ("small", "next") in taken(result)


def test_bad_arguments():
    with pytest.raises(ValueError, match="tiers is empty"):
        Cascade([], sure)
    with pytest.raises(TypeError, match="accept"):
        Cascade([sure], "yes")
    with pytest.raises(ValueError, match="max_rounds"):
        Refine(sure, sure, max_rounds=0)


def test_a_judge_s_mark_is_no_acceptance():
    with pytest.raises(DecisionError, match="must answer yes or no, but said '2'"):
        Cascade([says("a"), says("b")], says("judge", "2", output_type=int)).run("q")
