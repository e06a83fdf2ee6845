"""Agent: instructions and a model, with tools and handoffs if it has any."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from agentlab.agents import matching
from agentlab.agents.prompts import (
    IGNORE_MESSAGE,
    Briefing,
    Conversation,
    as_content,
    as_messages,
    as_prompt,
    briefing,
    from_content,
)
from agentlab.agents.reader import UnreadableError, is_abstention, with_complaint
from agentlab.agents.structured import OutputType
from agentlab.agents.tools.toolbox import Toolbox, as_tool, tool_messages
from agentlab.core.authoring import note, offer
from agentlab.core.checks import check_amount, check_count, check_unique
from agentlab.core.errors import LimitError, ModelError
from agentlab.core.frame import current_frame
from agentlab.core.member import TimedGroup, run_members
from agentlab.core.result import Result, checked, derive
from agentlab.core.settings import check_model
from agentlab.core.step import Step, StepLike, as_step
from agentlab.core.structure import Structure
from agentlab.models.base import Message, Request
from agentlab.models.client import ask
from agentlab.record.calls import Call
from agentlab.record.files import with_files
from agentlab.record.secrets import redact, remember_secrets
from agentlab.record.text import clip


class Agent(Step):
    """A model with instructions: `Agent("critic", "Find the weakest claim.").run(text)`.

    model: a litellm name such as "openai/gpt-4o-mini", "local/<id or folder>", an `Endpoint` or a
        `Scripted`. Without one: `configure(model=...)`, else AGENTLAB_MODEL, else the local default.
    description: what routers and managers are told about it, in place of its instructions.
    tools: typed Python functions, or steps, that the model may call.
    handoffs: agents to which the model may pass the conversation. Assign to it later to make a cycle.
    output_type: a pydantic model; the output is then a validated instance.
    ignore_trigger_prompt: when to stay silent in a `Session` under `IgnoreMessage()`.
    timeout: seconds for one call, with its tools and retries.
    max_turns: the cap on rounds of tool calls in one call, and on handoffs.
    Further keywords, such as `temperature` or `api_base`, go to the model.
    """

    def __init__(
        self,
        name: str,
        instructions: str = "",
        *,
        model: Any = None,
        description: str | None = None,
        tools: Iterable[Any] = (),
        handoffs: Iterable[StepLike] = (),
        output_type: Any = None,
        ignore_trigger_prompt: str | None = None,
        timeout: float | None = None,
        max_turns: int = 10,
        **model_options: Any,
    ) -> None:
        super().__init__(name=name, description=description)
        if not isinstance(instructions, str):
            raise TypeError(f"The instructions of {name} must be text. A model goes in model=.")
        check_model(model)
        check_amount("timeout", timeout)
        check_count("max_turns", max_turns)
        remember_secrets(model_options)
        self.instructions = instructions
        self.model = model
        self.model_options = model_options
        self.tools = [as_tool(tool) for tool in tools]
        self.handoffs: list[Any] = list(handoffs)
        self.output_type = output_type
        self.ignore_trigger_prompt = ignore_trigger_prompt
        self.timeout = timeout
        self.max_turns = max_turns
        self._output = None if output_type is None else OutputType(output_type)
        self._targets()

    @property
    def kind(self) -> str:  # type: ignore[override]
        # A turn that can time out, or be followed by another agent's, is a call inside a group.
        return "group" if self.handoffs or self.timeout else "agent"

    def description_for_models(self) -> str:
        return self.description or self.instructions

    def _targets(self) -> list[Step]:
        targets = [as_step(target) for target in self.handoffs]
        check_unique("Handoffs", (target.name for target in targets))
        return targets

    def describe_plan(self, call: Call) -> None:
        if call.has_row:
            call.model = getattr(self.model, "name", self.model)
            if getattr(self.model, "scripted", False):
                call.marks.scripted = True

    def structure(self) -> Structure | None:
        if self.kind == "agent":
            return _Turn(self).structure()
        team: list[Step] = [self]
        links = []
        for position, member in enumerate(team):
            for target in member._targets() if isinstance(member, Agent) else ():
                if target not in team:
                    team.append(target)
                links.append((position, team.index(target)))
        turns = [_Turn(member) if isinstance(member, Agent) else member for member in team]
        return Structure(turns, links=links, last=range(len(team)))

    async def execute(self, input: Any) -> Any:
        if self.kind == "agent":
            return await self._answer(input)
        speaker, turn, names = self, await self._take_turn(input), [self.name]
        while isinstance(handoff := turn.output, _Handoff):
            target = handoff.target
            names.append(target.name)
            if len(names) > self.max_turns + 1:
                raise LimitError(
                    f"No agent answered within {self.max_turns} handoffs: {clip(' -> '.join(names), 200)}. "
                    "Make the instructions say who answers what, or raise max_turns."
                )
            input = _with_findings(input, speaker.name, handoff.findings)
            if isinstance(target, Agent):
                speaker, turn = target, await target._take_turn(derive(input, turn))
            else:
                turn = await target.arun(derive(input, turn))
        if self.handoffs:
            note(responder=names[-1])
        return turn

    async def _take_turn(self, input: Any) -> Result:
        if self.timeout is None:
            return await _Turn(self).arun(input)
        group = TimedGroup(self.timeout)
        (turn,) = await run_members([(_Turn(self), input)], timeout=self.timeout, group=group)
        return checked(turn)

    async def _answer(self, input: Any) -> Any:
        may_abstain = isinstance(input, Conversation) and input.may_abstain and self.ignore_trigger_prompt
        system = [
            self.instructions,
            self._silence_rule() if may_abstain else None,
            self._output and self._output.rules,
        ]
        messages = as_messages(system, input)  # type: ignore[arg-type]
        prompt = from_content(messages[-1]["content"])
        if not prompt.strip():
            raise ValueError(f"{self.name} was given an empty input ({input!r}), so there is nothing to ask.")
        if prompt is not input and not isinstance(input, Conversation):
            current_frame().call.show_input_as(redact(prompt))
        if may_abstain and self.model is None:
            *earlier, latest = input.user_turns
            concerned = await matching.concerns(latest, self.description_for_models(), earlier=earlier)
            if concerned is False:
                return IGNORE_MESSAGE
            if concerned:  # settled, and the rule would only confuse a small model
                messages = as_messages(system[::2], input)  # type: ignore[arg-type]
        return await self._converse(messages, may_abstain=bool(may_abstain))

    def _silence_rule(self) -> str:
        trigger = self.ignore_trigger_prompt or ""
        return (
            trigger
            if IGNORE_MESSAGE in trigger
            else f"{trigger}\nTo stay silent, reply with only {IGNORE_MESSAGE}."
        )

    async def _converse(self, messages: list[Message], *, may_abstain: bool) -> Any:
        toolbox = Toolbox(self.tools, self._targets()) if self.tools or self.handoffs else _NO_TOOLS
        if toolbox.handoffs:
            offer({target.name: target for target in toolbox.handoffs.values()})
        # A constrained reply could be neither a tool call nor an abstention.
        schema = self._output.schema if self._output and not (toolbox.declarations or may_abstain) else None
        findings: list[str] = []
        turns, asked_again = 0, False
        while True:
            reply = await ask(self.model, Request(messages, self.model_options, toolbox.declarations, schema))
            if reply.tool_calls:
                turns += 1
                calls = [call for call in reply.tool_calls if call.name not in toolbox.handoffs]
                targets = [
                    toolbox.handoffs[call.name] for call in reply.tool_calls if call.name in toolbox.handoffs
                ]
                if turns >= self.max_turns and not targets:
                    raise LimitError(
                        f"{self.name} was still calling tools after {self.max_turns} turns. Tell it when to "
                        "answer, or raise max_turns."
                    )
                results = await toolbox.answer(calls)
                findings += [f"{call.name}: {result}" for call, result in zip(calls, results, strict=True)]
                if targets:
                    current_frame().call.marks.chosen = [targets[0].name]
                    return _Handoff(targets[0], findings)
                messages = messages + tool_messages(reply.text, calls, results, messages)
            elif self._output is None or (may_abstain and is_abstention(reply.text, self.name)):
                return reply.text
            else:
                try:
                    return self._output.read(reply.text)
                except UnreadableError as complaint:
                    if asked_again:
                        cause = (
                            "It was cut at the token limit: raise max_tokens."
                            if reply.truncated
                            else complaint
                        )
                        raise ModelError(
                            f"The reply of {self.name} does not fit its output_type, even after asking again. {cause}"
                        ) from None
                    asked_again, messages = True, with_complaint(messages, reply.text, complaint)


_NO_TOOLS = Toolbox((), ())


class _Turn(Step):
    """One agent's own row inside a group."""

    kind = "agent"

    def __init__(self, agent: Agent) -> None:
        self.name, self.description, self.agent = agent.name, agent.description_for_models(), agent

    def graph_identity(self) -> object:
        return self.agent.graph_identity()

    def describe_plan(self, call: Call) -> None:
        self.agent.describe_plan(call)

    def structure(self) -> Structure | None:
        tools = self.agent.tools
        return Structure(tools, first=range(len(tools)), last=()) if tools else None

    async def execute(self, input: Any) -> Any:
        return await self.agent._answer(input)


@dataclass
class _Handoff:
    target: Step
    findings: list[str]

    def _snapshot_(self) -> str:
        return f"(handed off to {self.target.name})"


def _with_findings(input: Any, finder: str, findings: list[str]) -> Any:
    """Tool results travel as text, since the next agent's provider knows nothing of those tools."""
    if not findings:
        return input
    found = f"{finder} has already used tools, with these results:\n" + "\n".join(findings)
    if isinstance(input, Conversation):
        last = from_content(input[-1]["content"])
        content = as_content(with_files(f"{found}\n\n{last}", last))
        told = Conversation([*input[:-1], {"role": "user", "content": content}])
        told.news = input.news and with_files(f"{found}\n\n{input.news}", input.news)
        return told
    if isinstance(input, Briefing):
        return briefing(input, rules=input.rules, background=f"{input.background}\n\n{found}".strip())
    return briefing(as_prompt(input), background=found)
