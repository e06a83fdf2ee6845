"""An agent's examples, which it is shown as earlier turns of the conversation."""

import asyncio
import contextlib
import json
from collections.abc import Iterable, Mapping
from contextvars import Context
from typing import Any

from agentlab.agents.learning.examples import plain, read_pairs
from agentlab.agents.learning.scorer import MULTILINGUAL
from agentlab.agents.prompts import as_content, as_conversation, last_prompt
from agentlab.core.checks import check_count
from agentlab.core.errors import ModelError
from agentlab.core.frame import current_frame
from agentlab.core.loop import background_loop
from agentlab.core.member import Activity
from agentlab.models import hub
from agentlab.models.base import Message
from agentlab.models.embeddings.sources import VectorSource
from agentlab.reading.replies import UnreadableError
from agentlab.reading.typed_output import OutputType
from agentlab.record.text import NoTextError, clip, text_for_model

_SAMPLE = 20  # examples whose script is checked


def read_agents_examples(examples: Any, nearest: Any, embedder: Any) -> tuple[tuple[Any, Any], ...] | None:
    """The pairs, once the three arguments are seen to go together."""
    if nearest is not None:
        check_count("nearest", nearest)
        if examples is None:
            raise ValueError("nearest= picks among an agent's examples=, and this one has none.")
    if embedder is not None:
        if nearest is None:
            raise ValueError("An agent's embedder= finds its nearest examples, so it needs nearest=.")
        if not (isinstance(embedder, str) and embedder.startswith("local/")):
            raise ValueError(f'An agent takes a local embedder, such as "{MULTILINGUAL}", not {embedder!r}.')
    if examples is None:
        return None
    is_table = hasattr(examples, "iloc")
    if (
        isinstance(examples, str | Mapping)
        or not isinstance(examples, Iterable)
        or (is_table and not hasattr(examples, "columns"))
    ):
        remedy = " Give its .items()." if hasattr(examples, "items") else ""
        raise TypeError(
            'examples must be a list of (input, output) pairs, or a DataFrame with the columns "input" and '
            f'"output", not a {type(examples).__name__}.{remedy}'
        )
    return tuple(read_pairs(examples))


class ShownExamples:
    def __init__(
        self,
        pairs: Iterable[tuple[Any, Any]],
        output: OutputType | None,
        nearest: int | None,
        embedder: str | None,
    ) -> None:
        self._turns = [_as_turns(input, answer, output) for input, answer in pairs]
        self._positions: dict[str, list[int]] = {}
        for at, (prompt, _) in enumerate(self._turns):
            self._positions.setdefault(_key(prompt), []).append(at)
        self._nearest, self._embedder = nearest, embedder or hub.EMBEDDER
        self._index: _Index | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_index": None}  # a worker embeds them itself

    async def before(self, prompt: str, input: Any) -> list[Message]:
        """The turns to send. An example of this very input would give the answer away."""
        present = {_key(prompt), _key(input) if isinstance(input, str) else ""}
        left_out = {at for key in present for at in self._positions.get(key, ())}
        count = self._nearest
        if count is not None and len(self._turns) - len(left_out) > count:
            # Of a briefing, the task says more than its background.
            near = await self._similarities(input if isinstance(input, str) else prompt)
            ranked = (-near).argsort(kind="stable")[: count + len(left_out)].tolist()
            # The nearest comes last, where a small model heeds it most.
            chosen = [at for at in ranked if at not in left_out][:count][::-1]
        else:
            chosen = [at for at in range(len(self._turns)) if at not in left_out]
        return [
            {"role": role, "content": as_content(text)}
            for at in chosen
            for role, text in zip(("user", "assistant"), self._turns[at], strict=True)
        ]

    async def _similarities(self, text: str) -> Any:
        """Local and free, so it is part of writing the prompt, and no request of the record."""
        self._index = self._index or _Index([prompt for prompt, _ in self._turns], self._embedder)
        frame, work = current_frame(), self._index.similarities(text)
        if frame.run.clock.virtual:  # which cannot wait for a thread, and should not count this time
            return Context().run(asyncio.run_coroutine_threadsafe, work, background_loop()).result()
        with Activity(frame, waiting=True):
            return await work


class _Index:
    def __init__(self, texts: list[str], embedder: str) -> None:
        self._source = VectorSource(embedder)
        self._texts = list(map(self._source.clip, texts))
        self._vectors: Any = None
        self._one_at_a_time = asyncio.Lock()

    async def similarities(self, text: str) -> Any:
        async with self._one_at_a_time:
            if self._vectors is None:
                await self._check_script()
                self._vectors = await self._source.embed_once(self._texts, {})
            (vector,) = await self._source.embed_once([self._source.clip(text)], {})
        # Rounded, so that the last bits of one processor do not decide a tie.
        return (self._vectors @ vector).round(4)

    async def _check_script(self) -> None:
        sample = self._texts[:_SAMPLE]
        if len(unread := await self._source.unreadable(sample)) > len(sample) / 2:
            raise ModelError(
                f"{self._source.name} cannot read the examples, such as {clip(unread[0], 60)!r}. "
                f'For other languages than English, give embedder="{MULTILINGUAL}".'
            )


def _key(prompt: str) -> str:
    """A row is the same input in whichever order its columns stand."""
    if prompt.startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            return plain(json.dumps(json.loads(prompt), sort_keys=True, ensure_ascii=False))
    return plain(prompt)


def _as_turns(input: Any, answer: Any, output: OutputType | None) -> tuple[str, str]:
    try:
        prompt = last_prompt(as_conversation(input))
        if output is None and answer is None:
            raise ValueError(f"The example {clip(prompt, 60)!r} has no output. Fill it in, or drop it.")
        if output is None:
            return prompt, str.__str__(text_for_model(answer))
        return prompt, output.written(output.given(answer))
    except UnreadableError as complaint:
        raise ValueError(
            f"The output {clip(repr(answer), 80)} of the example {clip(str(input), 60)!r} does not fit the "
            f"agent's output_type. {complaint}"
        ) from None
    except NoTextError as error:
        raise TypeError(f"The example {clip(repr(input), 60)} cannot be sent. {error}") from None
