"""Running jobs here or on an executor's workers, under the caller's settings."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

from agentlab.core import settings
from agentlab.core.budget import Budget, Spent
from agentlab.core.errors import AgentLabError
from agentlab.record.secrets import remember_secrets, secrets_in
from agentlab.record.text import describe

Job = TypeVar("Job")
T = TypeVar("T")

_AHEAD = 256  # jobs handed over before the first result is awaited
_BIRTH = os.urandom(8)  # process ids repeat from one machine to the next
_one_job = threading.Lock()  # settings are process-wide, and a worker may have several threads


def check_executor(executor: object) -> None:
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise TypeError(
            "executor must be a concurrent.futures.Executor, such as a Dask client's get_executor(), "
            f"not {executor!r}."
        )


def run_jobs(
    function: Callable[[Job], T], jobs: Iterable[Job], executor: Executor | None, *, spends: bool = True
) -> Generator[T, None, None]:
    """`function(job)` for each job, in order. An exception, or closing this, cancels the jobs that wait.

    Threads of this process share its settings, limits and `Budget`. Another process gets copies of the
    function and the settings through cloudpickle, and runs one job at a time. Processes cannot share a
    `Budget`, so under one a job leaves only when the one before it is back and paid for.
    `spends=False` says that the jobs call no model, which lifts that rule.
    """
    check_executor(executor)
    if executor is None:
        return (function(job) for job in jobs)
    if isinstance(executor, ThreadPoolExecutor):
        return _in_order((executor.submit(function, job) for job in jobs), _AHEAD)
    return _on_workers(function, jobs, executor, spends)


def _in_order(futures: "Iterable[Future[T]]", ahead: int) -> Generator[T, None, None]:
    waiting: deque[Future[T]] = deque()
    try:
        for future in futures:
            waiting.append(future)
            if len(waiting) == ahead:
                yield waiting[0].result()
                waiting.popleft()
        while waiting:
            yield waiting[0].result()
            waiting.popleft()
    finally:
        for future in waiting:
            future.cancel()


def _on_workers(
    function: Callable[[Job], T], jobs: Iterable[Job], executor: Executor, spends: bool
) -> Generator[T, None, None]:
    import cloudpickle

    current = settings.snapshot()
    budget = current.budget if spends else None
    sent = replace(current, budget=budget, progress=False)

    def submit(job: Job) -> "Future[bytes]":
        try:
            payload = cloudpickle.dumps((function, job, sent))
        except Exception as error:
            raise TypeError(
                f"The work cannot be sent to another process ({describe(error)}). Open files, locks and "
                "connections inside the function that uses them, or use a ThreadPoolExecutor."
            ) from None
        # Dask would take a call with the same arguments for one that it has made already.
        return executor.submit(_work, payload, secrets_in(payload), _process(), os.urandom(8))

    outcomes = _in_order(map(submit, jobs), 1 if budget else _AHEAD)
    try:
        for outcome in outcomes:
            value, failure, before, after = cloudpickle.loads(outcome)
            if budget and after:
                _charge(budget, before, after)
            if failure is not None:
                raise failure
            yield value
    finally:
        outcomes.close()


def _process() -> tuple[bytes, int]:
    return _BIRTH, os.getpid()


def _charge(budget: Budget, before: Spent, after: Spent) -> None:
    for name in ("tokens_in", "tokens_out", "cost", "calls", "seconds"):
        total, old, new = (getattr(spent, name) for spent in (budget.spent, before, after))
        setattr(budget.spent, name, None if None in (total, new) else total + new - old)


def _work(payload: bytes, secrets: list[str], caller: tuple[bytes, int], nonce: bytes) -> bytes:
    import cloudpickle

    function, job, sent = cloudpickle.loads(payload)
    if caller == _process():  # as in a Dask cluster of threads: the caller's own settings are in force
        return bytes(cloudpickle.dumps((*_attempt(function, job), None, None)))
    for secret in secrets:  # unpickling runs no __init__, which is where keys are learnt
        remember_secrets({"key": secret})
    before = sent.budget and replace(sent.budget.spent)
    with _one_job, settings.install(sent):
        outcome = _attempt(function, job)
    return bytes(cloudpickle.dumps((*outcome, before, sent.budget and sent.budget.spent)))


def _attempt(function: Callable[[Any], Any], job: Any) -> tuple[Any, Exception | None]:
    try:
        return function(job), None
    except Exception as error:
        return None, error if travels(error) else AgentLabError(f"A worker failed: {describe(error)}")


def travels(value: Any) -> bool:
    """Whether the value would arrive in another process."""
    import cloudpickle

    try:
        cloudpickle.loads(cloudpickle.dumps(value))
    except Exception:
        return False
    return True
