"""What `tune` may change, checked before anything is spent."""

import difflib
import importlib.util
from collections.abc import Iterable, Mapping
from typing import Any

from agentlab.agents.agent import Agent
from agentlab.core.adjusting import arguments_of, is_adjustable
from agentlab.core.checks import check_amount, check_count
from agentlab.core.settings import check_model, snapshot
from agentlab.core.step import Step
from agentlab.models.resolve import resolve
from agentlab.replay.replacing import named

Changes = dict[str, dict[str, Any]]  # the keywords for `replace`, by the member's name


def changed(pattern: Step, changes: Changes) -> Step:
    for name, keywords in changes.items():
        pattern = pattern.replace(name, **keywords)
    return pattern


def with_change(changes: Changes, name: str, **keywords: Any) -> Changes:
    return {**changes, name: {**changes.get(name, {}), **keywords}}


def model_name(model: Any) -> str:
    return resolve(model, snapshot())[0].name


class Wishes:
    def __init__(
        self,
        pattern: Step,
        examples: Any,
        models: Any,
        instructions: Any,
        teacher: Any,
        cost: Any,
        rounds: int,
    ) -> None:
        check_count("rounds", rounds)
        self.pattern, self.rounds = pattern, int(rounds)
        self.examples, self.instructions = _names("examples", examples), _names("instructions", instructions)
        self.models = _candidates(models)
        if not (self.examples or self.models or self.instructions):
            raise ValueError(
                "Say what tune may change: examples=[names], models={name: [candidates]} or instructions=[names]."
            )
        for name in self.examples:
            pattern.replace(name, examples=self.setting(name, "examples") or [])
        for name, candidates in self.models.items():
            for model in candidates:
                pattern.replace(name, model=model)
        for name in self.instructions:
            self._check_instructions(name)
        self.teacher = self._teacher(teacher)
        self.prices = self._prices(cost)

    def member(self, name: str) -> Step | None:
        """None for one that a function makes as it runs."""
        return next(iter(named(self.pattern, name)), None)

    def setting(self, name: str, argument: str) -> Any:
        if (member := self.member(name)) is None:
            return None
        return (
            arguments_of(member).get(argument) if is_adjustable(member) else getattr(member, argument, None)
        )

    def _check_instructions(self, name: str) -> None:
        self.pattern.replace(name, instructions="")
        texts = [getattr(each, "instructions", None) for each in named(self.pattern, name)]
        if not texts or not all(isinstance(text, str) for text in texts):
            why = "are no text" if texts else "are not known before it runs"
            raise ValueError(f"The instructions of {name!r} {why}, so a teacher cannot rewrite them.")
        if len(set(texts)) > 1:
            raise ValueError(f"Several steps are named {name!r}, with different instructions. Rename one.")

    def _teacher(self, teacher: Any) -> Step | None:
        if not self.instructions:
            if teacher is not None:
                raise ValueError("teacher= rewrites instructions. Say whose, with instructions=[names].")
            return None
        if teacher is None:
            raise ValueError('instructions= needs teacher=, a strong model such as "openai/gpt-4o".')
        if importlib.util.find_spec("gepa") is None:
            raise ImportError(
                'instructions= needs the gepa library. In agentlab\'s folder: pip install ".[tune]"'
            )
        return teacher if isinstance(teacher, Agent) else Agent("teacher", model=teacher)

    def _prices(self, cost: Any) -> dict[str, float]:
        if not isinstance(cost, Mapping | None):
            raise TypeError(
                f'cost must be a dict of prices by model, such as {{"small": 0.001}}, not {cost!r}.'
            )
        prices: dict[str, float] = {}
        for model, price in (cost or {}).items():
            name = model if isinstance(model, str) else model_name(model)
            check_amount(f"cost[{name!r}]", price, zero=True)
            if price is not None and prices.setdefault(name, float(price)) != price:
                raise ValueError(
                    f"cost gives two prices for models named {name!r}, and a call is priced by its model's name. "
                    'Give each model its own, as in model.name = "small".'
                )
        models = [
            model for name, each in self.models.items() for model in (*each, self.setting(name, "model"))
        ]
        known = list(dict.fromkeys(map(model_name, models)))
        lacking = [name for name in known if name not in prices]
        # A price list may well hold further models, so only a near miss is taken for a slip.
        for name in (name for name in prices if name not in known):
            if difflib.get_close_matches(name, lacking, cutoff=0.9) or (known and lacking == known):
                raise ValueError(f"cost names {name!r}, which is none of the models: {', '.join(known)}.")
        return prices


def _names(argument: str, names: Any) -> list[str]:
    listed: Any = [names] if isinstance(names, str | Step) else [] if names is None else names
    if isinstance(listed, Iterable) and not (isinstance(listed, Mapping) or hasattr(listed, "columns")):
        listed = [each.name if isinstance(each, Step) else each for each in listed]
        if all(isinstance(each, str) for each in listed):
            return list(dict.fromkeys(map(str, listed)))
    raise TypeError(
        f'{argument}= takes the names of the members to tune, as in {argument}=["writer"]. '
        f"To give a member {argument} of your own, use pattern.replace(name, {argument}=...)."
    )


def _candidates(models: Any) -> dict[str, list[Any]]:
    if not isinstance(models, Mapping | None):
        raise TypeError(
            'models must be a dict of candidates by role, as in {"writer": ["openai/gpt-4o-mini"]}.'
        )
    found = {}
    for role, given in (models or {}).items():
        name = role.name if isinstance(role, Step) else role
        found[name] = list(given) if isinstance(given, list | tuple | set) else [given]
        if not found[name]:
            raise ValueError(f"models= has no candidate for {name!r}. Give one, or leave that role out.")
        for model in found[name]:
            check_model(model)
    return found
