"""What a search found, in words, before it is put as a card, plain text or a picture."""

from typing import NamedTuple

from agentlab.lab.blame.search import Search
from agentlab.lab.blame.trials import Experiment, Finding
from agentlab.record.calls import Call
from agentlab.record.places import placed_calls
from agentlab.record.text import clip
from agentlab.views.words.wording import count

_MOST_NAMED = 6


class Contrast(NamedTuple):
    """A text in the run and in the proof, each under its caption."""

    wrong_caption: str
    wrong: str
    right_caption: str
    right: str


class Story:
    def __init__(self, search: Search, stopped: str | None) -> None:
        self._search, self.root = search, search.trials.result.record
        self.finding = search.finding or Finding()
        placed = list(placed_calls(self.root))
        self.names = {each.call: each.name for each in placed}  # as in the transcript
        self._items = {each.call: each.item for each in placed if each.item is not None}
        self.culprit = self.finding.culprit
        self.verdict = search.misfit or (
            self._verdict() if search.finding else f"The search did not finish. {stopped}"
        )
        self.remarks = [each.removesuffix(".") + "." for each in self._remarks()] if search.finding else []
        self.scripted = any(call.marks.scripted for call in self.names)

    def _verdict(self) -> str:
        if experiment := self.finding.experiment:
            return f"{self._who(experiment.point.call)} is to blame: the run came right when {_change(experiment)}."
        if self.finding.together:
            together = set(self.finding.together)
            listed = list(dict.fromkeys(name for call, name in self.names.items() if call in together))
            who = f"several calls of {listed[0]}" if len(listed) == 1 else _listing(listed)
            return f"No one call is to blame: the run came right when {who} changed together, and not one by one."
        if self._blocks():
            return "It cannot tell who is to blame: some trials were blocked, and none of the others helped."
        return "It cannot tell who is to blame: none of the changes that were tried helped."

    def _who(self, call: Call) -> str:
        name = self.names[call]
        if call in self._items:
            return f"{name}, on item {clip(repr(self._items[call]), 40)},"
        namesakes = [each for each, other in self.names.items() if other == name and each.has_row]
        if len(namesakes) > 1 and call.has_row:
            return f"{name}, in call {namesakes.index(call) + 1} of its {len(namesakes)},"
        return name

    def _blocks(self) -> list[str]:
        trials = (trial for each in self._search.trials.experiments for trial in each.trials)
        return [trial.blocked for trial in trials if trial.blocked]

    def _failed_requests(self) -> list[str]:
        """One for each trial that an outage or a wrong key kept from telling anything."""
        recorded, found = {call.error for call in self.names}, []
        for trial in (trial for each in self._search.trials.experiments for trial in each.trials):
            helped = {trial.changing.later.get(call) for call in trial.changing.change.helped}
            for call in () if trial.mended else trial.result.record.walk():
                unanswered = call.status == "failed" and call.exchanges and call.exchanges[-1].reply is None
                if unanswered and call.error not in recorded and (call in helped or not self.culprit):
                    who = "The helper" if call in helped else f"The model of {call.name}"
                    found.append(f"{who} failed: {clip(call.error or '', 300)}")
                    break
        return found

    def _remarks(self) -> list[str]:
        """How firm the verdict is, and what would help."""
        search, finding, found = self._search, self.finding, []
        if failures := self._failed_requests():
            found.append(
                f"{count(len(failures), 'trial')} met a failure that the run did not have. {failures[0]}"
            )
        if finding.experiment:
            if finding.may_be_luck:
                found.append("It came right so seldom that this may be luck. More tries= would tell.")
            if finding.unchecked:
                found.append(
                    f"An earlier call may be the cause, but its trial was blocked. {finding.unchecked}"
                )
            return found
        if blocks := self._blocks():
            found.append(f"{count(len(blocks), 'trial was', 'trials were')} blocked. {blocks[0]}")
        if finding.together:
            return found
        if search.trials.unscored:
            found.append(f"The run's output could not be scored: {clip(search.trials.unscored, 300)}")
        failed = (call for call in self.names if call.error and not any(each.error for each in call.children))
        if self.root.error and (call := next(failed, None)):
            found.append(f"The first failure is that of {self.names[call]}: {clip(call.error or '', 300)}")
        if search.helper is None:
            found.append("For a member that is wrong every time, give a stronger model as helper=.")
        return [
            *found,
            "For a tool or a function, give its true output in truth=.",
            "For a member that is seldom right, raise tries=.",
        ]

    def contrasts(self) -> list[Contrast]:
        """What the culprit said and should have said, and then the same for the whole run."""
        experiment, proof = self.finding.experiment, self.finding.proof
        if not (experiment and proof):
            return []
        call, request = experiment.point
        later = proof.changing.later.get(call, proof.result.record)
        does, done = _VERBS.get(call.kind, ("gave", "given"))
        wrong = "It failed" if call.error else f"It {does}"
        own = Contrast(wrong, _said(call, request), f"It should have {done}", _said(later, request))
        ending = "The run failed" if self.root.error else "The run gave"
        whole = Contrast(ending, _said(self.root), "The rerun gave", _said(proof.result.record))
        return [own] if (own.wrong, own.right) == (whole.wrong, whole.right) else [own, whole]

    def tried(self) -> list[tuple[str, str, str, int, int, int]]:
        """The id, name, change, tries, mended and blocked of each experiment, in the order of the run."""
        order = {call: at for at, call in enumerate(self.names)}
        made = [each for each in self._search.trials.experiments if each.trials]
        rows = []
        for each in sorted(made, key=lambda each: (order[each.point.call], each.point.request or 0)):
            call, request = each.point
            change = each.words + ("" if request is None else f" (request {request + 1})")
            rows.append((call.id, self.names[call], change, len(each.trials), each.mended, each.blocked))
        return rows


_VERBS = {"agent": ("said", "said"), "human": ("said", "said"), "decision": ("chose", "chosen")}


def _listing(names: list[str]) -> str:
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1:,} more"]
    return f"{', '.join(names[:-1])} and {names[-1]}"


def _change(experiment: Experiment) -> str:
    call = experiment.point.call
    if experiment.kind == "label":
        return f"it chose {clip(experiment.words.removeprefix('label '), 60)!r} instead"
    if experiment.kind == "truth":
        return "it gave the true value"
    if experiment.kind == "helper":
        return "the helper answered in its place"
    return "it ran again" if call.kind in ("tool", "function") else "it was asked again"


def _said(call: Call, request: int | None = None) -> str:
    """Its output or error. Of an agent's earlier request, the tools that it asked for."""
    if request is not None and request < len(call.exchanges) - 1:
        return call.exchanges[request].reply or ""
    return call.error or call.output or ("nobody" if call.kind == "decision" else "")
