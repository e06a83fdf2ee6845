"""What a router's classifier is told, and decisions that a rerun is given."""

import shutil
from pathlib import Path

import pytest
from helpers import says, taken

from agentlab import (
    Human,
    OrchestrationAgent,
    Router,
    Scripted,
    Session,
    Supervisor,
    branch,
    configure,
    decide,
    step,
)

ROUTES = {
    "billing": step(lambda _: "paid", name="pay", description="Money"),
    "bugs": step(lambda _: "filed", name="file"),
}
RULES = "Reply with one of these names, or with none:\n- billing: Money\n- bugs"


@pytest.mark.parametrize("options", [{}, {"timeout": 60}])
@pytest.mark.parametrize("input", ["Refund me", {"text": "Refund me"}, ["Refund me"]])
def test_an_agent_is_given_the_labels_whatever_the_input(input, options):
    prompts = []
    clerk = says(
        "clerk", lambda messages: prompts.append(messages) or ["Hmm.", "billing"][len(prompts) - 1], **options
    )
    assert Router(ROUTES, classifier=clerk).run(input).route == "billing"
    first = f"You are clerk.\n\n{RULES}"
    assert [each[0]["content"] for each in prompts] == [first, f"{first}\nGive the name and nothing else."]
    assert "Refund me" in prompts[0][1]["content"]


def test_a_person_is_given_the_labels_for_a_row_and_a_hint_after_a_wrong_answer(monkeypatch):
    questions, answers = [], ["biling", "billing"]
    monkeypatch.setattr("builtins.input", lambda question: questions.append(question) or answers.pop(0))
    assert Router(ROUTES, classifier=Human()).run({"text": "Refund me", "id": 7}).output == "paid"
    assert [RULES in each for each in questions] == [True, True]
    assert ["'biling' is not one of these" in each for each in questions] == [False, True]


def test_a_pattern_that_classifies_gets_a_row_as_it_is():
    assert (
        Router(ROUTES, classifier=step(lambda row: row["desk"]) >> str.lower).run({"desk": "BUGS"}).route
        == "bugs"
    )


def test_an_edited_decision_takes_that_route():
    router = Router(ROUTES, default=lambda _: "rest", model=Scripted("bugs"))
    result = router.run("Refund me")
    edited = router.rerun(result, outputs={"Router": "billing"})
    decision = edited.record.children[0]
    assert (edited.route, edited.output, edited.usage.calls) == ("billing", "paid", 0)
    assert (decision.marks.chosen, decision.origin) == (["billing"], "edited")
    assert len(edited.graph.edges) == len(result.graph.edges)
    assert taken(edited) != taken(result)
    assert [router.rerun(result, outputs={"Router": each}).output for each in (None, "nobody")] == [
        "rest"
    ] * 2
    with pytest.raises(
        ValueError, match=r"'biling', names no route\. Give one of billing, bugs, default, or 'nobody'"
    ):
        router.rerun(result, outputs={"Router": "biling"})


def test_a_label_that_is_not_text_can_be_given_as_it_is():
    router = Router({0: str.upper, 1: str.lower}, classifier=lambda _: 1)
    assert router.rerun(router.run("Ab"), outputs={"Router": 0}).output == "AB"


def test_a_branch_takes_an_edit_but_cannot_refuse():
    fork = branch(bool, str.upper, str.lower)
    result = fork.run("Ab")
    assert fork.rerun(result, outputs={"branch": "otherwise"}).output == "ab"
    with pytest.raises(ValueError, match=r"Give one of then, otherwise\.$"):
        fork.rerun(result, outputs={"branch": None})


def test_decide_takes_an_edit_among_bare_labels():
    @step
    async def mood(text):
        return await decide(text, ["pleased", "angry"], model=Scripted("pleased"))

    result = mood.run("Fine.")
    which = result.record.children[0].id
    assert mood.rerun(result, outputs={which: "angry"}).output == "angry"
    with pytest.raises(ValueError, match="Give one of pleased, angry"):
        mood.rerun(result, outputs={which: "sad"})


def test_a_manager_takes_a_worker_as_an_edit():
    replies = Scripted('{"delegate": [], "answer": "done"}')
    team = Supervisor(workers=[says("writer")], model=replies)
    result = team.run("Write")
    edited = team.rerun(result, outputs={result.record.children[0].id: "writer"})
    assert edited.transcript.agent.tolist() == ["Supervisor", "writer", "Supervisor"]


def test_a_session_takes_a_speaker_as_an_edit():
    session = Session([says("ann"), says("bob")], OrchestrationAgent(Scripted("ann")))
    chat = step(lambda text: session.fork(0).broadcast(text), name="chat")
    assert chat.rerun(chat.run("Hello"), outputs={"Session": "bob"}).output == "bob says"


def test_decisions_that_the_first_release_cached_still_hit(tmp_path):
    cache = shutil.copy(Path(__file__).parents[1] / "formats" / "router-cache-v1.jsonl", tmp_path)
    about = {"billing": "Invoices, payments and refunds", "bugs": "Crashes and errors"}
    router = Router({label: step(str, description=text) for label, text in about.items()})
    messages = ["I want my money back", "It froze and closed", "Who painted the Mona Lisa?"]
    with configure(cache=cache, cache_mode="replay"):
        assert [router.run(each, raises=False).route for each in messages] == ["billing", "bugs", None]
