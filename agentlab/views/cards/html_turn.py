"""A session's turns as a conversation in HTML: who answered, who stayed silent and who failed."""

from agentlab.record.calls import FAILURES, Call
from agentlab.record.secrets import redact
from agentlab.views.cards.html_files import file_list
from agentlab.views.cards.markup import box, brief, chips, dim, div, esc, fitting, mark
from agentlab.views.cards.prose import markdown
from agentlab.views.cards.summary import all_tags, error_text, handled_failures, speakers, turn_ending
from agentlab.views.words.wording import clock, count, decider, shorten, shown_output


def conversation(turns: list[Call], length: int, room: int, ended: dict[Call, str] | None = None) -> str:
    """The latest turns that fit into `room` bytes. `ended` keeps their HTML from one time to the next."""
    kept = {} if ended is None else ended

    def html(turn: Call) -> str:
        running = turn.status == "running"  # read first, as the turn may end meanwhile
        made = kept.get(turn) or _turn(turn, length, room // 2)
        return made if running else kept.setdefault(turn, made)

    shown = fitting(map(html, reversed(turns)), room)[::-1]
    if len(shown) < len(turns):
        shown.insert(
            0, div(dim(f"… {count(len(turns) - len(shown), 'earlier turn')}, in <code>.transcript</code>"))
        )
    return "\n".join(shown)


def _turn(turn: Call, length: int, room: int) -> str:
    members = speakers(turn)
    heard = [call for call in members if call.status != "ignored"]
    said = fitting((_said(call, length) for call in heard), room)
    notes = [_choice(call) for call in turn.children if call.kind == "decision" and call.status == "ok"]
    if len(said) < len(heard):
        notes.append(f"… and {len(heard) - len(said):,} more")
    if silent := [call.name for call in members if call.status == "ignored"]:
        notes.append(f"{mark('ignored')} ignored by {brief(', '.join(silent), 300)}")
    answers = sum(call.status == "ok" for call in members)
    if answers > 1 and silent:
        notes.append(f"{answers} answered")
    if ending := turn_ending(turn):
        notes.append(ending)
    elif turn.status == "ok" and not answers:
        notes.append("nobody answered")
    unexplained = turn.status in FAILURES and not any(call.error for call in members)
    return div(
        turn.input
        and div(
            "<b>You:</b>",
            f'<span dir="auto" class="al-error">{esc(shorten(turn.input, length // 4))}</span>',
            kind="user",
        ),
        file_list(turn.files),
        *said,
        box("failed", div(esc(shorten(error_text(turn), 1000)), kind="error")) if unexplained else "",
        div(dim(*notes)),
        kind="turn",
    )


def _choice(decision: Call) -> str:
    by = decider(decision)
    return f"chosen{f' by {brief(by)}' if by else ''}: {brief(shown_output(decision), 200)}"


def _said(call: Call, length: int) -> str:
    figures = dim("" if call.status == "ok" else call.status, "" if call.frame else clock(call.seconds))
    if call.status == "ok":
        body = markdown(call.output or "", length)
    elif call.status == "running":
        frames = [frame for each in call.walk() if (frame := each.frame)]
        body = div(esc(redact(frames[-1].streamed if frames else "")[-length:]), kind="error")
    else:
        body = div(brief(call.error or "", 500), kind="error")
    return box(
        call.status,
        div(mark(call.status), f"<b>{brief(call.name)}</b>", figures, chips(all_tags(call))),
        *(
            div(mark(each.status), dim(brief(each.name), brief(each.error, 200)))
            for each in handled_failures(call)
        ),
        body,
    )
