"""Which recorded reply belongs to a request.

An entry's key covers all that changes the reply. Its sample, "pattern/branch/repeat", tells apart
requests with one key. A pattern that ran before finds its own samples, whatever the timing, and a
row of a table finds its own wherever it now stands. Failing that, a run borrows the samples of other
patterns, each at most once, and records that it did.
"""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from agentlab.core.errors import CacheMissError, FormatError, ModelError
from agentlab.core.frame import Frame, Run
from agentlab.core.member import Member
from agentlab.core.step import plan
from agentlab.models.base import Model, Reply, Request
from agentlab.models.cache_file import CacheFile, Cut, Entry, cannot_write, open_cache
from agentlab.models.cache_key import digest, request_key, version_1_key
from agentlab.models.cache_miss import explain_miss
from agentlab.models.failures import EmptyReplyError
from agentlab.record.calls import Call
from agentlab.record.prompt import Prompt


class _Samples:
    """One run's claims on the cache."""

    def __init__(self, run: Run) -> None:
        self.pattern = digest([call.name for call in plan(run.root.step).walk()], 8)
        self.repeats: Counter[tuple[str, str]] = Counter()
        self.to_borrow: dict[str, list[Entry]] = {}
        self._row_names: dict[Call, str] = {}
        self._tables: dict[Call, tuple[Iterator[Call], Counter[str]]] = {}

    def branch(self, frame: Frame) -> str:
        parts = list(map(str, frame.place))
        for member in frame.member.lineage() if frame.member else ():
            if member.frame.call.item is not None:
                parts[len(member.frame.place) - 1] = self._row_name(member.frame.call)
        return ".".join(parts)

    def _row_name(self, item: Call) -> str:
        """By its content and the number of its equals before it, not by its position."""
        assert item.parent is not None
        rows, seen = self._tables.setdefault(item.parent, (iter(item.parent.children), Counter()))
        while item not in self._row_names:
            row = next(rows)
            content = digest(row.input, 8)
            seen[content] += 1
            self._row_names[row] = f"{content}-{seen[content]}"
        return self._row_names[item]


def _to_borrow(entries: dict[str, Entry], pattern: str) -> list[Entry]:
    """Other patterns' samples, the latest pattern's first, without copies of one reply."""
    latest = {entry.sample.partition("/")[0]: position for position, entry in enumerate(entries.values())}

    def order(entry: Entry) -> tuple[bool, int, list[tuple[int, str]]]:
        owner, _, rest = entry.sample.partition("/")
        return owner != pattern, -latest[owner], [(len(part), part) for part in re.split("[./]", rest)]

    distinct: dict[object, Entry] = {}
    for entry in sorted(entries.values(), key=order):
        distinct.setdefault((entry.seconds, str(entry.reply)) if entry.reply else entry.sample, entry)
    return [entry for entry in distinct.values() if not entry.sample.startswith(pattern)]


class CacheLookup:
    """One request's dealings with the cache."""

    def __init__(
        self, frame: Frame, model: Model, request: Request, settings: dict[str, Any], prompt: Prompt
    ) -> None:
        run = frame.run
        self.frame, self.mode, self.paths = frame, run.settings.cache_mode, run.settings.cache
        self.samples: _Samples = run.shared.get(_Samples) or run.shared.setdefault(_Samples, _Samples(run))
        key = request_key(settings, request.messages)
        branch = self.samples.branch(frame)
        self.samples.repeats[key, branch] += 1
        self.place = f"/{branch}/{self.samples.repeats[key, branch]}"
        self.entry = Entry(key, self.samples.pattern + self.place, {**settings, "messages": prompt})
        self.recorded: dict[str, Entry] = {}
        files = [open_cache(path) for path in self.paths]
        for file in files:
            self.recorded |= file.entries.get(key, {})
        if any(file.has_old_keys for file in files):
            self._add_old_entries(files, version_1_key(model, request, list(prompt)))
        self.open = True

    def _add_old_entries(self, files: list[CacheFile], old_key: str) -> None:
        """An old key may stand for several requests of today. The first of them to ask keeps its entries."""
        key = self.entry.key
        if old_key == key or any(file.heirs.get(old_key, key) != key for file in files):
            return
        old = [each for file in files for each in file.entries.get(old_key, {}).values() if each.has_old_key]
        request = {**self.entry.request, "was": old_key}
        for entry in old:
            if entry.sample not in self.recorded:
                self.recorded[entry.sample] = replace(entry, key=key, request=request, has_old_key=False)
                self._keep_copy(self.recorded[entry.sample])
        if old:
            files[-1].heirs[old_key] = key

    def _keep_copy(self, entry: Entry) -> None:
        if self.mode != "replay":
            with contextlib.suppress(OSError):  # a cache that cannot be written still serves hits
                open_cache(self.paths[-1]).append(entry)

    def find(self) -> Entry | None:
        if self.mode == "refresh" or self.frame.fresh:
            return None
        own = self.recorded.get(self.entry.sample)
        if own and self._usable(own):
            return own
        if self.entry.key not in self.samples.to_borrow:
            self.samples.to_borrow[self.entry.key] = _to_borrow(self.recorded, self.samples.pattern)
        spare = self.samples.to_borrow[self.entry.key]
        fitting = [entry for entry in spare if entry.reply or self.cut_member(entry)]
        if not fitting:
            return None
        borrowed = next((entry for entry in fitting if entry.sample.endswith(self.place)), fitting[0])
        spare.remove(borrowed)
        self._keep_copy(replace(borrowed, sample=self.entry.sample, request=self.entry.request))
        return borrowed

    def _usable(self, entry: Entry) -> bool:
        return bool(entry.reply or self.cut_member(entry) or (entry.error and self.mode == "replay"))

    def cut_member(self, entry: Entry) -> Member | None:
        """The enclosing member that was cut when this entry was recorded, if the same rule holds now."""
        cut = entry.cut
        # A timeout after a whole reply was some function's doing, which may have been mended since.
        if (
            not cut
            or not self.frame.member
            or (entry.reply and cut.status == "timeout" and self.mode != "replay")
        ):
            return None
        timed = (member for member in self.frame.member.lineage() if member.group)
        return next((member for member in timed if _rule(member) == cut.rule), None)

    def go_live(self) -> None:
        if self.mode == "replay":
            raise CacheMissError(explain_miss(self.frame.call.name, self.entry, self.paths))
        try:
            open_cache(self.paths[-1]).check_room()
        except FormatError as error:
            self.frame.run.end_after_requests(error)
        for member in self.frame.member.lineage() if self.frame.member else ():
            if member.group:
                member.requests.append(self)

    def record_reply(self, reply: Reply, seconds: float) -> None:
        self.open = False
        self._write(reply=reply, seconds=round(seconds, 6))  # fine enough to tell equal replies from copies

    def record_error(self, error: ModelError, seconds: float) -> None:
        """For replay mode only: elsewhere a failed request is made again."""
        self.open = False
        earlier = self.recorded.get(self.entry.sample)
        if not (earlier and (earlier.reply or earlier.error == str(error))):
            empty = isinstance(error, EmptyReplyError)
            self._write(
                error=str(error), http_status=error.http_status, empty=empty, seconds=round(seconds, 4)
            )

    def record_cut(self, member: Member) -> None:
        call = member.frame.call
        self._write(cut=Cut(_rule(member), call.status, round(call.seconds - call.queued, 4)))

    def _write(self, **changes: Any) -> None:
        self.entry = replace(self.entry, **changes)
        try:
            open_cache(self.paths[-1]).append(self.entry)
        except (OSError, FormatError) as error:  # the reply is paid for, so it must still reach the record
            cause = error if isinstance(error, FormatError) else cannot_write(self.paths[-1], error)
            self.frame.run.end_after_requests(cause)


def _rule(member: Member) -> str:
    return digest([member.group and member.group.rule, member.frame.call.name], 8)
