"""Brings a call that was saved in format 1 or 2 to the form that it has in format 3."""

import json
from typing import Any

from agentlab.record.calls import Call

# Those formats have a flag for each origin. Of several that are set, the first here holds.
_ORIGINS = {
    "left_out": "left_out", "edited": "edited", "given": "given", "assumed": "assumed", "reused": "reused",
    "live": "anew",
}  # fmt: skip
_APPROVAL = "May the tool "


def rename_fields(saved: dict[str, Any]) -> None:
    marks = saved.get("marks", {})
    origin = next((origin for flag, origin in _ORIGINS.items() if marks.get(flag)), None)
    if origin is None and marks.get("simulated") and saved.get("model") and not saved.get("exchanges"):
        origin = "sampled"
    saved["origin"] = origin or ("cached" if saved.get("cached") else "live")
    if marks.get("reported"):
        marks["reports"] = len(saved.get("attempts", ())) or 1
    for old, new in (("exact_input", "exact_input"), ("exact_edit", "exact_output")):
        if old in saved:
            saved[new] = json.dumps(saved.pop(old), ensure_ascii=False)


def complete(root: Call) -> None:
    """Every tool counts as an action, since there were no others."""
    for call in root.walk():
        if call.is_tool and _began(call):
            call.marks.effect = "action"
        if call.kind == "pattern" and call.name in ("Chain", "parallel", "MoA"):
            call.marks.needs_all = True


def _began(tool: Call) -> bool:
    if tool.marks.injected in ("error", "hang", "outage") or (tool.error or "").startswith("RefusedError"):
        return False
    return not any(each.input.startswith(_APPROVAL) and each.status != "ok" for each in tool.children[:1])
