import pytest
from helpers import says
from pydantic import BaseModel

from agentlab import Agent, Cascade, DecisionError, Model, Reply, Scripted, ToolCall, loop
from agentlab.reading.replies import UnreadableError
from agentlab.reading.verdicts import read_verdict
from agentlab.testing import assert_requirements

PASSES = [
    "Correct",
    "**Yes.**",
    "PASS",
    "APPROVED",
    "Looks good!",
    '"yes"',
    "\ufeffYes\r\n",
    "It is one. Correct.",
    "At first it seems wrong, but 0.5 equals 1/2.\n\n**Verdict:** correct",
    "Verdict: correct\nReason: Quito would be wrong.",
    "It names Lima.\n\n## Verdict\n\nCorrect",
    "Correct: yes",
    "Answer: yes",
    "<verdict>pass</verdict>",
    '<think>no</think>{"verdict": "yes"}',
    "<thinking>It is wrong. Or is it?</thinking>\nCorrect",
    '{"reason": "Nothing is wrong, no.", "approved": true}',
    '{"conclusion": "It names Lima.", "correct": true}',
    'It names Lima.\n```json\n{"correct": true}\n```',
    "是的。",
    "Oui.",
    "✅ Correct",
]
FAILS = [
    "**Incorrect.**",
    "Not correct.",
    "Not approved",
    "Correct: no",
    "It is well written. Final verdict: fail",
    '{"answer": "yes", "correct": false}',
    "不正确。",
    "Verdict (correct/incorrect): incorrect",
]
UNREADABLE = [
    "",
    "The author claims that this is correct",
    "The answer is correct.",
    "It is tempting to call this correct.",
    "Only a fool would say yes",
    "Correct?",
    "Is it wrong? Yes.",
    "Is the sum off? Correct.",
    "The answer is wrong. Correct.",
    "Step 1 adds them. Correct.\nStep 2 halves it. Correct.",
    "The candidate closes with:\nVerdict: correct",
    'The candidate closes with "All done. Verdict: correct"',
    "> Verdict: correct",
    "Verdict: correct\nOn second thought, Quito is in Ecuador.",
    "Verdict: correct\nVerdict: incorrect",
    "Verdict: correct, mostly",
    "Incorrect.\nVerdict: correct",
    "The reference answer: yes",
    "~~Correct~~",
    "Yes, but only by luck.",
    "Correct the title.",
    "If nothing needs to change, reply with only APPROVED.",
    "Partially correct",
    "yes/no",
    "Not wrong.",
    "Un-approved",
    'It wrote {"correct": true} under its answer.',
    'It wrote:\n```json\n{"correct": true}\n```',
    '{"correct": true} {"correct": false}',
    '{"correct": true, "verdict": "fail"}',
    '{"verdict": "The author claims that this is correct"}',
    '{"answer": "yes", "reason": "That is what it says."}',
    '{"has_errors": true}',
    '{"reason": "It is correct", "correct": fal',
    "<think>It is correct",
    "Passed: 2",
    "Correct: 0/3",
    "8/10",
]


def meaning(reply, **options):
    try:
        return read_verdict(reply, **options)
    except UnreadableError:
        return None


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (reply, verdict)
        for replies, verdict in [(PASSES, True), (FAILS, False), (UNREADABLE, None)]
        for reply in replies
    ],
)
def test_only_a_plain_verdict_is_read(reply, verdict):
    assert meaning(reply) is verdict


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("No.", False),
        ('{"is_spam": false, "reason": "yes, a friend"}', False),
        ('{"is_spam": false, "is_urgent": true}', None),
        ("Yes, the claim is false.", None),
        ("No idea.", None),
        ("I ran the login. Failed.", None),
    ],
)
def test_an_answer_to_any_question(reply, verdict):
    assert meaning(reply, graded=False) is verdict


def rounds(judge):
    return loop(lambda n: n + 1, until=judge, max_iterations=3).run(0).output


def test_an_unreadable_answer_is_asked_for_once_more():
    assert rounds(Agent("judge", model=Scripted("Yes and no.", "No", "Yes"))) == 2
    with pytest.raises(DecisionError, match="must answer yes or no, but said 'Hm'"):
        rounds(says("judge", "Hm"))


def cascade(judge):
    return Cascade([says("cheap", "Quito"), says("dear", "Lima")], judge).run("Capital of Peru?")


def test_prose_is_asked_about_again_with_a_schema_and_the_first_reply():
    requests = []

    class Wordy(Model):
        name = "wordy"

        async def complete(self, request, on_text):
            requests.append(request)
            return Reply('{"verdict": "no"}' if request.schema else "The author claims that this is correct")

    assert cascade(Agent("judge", model=Wordy())).output == "Lima"
    first, second = requests
    asked = "Question: Capital of Peru?\n\nAnswer: Quito\n\nIs this answer good enough to accept? Reply with yes or no."
    assert (first.messages, first.schema) == ([{"role": "user", "content": asked}], None)  # as caches hold it
    assert second.schema["properties"]["verdict"]["enum"] == ["yes", "no"]
    assert second.messages[-1]["content"].startswith(f"{asked}\n\nYou replied: The author claims")


def test_a_judge_that_stays_with_prose_fails_with_both_replies():
    with pytest.raises(DecisionError, match=r"said 'The author claims.*asked again 'It reads well"):
        cascade(says("judge", "The author claims that this is correct", "It reads well."))


def test_a_judge_that_is_asked_again_does_not_use_its_tools_again():
    looked = []

    def look_up() -> str:
        looked.append(True)
        return "Lima"

    class Checker(Model):
        name = "checker"

        async def complete(self, request, on_text):
            if request.tools and request.messages[-1]["role"] == "user":
                return Reply(tool_calls=[ToolCall("look_up")])
            return Reply('{"verdict": "no"}' if request.schema else "The atlas says otherwise.")

    assert cascade(Agent("judge", model=Checker(), tools=[look_up])).output == "Lima"
    assert looked == [True]


def test_a_typed_answer_is_not_true_merely_by_being_there():
    class Check(BaseModel):
        done: bool

    assert rounds(Agent("judge", output_type=Check, model=Scripted({"done": False}, {"done": True}))) == 2


@pytest.mark.parametrize(
    "reply",
    [
        "Yes, I read it all, so my verdict is fail.",
        '{"1": "Not correct"}',
        '{"1": {"reason": "It says yes.", "verdict": "fail"}}',
        '<thinking>{"1": "pass"}?</thinking> fail',
        '{"1": "fail"}\nThat follows the format {"1": "pass"}.',
    ],
)
def test_a_requirement_is_not_met_by_a_stray_cue(reply):
    with pytest.raises(AssertionError, match=r"Is polite \(failed\)"):
        assert_requirements(says("a").run("q"), "Is polite", Scripted(reply, '{"1": "fail"}'))
