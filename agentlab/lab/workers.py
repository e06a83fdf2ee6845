"""Running jobs here or on an executor's workers, under the caller's settings."""

import contextlib
import os
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, TypeVar

from agentlab.core import settings
from agentlab.core.budget import Budget, Spent
from agentlab.core.errors import AgentLabError
from agentlab.core.launch import tell_observer
from agentlab.core.result import Result
from agentlab.record.secrets import remember_secrets, secrets_in
from agentlab.record.text import describe

Job = TypeVar("Job")
T = TypeVar("T")

_AHEAD = 256  # jobs handed over before the first result is awaited
_TICK = 0.1
_BIRTH = os.urandom(8)  # process ids repeat from one machine to the next
_one_job = threading.Lock()  # settings are process-wide, and a worker may have several threads


def check_executor(executor: object) -> None:
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise TypeError(
            "executor must be a concurrent.futures.Executor, such as a Dask client's get_executor(), "
            f"not {executor!r}."
        )


def run_jobs(
    function: Callable[[Job], T],
    jobs: Iterable[Job],
    executor: Executor | None,
    *,
    spends: bool = True,
    ordered: bool = True,
    budget: Budget | None = None,
) -> Generator[T, None, None]:
    """`function(job)` for each job. An exception, or closing this, cancels the jobs that wait.

    Threads of this process share its settings, limits and `Budget`. Another process gets copies of the
    function and the settings through cloudpickle, and runs one job at a time. Processes cannot share a
    `Budget`, so under one a job leaves only when the one before it is back and paid for.
    `spends=False` says that the jobs call no model, which lifts that rule.
    `ordered=False` gives each value as soon as it is back, so that a slow job holds up no other.
    `budget` is one that `function` itself holds, beside that of the settings. It is charged what its copies spent.
    """
    check_executor(executor)
    if executor is None:
        return (function(job) for job in jobs)
    if isinstance(executor, ThreadPoolExecutor):
        return _results(lambda job: executor.submit(function, job), jobs, _AHEAD, ordered)
    return _on_workers(function, jobs, executor, spends, ordered, budget)


def _results(
    submit: "Callable[[Job], Future[T]]",
    jobs: Iterable[Job],
    ahead: int,
    ordered: bool,
    resend_after: tuple[type[Exception], ...] = (),
) -> Generator[T, None, None]:
    """A job whose future fails with one of `resend_after` is submitted once more."""
    unsent = iter(jobs)
    waiting: list[Future[T]] = []
    first_tries: dict[Future[T], Job] = {}
    try:
        while True:
            for job in islice(unsent, ahead - len(waiting)):
                waiting.append(submit(job))
                first_tries[waiting[-1]] = job
            if not waiting:
                return
            # In slices, since on Windows an interrupt does not end a wait.
            for future in wait(waiting[:1] if ordered else waiting, _TICK, FIRST_COMPLETED).done:
                if future in first_tries and isinstance(future.exception(), resend_after):
                    waiting[waiting.index(future)] = submit(first_tries.pop(future))
                    continue
                first_tries.pop(future, None)
                yield future.result()
                waiting.remove(future)
    finally:
        for future in waiting:
            future.cancel()


@dataclass(slots=True)
class _Outcome:
    """What comes back from a worker."""

    value: Any = None
    failure: Exception | None = None
    spent: list[tuple[Spent, Spent]] = field(default_factory=list)  # by each budget's copy, before and after
    runs: list[Result] = field(default_factory=list)  # for the caller's `on_result`


def _on_workers(
    function: Callable[[Job], T],
    jobs: Iterable[Job],
    executor: Executor,
    spends: bool,
    ordered: bool,
    own: Budget | None,
) -> Generator[T, None, None]:
    import cloudpickle

    current = settings.snapshot()
    budget = current.budget if spends else None
    budgets = [each for each in (budget, own) if each]
    # `on_result` stays here: a copy of it would fill a copy of the user's list, or could not be sent at all.
    sent = replace(current, budget=budget, progress=False, on_result=None)

    def submit(job: Job) -> "Future[bytes]":
        try:
            payload = cloudpickle.dumps((function, job, sent, budgets, current.on_result is not None))
        except Exception as error:
            raise TypeError(
                f"The work cannot be sent to another process ({describe(error)}). Open files, locks and "
                "connections inside the function that uses them, or use a ThreadPoolExecutor."
            ) from None
        # Dask would take a call with the same arguments for one that it has made already.
        return executor.submit(_work, payload, secrets_in(payload), _process(), os.urandom(8))

    # Dask's executor raises a ValueError in place of a result whose worker dies just after sending it.
    # A job's own errors come back inside its outcome, so they are never taken for that.
    outcomes = _results(submit, jobs, 1 if budgets else _AHEAD, ordered, resend_after=(ValueError,))
    with contextlib.closing(outcomes):
        for outcome in map(cloudpickle.loads, outcomes):
            for each, spent in zip(budgets, outcome.spent, strict=True):
                _charge(each, *spent)
            for run in outcome.runs:
                tell_observer(current, run)
            if outcome.failure is not None:
                raise outcome.failure
            yield outcome.value


def _process() -> tuple[bytes, int]:
    return _BIRTH, os.getpid()


def _charge(budget: Budget, before: Spent, after: Spent) -> None:
    for name in ("tokens_in", "tokens_out", "cost", "calls", "seconds"):
        total, old, new = (getattr(spent, name) for spent in (budget.spent, before, after))
        setattr(budget.spent, name, None if None in (total, new) else total + new - old)


def _work(payload: bytes, secrets: list[str], caller: tuple[bytes, int], nonce: bytes) -> bytes:
    import cloudpickle

    function, job, sent, budgets, observed = cloudpickle.loads(payload)
    spent, runs = [(replace(each.spent), each.spent) for each in budgets], list[Result]()
    if caller == _process():  # as in a Dask cluster of threads: the caller's own settings are in force
        outcome = _attempt(function, job)
    else:
        for secret in secrets:  # unpickling runs no __init__, which is where keys are learnt
            remember_secrets({"key": secret})
        with _one_job, settings.install(replace(sent, on_result=runs.append if observed else None)):
            outcome = _attempt(function, job)
    outcome.spent, outcome.runs = spent, runs
    return bytes(cloudpickle.dumps(outcome))


def _attempt(function: Callable[[Any], Any], job: Any) -> _Outcome:
    try:
        return _Outcome(function(job))
    except Exception as error:
        sendable = error if travels(error) else AgentLabError(f"A worker failed: {describe(error)}")
        return _Outcome(failure=sendable)


def travels(value: Any) -> bool:
    """Whether the value would arrive in another process."""
    import cloudpickle

    try:
        cloudpickle.loads(cloudpickle.dumps(value))
    except Exception:
        return False
    return True
