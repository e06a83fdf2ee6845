"""A live request: limits, budgets and the only layer of retries."""

import asyncio
import random
from dataclasses import replace
from typing import Any

from agentlab.core.errors import ModelError
from agentlab.core.frame import Frame, refuse_if_over
from agentlab.core.loop import FRAME
from agentlab.core.member import Activity
from agentlab.models import spending
from agentlab.models.base import Model, OnText, Reply, Request
from agentlab.models.failures import EmptyReplyError, refuses_schema
from agentlab.models.limits import OrderedSemaphore, admit
from agentlab.models.thinking import AnswerStream, split_thinking
from agentlab.record.calls import UNFINISHED, Attempt
from agentlab.record.secrets import redact
from agentlab.record.text import describe

_LONGEST_RETRY_AFTER = 120.0
_jitter = random.Random()  # not the module's generator, which users seed
_without_schema: set[str] = set()  # each a server and a schema that it refused


def _pause(error: ModelError, failures: int, rng: random.Random) -> float:
    backoff = min(0.25 * 2.0 ** min(failures, 8), 16.0) * rng.uniform(0.5, 1.0)
    return backoff if error.retry_after is None else max(error.retry_after, 0) + rng.uniform(0, 0.25)


class LiveRequest:
    def __init__(self, frame: Frame, model: Model, request: Request, *, stream: bool) -> None:
        self.frame, self.model, self.stream = frame, model, stream
        options = dict(request.options)
        self.given_price = spending.take_price(options)
        # litellm's names for it, taken over so that two layers of retries cannot multiply.
        self.retries: Any = options.pop("num_retries", options.pop("max_retries", frame.run.settings.retries))
        options.pop("stream", None)  # whoever listens decides that
        self.request = request if model.scripted else replace(request, options=options)
        self.seconds = 0.0  # without the time in our own queues
        self.last: Reply | None = None

    async def send(self) -> Reply:
        frame, model = self.frame, self.model
        constraint = str((model.identity(), self.request.schema)) if self.request.schema else None
        if constraint in _without_schema:
            self.request = replace(self.request, schema=None)
        failures, dropped_schema = 0, False
        while True:
            try:
                reply = await self._attempt()
            except ModelError as error:
                if self.request.schema and refuses_schema(error):
                    self.request, dropped_schema = replace(self.request, schema=None), True
                    continue
                failures += 1
                if (
                    not error.retryable
                    or failures > self.retries
                    or (error.retry_after or 0) > _LONGEST_RETRY_AFTER
                ):
                    error.args = (_final_message(error, failures),) if not model.scripted else error.args
                    raise
                if not isinstance(error, EmptyReplyError):
                    pause = _pause(error, failures - 1, frame.run.trial.rng if frame.run.trial else _jitter)
                    self.seconds += pause
                    with Activity(frame, waiting=False):
                        await asyncio.sleep(pause)
            else:
                if dropped_schema and constraint:
                    _without_schema.add(constraint)
                return reply

    async def _attempt(self) -> Reply:
        frame, model, run = self.frame, self.model, self.frame.run
        asked, held = run.now(), list[OrderedSemaphore]()
        try:
            if not run.trial:
                with Activity(frame, waiting=True):
                    await model.prepare()
                    await admit(frame, model, held)
                    await model.ready(self.request)
            if frame.over:
                await refuse_if_over(frame)
            price = self.given_price or model.price(self.request.options)
            if spending.may_send(frame, model, price):
                return await self._exchange(Attempt(run.now(), run.now() - asked), price)
        finally:
            for semaphore in held:
                semaphore.leave()
        with Activity(frame, waiting=True):
            await spending.await_end(run)
        raise asyncio.CancelledError

    async def _exchange(self, attempt: Attempt, price: spending.Price) -> Reply:
        frame, run = self.frame, self.frame.run
        frame.call.attempts = (*frame.call.attempts, attempt)
        attempt.error = UNFINISHED
        run.in_flight += 1
        if not self.model.scripted:
            FRAME.set(None)  # tasks that a client library starts are no part of the record
        try:
            with Activity(frame, waiting=False):
                reply = await self.model.complete(self.request, self._listener())
            if frame.call.frame is None:
                raise asyncio.CancelledError
            self._account(attempt, reply, price)
            return self._checked(reply)
        except Exception as error:
            attempt.error = describe(error)
            attempt.http_status = getattr(error, "http_status", None) or attempt.http_status
            raise
        finally:
            if FRAME.get() is None and asyncio._get_running_loop() is run.loop:
                FRAME.set(frame)
            if frame.call.frame is not None:
                attempt.seconds = run.now() - attempt.start
            self.seconds += attempt.seconds
            run.in_flight -= 1
            spending.end_if_drained(run)

    def _listener(self) -> OnText | None:
        frame = self.frame
        if not (self.stream and (frame.listeners or frame.run.watched)):
            return None
        owner = frame.call.frame
        owner.streamed = ""

        def show(piece: str) -> None:
            if frame.call.frame is not None:
                owner.streamed += piece
                frame.emit("text", redact(piece))

        return AnswerStream(show)

    def _account(self, attempt: Attempt, reply: Reply, price: spending.Price) -> None:
        if self.given_price or reply.cost is None:
            reply.cost = spending.cost_of(reply, price)
        attempt.tokens_in, attempt.tokens_out, attempt.cost = reply.tokens_in, reply.tokens_out, reply.cost
        attempt.error, attempt.http_status = None, 200 if self.model.over_http else None
        add_usage(self.frame, reply)
        for budget in self.frame.budgets:
            budget.spent._add(attempt)

    def _checked(self, reply: Reply) -> Reply:
        reply.text, thinking = split_thinking(redact(reply.text))
        reply.thinking = redact(reply.thinking or thinking)
        self.last = reply
        if reply.filtered:
            raise ModelError(f"The content filter of {self.model.name} stopped its reply. Reword the prompt.")
        if reply.tool_calls or reply.text.strip():
            return reply
        if reply.truncated:
            raise EmptyReplyError(
                f"{self.model.name} reached its token limit before it answered. Raise max_tokens."
            )
        raise EmptyReplyError(
            f"{self.model.name} gave an empty reply. Try another prompt or model.", retryable=True
        )


def _final_message(error: ModelError, failures: int) -> str:
    if (error.retry_after or 0) > _LONGEST_RETRY_AFTER:
        return f"{error} It asks for a pause of {error.retry_after:.0f} s, so try again then."
    return f"{error} (after {failures} attempts)" if failures > 1 else str(error)


def add_usage(frame: Frame, reply: Reply) -> None:
    call = frame.call
    if reply.tokens_in is not None:
        call.tokens_in = (call.tokens_in or 0) + reply.tokens_in
    if reply.tokens_out is not None:
        call.tokens_out = (call.tokens_out or 0) + reply.tokens_out
    if reply.cost is not None:
        call.cost = (call.cost or 0.0) + reply.cost
