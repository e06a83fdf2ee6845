"""A live request: limits, budgets and the only layer of retries."""

import asyncio
import copy
import random
from dataclasses import replace
from typing import Any

from agentlab.core.budget import charge
from agentlab.core.errors import ModelError
from agentlab.core.frame import Frame, refuse_if_over
from agentlab.core.loop import FRAME
from agentlab.core.member import Activity
from agentlab.models import spending
from agentlab.models.base import Model, OnText, Reply, Request
from agentlab.models.concessions import STREAMING, Concessions, may_refuse_streaming
from agentlab.models.embeddings import EmbeddingModel
from agentlab.models.failures import EmptyReplyError, passing_fault
from agentlab.models.limits import OrderedSemaphore, admit, keep_pace
from agentlab.models.reservations import Reservation, reserve
from agentlab.models.thinking import AnswerStream, split_thinking
from agentlab.record.calls import UNFINISHED, Attempt
from agentlab.record.secrets import redact, remember_secrets
from agentlab.record.text import describe
from agentlab.record.writer import add_attempt, add_usage

_LONGEST_RETRY_AFTER = 120.0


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
        self.request = request if model.scripted or not request.options else replace(request, options=options)
        self.concessions = Concessions(model, self.request)
        self.seconds = 0.0  # without the time in our own queues
        self.last: Reply | None = None
        self._count_lost_in_stream = False

    async def send(self) -> Reply:
        frame, model = self.frame, self.model
        failures = 0
        while True:
            try:
                reply = await self._attempt()
            except ModelError as error:
                if self.concessions.give_up_part(error):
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
                    pause = _pause(error, failures - 1, frame.run.clock.random)
                    self.seconds += pause
                    with Activity(frame, waiting=False):
                        await asyncio.sleep(pause)
            else:
                self.concessions.remember()
                return reply

    def _price(self) -> spending.Price:
        return self.given_price or self.model.price(self.request.options)

    async def _attempt(self) -> Reply:
        frame, model, run = self.frame, self.model, self.frame.run
        asked, held = run.now(), list[OrderedSemaphore]()
        reservation: Reservation | None = None
        try:
            if not run.clock.virtual:  # a simulation has no queues
                with Activity(frame, waiting=True):
                    await model.prepare()
                    await admit(frame, model.name, model.slots, held)
                    await model._ready_(self.request)
                    if frame.budgets and not model.scripted:
                        reservation = await reserve(frame, model.name, self.request, self._price())
                    await keep_pace(frame)
            if frame.over:
                await refuse_if_over(frame)
            if spending.may_send(frame, model, price := self._price()):
                attempt = Attempt(run.now(), run.now() - asked)
                if reservation:
                    reservation.attempt = attempt
                return await self._exchange(attempt, price)
        finally:
            if reservation:
                reservation.release()
            for semaphore in held:
                semaphore.leave()
        with Activity(frame, waiting=True):
            await run.await_end(frame.call)
        raise asyncio.CancelledError

    async def _exchange(self, attempt: Attempt, price: spending.Price) -> Reply:
        frame, run = self.frame, self.frame.run
        add_attempt(frame.call, attempt)
        attempt.error = UNFINISHED
        run.in_flight += 1
        if not self.model.scripted:
            FRAME.set(None)  # tasks that a client library starts are no part of the record
        try:
            with Activity(frame, waiting=False):
                reply = await self._complete(listener := self._listener(), price)
            if frame.call.frame is None:
                raise asyncio.CancelledError
            self._account(attempt, reply, price)
            self._check(reply)
            if listener and reply.text and not frame.call.frame.streamed:  # it came in one piece
                self._show(reply.text)
            return reply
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
            run.end_if_drained()

    async def _complete(self, listener: OnText | None, price: spending.Price) -> Reply:
        """One attempt, however it travels, so that watching a run changes neither its result nor its cost."""
        left_out, over_http = self.concessions.left_out, self.model._over_http_
        if listener is None or STREAMING in left_out:
            return await self._ask_model(None)
        try:
            reply = await self._ask_model(listener)
        except ModelError as error:
            if not (over_http and may_refuse_streaming(error)):
                raise
        else:
            if reply.tokens_out is None and over_http and (price or self.frame.budgets):
                left_out.add(STREAMING)  # some servers count only unstreamed replies
                self._count_lost_in_stream = True
            return reply
        reply = await self._ask_model(None)
        left_out.add(STREAMING)
        return reply

    async def _ask_model(self, listener: OnText | None) -> Reply:
        model = self.model
        if model.scripted:
            return _as_reply(model, await model.complete(self.request, listener))
        if not model._over_http_:
            remember_secrets(model.options)  # a user's model may keep a key there
        try:
            reply = await model.complete(self.concessions.request(), listener)
        except Exception as error:
            if fault := passing_fault(model.name, error):
                raise fault from None  # an SDK's exception may hold the key
            raise
        return copy.copy(_as_reply(model, reply))

    def _listener(self) -> OnText | None:
        frame = self.frame
        if not (self.stream and (frame.listeners or frame.run.watched)):
            return None
        frame.call.frame.streamed = ""
        return AnswerStream(self._show)

    def _show(self, piece: str) -> None:
        if asyncio._get_running_loop() is not (
            loop := self.frame.run.loop
        ):  # from a blocking client's thread
            loop.call_soon_threadsafe(self._show, piece)
        elif (owner := self.frame.call.frame) is not None:
            owner.streamed += piece
            self.frame.emit("text", redact(piece))

    def _account(self, attempt: Attempt, reply: Reply, price: spending.Price) -> None:
        if self.given_price or reply.cost is None:
            reply.cost = spending.cost_of(reply, price)
        attempt.tokens_in, attempt.tokens_out, attempt.cost = reply.tokens_in, reply.tokens_out, reply.cost
        attempt.error, attempt.http_status = None, 200 if self.model._over_http_ else None
        add_usage(self.frame.call, reply.tokens_in, reply.tokens_out, reply.cost)
        for budget in self.frame.budgets:
            charge(budget, attempt, should_count=self._should_count())

    def _should_count(self) -> bool:
        """Whether a reply without token counts means that the model gives none."""
        model = self.model
        return not (model.scripted or isinstance(model, EmbeddingModel) or self._count_lost_in_stream)

    def _check(self, reply: Reply) -> None:
        reply.text, thinking = split_thinking(redact(reply.text))
        reply.thinking = redact(reply.thinking or thinking)
        self.last = reply
        if reply._failure_:
            raise reply._failure_
        if reply.filtered:
            raise ModelError(f"The content filter of {self.model.name} stopped its reply. Reword the prompt.")
        if reply.tool_calls or reply.text.strip():
            return
        if reply.truncated:
            raise EmptyReplyError(
                f"{self.model.name} reached its token limit before it answered. Raise max_tokens."
            )
        raise EmptyReplyError(
            f"{self.model.name} gave an empty reply. Try another prompt or model.", retryable=True
        )


def _as_reply(model: Model, reply: Any) -> Reply:
    if not isinstance(reply, Reply):
        raise TypeError(
            f"{type(model).__name__}.complete must return a Reply, as in `return Reply(text)`, "
            f"not {type(reply).__name__}."
        )
    return reply


def _final_message(error: ModelError, failures: int) -> str:
    if (error.retry_after or 0) > _LONGEST_RETRY_AFTER:
        return f"{error} It asks for a pause of {error.retry_after:.0f} s, so try again then."
    return f"{error} (after {failures} attempts)" if failures > 1 else str(error)
