"""Programs rely on these names and signatures. Add to public_api.txt; never change or drop what is there.

`python tests/test_public_api.py` prints the current ones.
"""

import inspect
from pathlib import Path

import agentlab
import agentlab.testing
from agentlab.core.launch import Handle
from agentlab.lab.evaluation import Evaluation
from agentlab.lab.routing_report import RoutingReport
from agentlab.lab.simulation import Simulation
from agentlab.models.base import Model

PUBLIC = {
    f"{module.__name__}.{name}".removeprefix("agentlab."): getattr(module, name)
    for module in (agentlab, agentlab.testing)
    for name in module.__all__
}
RETURNED = {cls.__name__: cls for cls in (agentlab.Result, Handle, Evaluation, RoutingReport, Simulation)}


def parameters(function):
    signature = inspect.signature(function)
    bare = [
        each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"
    ]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def own_members(cls):
    """Without those that a public base class lists already."""
    listed = {base for parent in cls.__mro__[1:] if parent in PUBLIC.values() for base in parent.__mro__}
    inherited = {name for base in (*listed, Model) for name in vars(base)}
    bases = [base for base in cls.__mro__ if base.__module__.startswith("agentlab") and base not in listed]
    names = {name for base in bases for name in vars(base) if not name.startswith("_")}
    return sorted(names - inherited)


def describe():
    for name, thing in (PUBLIC | RETURNED).items():
        if not inspect.isclass(thing):
            yield name + parameters(thing)
        elif issubclass(thing, Exception):
            bases = [base.__name__ for base in thing.__mro__[1:-3] if is_known(base)]
            yield f"{name}: {', '.join(bases)}" if bases else name
        else:
            yield name if name in RETURNED else name + parameters(thing)
            for member in own_members(thing):
                found = getattr(thing, member, None)
                is_method = inspect.isfunction(found) or inspect.ismethod(found)
                yield f"{name}.{member}{parameters(found) if is_method else ''}"


def is_known(base):
    return base in PUBLIC.values() or base.__module__ == "builtins"


def test_names_and_signatures_are_as_released():
    assert list(describe()) == Path(__file__).with_name("public_api.txt").read_text("utf-8").splitlines()


def test_every_public_name_has_a_docstring_of_its_own():
    assert [name for name, thing in PUBLIC.items() if not (thing.__doc__ or "").strip()] == []


if __name__ == "__main__":
    print("\n".join(describe()))
