"""What a supervisor's manager is asked, and how its reply is read."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from agentlab.agents.asking import closed_object
from agentlab.agents.decision import menu
from agentlab.reading.choices import exact_choice, read_choice
from agentlab.reading.replies import UnreadableError, json_values
from agentlab.record.text import to_text

_FINISH = ("finish", "finished", "done", "final", "final answer", "none")
_FORMAT = (
    'To delegate, reply {"delegate": [{"worker": "<name>", "task": "<what to do>"}], "answer": ""}. '
    "Tasks in one list run at the same time.\n"
    'To finish, reply {"delegate": [], "answer": "<the final answer for the user>"}.'
)


class Task(TypedDict):
    worker: str
    task: str


class Orders(TypedDict):
    delegate: list[Task]
    answer: str


def system_prompt(instructions: str, workers: Mapping[str, str]) -> str:
    return (
        f"{instructions}\n\nYou manage these workers:\n{menu(workers)}\n\n"
        f"Delegate until the request is met, then finish. Reply with JSON only.\n{_FORMAT}"
    ).strip()


def schema(workers: Sequence[str]) -> dict[str, Any]:
    task = closed_object(worker={"type": "string", "enum": list(workers)}, task={"type": "string"})
    return closed_object(delegate={"type": "array", "items": task}, answer={"type": "string"})


def narrow_schema(waiting: Sequence[str], *, may_finish: bool) -> dict[str, Any]:
    """For a small model, which would otherwise order the same work for ever, and in any order.

    It may give one task to the first worker that is waiting, or finish. The last worker's reply then
    stands as the answer: the model's own would be a slow and damaged copy of it.
    """
    task = closed_object(
        worker={"enum": list(waiting[:1])}, task={"type": "string", "minLength": 10, "maxLength": 200}
    )
    delegate = closed_object(delegate={"type": "array", "items": task, "minItems": 1, "maxItems": 1})
    finish = closed_object(delegate={"const": []})
    return {"anyOf": [delegate] * bool(waiting) + [finish] * may_finish}


def _first(fields: Mapping[str, Any], *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name) not in (None, "", [])), None)


def read_orders(reply: str, workers: Sequence[str], request: str) -> Orders:
    """The asked-for JSON, its near relatives, or a line such as "writer: shorten it"."""
    fields = next(json_values(reply), None)
    if fields is None:
        head, _, rest = reply.strip().partition(":")
        if exact_choice(head, workers) is None and exact_choice(head, _FINISH) is None:
            raise UnreadableError(f"The workers are: {', '.join(workers)}. {_FORMAT}")
        fields = {"worker": head, "task": rest.strip()}
    listed = _first(fields, "delegate", "delegations", "tasks") or [fields]
    answer = to_text(_first(fields, "answer", "final_answer", "response", "result", "output"))
    tasks: list[Task] = []
    for entry in listed if isinstance(listed, list) else [listed]:
        entry = entry if isinstance(entry, dict) else {**fields, "worker": entry}
        named, task = (
            _first(entry, "worker", "agent", "next", "choice"),
            to_text(_first(entry, "task", "input")),
        )
        if named is None:
            if entry is not fields or not (answer or fields.keys() & {"delegate", "answer", "finish"}):
                raise UnreadableError(_FORMAT)
        elif exact_choice(str(named), workers) is None and exact_choice(str(named), _FINISH):
            answer = answer or task
        elif (order := Task(worker=_worker(str(named), workers), task=task or request)) not in tasks:
            tasks.append(order)
    return Orders(delegate=tasks, answer="" if tasks else answer)


def _worker(named: str, workers: Sequence[str]) -> str:
    try:
        worker = read_choice(named, workers)
    except UnreadableError:
        worker = None
    if worker is None:
        raise UnreadableError(f"There is no worker {named!r}. The workers are: {', '.join(workers)}.")
    return worker
