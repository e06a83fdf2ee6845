"""Which recorded reply belongs to a request.

An entry's key covers all that changes the reply. Its sample, "run/branch/repeat", tells apart
requests with one key. A run that was made before finds its own samples, whatever the timing.
Any other run borrows them in order, each at most once, so that tried rows hit in the full table.
"""

import hashlib
import json
from collections import Counter
from dataclasses import replace
from typing import Any

from agentlab.core.errors import CacheMissError
from agentlab.core.frame import Frame, Run
from agentlab.core.member import Member
from agentlab.core.secrets import is_secret
from agentlab.core.structure import plan
from agentlab.core.text import to_data
from agentlab.models.base import PRICE_OPTIONS, Model, Reply, Request, public_url
from agentlab.models.cache_file import Cut, Entry, open_cache
from agentlab.models.cache_miss import explain_miss

_NOT_IN_KEY = frozenset({*PRICE_OPTIONS, "timeout", "num_retries", "max_retries", "metadata"})


def _digest(value: Any, length: int) -> str:
    text = json.dumps(value, sort_keys=True, default=lambda step: step.name)
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def _described(model: Model, request: Request) -> dict[str, Any]:
    options = {name: value for name, value in request.options.items() if name not in _NOT_IN_KEY}
    for name, value in list(options.items()):
        if name.endswith("headers"):
            # Some headers switch features on, but none may be written down.
            options[name] = _digest({key: str(text) for key, text in value.items() if not is_secret(key)}, 8)
        elif is_secret(name):
            del options[name]
        elif name in ("api_base", "base_url") and value:
            options[name] = public_url(value)
    parts = {
        "options": options,
        "messages": request.messages,
        "tools": request.tools,
        "schema": request.schema,
    }
    described: dict[str, Any] = to_data(
        model.identity() | {name: part for name, part in parts.items() if part}
    )
    return described


class _Samples:
    """One run's claims on the cache."""

    def __init__(self, run: Run) -> None:
        shape = [call.name for call in plan(run.root.step).walk()]
        self.run_id = _digest([shape, run.root.frame.call.input], 8)
        self.repeats: Counter[tuple[str, tuple[int, ...]]] = Counter()
        self.to_borrow: dict[str, list[Entry]] = {}


def _in_order(entries: dict[str, Entry]) -> list[Entry]:
    runs = {run: order for order, run in enumerate(dict.fromkeys(name.split("/")[0] for name in entries))}

    def order(entry: Entry) -> tuple[int, list[tuple[int, str]]]:
        run, _, rest = entry.sample.partition("/")
        return runs[run], [(len(number), number) for number in rest.replace("/", ".").split(".")]

    return sorted(entries.values(), key=order)


class Ticket:
    """One request's dealings with the cache."""

    def __init__(self, frame: Frame, model: Model, request: Request) -> None:
        run = frame.run
        self.frame, self.mode, self.paths = frame, run.settings.cache_mode, run.settings.cache
        self.samples: _Samples = run.shared.get(_Samples) or run.shared.setdefault(_Samples, _Samples(run))
        described = _described(model, request)
        key = _digest(described, 24)
        self.samples.repeats[key, frame.place] += 1
        branch = ".".join(map(str, frame.place))
        self.entry = Entry(
            key, f"{self.samples.run_id}/{branch}/{self.samples.repeats[key, frame.place]}", described
        )
        self.recorded: dict[str, Entry] = {}
        for path in self.paths:
            self.recorded |= open_cache(path).entries.get(key, {})
        self.open = True

    def find(self) -> Entry | None:
        if self.mode == "refresh":
            return None
        own = self.recorded.get(self.entry.sample)
        if own and self._usable(own):
            return own
        if self.entry.key not in self.samples.to_borrow:
            others = [
                each for each in _in_order(self.recorded) if not each.sample.startswith(self.samples.run_id)
            ]
            self.samples.to_borrow[self.entry.key] = others
        spare = self.samples.to_borrow[self.entry.key]
        for position, entry in enumerate(spare):
            if entry.reply or self.loser(entry):
                return spare.pop(position)
        return None

    def _usable(self, entry: Entry) -> bool:
        return bool(entry.reply or self.loser(entry) or (entry.error and self.mode == "replay"))

    def loser(self, entry: Entry) -> Member | None:
        """The enclosing member that was cut when this entry was recorded, if the same rule holds now."""
        cut = entry.cut
        # A timeout after a whole reply was some function's doing, which may have been mended since.
        if (
            not cut
            or not self.frame.member
            or (entry.reply and cut.status == "timeout" and self.mode != "replay")
        ):
            return None
        contested = (member for member in self.frame.member.lineage() if member.contest)
        return next((member for member in contested if _rule(member) == cut.rule), None)

    def go_live(self) -> None:
        if self.mode == "replay":
            raise CacheMissError(explain_miss(self.frame.call.name, self.entry, self.paths))
        open_cache(self.paths[-1]).check_room()
        for member in self.frame.member.lineage() if self.frame.member else ():
            if member.contest:
                member.requests.append(self)

    def record_reply(self, reply: Reply, seconds: float) -> None:
        self.open = False
        self._write(reply=reply, seconds=round(seconds, 4))

    def record_error(self, error: Exception, seconds: float) -> None:
        """For replay mode only: elsewhere a failed request is made again."""
        self.open = False
        earlier = self.recorded.get(self.entry.sample)
        if not (earlier and (earlier.reply or earlier.error == str(error))):
            self._write(error=str(error), seconds=round(seconds, 4))

    def record_cut(self, member: Member) -> None:
        call = member.frame.call
        self._write(cut=Cut(_rule(member), call.status, round(call.seconds - call.queued, 4)))

    def _write(self, **changes: Any) -> None:
        self.entry = replace(self.entry, **changes)
        open_cache(self.paths[-1]).append(self.entry)


def _rule(member: Member) -> str:
    return _digest([member.contest and member.contest.rule, member.frame.call.name], 8)
