"""Which recorded reply belongs to a request.

An entry's key covers all that changes the reply. Its sample, "pattern/branch/repeat", tells apart
requests with one key. A pattern that ran before finds its own samples, whatever the timing, and a
row of a table finds its own wherever it now stands. Failing that, a run borrows the samples of other
patterns, each at most once, and records that it did.
"""

import asyncio
import contextlib
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

from agentlab.core.errors import CacheMissError, FormatError, ModelError, as_format_error
from agentlab.core.frame import Frame, current_frame, refuse_if_over
from agentlab.core.interceptors import Interceptor, Proceed
from agentlab.core.interface import StepInterface
from agentlab.core.member import Member, members_around
from agentlab.core.step import plan
from agentlab.models.base import Reply, ToolCall, known_amounts
from agentlab.models.cache_key import digest, request_key, version_1_key
from agentlab.models.client import Asking, Outcome
from agentlab.models.failures import EmptyReplyError
from agentlab.record.calls import Call, is_other_code
from agentlab.record.writer import shown_as_replayed
from agentlab.replay.cache_miss import explain_miss
from agentlab.replay.cut_offs import HoldBack
from agentlab.replay.experiments import HandsOff
from agentlab.store.cache_file import (
    CacheFile,
    Cut,
    Entry,
    StoredReply,
    StoredToolCall,
    UnfitEntryError,
    cannot_write,
    open_cache,
)
from agentlab.store.files import StorageError


class _Samples:
    """One run's claims on the cache."""

    def __init__(self, step: StepInterface) -> None:
        self.pattern = digest([call.name for call in plan(step).walk()], 8)
        self.repeats: Counter[tuple[str, str]] = Counter()
        self.to_borrow: dict[tuple[str, str | None], list[Entry]] = {}
        self._row_names: dict[Call, str] = {}
        self._tables: dict[Call, tuple[Iterator[Call], Counter[str]]] = {}

    def branch(self, frame: Frame) -> str:
        parts = list(map(str, frame.place))
        for member in members_around(frame):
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


class _Lookup:
    """One request's dealings with the cache."""

    def __init__(self, frame: Frame, asking: Asking, samples: _Samples) -> None:
        request, settings, prompt = asking.request, asking.settings(), asking.exchange.messages
        self.frame, self.samples = frame, samples
        self.mode, self.paths = frame.run.settings.cache_mode, frame.run.settings.cache
        key = request_key(settings, request.messages)
        branch = self.samples.branch(frame)
        self.samples.repeats[key, branch] += 1
        self.place = f"/{branch}/{self.samples.repeats[key, branch]}"
        self.entry = Entry(key, self.samples.pattern + self.place, {**settings, "messages": prompt})
        self.entry.code = code = asking.exchange.code
        self.recorded: dict[str, Entry] = {}
        files = [open_cache(path) for path in self.paths]
        for file in files:
            self.recorded |= file.entries.get(key, {})
        if code:
            self.recorded = {
                at: each for at, each in self.recorded.items() if not is_other_code(each.code, code)
            }
        if any(file.has_old_keys for file in files):
            self._add_old_entries(files, version_1_key(asking.model, request, list(prompt)))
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
            with contextlib.suppress(
                OSError, StorageError
            ):  # a cache that cannot be written still serves hits
                open_cache(self.paths[-1]).append(entry)

    def find(self) -> Entry | None:
        if self.mode == "refresh":
            return None
        own = self.recorded.get(self.entry.sample)
        if own and self._usable(own):
            return own
        request = self.entry.key, self.entry.code
        if request not in self.samples.to_borrow:
            self.samples.to_borrow[request] = _to_borrow(self.recorded, self.samples.pattern)
        spare = self.samples.to_borrow[request]
        fitting = [entry for entry in spare if entry.reply or self.cut_member(entry)]
        if not fitting:
            return None
        borrowed = next((entry for entry in fitting if entry.sample.endswith(self.place)), fitting[0])
        spare.remove(borrowed)
        self._keep_copy(replace(borrowed, sample=self.entry.sample, request=self.entry.request))
        return borrowed

    def find_earlier_draw(self) -> Entry | None:
        """A trial's new sample is never borrowed. In the modes that play a recording back, it gets its own."""
        chain, own = self.frame.interceptors, self.recorded.get(self.entry.sample)
        plays_back = self.mode in ("replay", "reuse") and chain and chain.find(HandsOff)
        return own if plays_back and own and self._usable(own) else None

    def _usable(self, entry: Entry) -> bool:
        return bool(entry.reply or self.cut_member(entry) or (entry.error and self.mode == "replay"))

    def cut_member(self, entry: Entry) -> Member | None:
        """The enclosing member that was cut when this entry was recorded, if the same rule holds now."""
        cut = entry.cut
        # A timeout after a whole reply was some function's doing, which may have been mended since.
        if not cut or (entry.reply and cut.status == "timeout" and self.mode != "replay"):
            return None
        timed = (member for member in members_around(self.frame) if member.group)
        return next((member for member in timed if _rule(member) == cut.rule), None)

    def go_live(self) -> None:
        if self.mode == "replay":
            raise CacheMissError(explain_miss(self.frame.call.name, self.entry, self.paths))
        try:
            open_cache(self.paths[-1]).check_room()
        except StorageError as error:
            self.frame.run.end_after_requests(FormatError(str(error)))
        for member in members_around(self.frame):
            if member.group:
                HoldBack.of(member).requests.setdefault(member, []).append(self)

    def record_reply(self, reply: Reply, seconds: float) -> None:
        self.open = False
        self._write(
            reply=_stored(reply), seconds=round(seconds, 6)
        )  # fine enough to tell equal replies from copies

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
        except UnfitEntryError as error:
            with contextlib.suppress(Warning):  # from a filter that makes it an error
                warnings.warn(str(error), stacklevel=1)
        except (OSError, StorageError) as error:  # the reply is paid for, so it must still reach the record
            cause = error if isinstance(error, StorageError) else cannot_write(self.paths[-1], error)
            self.frame.run.end_after_requests(FormatError(str(cause)))


class Cache(Interceptor):
    """Answers a run's requests from the cache where it can, and records those that are sent."""

    def __init__(self, step: StepInterface) -> None:
        self._step = step

    @cached_property
    def _samples(self) -> _Samples:
        return _Samples(self._step)

    def settle_shared(self, asking: Asking, shared: Outcome) -> Outcome:
        """For a reply that another pattern got. The cache may hold one that this pattern drew by itself.

        A replay must give that one, since the later recordings rest on it. Otherwise the shared one takes its place.
        """
        if asking.model.scripted or shared.reply is None or shared.error:
            return shared
        with as_format_error():
            lookup = _Lookup(current_frame(), asking, self._samples)
        own = lookup.recorded.get(lookup.entry.sample)
        if own is None or own.reply is None:
            return shared
        if lookup.mode == "replay":
            return _outcome_of(own, asking, must_replay=True) or shared
        if own.reply != _stored(shared.reply):
            lookup.record_reply(shared.reply, shared.seconds)
        return shared

    async def around_request(self, call: Call, asking: Asking, proceed: Proceed) -> Any:
        if asking.model.scripted:
            return await proceed()
        frame = current_frame()
        with as_format_error():
            lookup = _Lookup(frame, asking, self._samples)
            entry = lookup.find_earlier_draw() if asking.fresh else lookup.find()
        asking.exchange.cache_entry = f"{lookup.entry.key} {lookup.entry.sample}"
        if entry and entry.cut and (member := lookup.cut_member(entry)):
            await _cut_again(frame, member, entry.cut)
        if entry and (cached := _outcome_of(entry, asking, must_replay=lookup.mode == "replay")):
            return cached
        if asking.live:
            lookup.go_live()
        sent: Outcome | None = await proceed()
        if sent and isinstance(sent.error, ModelError):
            lookup.record_error(sent.error, sent.seconds)
        elif sent and sent.reply and not sent.error:
            lookup.record_reply(sent.reply, sent.seconds)
        return sent


def _outcome_of(entry: Entry, asking: Asking, *, must_replay: bool) -> Outcome | None:
    if stored := entry.reply:
        calls = [
            ToolCall(each.name, each.arguments, each.id, provider_fields=each.provider_fields)
            for each in stored.tool_calls
        ]
        reply = Reply(
            stored.text, tool_calls=calls, thinking=stored.thinking, truncated=stored.truncated,
            provider_fields=stored.provider_fields, **known_amounts(stored),
        )  # fmt: skip
        if must_replay or asking.accept is None or asking.accept(reply):
            return Outcome(reply, None, entry.seconds, "cached")
    if entry.error and must_replay:
        error = (EmptyReplyError if entry.empty else ModelError)(entry.error, http_status=entry.http_status)
        return Outcome(None, error, entry.seconds, "cached")
    return None


def _stored(reply: Reply) -> StoredReply:
    parts = {each.name: getattr(reply, each.name) for each in fields(StoredReply)}
    parts["tool_calls"] = [StoredToolCall(**vars(each)) for each in reply.tool_calls]
    return StoredReply(**parts)


async def _cut_again(frame: Frame, member: Member, cut: Cut) -> None:
    """End as in the recording. Returns if, this time, the others need this member after all."""
    with (
        shown_as_replayed(member.call, "cached", cut.seconds),
        shown_as_replayed(frame.call, "cached", cut.seconds),
    ):
        if cut.status == "timeout" and frame.run.settings.cache_mode == "replay":
            await asyncio.sleep(0)
            member.time_out()
        else:
            await HoldBack.of(member).hold(member, cut.status)
        await refuse_if_over(frame)


def _rule(member: Member) -> str:
    return digest([member.group and member.group.rule, member.frame.call.name], 8)
