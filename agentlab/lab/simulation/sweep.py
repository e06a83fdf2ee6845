"""`sweep`: one simulation for each combination of settings."""

import inspect
import itertools
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from agentlab.agents.agent import Agent
from agentlab.core.checks import check_count
from agentlab.core.step import Step, StepLike, as_step
from agentlab.lab.simulation.simulate import prepare, run_trials
from agentlab.lab.workers import check_executor, run_jobs
from agentlab.replay.experiments import ActOnce
from agentlab.replay.faults import check_seed
from agentlab.replay.members import steps_inside
from agentlab.replay.samples import Samples

if TYPE_CHECKING:
    from agentlab.lab.simulation.sweep_table import Sweep

_FIGURES = ("success_rate", "low", "high", "p50", "p90", "p95", "p99", "calls", "cost", "cut_off")


def _combinations(grid: dict[str, Any]) -> list[dict[str, Any]]:
    if not grid:
        raise ValueError("sweep() needs settings to vary, as in sweep(build, input, min_success=[1, 2, 3]).")
    axes = {
        name: list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
        for name, values in grid.items()
    }
    for name, values in axes.items():
        if not values:
            raise ValueError(f"{name} has no values to try. Give it at least one.")
        if name in _FIGURES:
            raise ValueError(
                f"The table of a sweep has its own column {name!r}. Give the setting another name."
            )
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _built(build: Callable[..., StepLike], settings: dict[str, Any]) -> Step:
    try:
        pattern = build(**settings)
        if pattern is None or inspect.isawaitable(pattern):
            raise TypeError("build must be a plain function that returns the pattern.")
        return as_step(pattern)
    except Exception as error:
        error.add_note(f"While sweep() built the pattern for {settings}.")
        raise


def _may_act(pattern: Step) -> bool:
    agents = (step for step in steps_inside(pattern) if isinstance(step, Agent))
    return any(not tool.read_only for agent in agents for tool in agent.tools)


def _simulate(job: tuple[Any, ...]) -> tuple[dict[str, float], list[str]]:
    trials, actions, *experiment = job
    simulation = run_trials(replace(prepare(*experiment), actions=actions or ActOnce()), trials)
    return simulation._figures_(), simulation.notes


def sweep(
    build: Callable[..., StepLike],
    input: Any,
    *,
    trials: int = 1000,
    seed: int | None = 0,
    like: Any = None,
    executor: Executor | None = None,
    **grid: Any,
) -> "Sweep":
    """`simulate` for each combination of settings, with `build(**settings)` making the pattern.

    It gives a DataFrame with a row for each combination: the settings, then the figures of a simulation's
    `.summary`. Its `.plot()` is a heat map of the success rate, and `.heatmap("accuracy")` one of another column.

    build: a function from the settings to a pattern.
    input, trials, seed, like: as in `simulate`; all combinations share them.
    executor: a `concurrent.futures` executor that spreads the combinations over workers. Patterns whose
        tools may be actions stay in this process, so that each action is done once.
    grid: each setting with the list of its values. `expected=` and `score=` are those of `simulate`,
        unless `build` has a parameter of that name.

    >>> sweep(build, "question", min_success=[1, 2, 3], error_rate=[0.1, 0.3]).plot()
    """
    from agentlab.lab.simulation.sweep_table import as_table

    if not callable(build):
        raise TypeError(
            f"sweep() takes a function that builds the pattern from the settings, not {build!r}. "
            "Write, say, `lambda min_success: MoA(proposers=..., min_success=min_success)`."
        )
    check_count("trials", trials)
    check_seed(seed)
    own = inspect.signature(build).parameters if grid.keys() & {"expected", "score"} else {}
    expected, score = (None if name in own else grid.pop(name, None) for name in ("expected", "score"))
    combinations = _combinations(grid)
    if "accuracy" in grid and (expected is not None or score is not None):
        raise ValueError("The table has its own column 'accuracy' here. Give the setting another name.")
    # All are built first, so that a bad combination shows before the long part.
    steps = [_built(build, settings) for settings in combinations]
    shared = prepare(steps[0], input, seed, None if like is None else Samples(like), expected, score)
    actions = None
    if any(map(_may_act, steps)):  # all combinations share what was done, which workers could not
        check_executor(executor)
        actions, executor = ActOnce(), None
    jobs: list[Any] = [
        (trials, actions, step, shared.input, shared.seed, shared.samples, expected, score) for step in steps
    ]
    figures, notes = zip(*run_jobs(_simulate, jobs, executor, spends=False), strict=True)
    return as_table(combinations, figures, notes, trials)
