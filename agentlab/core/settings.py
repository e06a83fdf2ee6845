"""Process-wide defaults. A run takes a snapshot of them when it starts."""

import datetime
import difflib
import enum
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from agentlab.core.budget import Budget
from agentlab.core.checks import check_amount, check_count
from agentlab.core.options import check_model_options
from agentlab.record.secrets import redact, remember_environment, remember_secrets
from agentlab.store.files import PathLike
from agentlab.store.heads import COLUMNS

_CACHE_MODES = ("auto", "replay", "refresh", "reuse")
# Without `model=` any other keyword is more likely a mistyped setting than a model option.
_COMMON_OPTIONS = frozenset(
    {"temperature", "top_p", "max_tokens", "seed", "stop", "api_base", "api_key"}
    | {"input_cost_per_token", "output_cost_per_token"}
)
_LONGEST_TAGS = 8000  # characters of all tags together, which stand in the head of every saved file
_KEEP: Any = type("Unchanged", (), {"__repr__": lambda self: "unchanged"})()


@dataclass(frozen=True)
class Settings:
    model: Any = None
    model_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    cache: tuple[Path, ...] = ()
    cache_mode: str = "auto"
    recorded_by: str | None = None
    runs: Path | None = None
    tags: Mapping[str, Any] = field(default_factory=dict)
    budget: Budget | None = None
    timeout: float | None = 30.0
    max_concurrency: int = 32
    requests_per_minute: float | None = None
    retries: int = 2
    progress: bool | None = None
    on_result: Callable[[Any], object] | None = None
    # From AGENTLAB_MODEL, AGENTLAB_BASE_URL and AGENTLAB_API_KEY; filled in by `snapshot`.
    environment: tuple[str, str, str] = field(default=("", "", ""), repr=False)

    def __post_init__(self) -> None:
        if self.cache_mode not in _CACHE_MODES:
            raise ValueError(
                f"cache_mode (or AGENTLAB_CACHE_MODE) must be one of {', '.join(_CACHE_MODES)}, "
                f"not {self.cache_mode!r}."
            )
        if not (self.recorded_by is None or (isinstance(self.recorded_by, str) and self.recorded_by.strip())):
            raise TypeError(f"recorded_by must be a model's name, not {self.recorded_by!r}.")
        if not (self.on_result is None or callable(self.on_result)):
            raise TypeError(f"on_result must be a function that takes a Result, not {self.on_result!r}.")
        check_budget(self.budget)
        check_amount("timeout", self.timeout)
        check_amount("requests_per_minute", self.requests_per_minute)
        check_count("max_concurrency", self.max_concurrency)
        check_count("retries", self.retries, least=0)

    @property
    def replays_another_model(self) -> bool:
        """Whether recordings of `recorded_by`, or of the local default, stand in for the default model."""
        chosen = self.model is not None or any(self.environment[:2])
        return self.cache_mode == "reuse" or (self.recorded_by is not None and not chosen)


def check_budget(budget: object) -> None:
    if budget is not None and not isinstance(budget, Budget):
        raise TypeError(f"budget must be a Budget, such as Budget(cost=0.50), not {budget!r}.")


_current = Settings()
given_names: set[str] = set()  # every model name given so far, so that its library can be loaded early


def snapshot() -> Settings:
    """The settings in force, with what the environment says."""
    mode, model, url, key, cap = (
        os.environ.get(f"AGENTLAB_{name}", "").strip()
        for name in ("CACHE_MODE", "MODEL", "BASE_URL", "API_KEY", "MAX_CONCURRENCY")
    )
    if not (mode or model or url or cap):
        return _current
    if cap and not (cap.isdecimal() and int(cap)):
        raise ValueError(f"AGENTLAB_MAX_CONCURRENCY must be a whole number of 1 or more, not {cap!r}.")
    remember_secrets({"api_key": key, "base_url": url})
    most = min(_current.max_concurrency, int(cap or _current.max_concurrency))
    mode = mode or _current.cache_mode
    return replace(_current, cache_mode=mode, max_concurrency=most, environment=(model, url, key))


def install(settings: Settings) -> "_Restore":
    """Put a whole set of settings in force, as a worker process must."""
    global _current
    remember_secrets(settings.model_options)
    previous, _current = _current, settings
    return _Restore(previous)


class _Restore:
    def __init__(self, previous: Settings) -> None:
        self._previous = previous

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        install(self._previous)

    def _ipython_display_(self) -> None:
        """Show nothing when `configure(...)` is a cell's last line."""


def _absolute(path: PathLike) -> Path:
    return Path(path).expanduser().absolute()


def _check_options(options: Mapping[str, Any], *, with_model: bool) -> None:
    settings = [setting.name for setting in fields(Settings) if setting.repr]
    for name in sorted(options.keys() - _COMMON_OPTIONS):
        close = difflib.get_close_matches(name, settings, n=1, cutoff=0.8)
        if close or not with_model:
            remedy = (
                f"Did you mean {close[0]!r}?" if close else "If it is a model option, give model= with it."
            )
            raise TypeError(f"configure() has no setting {name!r}. {remedy}")


def _as_tags(tags: object) -> dict[str, Any]:
    if not isinstance(tags, Mapping):
        raise TypeError(f'tags must be a dict, such as {{"prompt": "v2"}}, not a {type(tags).__name__}.')
    for name in tags:
        if not (isinstance(name, str) and name.strip()):
            raise TypeError(f"A tag's name must be some text, not {name!r}.")
        if name in COLUMNS:
            raise ValueError(f"runs() has a column {name!r} of its own. Give that tag another name.")
    remember_environment()
    plain = {str(name): _tag_value(name, value) for name, value in tags.items() if value is not None}
    if len(str(plain)) > _LONGEST_TAGS:
        raise ValueError(
            f"The tags are longer than {_LONGEST_TAGS:,} characters. Use short labels, such as 'v2'."
        )
    return plain


def _tag_value(name: str, value: Any) -> Any:
    if isinstance(value, enum.Enum):
        value = value.value
    if type(value).__module__ == "numpy" and value.shape == ():
        value = value.item()
    if isinstance(value, str | os.PathLike | datetime.date):
        return redact(str(value))
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value) if abs(int(value)) < 2**63 else str(value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise TypeError(f"The tag {name!r} is a {type(value).__name__}. Give a text, a number, True or False.")


def configure(
    *,
    model: Any = _KEEP,
    cache: PathLike | Sequence[PathLike] | None = _KEEP,
    cache_mode: str = _KEEP,
    recorded_by: str | None = _KEEP,
    runs: PathLike | None = _KEEP,
    tags: Mapping[str, Any] | None = _KEEP,
    budget: Budget | None = _KEEP,
    timeout: float | None = _KEEP,
    max_concurrency: int = _KEEP,
    requests_per_minute: float | None = _KEEP,
    retries: int = _KEEP,
    progress: bool | None = _KEEP,
    on_result: Callable[[Any], object] | None = _KEEP,
    **model_options: Any,
) -> _Restore:
    """Set process-wide defaults at once. As a `with` block, it restores them on exit.

    model: for agents and decisions that name none. Further keywords are its options.
    cache: a file of recorded replies, or several, of which only the last is written. Off by default.
    cache_mode: "auto" (replay hits, record misses), "replay" (a miss is an error), "refresh"
        (call anew) or "reuse" (as auto, but the local default's recordings count as hits too).
    recorded_by: the name of the model that wrote the cache. Until a model is chosen, and in reuse mode,
        agents on the default model replay its recordings. Any other prompt goes to the default model.
    runs: a folder in which every run and every evaluation is saved, failed ones too. `agentlab.runs` lists it.
    tags: texts or numbers by name, such as {"prompt": "v2"}, which later runs carry. They replace earlier tags.
    budget: a `Budget` shared by all runs.
    timeout: seconds for MoA layers that set none (30).
    max_concurrency, requests_per_minute: limits on model requests over all runs (32, none).
        The environment variable AGENTLAB_MAX_CONCURRENCY caps the first.
    retries: further attempts after a passing fault such as a 429 (2).
    progress: True or False forces the live view; None shows it in notebooks and terminals.
    on_result: a function that gets each finished outermost run, failed ones too. If it raises, the
        run is unaffected.
    model_options: the options of `model`, such as `temperature` or `api_base`.

    >>> configure(model="openai/gpt-4o-mini", cache="replies.jsonl", temperature=0)
    """
    _check_options(model_options, with_model=model is not _KEEP)
    check_model_options(configure, model_options)
    given: dict[str, Any] = {
        "model": model,
        "cache": cache,
        "cache_mode": cache_mode,
        "recorded_by": recorded_by,
        "runs": runs,
        "tags": tags,
        "budget": budget,
        "timeout": timeout,
        "max_concurrency": max_concurrency,
        "requests_per_minute": requests_per_minute,
        "retries": retries,
        "progress": progress,
        "on_result": on_result,
    }
    changes = {name: value for name, value in given.items() if value is not _KEEP}
    if model is not _KEEP:
        check_model(model)
    if cache is not _KEEP:
        paths = [cache] if isinstance(cache, str | os.PathLike) else cache or []
        if not isinstance(paths, Sequence):
            raise TypeError(
                f'cache must be a file such as "replies.jsonl", or a list of files, not {cache!r}.'
            )
        changes["cache"] = tuple(map(_absolute, paths))
    if tags is not _KEEP:
        remember_secrets(model_options)
        changes["tags"] = _as_tags({} if tags is None else tags)
    if runs is not _KEEP and runs is not None:
        if not isinstance(runs, str | os.PathLike):
            raise TypeError(f'runs must be a folder, such as "history", not {runs!r}.')
        changes["runs"] = _absolute(runs)
        changes["runs"].mkdir(parents=True, exist_ok=True)
    kept = _current.model_options if model is _KEEP else {}
    return install(replace(_current, **changes, model_options={**kept, **model_options}))


def check_model(model: object) -> None:
    named = isinstance(model, str) and model.strip()
    if named:
        given_names.add(str(model))
    if not (model is None or named or (hasattr(model, "complete") and not isinstance(model, type))):
        raise TypeError(
            'model must be a name such as "openai/gpt-4o-mini" or "local/...", an Endpoint, a Scripted '
            f"or an instance of your own Model subclass, "
            f"not {'an empty name' if isinstance(model, str) else type(model).__name__}."
        )
