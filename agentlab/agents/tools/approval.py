"""Asking before a tool runs."""

import inspect
import json
import re
from collections.abc import Callable
from typing import Any, TypeAlias

from agentlab.agents.prompts import briefing
from agentlab.core.errors import AgentLabError
from agentlab.core.functions import call_function, function_name
from agentlab.core.result import unwrap
from agentlab.core.step import Step
from agentlab.record.text import clip, to_data

Approver: TypeAlias = Step | Callable[[str, dict[str, Any]], Any]

# Anything more, such as "yes, but only the first", is no approval of the call as it stands.
_YES = re.compile(r"\W*(y|yes|ok|okay|approved?|allow(ed)?|true)[\s.!*\"']*", re.IGNORECASE)


class RefusedError(AgentLabError):
    """A tool's `approve` said no, so the tool did not run."""


def check_approver(approve: object) -> None:
    if not (approve is None or isinstance(approve, Step) or _takes_name_and_arguments(approve)):
        raise TypeError(f"approve must be Human() or a function of (name, arguments), not {approve!r}.")


def _takes_name_and_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind("name", {})
    except (TypeError, ValueError):
        return False
    return not isinstance(function, type)


async def require_approval(approve: Approver, name: str, arguments: dict[str, Any]) -> None:
    shown = to_data(arguments)  # a copy, so that what runs is what was approved
    if isinstance(approve, Step):
        question = briefing(
            f"May the tool {name} run with these arguments?\n{json.dumps(shown, indent=2, ensure_ascii=False)}",
            rules="Answer yes to let it run. Any other answer refuses it, and is passed on to the model.",
            choices=("yes", "no"),
        )
        who, verdict = approve.name, (await approve.arun(question)).output
    else:
        who = function_name(approve)
        verdict = unwrap(await call_function(lambda _: approve(name, shown), None))[0]
    # By its truth value, (False, "too much") would approve.
    if not (verdict is None or isinstance(verdict, str) or isinstance(to_data(verdict), bool)):
        raise TypeError(
            f"{who} must give True or False, not {clip(repr(verdict), 80)}, so {name} did not run."
        )
    if not (_YES.fullmatch(verdict) if isinstance(verdict, str) else verdict):
        said = f" The answer was: {verdict.strip()}" if isinstance(verdict, str) and verdict.strip() else ""
        raise RefusedError(f"{who} refused this call, so {name} did not run.{said}")
