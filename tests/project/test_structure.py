"""Rules of the source's layout that no import shows."""

import ast
import dataclasses
import re
from pathlib import Path

import agentlab
from agentlab.record.calls import Call

SOURCE = Path(agentlab.__file__).parent
MODULES = {path.relative_to(SOURCE): ast.parse(path.read_text("utf-8")) for path in SOURCE.rglob("*.py")}


def test_only_the_writer_assigns_to_a_call():
    fields = {field.name for field in dataclasses.fields(Call)} - {
        "frame"
    }  # the running state is not recorded
    a_call = re.compile(r"(\w+\.)*(call|record|earlier|parent|child|root)|.*\.record")
    found = [
        f"{path}:{node.lineno}"
        for path, module in MODULES.items()
        if path.parts[0] not in ("record", "store") and path.parts[:2] not in (("views", "drawing"),)
        for node in ast.walk(module)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if (owner := ast.unparse(node.value)).endswith("marks")
        or (node.attr in fields and a_call.fullmatch(owner))
    ]
    assert found == []


def test_no_file_reaches_for_anothers_private_attribute():
    """What other files of agentlab need, and users do not, is named `_like_this_`."""
    of_libraries = {
        "_get_running_loop",
        "_set_running_loop",
        "_hidden_params",
        "_asdict",
        "_replace",
        "_fields",
    }
    found = []
    for path, module in MODULES.items():
        own, used = set(of_libraries), []
        for node in ast.walk(module):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                own.add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                own.add(node.id)
            elif isinstance(node, ast.Attribute) and re.fullmatch(r"_[a-z]\w*[a-z]", node.attr):
                if ast.unparse(node.value) in ("self", "super()"):
                    own.add(node.attr)
                else:
                    used.append(node.attr)
        found += [f"{path}: {name}" for name in sorted(set(used) - own)]
    assert found == []
