"""Programs rely on these names and signatures. Add to public_api.txt; never change or drop what is there.

A callable that gained an argument has a line for each form. `python tests/test_public_api.py` adds new lines.
"""

import ast
import inspect
import re
import textwrap
from pathlib import Path

import pytest

import agentlab
import agentlab.testing
from agentlab.core.launch import Handle
from agentlab.lab.blame.answer import Blame
from agentlab.lab.blame.table import TableBlame
from agentlab.lab.diff import Diff
from agentlab.lab.evaluation.contributions import Contributions
from agentlab.lab.evaluation.evaluate import Evaluation
from agentlab.lab.routing.report import RoutingReport
from agentlab.lab.simulation.simulate import Simulation
from agentlab.lab.teams.report import TeamSearch
from agentlab.lab.tuning.report import Tuning
from agentlab.models.base import Model

PINNED = Path(__file__).with_name("public_api.txt")
PUBLIC = {
    f"{module.__name__}.{name}".removeprefix("agentlab."): getattr(module, name)
    for module in (agentlab, agentlab.testing)
    for name in module.__all__
}
RETURNED = {
    cls.__name__: cls
    for cls in (
        agentlab.Result,
        Handle,
        Evaluation,
        RoutingReport,
        Simulation,
        Diff,
        TeamSearch,
        Tuning,
        Contributions,
        Blame,
        TableBlame,
    )
}


def parameters(function):
    signature = inspect.signature(function)
    bare = [
        each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"
    ]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def instance_attributes(cls):
    tree = ast.parse(textwrap.dedent(inspect.getsource(cls)))
    stored = (
        node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and type(node.ctx) is ast.Store
    )
    assigned = [node.attr for node in stored if getattr(node.value, "id", None) == "self"]
    return [*assigned, *inspect.get_annotations(cls)]


def own_members(cls):
    """Without those that a public base class lists already."""
    listed = {base for parent in cls.__mro__[1:] if parent in PUBLIC.values() for base in parent.__mro__}
    inherited = {name for base in listed for name in vars(base)}
    bases = [base for base in cls.__mro__ if base.__module__.startswith("agentlab") and base not in listed]
    names = {
        name
        for base in bases
        for name in (*vars(base), *instance_attributes(base))
        if not name.startswith("_")
    }
    return sorted(names - inherited - (set() if cls is Model else set(vars(Model)) - {"name"}))


def describe():
    for name, thing in (PUBLIC | RETURNED).items():
        if not inspect.isclass(thing):
            yield name + parameters(thing)
        elif issubclass(thing, Exception):
            bases = [base.__name__ for base in thing.__mro__[1:-3] if is_known(base)]
            yield f"{name}: {', '.join(bases)}" if bases else name
            yield from (f"{name}.{member}" for member in own_members(thing))
        else:
            yield name if name in RETURNED else name + parameters(thing)
            for member in own_members(thing):
                found = getattr(thing, member, None)
                is_method = inspect.isfunction(found) or inspect.ismethod(found)
                yield f"{name}.{member}{parameters(found) if is_method else ''}"


def is_known(base):
    return base in PUBLIC.values() or base.__module__ == "builtins"


def arguments(line):
    """The positional arguments in order, and the others, each with its default."""
    inner = line.partition("(")[2][:-1]
    parts = re.split(r", (?![^()]*\))", inner) if inner else []
    stop = next((at for at, part in enumerate(parts) if part.startswith("*")), len(parts))
    return parts[:stop], set(parts[stop:]) - {"*"}


def still_works(pinned, current):
    if current is None or "(" not in pinned:
        return pinned == current
    (order, named), (new_order, new_named) = arguments(pinned), arguments(current)
    added = {*new_order, *new_named} - {*order, *named}
    kept = new_order[: len(order)] == order and named <= {*new_order, *new_named}
    return kept and all("=" in part or part.startswith("**") for part in added)


def pinned_lines():
    return PINNED.read_text("utf-8").splitlines()


def test_all_that_was_pinned_still_works():
    current = {line.partition("(")[0]: line for line in describe()}
    assert [
        line for line in pinned_lines() if not still_works(line, current.get(line.partition("(")[0]))
    ] == []


def test_all_that_is_public_is_pinned():
    assert sorted(set(describe()) - set(pinned_lines())) == []


@pytest.mark.parametrize("now", ["f(a)", "f(b=1, a)", "f(a, b=2)", "f(a, *, b=1)", "f(a, b=1, *, c)", None])
def test_a_broken_signature_is_noticed(now):
    assert still_works("f(a, b=1)", "f(a, b=1, c=(), *, d=2)")
    assert not still_works("f(a, b=1)", now)


def callables():
    for name, thing in (PUBLIC | RETURNED).items():
        if inspect.isclass(thing) and issubclass(thing, Exception):
            continue
        if name not in RETURNED:
            yield name, thing
        for member in own_members(thing) if inspect.isclass(thing) else ():
            found = getattr(thing, member, None)
            if inspect.isfunction(found) or inspect.ismethod(found):
                yield f"{name}.{member}", found


@pytest.mark.parametrize(("name", "thing"), [pytest.param(*each, id=each[0]) for each in callables()])
def test_the_docstring_explains_each_argument_and_has_an_example(name, thing):
    text = inspect.getdoc(thing) or ""
    explained = {
        word for names in re.findall(r"^([\w, ]+):", text, re.MULTILINE) for word in names.split(", ")
    }
    assert set(inspect.signature(thing).parameters) - {"self"} - explained == set()
    assert ">>> " in text


def test_every_public_name_has_a_docstring_of_its_own():
    assert [name for name, thing in PUBLIC.items() if not (thing.__doc__ or "").strip()] == []


if __name__ == "__main__":
    lines = pinned_lines()
    before = None
    for line in describe():
        if line not in lines:
            lines.insert(lines.index(before) + 1 if before else 0, line)
        before = line
    PINNED.write_text("\n".join(lines) + "\n", "utf-8")
