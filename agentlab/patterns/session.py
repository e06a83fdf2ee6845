"""Session: several agents in one conversation, and the policies that say who answers."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from agentlab.agents.decision import Chooser, Decision
from agentlab.agents.prompts import Conversation, as_prompt, conversation
from agentlab.agents.reader import is_abstention
from agentlab.core.authoring import current_call, fan_out, note
from agentlab.core.checks import check_count, check_unique
from agentlab.core.quorum import quorum_error
from agentlab.core.result import Recorded, Result, derive
from agentlab.core.seam import views
from agentlab.core.step import Step, StepLike, as_step, as_steps, plan
from agentlab.core.structure import Structure
from agentlab.record.calls import Call
from agentlab.record.joining import join_runs
from agentlab.record.text import clip

# One round of the conversation: what was said at the same time, as (speaker or None for the user, text).
Round = list[tuple[str | None, str]]

_ROUNDS_FOR_CHOOSING = 8


class IgnoreMessage:
    """A session policy: all agents are asked at once, and each may reply IGNORE_MESSAGE to stay silent.

    An agent's `ignore_trigger_prompt` tells it when. One that has none always answers.
    """

    def __repr__(self) -> str:
        return "IgnoreMessage()"


class OrchestrationAgent:
    """A session policy: a model reads every agent's name and instructions and picks one, or nobody."""

    def __init__(self, model: Any = None, **model_options: Any) -> None:
        self._chooser = Chooser(model, model_options)

    def __repr__(self) -> str:
        return "OrchestrationAgent()"


class _Turn(Step):
    kind = "pattern"

    def __init__(self, session: "Session", play: Callable[[str], Awaitable[Any]]) -> None:
        self.name, self.session, self.play = session.name, session, play

    def structure(self) -> Structure:
        if isinstance(self.session.policy, OrchestrationAgent):
            return Structure.choice(self.session._decision(self.session.policy), self.session.agents)
        return Structure.parallel(*self.session.agents.values())

    async def execute(self, input: Any) -> Any:
        text = as_prompt(input)
        if not text.strip():
            raise ValueError("The message is empty, so there is nothing to answer.")
        turn = current_call()
        turn.record.marks.present = list(self.session.agents)
        self.session._turns.append(turn)
        return await self.play(text)


class Session(Recorded):
    """A conversation among several agents. `broadcast`, `ask` and `converse` each add a turn.

    policy: None (everybody answers), `IgnoreMessage()` or `OrchestrationAgent()`.
    A function can take part: it gets the list of message dicts. The transcript, graph, plots and
    `save` cover all turns. A turn that fails is recorded but stays out of the history.
    """

    def __init__(
        self,
        agents: Iterable[StepLike],
        policy: IgnoreMessage | OrchestrationAgent | None = None,
        *,
        name: str = "Session",
    ) -> None:
        steps = as_steps(agents, "The session's list of agents")
        check_unique("A session's agents", (step.name for step in steps))
        if not isinstance(policy, IgnoreMessage | OrchestrationAgent | None):
            raise TypeError(f"policy must be None, IgnoreMessage() or OrchestrationAgent(), not {policy!r}.")
        self.agents = {step.name: step for step in steps}
        self.policy, self.name = policy, name
        self._rounds: list[Round] = []
        self._turns: list[Result] = []

    def __repr__(self) -> str:
        return f"<Session of {', '.join(self.agents)}: {len(self._turns)} turns>"

    # IPython would take this class's __repr__ before an inherited _repr_pretty_.
    _repr_pretty_ = Recorded._repr_pretty_

    @property
    def history(self) -> list[tuple[str | None, str]]:
        """All that was said, as (speaker, text). The user's speaker is None."""
        return [said for each in self._rounds for said in each]

    @property
    def record(self) -> Call:  # type: ignore[override]
        """All turns as one tree of calls."""
        return join_runs(self.name, self._turns) if self._turns else plan(_Turn(self, self._broadcast))

    @property
    def began(self) -> float:  # type: ignore[override]
        """The Unix time of the first turn."""
        return self._turns[0].started_at.timestamp() if self._turns else 0.0

    def broadcast(self, text: Any, *, raises: bool = True) -> Result:
        """Say something to all. `.output` and `.responder` are the first answerer's, `.replies` everybody's."""
        return _Turn(self, self._broadcast).run(text, raises=raises)

    async def abroadcast(self, text: Any, *, raises: bool = True) -> Result:
        """`broadcast` for async code."""
        return await _Turn(self, self._broadcast).arun(text, raises=raises)

    def ask(self, name: Any, text: Any, *, raises: bool = True) -> Result:
        """Address one agent, whatever the policy. The others hear it."""
        return self._dialogue([name], 1).run(text, raises=raises)

    async def aask(self, name: Any, text: Any, *, raises: bool = True) -> Result:
        """`ask` for async code."""
        return await self._dialogue([name], 1).arun(text, raises=raises)

    def converse(self, a: Any, b: Any, opening: Any, max_turns: int = 4, *, raises: bool = True) -> Result:
        """`a` answers the opening, `b` answers `a`, and so on for `max_turns` replies. The last is the output."""
        return self._dialogue([a, b], max_turns).run(opening, raises=raises)

    async def aconverse(
        self, a: Any, b: Any, opening: Any, max_turns: int = 4, *, raises: bool = True
    ) -> Result:
        """`converse` for async code."""
        return await self._dialogue([a, b], max_turns).arun(opening, raises=raises)

    def chat(self) -> Any:
        """A widget with a text box, which shows who answered each message and who ignored it."""
        return views.chat(self)

    def _start_broadcast(self, text: str) -> Any:
        return _Turn(self, self._broadcast).start(text)

    def _view(self, name: str, new: list[Round], *, may_abstain: bool = False) -> Conversation:
        # Its own reply comes first in a round, since it had not heard the others' when it spoke.
        said = [
            turn for each in (*self._rounds, *new) for turn in sorted(each, key=lambda turn: turn[0] != name)
        ]
        messages = conversation((text, speaker, speaker == name) for speaker, text in said)
        messages.may_abstain = may_abstain
        messages.user_turns = [text for speaker, text in said if speaker is None]
        return messages

    def _decision(self, policy: OrchestrationAgent) -> Decision:
        async def choose(text: str) -> str | None:
            choices = {name: _role(agent) for name, agent in self.agents.items()}
            recent = [turn for each in self._rounds[-_ROUNDS_FOR_CHOOSING:] for turn in each]
            lines = "\n".join(f"{speaker or 'User'}: {clip(said, 300)}" for speaker, said in recent)
            rules = f"The conversation before this message:\n{lines}\n\n" if recent else ""
            earlier = [said for speaker, said in recent if speaker is None]
            return await policy._chooser.pick(text, choices, rules=rules, earlier=earlier)

        return Decision(self.name, self, self.agents, choose)

    async def _broadcast(self, text: str) -> Any:
        opening: list[Round] = [[(None, text)]]
        names, decisions = list(self.agents), []
        if isinstance(self.policy, OrchestrationAgent):
            decisions = [await self._decision(self.policy).arun(text)]
            names = [name for name in names if name == decisions[0].output]
        may_abstain = isinstance(self.policy, IgnoreMessage)
        heard = [derive(self._view(name, opening, may_abstain=may_abstain), *decisions) for name in names]

        def mark_silence(result: Result) -> bool:
            if result.ok and (not str(result).strip() or (may_abstain and is_abstention(result.output))):
                for call in (result.record, *result.record.producers):
                    if call.id.startswith(result.record.id):
                        call.status = "ignored"
            return False

        results = await fan_out(
            zip(map(self.agents.__getitem__, names), heard, strict=True), until=mark_silence
        )
        answers = [result for result in results if result.record.status == "ok"]
        failures = [(result.name, result.error) for result in results if not result.ok]
        note(
            responder=answers[0].name if answers else None,
            replies={each.name: each.output for each in answers},
        )
        if failures and not answers:
            raise quorum_error(
                f"{self.name}: nobody answered.", failures, "Mend these failures and send it again."
            )
        self._rounds += [*opening, [(answer.name, str(answer)) for answer in answers]]
        return answers[0] if answers else None

    def _name_of(self, who: Any) -> str:
        name = who if isinstance(who, str) else as_step(who).name
        if name not in self.agents:
            raise ValueError(
                f"There is no agent {name!r} in this session. Its agents are: {', '.join(self.agents)}."
            )
        return name

    def _dialogue(self, speakers: list[Any], turns: int) -> _Turn:
        names = [self._name_of(speaker) for speaker in speakers]
        check_unique("The two speakers", names)
        check_count("max_turns", turns)

        async def play(text: str) -> Any:
            new: list[Round] = [[(None, text)]]
            replies: list[Result] = []
            for turn in range(turns):
                name = names[turn % len(names)]
                replies.append(await self.agents[name].arun(derive(self._view(name, new), *replies[-1:])))
                new.append([(name, str(replies[-1]))] if str(replies[-1]).strip() else [])
            note(responder=replies[-1].name, replies={reply.name: reply.output for reply in replies})
            self._rounds += new
            return replies[-1]

        return _Turn(self, play)


def _role(agent: Step) -> str:
    parts = (agent.description, getattr(agent, "instructions", None))
    return " ".join(dict.fromkeys(filter(None, parts)))
