"""The recorded replies of models. Each stands for one request."""

from collections import defaultdict
from functools import cached_property
from typing import Any

from agentlab.models.base import Reply, ToolCall, known_amounts
from agentlab.models.client import Outcome
from agentlab.record.calls import Call, Exchange, is_other_code
from agentlab.record.recorded_errors import rebuild_error
from agentlab.replay.earlier_runs import EarlierRuns, Match, ends_the_run, was_stopped


class RecordedReplies:
    def __init__(self, runs: EarlierRuns) -> None:
        self._runs = runs
        self._prompts = {each.messages for call in runs.calls for each in call.exchanges}

    @cached_property
    def _planned_names(self) -> set[str]:
        return {call.name for call in self._runs.planned.walk()}

    @cached_property
    def _new_names(self) -> set[str]:
        return self._planned_names - {call.name for call in self._runs.calls}

    @cached_property
    def _by_request(self) -> dict[tuple[Any, ...], list[tuple[Call, Exchange]]]:
        """For a recorded prompt that now turns up in another place. `pop` gives the earliest."""
        requests: defaultdict[tuple[Any, ...], list[tuple[Call, Exchange]]] = defaultdict(list)
        for call in reversed(self._runs.calls):
            for exchange in reversed(call.exchanges):
                if exchange.ended and not ends_the_run(exchange.error):
                    requests[call.name, exchange.messages, exchange.settings].append((call, exchange))
                    if call.name not in self._planned_names and exchange.settings:  # it may have a new name
                        requests[None, exchange.messages, exchange.settings].append((call, exchange))
        return requests

    def take(self, call: Call, match: Match, exchange: Exchange) -> Exchange | None:
        """The recording of the request that the call is about to make. It may have been cut off."""
        if exchange.messages not in self._prompts:
            return None
        found = self._own(call, match, exchange) or self._spare(call, exchange)
        if found:
            self._runs.taken.add(id(found))
        return found

    def _is_free(self, found: Exchange, of: Call, call: Call, exchange: Exchange) -> bool:
        same = found.settings in _forms(exchange) if found.settings else of.model == call.model
        return same and not is_other_code(found.code, exchange.code) and id(found) not in self._runs.taken

    def _own(self, call: Call, match: Match, exchange: Exchange) -> Exchange | None:
        for earlier in match.candidates:
            for own in earlier.exchanges:
                if own.messages is not exchange.messages or not self._is_free(own, earlier, call, exchange):
                    continue
                if not (ends_the_run(own.error) if own.ended else was_stopped(earlier)):
                    return own
        return None

    def _spare(self, call: Call, exchange: Exchange) -> Exchange | None:
        keys: list[tuple[Any, ...]] = [
            (call.name, exchange.messages, form) for form in (*_forms(exchange), None)
        ]
        if call.name in self._new_names:
            keys += [(None, exchange.messages, form) for form in _forms(exchange)]
        for key in keys:
            spare = self._by_request.get(key, [])
            while spare:
                other, found = spare.pop()
                if self._is_free(found, other, call, exchange):
                    return found
        return None


def _forms(exchange: Exchange) -> tuple[str, str]:
    """Its settings, and those as format version 2 had them: without the values that a script is bound to."""
    settings = exchange.settings or ""
    return settings, settings.partition("-")[0]


def outcome_of(exchange: Exchange) -> Outcome:
    reply = error = None
    if exchange.reply is not None:
        said = exchange.tool_reply or {"text": exchange.reply}
        reply = Reply(
            said["text"],
            tool_calls=[ToolCall(**call) for call in said.get("tool_calls", ())],
            thinking=exchange.thinking,
            truncated=exchange.truncated,
            **known_amounts(exchange),
            provider_fields=said.get("provider_fields", {}),
        )
    if exchange.error is not None:
        error = rebuild_error(exchange.error, exchange.exception)
        if exchange.http_status:
            vars(error)["http_status"] = exchange.http_status
    return Outcome(reply, error, exchange.seconds, "reused")
