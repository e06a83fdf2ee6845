"""Says how a request differs from the nearest one that was recorded."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

from agentlab.record.calls import is_other_code
from agentlab.record.text import clip, to_text
from agentlab.store.cache_file import Entry, open_cache


def _parts(request: dict[str, Any]) -> dict[str, str]:
    parts = {name: to_text(value) for name, value in request.items() if name not in ("messages", "options")}
    parts |= {f"option {name}": to_text(value) for name, value in request.get("options", {}).items()}
    for number, message in enumerate(request.get("messages", ()), 1):
        parts[f"message {number} ({message.get('role')})"] = to_text(message.get("content") or message)
    return parts


def _distance(now: dict[str, str], then: dict[str, str]) -> float:
    distance = 0.0
    for name in now.keys() | then.keys():
        if now.get(name) != then.get(name):
            ours, theirs = set(now.get(name, "").split()), set(then.get(name, "").split())
            distance += 2 - len(ours & theirs) / (len(ours | theirs) or 1)
    return distance


def _difference(name: str, now: str | None, then: str | None) -> str:
    shared = sum(1 for _ in takewhile(bool, map(str.__eq__, now or "", then or "")))
    start = max(shared - 40, 0)
    was, is_ = (
        "absent" if text is None else repr("…" * bool(start) + clip(text[start:], 120))
        for text in (then, now)
    )
    return f"  {name}: recorded {was}, now {is_}"


def explain_miss(agent: str, missed: Entry, paths: Sequence[Path]) -> str:
    entries = [
        entry for path in paths for samples in open_cache(path).entries.values() for entry in samples.values()
    ]
    now = _parts(missed.request)
    if not entries:
        detail = (
            f"Nothing is recorded in {', '.join(map(str, paths)) or 'a cache, since none is configured'}."
        )
    elif any(entry.key == missed.key and is_other_code(entry.code, missed.code) for entry in entries):
        detail = "It was recorded with other code in the model's class. If that changes no reply, write identity()."
    elif any(entry.key == missed.key for entry in entries):
        detail = "The same request was recorded, but this sample of it has no reply."
    else:
        then = min((_parts(entry.request) for entry in entries), key=lambda parts: _distance(now, parts))
        changed = [name for name in now | then if now.get(name) != then.get(name)]
        lines = [_difference(name, now.get(name), then.get(name)) for name in changed[:5]]
        detail = "\n".join(["The nearest recording differs in:", *lines])
    return (
        f"The cache is in replay mode and has no reply for this request of {agent!r}. {detail}\n"
        'Undo the change, or record it with cache_mode="auto" (see also AGENTLAB_CACHE_MODE).'
    )
