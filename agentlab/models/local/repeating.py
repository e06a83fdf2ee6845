"""When a reply that must repeat may build on what llama.cpp has read before.

Other rounding can change a word. On a processor, a token that is read together with others gives the same numbers
however the prompt is cut up, and a token that is computed alone gives slightly different ones. So such a reply must
rest on no token that was computed alone: one that the model wrote, or a prompt's last piece if that is one token.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from agentlab.models.base import Message
from agentlab.models.local.engine import Job

# Other kinds keep a state or a sliding window, for which llama.cpp cuts a prompt at places of its own.
PLAIN_ARCHITECTURES = ("llama", "smollm3", "granite", "qwen2", "qwen3")


def must_repeat(job: Job) -> bool:
    return "seed" in job.options or job.options["temperature"] <= 0


def reads_alike(server: Any) -> bool:
    """Whether the cuts indeed do not matter. That depends on the hardware and on the kind of weights."""
    tokens = list(range(300, 316))

    def odds(length: int, *, reuse: bool) -> Any:
        asked = {"prompt": tokens[:length], "cache_prompt": reuse, "n_predict": 1, "n_probs": 5}
        # The grammar keeps it from half a character, for which no numbers are reported.
        reply = server.handle_completions(asked | {"temperature": 0, "grammar": "root ::= [a-z]+"})
        return reply["choices"][0]["logprobs"]["content"]

    whole = odds(16, reuse=False)
    *_, in_pieces = [odds(length, reuse=length > 3) for length in (3, 5, 11, 16)]
    return bool(whole) and in_pieces == whole


def rewinding(job: Job, turns: int) -> Job:
    """A job that makes the engine forget what follows these first turns. It takes the time of a few tokens.

    The engine keeps what a prompt shares with the one before it, so this one differs at the very end.
    """
    *before, last = job.messages[:turns]
    messages = [*before, {**last, "content": last["content"] + "\x7f"}]
    return replace(job, messages=messages, options={"temperature": 0, "max_tokens": 1}, grammar=None)


@dataclass
class Stretch:
    """A prompt that takes over more than `start` tokens and at most `end` may rest on some computed alone."""

    start: int
    end: int

    def holds(self, kept: int) -> bool:
        return self.start < kept <= self.end


class Written:
    """Where the engine's memory may hold tokens that were computed alone, by the conversation before them."""

    def __init__(self) -> None:
        self._stretches: dict[bytes, Stretch] = {}

    def within(self, messages: list[Message]) -> dict[int, Stretch]:
        """The replies in this conversation that the engine may have written, by the number of turns before each."""
        before = enumerate(zip(_digests(messages), messages[1:], strict=False), 1)
        return {
            turns: self._stretches[digest]
            for turns, (digest, following) in before
            if following["role"] == "assistant" and digest in self._stretches
        }

    def add(self, messages: list[Message], start: int, end: int) -> None:
        *_, digest = _digests(messages)
        known = self._stretches.setdefault(digest, Stretch(start, end))
        known.start, known.end = min(known.start, start), max(known.end, end)


def _digests(messages: list[Message]) -> Iterator[bytes]:
    """One for the first message, one for the first two, and so on."""
    running = hashlib.blake2b(digest_size=12)
    for message in messages:
        running.update(json.dumps(message).encode())
        yield running.digest()
