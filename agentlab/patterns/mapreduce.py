"""MapReduce: one step over many items, then one step over the outputs."""

from collections.abc import Iterable, Iterator
from typing import Any

from agentlab.core.adjusting import adjustable
from agentlab.core.authoring import current_call, fan_out, note
from agentlab.core.chaining import chains_of, check_input, paths_read
from agentlab.core.checks import check_count, check_option, count_needed
from agentlab.core.errors import ModelError
from agentlab.core.functions import call_function
from agentlab.core.quorum import quorum_error
from agentlab.core.result import Result, checked, derive
from agentlab.core.step import Step, StepLike, as_step
from agentlab.core.structure import Structure
from agentlab.core.tracebacks import has_users_frames
from agentlab.models.failures import is_overflow
from agentlab.patterns._helpers import apply, as_helper
from agentlab.patterns._output_types import declared_types, types_in
from agentlab.patterns._table import (
    MissingCell,
    Template,
    cells,
    missing_cell,
    read_items,
    reads,
    refuse_missing_cells,
    with_cells,
)
from agentlab.record.calls import Items
from agentlab.record.tables import is_gap, is_missing
from agentlab.record.writer import write

# Items under way at once, unless max_concurrency is higher. It bounds threads and memory, not requests.
_WINDOW = 256
_MISSING = ("error", "skip", "blank", "keep")


@adjustable
class MapReduce(Step):
    """Runs `mapper` on every item at once, in input order, then `reducer` on the list of outputs.

    The input is a list, a generator, a Series, or a DataFrame, whose rows become dicts.
    `result.items` has a row for each item, so `df.join(result.items)` works. `result.item(label)` is one
    item's record, and `rerun(result, items=...)` makes some of them anew.

    mapper: the step that gets each item.
    reducer: the step that gets the list of successful outputs.
    map_fn: shapes each item for the mapper: a function, or a template such as "Rate {text}".
    reduce_fn: shapes the list of outputs for the reducer, or is the reducer where there is none.
        With neither, the output is the list (a Series for pandas input), with None at failed items.
    min_success: how many items must succeed, or a share such as 0.95; by default all. A failed item stops
        no other.
    batch: reduce in stages of at most this many outputs.
    missing: what to do with a missing cell: "error", "skip" the row, make it "blank", or "keep" it.
        `result.facts["skipped"]` lists the rows that were skipped.
    name: its name in the transcript and the graph.
    description: what routers and managers are told about it.

    >>> reviews.join(MapReduce(rater, map_fn="Rate this review: {text}").run(reviews).items)
    """

    kind = "pattern"

    def __init__(
        self,
        mapper: StepLike,
        reducer: "StepLike | None" = None,
        map_fn: Any = None,
        reduce_fn: Any = None,
        min_success: float | None = None,
        *,
        batch: int | None = None,
        missing: str = "error",
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        super().__init__(name=name, description=description)
        if reducer is None:
            reducer, reduce_fn = reduce_fn, None
        if min_success is not None:
            count_needed(min_success, 0, least=0)  # refuse a bad value now, before the items are known
        if batch is not None:
            check_count("batch", batch, least=2)
            if reducer is None:
                raise ValueError("batch= reduces in stages, so it needs a reducer.")
        check_option("missing", missing, _MISSING)
        self.mapper = as_step(mapper)
        self.reducer = None if reducer is None else as_step(reducer)
        self.map_fn = map_fn if map_fn is None or isinstance(map_fn, str) else as_helper(map_fn, "map_fn")
        self.reduce_fn = None if reduce_fn is None else as_helper(reduce_fn, "reduce_fn")
        self.min_success, self.batch, self.missing = min_success, batch, missing

    def structure(self) -> Structure:
        map_fn, reduce_fn = (
            each if isinstance(each, Step) else None for each in (self.map_fn, self.reduce_fn)
        )
        return Structure.sequence(map_fn, self.mapper, reduce_fn, self.reducer)

    def accept_run_input(self, input: Any) -> Any:
        return list(input) if isinstance(input, Iterator) else input

    def _prepare(self, values: list[Any], items: Items) -> dict[int, Any]:
        """The items to map by position, with missing cells dealt with before anything is paid for."""
        template = Template(self.map_fn) if isinstance(self.map_fn, str) else None
        # Only a function can do without a cell. Whether it does is known once it has run.
        for_function = template is None and (self.map_fn is not None or self.mapper.kind == "function")
        keys = dict.fromkeys(key for item in values if isinstance(item, dict) for key in item)
        wanted = dict.fromkeys(key for key in keys if key in template.names) if template else {}
        # In a list of the user's own, a function may well be meant to get spaces.
        is_absent = is_missing if for_function and items.index is None else is_gap
        chains = chains_of(self.mapper) if self.map_fn is None else []
        paths = list(map(paths_read, chains))  # a mapper that begins with a template needs only some cells

        def is_needed(column: Any, row: dict[Any, Any]) -> bool:
            if template:
                return template.uses(column, row)
            return not paths or any(each is None or reads(each, column) for each in paths)

        prepared = {}
        for position, item in enumerate(values):
            if wanted and isinstance(item, dict):
                item = wanted | item  # a key that only other items have is missing too
            label, row = items.labels[position], cells(item)
            if row is None:
                absent = [next(iter(items.columns), None)] if is_absent(item) else []
            else:
                absent = [name for name, cell in row.items() if is_absent(cell) and is_needed(name, row)]
            if absent and self.missing == "skip":
                items.skipped.append(position)
                continue
            if absent and self.missing == "blank":
                item = "" if row is None else with_cells(item, dict.fromkeys(absent, ""))
            elif absent and self.missing == "error":
                if row is None or not for_function:
                    raise missing_cell(label, absent[0])
                # None in the user's own dicts and tuples stays, so that `is None` works.
                own = items.index is None
                item = with_cells(
                    item,
                    {name: MissingCell(label, name) for name in absent if not (own and row[name] is None)},
                )
            if template:
                template.check(item, items.columns)
            try:
                prepared[position] = template.fill(item, items.columns) if template else item
            except ValueError as error:
                raise ValueError(f"Row {label!r}: {error}") from None
        if template:
            template.warn_of_unknown([*items.columns, *keys])
        _refuse_if_none_fits(chains, prepared.values())
        return prepared

    async def execute(self, input: Any) -> Any:
        values, items = read_items(await call_function(list, input) if isinstance(input, Iterator) else input)
        prepared = self._prepare(values, items)
        needed = (
            len(prepared)
            if self.min_success is None
            else count_needed(self.min_success, len(prepared), least=0)
        )
        if not prepared:
            raise ValueError("Every row has a missing cell and was skipped, so there are no items.")
        if needed > len(prepared):
            raise ValueError(f"min_success is {needed}, but there are only {len(prepared)} items. Lower it.")
        write(current_call().record, items=items)
        if items.skipped:
            note(skipped=[items.labels[position] for position in items.skipped])
        plain = self.map_fn is None or isinstance(self.map_fn, str)
        mapper = self.mapper if plain else _Shaped(self.map_fn, self.mapper)
        items.types = declared_types(self.mapper)

        def note_output(result: Result) -> bool:
            if result.ok and type(result.output) is not str and result.record.item is not None:
                items.types |= types_in(result.output)
                items.outputs[result.record.item] = result.output
            return False

        results = await fan_out(
            ((mapper, item) for item in prepared.values()), window=_WINDOW, items=prepared, until=note_output
        )
        successes = [result for result in results if result.ok]
        mapped = dict(zip(prepared, results, strict=True))
        if len(successes) < needed:
            # The traceback then shows the line of the user's function that failed.
            cause = next((each.error for each in results if has_users_frames(each.error)), None)
            raise quorum_error(
                f"{self.name}: {len(successes)} of {len(results)} items succeeded, and {needed} needed to.",
                [(f"item {items.labels[at]!r}", each.error) for at, each in mapped.items() if not each.ok],
                'The finished items are in agentlab.last_result().items, and rerun(that result, items="failed") '
                "makes the rest anew. Set min_success to go on without them.",
            ) from cause
        if self.reducer is not None:
            return await self._reduce(self.reducer, successes)
        outputs = [mapped[at].output if at in mapped else None for at in range(len(values))]
        behind = [mapped[at] if at in mapped and mapped[at].ok else None for at in range(len(values))]
        return derive(outputs if items.index is None else _series(outputs, items.index), behind)

    async def _reduce(self, reducer: Step, results: list[Result]) -> Result:
        stage = reducer if self.reduce_fn is None else _Shaped(self.reduce_fn, reducer)
        try:
            while self.batch and len(results) > self.batch:
                batches = await fan_out(
                    ((stage, each) for each in _batches(results, self.batch)), window=_WINDOW
                )
                results = [checked(result) for result in batches]
            return await stage.arun(results)
        except ModelError as error:
            if not is_overflow(error):
                raise
            remedy = "Lower batch=" if self.batch else "Reduce in stages, as with MapReduce(..., batch=10)"
            raise ModelError(
                f"The outputs overflow the context of {reducer.name}. {remedy}. The map's work is kept in "
                f"agentlab.last_result().items. The model said: {error}",
                http_status=error.http_status,
            ) from None


def _refuse_if_none_fits(chains: list[Any], items: Iterable[Any]) -> None:
    """A field that no item has is mistyped. One that only some lack fails those alone."""
    first = None
    for item in items:
        try:
            for links in chains:
                check_input(links, item)
        except ValueError as error:
            first = first or error
        else:
            return
    if first:
        raise first


class _Shaped(Step):
    """Keeps a shaping function and its step together, so that they fail as one item."""

    kind = "group"

    def __init__(self, shape: Any, step: Step) -> None:
        self.name, self.shape, self.step = step.name, shape, step

    async def execute(self, input: Any) -> Any:
        if isinstance(self.shape, Step):
            return await self.step.arun(await self.shape.arun(input))
        shaped = await apply(self.shape, input)
        refuse_missing_cells(shaped)
        return await self.step.arun(shaped)


def _batches(results: list[Result], size: int) -> Iterator[list[Result]]:
    return (results[start : start + size] for start in range(0, len(results), size))


def _series(outputs: list[Any], index: Any) -> Any:
    import pandas

    # As objects where something failed, or pandas would turn None into NaN and 1 into 1.0.
    whole = all(output is not None for output in outputs)
    return pandas.Series(outputs, index=index, name="output", dtype=None if whole else object)
