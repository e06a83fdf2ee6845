"""A lambda has no name of its own, so pictures tell it apart by its code."""

import ast
import functools
import linecache
from types import CodeType
from typing import Any

from agentlab.record.secrets import redact
from agentlab.record.text import clip


def lambda_code(function: Any) -> str | None:
    """The expression of a lambda. None for any other function, and where the source is not at hand."""
    code = getattr(function, "__code__", None)
    if not isinstance(code, CodeType) or code.co_name != "<lambda>":
        return None
    # The compiler's own instructions have empty spans.
    spans = [
        ((first, start or 0), (last, end))
        for first, last, start, end in code.co_positions()
        if first and last and end and (first, start) != (last, end)
    ]
    bodies = _bodies("".join(linecache.getlines(code.co_filename))).get(code.co_firstlineno, [])
    around = [
        body
        for body in bodies
        if spans
        and (body.lineno, body.col_offset) <= min(spans)[0]
        and max(end for _, end in spans) <= (body.end_lineno or 0, body.end_col_offset or 0)
    ]
    return clip(redact(ast.unparse(around[-1])), 80) if around else None


@functools.lru_cache(maxsize=16)
def _bodies(source: str) -> dict[int, list[ast.expr]]:
    """The lambdas' expressions by the line on which each lambda begins, outer ones first."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # the file has changed since it was imported
        return {}
    found: dict[int, list[ast.expr]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found.setdefault(node.lineno, []).append(node.body)
    return found
