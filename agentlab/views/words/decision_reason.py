"""Why a decision by scores went the way it did."""

from agentlab.record.calls import Call
from agentlab.record.routes import FOLLOW_UP, ranked_scores
from agentlab.views.words.wording import line


def reason(call: Call) -> str | None:
    """Plain text, or None where the decision has no scores or no threshold to hold them against."""
    scores, threshold = ranked_scores(call), call.marks.threshold
    if not scores or threshold is None:
        return None
    (best, score), *others = [(line(label, 30), score) for label, score in scores]
    digits = 3 if f"{score:.2f}" == f"{threshold:.2f}" else 2
    figure, bar = f"{score:.{digits}f}", f"the threshold of {threshold:.{digits}f}"
    if call.marks.by == FOLLOW_UP:
        words = f"It is a short follow-up, so it stays with {line(call.output or '', 30)}."
    elif score < threshold:
        words = f"No route reached {bar}: the best was {best} with {figure}."
        if call.output and not call.marks.handed_over:
            words += f" So it went to the catch-all, {line(call.output, 30)}."
    elif call.marks.handed_over:
        words = f"Both {best} ({figure}) and {others[0][0]} ({others[0][1]:.2f}) reached {bar}."
    elif call.output != scores[0][0]:
        words = f"It is most like the examples for nobody, with a score of {figure}."
    else:
        words = f"{best} scored {figure}, which reaches {bar}."
    words += " So the model was asked." * call.marks.handed_over
    return words + _evidence(
        call, scores[0][0] if score >= threshold and not call.marks.handed_over else None
    )


def _evidence(call: Call, winner: str | None) -> str:
    """The nearest example. Where a route won, only one of its own can be the reason."""
    nearest = call.marks.nearest
    if nearest is None:  # it went by descriptions alone
        return ""
    for text, label, _ in nearest:
        if winner in (None, label):
            which = "Nearest example" if text == nearest[0][0] else "Its nearest example"
            return f' {which}: "{line(text, 80)}" ({line(label, 30)}).'
    if winner is None:
        return ""
    return (
        " None of the nearest examples is its own."
        if nearest
        else " Its description is nearer than any example."
    )
