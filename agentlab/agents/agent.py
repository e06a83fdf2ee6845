"""Agent: instructions and a model, with tools and handoffs if it has any."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from agentlab.agents import matching
from agentlab.agents.asking import with_complaint
from agentlab.agents.prompts import (
    IGNORE_MESSAGE,
    Briefing,
    Conversation,
    as_content,
    as_conversation,
    as_messages,
    as_prompt,
    briefing,
    from_content,
    joined,
)
from agentlab.agents.shown_examples import ShownExamples, read_agents_examples
from agentlab.agents.tools.messages import tool_turn, with_guidance
from agentlab.agents.tools.toolbox import Toolbox, as_tools
from agentlab.core.adjusting import adjustable
from agentlab.core.authoring import note, offer
from agentlab.core.checks import check_amount, check_count, check_unique
from agentlab.core.errors import LimitError, ModelError
from agentlab.core.frame import current_frame
from agentlab.core.functions import call_function
from agentlab.core.member import TimedGroup, run_members
from agentlab.core.options import check_model_options
from agentlab.core.result import Result, checked, derive, unwrap
from agentlab.core.settings import check_model
from agentlab.core.step import Step, StepLike, as_step
from agentlab.core.structure import Structure
from agentlab.models.base import Message, Reply, Request
from agentlab.models.client import ask
from agentlab.reading.replies import UnreadableError, can_read
from agentlab.reading.turns import is_abstention
from agentlab.reading.typed_output import OutputType
from agentlab.record.calls import Call
from agentlab.record.files import with_files
from agentlab.record.secrets import redact, remember_secrets
from agentlab.record.text import clip
from agentlab.record.writer import show_input_as, write

Instructions = str | Callable[[Any], Any]


@adjustable
class Agent(Step):
    """A model with instructions, and with tools and handoffs if you give it any.

    name: what the transcript, the graph and other agents call it.
    instructions: the system message, or a function, sync or async, that gets the input and gives it.
    system_message: another spelling of `instructions`.
    model: a litellm name such as "openai/gpt-4o-mini", "local/<id or folder>", an `Endpoint` or a
        `Scripted`. Without one: `configure(model=...)`, else AGENTLAB_MODEL, else the local default.
    description: what routers and managers are told about it, in place of its instructions.
    tools: what the model may call: typed Python functions, steps, a `Tool`, an `MCPServer`, LangChain tools.
    handoffs: agents to which the model may pass the conversation. Assign to it later to make a cycle.
    output_type: a pydantic model, or a type such as `list[int]`; the output is then a validated value.
    examples: `(input, output)` pairs, or a DataFrame with the columns `input` and `output`. They are sent as
        earlier turns, except for one whose input is the present input.
    nearest: send only this many examples, those nearest in meaning to the input.
    embedder: what finds the nearest: "local/<Hugging Face id or folder>". By default the routers', for English.
    ignore_trigger_prompt: when to stay silent in a `Session` under `IgnoreMessage()`.
    timeout: seconds for one call, with its tools and retries.
    max_turns: the cap on rounds of tool calls in one call, and on handoffs.
    model_options: further keywords, such as `temperature` or `api_base`, go to the model.

    >>> Agent("critic", "Find the weakest claim.").run(essay).output
    """

    def __init__(
        self,
        name: str,
        instructions: Instructions = "",
        *,
        system_message: Instructions | None = None,
        model: Any = None,
        description: str | None = None,
        tools: Iterable[Any] = (),
        handoffs: Iterable[StepLike] = (),
        output_type: Any = None,
        examples: Any = None,
        nearest: int | None = None,
        embedder: str | None = None,
        ignore_trigger_prompt: str | None = None,
        timeout: float | None = None,
        max_turns: int = 10,
        **model_options: Any,
    ) -> None:
        super().__init__(name=name, description=description)
        if system_message is not None:
            if instructions:
                raise TypeError(
                    f"{name} has both instructions and system_message, which are the same. Give one."
                )
            instructions = system_message
        if not isinstance(instructions, str) and (
            isinstance(instructions, Step | type) or not callable(instructions)
        ):
            raise TypeError(
                f"The instructions of {name} must be text, or a function of the input. A model goes in model=."
            )
        check_model_options(Agent, model_options)
        check_model(model)
        check_amount("timeout", timeout)
        check_count("max_turns", max_turns)
        remember_secrets(model_options)
        self.instructions = instructions
        self.model = model
        self.model_options = model_options
        self.tools = as_tools(tools)
        self._handoffs: list[Any] = list(handoffs)
        self.output_type = output_type
        self.ignore_trigger_prompt = ignore_trigger_prompt
        self.timeout = timeout
        self.max_turns = max_turns
        self._output_ = None if output_type is None else OutputType(output_type)
        self.examples = read_agents_examples(examples, nearest, embedder)
        self.nearest, self.embedder = nearest, embedder
        self._shown = (
            ShownExamples(self.examples, self._output_, nearest, embedder) if self.examples else None
        )
        self._targets()

    def _arguments_(self) -> dict[str, Any]:
        return {"handoffs": self._handoffs}

    def _with_changes_(self, arguments: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        if "system_message" in changes:
            arguments["instructions"] = ""
        if changes.get("examples", ()) is None:
            arguments["nearest"] = None
        if (arguments | changes)["nearest"] is None:
            arguments["embedder"] = None
        return arguments | changes

    @property
    def kind(self) -> str:  # type: ignore[override]
        # A turn that can time out, or be followed by another agent's, is a call inside a group.
        return "group" if self._handoffs or self.timeout else "agent"

    @property
    def handoffs(self) -> list[Any]:
        """The agents to which it may pass the conversation."""
        return self._handoffs

    @handoffs.setter
    def handoffs(self, targets: Iterable[StepLike]) -> None:
        self._handoffs[:] = targets  # in place, so that a cycle also closes for `faulty(agent)`

    def description_for_models(self) -> str:
        return self.description or (self.instructions if isinstance(self.instructions, str) else "")

    def _targets(self) -> list[Step]:
        targets = [as_step(target) for target in self.handoffs]
        check_unique("Handoffs", (target.name for target in targets))
        return targets

    def describe_plan(self, call: Call) -> None:
        if call.has_row:
            scripted = bool(getattr(self.model, "scripted", False))
            write(call, model=getattr(self.model, "name", self.model), scripted=scripted)

    def structure(self) -> Structure | None:
        if self.kind == "agent":
            return AgentTurn(self).structure()
        team: list[Step] = [self]
        links = []
        for position, member in enumerate(team):
            for target in member._targets() if isinstance(member, Agent) else ():
                if target not in team:
                    team.append(target)
                links.append((position, team.index(target)))
        turns = [AgentTurn(member) if isinstance(member, Agent) else member for member in team]
        return Structure(turns, links=links, last=range(len(team)))

    def accept_edit(self, output: Any) -> Any:
        if self._output_ is None:
            return output
        try:
            return self._output_.given(output)
        except UnreadableError as complaint:
            raise ValueError(f"The edit does not fit the output_type of {self.name}. {complaint}") from None

    async def execute(self, input: Any) -> Any:
        if self.kind == "agent":
            return await self._answer(input)
        speaker, turn, names = self, await self._take_turn(input), [self.name]
        while isinstance(handoff := turn.output, Handoff):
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
            return await AgentTurn(self).arun(input)
        group = TimedGroup(self.timeout)
        (turn,) = await run_members([(AgentTurn(self), input)], timeout=self.timeout, group=group)
        return checked(turn)

    async def _answer(self, input: Any) -> Any:
        may_abstain = isinstance(input, Conversation) and input.may_abstain and self.ignore_trigger_prompt
        system = [
            await self._instructions_for(input),
            self._silence_rule() if may_abstain else None,
            self._output_.rules if self._output_ else None,
        ]
        messages = as_messages(system, input)
        prompt = from_content(messages[-1]["content"])
        if not prompt.strip():
            raise ValueError(f"{self.name} was given an empty input ({input!r}), so there is nothing to ask.")
        if prompt is not input and not isinstance(input, Conversation):
            show_input_as(current_frame().call, redact(prompt))
        if may_abstain and self.model is None:
            *earlier, latest = input.user_turns
            concerned = await matching.concerns(latest, self.description_for_models(), earlier=earlier)
            if concerned is False:
                return IGNORE_MESSAGE
            if concerned:  # settled, and the rule would only confuse a small model
                messages = as_messages(system[::2], input)
        reader, bound = (input.reader, input.schema) if isinstance(input, Briefing) else (None, None)
        if self._shown and not bound:  # a bound reply has another form than the examples
            start = int(messages[0]["role"] == "system")
            messages[start:start] = await self._shown.before(prompt, input)
        return await self._converse(messages, may_abstain=bool(may_abstain), reader=reader, bound=bound)

    async def _instructions_for(self, input: Any) -> str:
        if isinstance(self.instructions, str):
            return self.instructions
        text = unwrap(await call_function(self.instructions, input))[0]
        if not isinstance(text, str):
            raise TypeError(
                f"The instructions function of {self.name} must return text, not {type(text).__name__}."
            )
        return text

    def _silence_rule(self) -> str:
        trigger = self.ignore_trigger_prompt or ""
        return (
            trigger
            if IGNORE_MESSAGE in trigger
            else f"{trigger}\nTo stay silent, reply with only {IGNORE_MESSAGE}."
        )

    async def _converse(
        self,
        messages: list[Message],
        *,
        may_abstain: bool,
        reader: Callable[[Any], object] | None,
        bound: dict[str, Any] | None,
    ) -> Any:
        toolbox = (
            await Toolbox.open(self.tools, self._targets())
            if (self.tools or self._handoffs) and not bound
            else _NO_TOOLS
        )
        if self.tools:
            messages = with_guidance(messages, self.tools)
        if toolbox.handoffs:
            offer({target.name: target for target in toolbox.handoffs.values()})
        # A constrained reply could be neither a tool call nor an abstention.
        schema = (
            self._output_.schema if self._output_ and not (toolbox.declarations or may_abstain) else bound
        )
        findings: list[str] = []
        turns, asked_again = 0, False

        def read(reply: Reply) -> Any:
            if self._output_ is None or (may_abstain and is_abstention(reply.text, self.name)):
                return reply.text
            return self._output_.read(reply.text)

        def may_replay(reply: Reply) -> bool:
            """A cached reply that would end in a failure must not do so for ever."""
            if toolbox.with_written_calls(reply).tool_calls:
                return True
            if not can_read(read, reply):
                return not asked_again  # the first misfit leads to the second try, which may be cached too
            return reader is None or can_read(reader, read(reply))

        while True:
            request = Request(messages, self.model_options, toolbox.declarations, schema)
            accept = may_replay if asked_again or reader else None
            reply = toolbox.with_written_calls(await ask(self.model, request, accept=accept))
            if not reply.tool_calls:
                try:
                    return read(reply)
                except UnreadableError as complaint:
                    if asked_again:
                        raise self._misfit(reply, complaint) from None
                    asked_again, messages = True, with_complaint(messages, reply.text, complaint)
                    continue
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
            findings += [
                with_files(f"{call.name}: {result}", result)
                for call, result in zip(calls, results, strict=True)
            ]
            if targets:
                write(current_frame().call, chosen=[targets[0].name])
                return Handoff(targets[0], findings)
            messages = messages + tool_turn(reply, results, messages)
            toolbox = await toolbox.renewed(self.tools)

    def _misfit(self, reply: Reply, complaint: UnreadableError) -> ModelError:
        cause = "It was cut at the token limit: raise max_tokens." if reply.truncated else complaint
        return ModelError(
            f"The reply of {self.name} does not fit its output_type, even after asking again. {cause}"
        )


_NO_TOOLS = Toolbox((), ())


class AgentTurn(Step):
    """One agent's own row inside a group."""

    kind = "agent"

    def __init__(self, agent: Agent) -> None:
        self.name, self.description, self.agent = agent.name, agent.description_for_models(), agent
        self._interceptors_ = agent._interceptors_

    def graph_identity(self) -> object:
        return self.agent.graph_identity()

    def describe_plan(self, call: Call) -> None:
        self.agent.describe_plan(call)

    def read_edit(self, output: Any) -> Any:
        for target in self.agent._targets() if isinstance(output, str) else ():
            if output == handoff_text(target.name):
                return Handoff(target, [])
        return self.agent.accept_edit(output)

    def accept_edit(self, output: Any) -> Any:
        if isinstance(read := self.read_edit(output), Handoff):
            write(current_frame().call, chosen=[read.target.name])
        return read

    def structure(self) -> Structure | None:
        tools = self.agent.tools
        return Structure(tools, first=range(len(tools)), last=()) if tools else None

    async def execute(self, input: Any) -> Any:
        return await self.agent._answer(input)


@dataclass
class Handoff:
    target: Step
    findings: list[str]

    def _snapshot_(self) -> str:
        return handoff_text(self.target.name)


def handoff_text(name: str) -> str:
    """The recorded output of a turn that ends in a handoff."""
    return f"(handed off to {name})"


def as_recorded(agent: Agent, value: Any, text: str, chosen: Sequence[str]) -> Any:
    """What the agent gives, from the record of one of its turns: a handoff, a typed output or text."""
    for target in agent._targets() if chosen else ():
        if target.name in chosen:
            return Handoff(target, [])
    return agent._output_.read(text) if agent._output_ and not isinstance(value, str) else value


def _with_findings(input: Any, finder: str, findings: list[str]) -> Any:
    """Tool results travel as text, since the next agent's provider knows nothing of those tools."""
    if not findings:
        return input
    found = with_files(
        f"{finder} has already used tools, with these results:\n" + "\n".join(findings), *findings
    )
    if isinstance(input := as_conversation(input), Conversation):
        last = joined("\n\n", [found, from_content(input[-1]["content"])])
        told = Conversation([*input[:-1], {"role": "user", "content": as_content(last)}])
        told.news = input.news and joined("\n\n", [found, input.news])
        told.rules = input.rules
        return told
    if isinstance(input, Briefing):
        background = joined("\n\n", [input.background, found]) if input.background else found
        return briefing(input, rules=input.rules, background=with_files(background.strip(), background))
    return briefing(as_prompt(input), background=found)
