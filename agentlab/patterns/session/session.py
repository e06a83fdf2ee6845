"""Session: its turns, and the three ways to add one."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from agentlab.agents.decision import Decision
from agentlab.agents.prompts import Conversation, as_prompt, chat_in
from agentlab.core.authoring import current_call, fan_out, note
from agentlab.core.budget import Budget
from agentlab.core.checks import check_count, check_unique
from agentlab.core.errors import ModelError
from agentlab.core.quorum import quorum_error
from agentlab.core.result import RecordViews, Result, checked, derive
from agentlab.core.seam import lab, replay, views
from agentlab.core.settings import snapshot
from agentlab.core.step import NOT_GIVEN, Step, StepLike, as_step, as_steps, plan
from agentlab.core.structure import Structure
from agentlab.models.failures import is_overflow
from agentlab.patterns._check import Check
from agentlab.patterns._helpers import as_helper, holds
from agentlab.patterns._speakers import as_heard, find_name, label
from agentlab.patterns.session.history import as_pairs, read_history
from agentlab.patterns.session.policies import IgnoreMessage, OrchestrationAgent
from agentlab.patterns.session.turns import Round, Turn, joined, round_of, user_round
from agentlab.patterns.session.viewpoint import Viewpoint
from agentlab.reading.turns import is_abstention
from agentlab.record.calls import Call
from agentlab.record.secrets import redact
from agentlab.record.stamps import Stamp
from agentlab.record.text import clip
from agentlab.record.writer import write

if TYPE_CHECKING:
    from agentlab.core.step import Handle

_ROUNDS_FOR_CHOOSING = 8

_Dialogue = tuple[list[str], int, Any]  # its speakers, max_turns and until


class _Play(Step):
    """One turn, as a step."""

    kind = "pattern"

    def __init__(
        self, session: "Session", play: Callable[[str], Awaitable[Any]], dialogue: _Dialogue | None = None
    ) -> None:
        self.name, self.session, self.play, self.dialogue = session.name, session, play, dialogue

    def structure(self) -> Structure:
        if isinstance(self.session.policy, OrchestrationAgent):
            return Structure.choice(self.session._decision_(self.session.policy), self.session.agents)
        return Structure.parallel(*self.session.agents.values())

    async def execute(self, input: Any) -> Any:
        session, text = self.session, as_prompt(input)
        if not text.strip():
            raise ValueError("The message is empty, so there is nothing to answer.")
        if any(said.role != "user" for said in chat_in(input)):
            raise ValueError(
                "A turn is one message. Give those before it as Session(agents, history=messages)."
            )
        turn = current_call()
        write(turn.record, present=list(session.agents))
        write(turn.record, input=redact(text), input_data=None)  # as a resumed session must send it
        session._turns.append(Turn(turn, text, session._origin))
        session._stamp = replace(session._stamp, tags=turn.tags)
        try:
            return await self.play(text)
        finally:
            for listener in list(session._listeners):  # called once this call is closed, and outside it
                asyncio.get_running_loop().call_soon(listener, turn, context=contextvars.Context())


class _PlayAgain(Step):
    """A turn of the past. Each call plays it in a fork of its own, so that no history hears of it."""

    kind = "pattern"

    def __init__(self, before: "Session", dialogue: _Dialogue | None) -> None:
        self.name, self.before, self.dialogue = before.name, before, dialogue

    def _play(self) -> _Play:
        fork = self.before.fork()
        return fork._dialogue(*self.dialogue) if self.dialogue else _Play(fork, fork._broadcast)

    def structure(self) -> Structure:
        return self._play().structure()

    async def execute(self, input: Any) -> Any:
        return await self._play().execute(input)


def _dialogue_of(turn: Result) -> _Dialogue | None:
    """None for a broadcast. A loaded turn has only its record to tell."""
    played = getattr(turn, "_source_", (None,))[0]
    if isinstance(played, _Play):
        return played.dialogue
    calls = turn.record.ordered_children()
    if not calls or calls[0].kind == "decision" or calls[0].marks.batch is not None:
        return None
    if "stop_reason" in (turn.record.facts or {}):
        raise ValueError("This dialogue was ended by until=, which is code, and a saved session holds none.")
    return list(dict.fromkeys(call.name for call in calls)), len(calls), None


class Session(RecordViews):
    """A conversation among several agents. `broadcast`, `ask` and `converse` each add a turn.

    The transcript, graph, plots and `save` cover all turns. A turn that fails is recorded but stays out
    of the history.

    agents: the steps that take part, each with its own name. A function gets the list of message dicts.
    policy: who answers a broadcast: None (everybody), `IgnoreMessage()` or `OrchestrationAgent()`.
    history: the conversation to go on from: another session, its `.history`, what `agentlab.load` gives
        for a saved session, or a list of message dicts.
    window: send agents only this many of the user's latest messages, the new one included, with the
        replies to them. `.history` and the record keep all.
    name: its name on cards and in the graph.

    >>> session = Session([alice, bob], history=agentlab.load("talk.json"), window=20)
    >>> session.broadcast("Where were we?").replies
    """

    def __init__(
        self,
        agents: Iterable[StepLike],
        policy: IgnoreMessage | OrchestrationAgent | None = None,
        *,
        history: Any = None,
        window: int | None = None,
        name: str = "Session",
    ) -> None:
        steps = as_steps(agents, "The session's list of agents")
        check_unique("A session's agents", (step.name for step in steps))
        if not isinstance(policy, IgnoreMessage | OrchestrationAgent | None):
            raise TypeError(f"policy must be None, IgnoreMessage() or OrchestrationAgent(), not {policy!r}.")
        self.agents = {step.name: step for step in steps}
        if isinstance(policy, OrchestrationAgent):
            policy._chooser_.check_labels(self.agents)
        self.policy, self.window, self.name = policy, window, name
        self._origin = object()
        self._stamp = Stamp(
            parent=history.id if isinstance(history, RecordViews) else None, tags=snapshot().tags
        )
        self._listeners: list[Callable[[Result], object]] = []
        self._viewpoints: dict[str, Viewpoint] = {}
        self._turns: list[Turn] = []
        if isinstance(history, Session):
            self._turns = [turn for turn in history._turns if turn.record.status != "running"]
        elif history is not None:
            self._turns = read_history(history, name, self.agents)

    def __repr__(self) -> str:
        return f"<Session of {', '.join(map(label, self.agents))}: {len(self._turns)} turns>"

    # IPython would take this class's __repr__ before an inherited _repr_pretty_.
    _repr_pretty_ = RecordViews._repr_pretty_

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_stamp": Stamp(), **state})  # released pickles have none

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_listeners": []}

    @property
    def window(self) -> int | None:
        """How many of the user's latest messages agents are sent, or None for all. It may be changed."""
        return self._window

    @window.setter
    def window(self, window: int | None) -> None:
        if window is not None:
            check_count("window", window)
        self._window = window

    @property
    def history(self) -> list[tuple[str | None, str]]:
        """All that was said, as (speaker, text). The user's speaker is None."""
        return [pair for turn in self._turns if turn.counts for pair in as_pairs(turn)]

    @property
    def turns(self) -> list[Result]:
        """The result of every turn in order, also of those that failed or are under way."""
        return [turn.result for turn in self._turns]

    @property
    def record(self) -> Call:  # type: ignore[override]
        """All turns as one tree of calls."""
        root = joined(self.name, self._turns[:]) if self._turns else plan(_Play(self, self._broadcast))
        write(root, stamp=self._stamp)
        return root

    @property
    def id(self) -> str:
        """What tells it from all others in `agentlab.runs`. A fork has its own, and this one as its `parent`."""
        return self._stamp.id

    @property
    def began(self) -> float:  # type: ignore[override]
        """The Unix time of the first turn."""
        return self._turns[0].result.started_at.timestamp() if self._turns else 0.0

    def fork(self, turn: int | None = None) -> "Session":
        """An independent session with the same agents, policy and window, and the beginning of the history.

        turn: how many turns to keep; by default all. Failed turns are not counted.

        >>> session.fork(2).broadcast("And if we went by train?")
        """
        fork = Session(self.agents.values(), self.policy, history=self, window=self.window, name=self.name)
        if turn is not None:
            check_count("turn", turn, least=0)
            ends = [0, *(number for number, each in enumerate(fork._turns, 1) if each.counts)]
            if turn >= len(ends):
                raise ValueError(f"turn is {turn}, but the history has only {len(ends) - 1} turns.")
            del fork._turns[ends[turn] :]
        return fork

    def replace(self, name: str, step: "StepLike | None" = None, **changes: Any) -> "Session":
        """A fork in which each step of that name is another, or has other settings.

        name, step, changes: as for `Step.replace`. The session's own name stands for its `OrchestrationAgent`.

        >>> session.replace("Alice", instructions="Be brief.").broadcast("Will it rain?")
        """
        agents, policy = list(self.agents.values()), self.policy
        decider = [self.name] if isinstance(policy, OrchestrationAgent) else []
        if isinstance(policy, OrchestrationAgent) and name in decider and step is None:
            policy = policy._changed_(changes)
        else:
            agents = replay.replace_in(agents, name, step, changes, decider)
        return Session(agents, policy, history=self, window=self.window, name=self.name)

    def broadcast(self, text: Any, *, raises: bool = True, budget: Budget | None = None) -> Result:
        """Say something to all. `.output` and `.responder` are the first answerer's, `.replies` everybody's.

        text: the message, which may hold files.
        raises: if false, a failure gives a `Result` whose `.ok` is false.
        budget: a cap on what this turn may spend.

        >>> session.broadcast("Will it rain?").replies
        """
        return _Play(self, self._broadcast).run(text, raises=raises, budget=budget)

    async def abroadcast(self, text: Any, *, raises: bool = True, budget: Budget | None = None) -> Result:
        """`broadcast` for async code.

        text, raises, budget: as for `broadcast`.

        >>> await session.abroadcast("Will it rain?")
        """
        return await _Play(self, self._broadcast).arun(text, raises=raises, budget=budget)

    def start(self, text: Any, *, budget: Budget | None = None) -> "Handle":
        """`broadcast` in the background. The handle has `result()`, `cancel()` and `done()`.

        text, budget: as for `broadcast`.

        >>> session.start("Will it rain?").result()
        """
        return _Play(self, self._broadcast).start(text, budget=budget)

    def ask(self, name: Any, text: Any, *, raises: bool = True, budget: Budget | None = None) -> Result:
        """Address one agent, whatever the policy. The others hear it.

        name: the agent, or its name.
        text, raises, budget: as for `broadcast`.

        >>> session.ask("Alice", "Are you sure?").output
        """
        return self._dialogue([name], 1).run(text, raises=raises, budget=budget)

    async def aask(
        self, name: Any, text: Any, *, raises: bool = True, budget: Budget | None = None
    ) -> Result:
        """`ask` for async code.

        name, text, raises, budget: as for `ask`.

        >>> await session.aask("Alice", "Are you sure?")
        """
        return await self._dialogue([name], 1).arun(text, raises=raises, budget=budget)

    def converse(
        self,
        a: Any,
        b: Any,
        opening: Any,
        max_turns: int = 4,
        *,
        until: "StepLike | None" = None,
        raises: bool = True,
        budget: Budget | None = None,
    ) -> Result:
        """`a` answers the opening, `b` answers `a`, and so on. The last reply is the output.

        a, b: two agents, or their names.
        opening: the user's message.
        max_turns: the most replies.
        until: a function of a reply, or a step that says yes or no to it, which ends the dialogue at that
            reply. `result.stop_reason` is then "finished", and otherwise "max_iterations".
        raises, budget: as for `broadcast`.

        >>> session.converse("Buyer", "Seller", "Agree on a price.", 10, until=lambda reply: "DEAL" in reply)
        """
        return self._dialogue([a, b], max_turns, until).run(opening, raises=raises, budget=budget)

    async def aconverse(
        self,
        a: Any,
        b: Any,
        opening: Any,
        max_turns: int = 4,
        *,
        until: "StepLike | None" = None,
        raises: bool = True,
        budget: Budget | None = None,
    ) -> Result:
        """`converse` for async code.

        a, b, opening, max_turns, until, raises, budget: as for `converse`.

        >>> await session.aconverse("Buyer", "Seller", "Agree on a price.")
        """
        return await self._dialogue([a, b], max_turns, until).arun(opening, raises=raises, budget=budget)

    def blame(
        self,
        turn: Result,
        expected: Any = NOT_GIVEN,
        *,
        score: Any = "exact",
        truth: Mapping[str, Any] | None = None,
        helper: Any = None,
        tries: int = 5,
        budget: Budget | None = None,
    ) -> "lab.Blame":
        """Find the call at which one turn went wrong. The turns before it stand, and the session is untouched.

        turn: what `broadcast`, `ask` or `converse` gave, or one of `.turns`.
        expected, score, truth, helper, tries, budget: as for a step's `blame`.

        >>> session.blame(session.turns[-1], expected="Tuesday").agent
        """
        step, message = self._again(turn)
        return lab.inquire_run(step, turn, expected, score, truth, helper, tries, budget, message).run()

    async def ablame(
        self,
        turn: Result,
        expected: Any = NOT_GIVEN,
        *,
        score: Any = "exact",
        truth: Mapping[str, Any] | None = None,
        helper: Any = None,
        tries: int = 5,
        budget: Budget | None = None,
    ) -> "lab.Blame":
        """`blame` for async code.

        turn, expected, score, truth, helper, tries, budget: as for `blame`.

        >>> await session.ablame(session.turns[-1], expected="Tuesday")
        """
        step, message = self._again(turn)
        return await lab.inquire_run(
            step, turn, expected, score, truth, helper, tries, budget, message
        ).arun()

    def _again(self, turn: Result) -> tuple[Step, str]:
        """The step that plays the turn after the history that it had, and the user's message."""
        if not isinstance(turn, Result):
            raise TypeError(
                f"blame() takes one turn, such as session.turns[-1], not a {type(turn).__name__}."
            )
        found = [at for at, own in enumerate(self._turns) if own.record is turn.record] or [
            at  # `session.call("2")` is a copy
            for at, own in enumerate(self._turns)
            if (turn.record.id, turn.record.input, turn.seconds)
            == (str(at + 1), own.record.input, own.result.seconds)
        ]
        if not found:
            raise ValueError("That is not a turn of this session. Give one of session.turns.")
        own, before = self._turns[found[0]], self.fork()
        if any(call.origin == "given" for call in own.record.children):
            raise ValueError("That turn came as text in history=, so it has no calls to blame.")
        before._turns = self._turns[: found[0]]
        return _PlayAgain(before, _dialogue_of(own.result)), own.message

    def on_turn(self, listener: Callable[[Result], object]) -> Callable[[], None]:
        """Be told when a turn has ended, however it ended. Gives a function that stops the telling.

        listener: gets the turn's `Result`. It runs on agentlab's event loop, so it must not block.

        >>> stop = session.on_turn(lambda turn: print(turn.responder))
        """
        self._listeners.append(listener)

        def stop() -> None:
            self._listeners = [each for each in self._listeners if each is not listener]

        return stop

    def chat(self) -> Any:
        """A widget with a text box, which shows who answered each message and who ignored it.

        >>> session.chat()
        """
        return views.chat(self)

    def _remembered(self) -> list[list[Round]]:
        """The earlier turns that are inside the window."""
        latest = (turn.rounds for turn in reversed(self._turns) if turn.counts)
        return list(islice(latest, self.window and self.window - 1))[::-1]

    def _view(self, name: str, turns: list[list[Round]]) -> Conversation:
        return self._viewpoints.setdefault(name, Viewpoint(name)).of(turns)

    def _decision_(self, policy: OrchestrationAgent) -> Decision:
        async def choose(text: str) -> str | None:
            choices = {name: _role(agent) for name, agent in self.agents.items()}
            rounds = [each for turn in self._remembered()[-_ROUNDS_FOR_CHOOSING:] for each in turn]
            recent = [said for each in rounds[-_ROUNDS_FOR_CHOOSING:] for said in each]
            lines = "\n".join(f"{label(said.speaker or 'User')}: {clip(said.text, 300)}" for said in recent)
            rules = f"The conversation before this message:\n{lines}\n\n" if recent else ""
            earlier = [said.text for said in recent if said.speaker is None]
            last = recent[-1] if recent else None
            latest = (last.speaker, last.text) if last and last.speaker in choices else None
            return await policy._chooser_.pick(text, choices, rules=rules, earlier=earlier, latest=latest)

        return Decision(self.name, self, self.agents, choose)

    async def _broadcast(self, text: str) -> Any:
        names, decisions = list(self.agents), []
        if isinstance(self.policy, OrchestrationAgent):
            decisions = [await self._decision_(self.policy).arun(text)]
            names = [name for name in names if name == decisions[0].output]
        turns = [*self._remembered(), [user_round(text)]]
        may_abstain = isinstance(self.policy, IgnoreMessage)
        jobs = []
        for name in names:
            heard = self._view(name, turns)
            heard.may_abstain = may_abstain
            jobs.append((self.agents[name], derive(heard, *decisions)))

        def mark_silence(result: Result) -> bool:
            abstains = may_abstain and is_abstention(result.output, label(result.name))
            if result.ok and (abstains or not as_heard(result.record).strip()):
                for call in (result.record, *result.record.producers):
                    if call.id.startswith(result.record.id):
                        write(call, status="ignored")
            return False

        results = await fan_out(jobs, until=mark_silence)
        answers = [result for result in results if result.record.status == "ok"]
        failures = [(result.name, result.error) for result in results if not result.ok]
        remedies = [self._explain_overflow(result, len(turns)) for result in results]
        note(
            responder=answers[0].name if answers else None,
            replies={each.name: each.output for each in answers},
        )
        if failures and not answers:
            remedy = next(filter(None, remedies), "Mend these failures and send it again.")
            raise quorum_error(f"{self.name}: nobody answered.", failures, remedy)
        return answers[0] if answers else None

    def _explain_overflow(self, reply: Result, turns: int) -> str | None:
        """The remedy if the history was too long for this agent. Its row gets it too, as others may answer."""
        if turns == 1 or reply.ok or not is_overflow(reply.error):
            return None
        remedy = (
            f"The {turns:,} turns that were sent do not fit. Send fewer with Session(agents, history=session, "
            f"window={min(turns // 2, 20)}), or set session.window."
        )
        write(reply.record, error=f"{reply.record.error} {remedy}")
        return remedy

    def _name_of(self, who: Any) -> str:
        wanted = who if isinstance(who, str) else as_step(who).name
        name = find_name(wanted, list(self.agents))
        if name is None:
            names = ", ".join(map(label, self.agents))
            raise ValueError(f"There is no agent {wanted!r} in this session. Its agents are: {names}.")
        return name

    def _dialogue(self, speakers: list[Any], max_turns: int, until: Any = None) -> _Play:
        names = [self._name_of(speaker) for speaker in speakers]
        check_unique("The two speakers", names)
        check_count("max_turns", max_turns)
        until = None if until is None else as_helper(until, "until")

        async def ends(reply: Result) -> bool:
            if isinstance(until, Step):  # as a decision, so that its row is not taken for a speaker's
                return bool(
                    (await Check("until", until, until, ("end", "go on"), {}).arun(reply)).output == "end"
                )
            return await holds(until, reply)

        async def play(text: str) -> Any:
            turns = [*self._remembered(), [user_round(text)]]
            replies: list[Result] = []
            finished = False
            while not finished and len(replies) < max_turns:
                name = names[len(replies) % len(names)]
                reply = await self.agents[name].arun(
                    derive(self._view(name, turns), *replies[-1:]), raises=False
                )
                if remedy := self._explain_overflow(reply, len(turns)):
                    raise ModelError(f"{reply.error} {remedy}", http_status=reply.error.http_status)
                replies.append(checked(reply))
                turns[-1].append(round_of([reply.record]))
                finished = until is not None and await ends(reply)
            note(responder=replies[-1].name, replies={reply.name: reply.output for reply in replies})
            if until is not None:
                note(stop_reason="finished" if finished else "max_iterations")
            return replies[-1]

        return _Play(self, play, (names, max_turns, until))


def _role(agent: Step) -> str:
    parts = (agent.description, getattr(agent, "instructions", None))
    return " ".join(dict.fromkeys(part for part in parts if part and isinstance(part, str)))
