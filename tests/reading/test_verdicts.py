import pytest
from helpers import says
from pydantic import BaseModel

from agentlab import Agent, DecisionError, Scripted, loop
from agentlab.reading.replies import UnreadableError
from agentlab.reading.verdicts import read_verdict
from agentlab.testing import assert_requirements

PASSES = [
    "Correct",
    "**Yes.**",
    "PASS",
    "APPROVED",
    "Approved with thanks",
    "Looks good!",
    "Looks good to me.",
    "LGTM",
    "Yes it is",
    "The answer is correct and has no flaws.",
    "The answer is correct, but wordy.",
    "This is the correct answer.",
    'The answer is "correct".',
    "Correct. The other options are wrong.",
    "Is it wrong? No errors appear, so it is correct.",
    "No mistakes found. Correct.",
    "Yes, though maybe add a title.",
    "At first it seems wrong, but 0.5 equals 1/2.\n\n**Verdict:** correct",
    "Correct: yes",
    "<verdict>pass</verdict>",
    '<think>no</think>{"verdict": "yes"}',
    "<thinking>It is wrong. Or is it?</thinking>\nCorrect",
    '{"reason": "Nothing is wrong, no.", "approved": true}',
    "是的。",
    "Oui.",
    "✅ Correct",
    "No differences found; the answer is correct.",
    "Yes, it has no errors.",
    "The candidate fails to mention the year, but the answer is correct.",
]
FAILS = [
    "**Incorrect.**",
    "Not correct.",
    "It isn't correct",
    "Not approved",
    "This cannot be approved until the title is fixed.",
    "It does not pass.",
    "No, the correct answer is 4.",
    "No, Lima is correct.",
    "No it is not",
    "Correct: no",
    "Correct? No.",
    "Incorrect: the correct answer is B",
    "Correct answer is B, so this is wrong",
    "The answer is wrong as the correct answer is B",
    "Yes, the two cities differ, so the answer is incorrect.",
    "Incorrect. 2 + 2 = 4, so 4 is correct.",
    "Incorrect. The first step is correct, but the sum is off.",
    "Correct. Wait, actually it is incorrect.",
    "True, it is well written. Final verdict: fail",
    'The candidate says "Yes, this is correct." It is wrong.',
    'It wrote {"correct": true} under its answer. My verdict: {"correct": false}',
    '{"answer": "yes", "correct": false}',
    "不正确。",
    "This is anything but correct.",
    "Ce n'est pas correct.",
    "Un-approved",
    "0 tests passed",
    "It looks correct at first glance, but it is not.",
    "Verdict (correct/incorrect): incorrect",
    "1. Is it relevant? Yes\n2. Is it accurate? No\n\nOverall: FAIL",
    "## Verdict\n\nIncorrect\n\n## Explanation\n\nLima is correct.",
]
UNREADABLE = [
    "",
    "Cut the second paragraph.",
    "Correct the title.",
    "Mention that the drug was approved in 2020.",
    "If nothing needs to change, reply with only APPROVED.",
    "Partially correct",
    "Yes and no.",
    "yes/no",
    "Maybe.",
    "Not sure.",
    "I am not sure whether it is correct.",
    "It would be correct if it named Lima.",
    "It will be approved once the title is fixed.",
    "Not wrong.",
    "No errors were looked for",
    "Yes, the answer is incorrect.",
    "Yes, the city given is wrong.",
    "Looks good, but fix the title.",
    "The first step is correct, but the sum is off.",
    "The answer is correct but the units are wrong.",
    '{"correct": true} {"correct": false}',
    '{"has_errors": true}',
    '{"reason": "It is correct", "correct": fal',
    "<think>It is correct",
    "Yes, there is an error in the answer.",
    "Yes, they differ.",
    "No, there is no error.",
    "Lima is correct; Quito is not.",
    "The answer is correct. However, it is not.",
    "The answer with no units is correct.",
    'The answer "No" is correct.',
    "The reference answer is yes",
    "No. Sorry, I meant yes.",
    "Passed 2 of 5 checks.",
    "Correct: 0/3",
    "True answer: Lima. Given answer: Quito.",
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
def test_a_judges_reply_is_read_by_its_conclusion(reply, verdict):
    assert meaning(reply) is verdict


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("Yes, the claim is false.", True),
        ("No, the sum is correct.", False),
        ("Not yet.", False),
        ("Not yet, keep going.", False),
        ("It is not finished.", False),
        ("The answer is no", False),
        ("No doubt about it: yes.", True),
        ("Yes, it has a title, but no ending, so no.", False),
        ('{"is_spam": false, "reason": "yes, a friend"}', False),
        ("Yes, the cities differ, so the answer is incorrect.", None),
        ("Not sure.", None),
        ("No idea.", None),
        ("The login failed.", None),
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
