"""Text with `{fields}`, as `Chain`, `MapReduce` and `evaluate` take it."""

import difflib
import re
from collections.abc import Collection, Mapping
from typing import Any

from agentlab.record.files import with_files
from agentlab.record.text import text_for_model

_FIELD = re.compile(r"\{([^{}]+)\}")
# Braces that belong to another language: LaTeX's \frac{a}{b}, Jinja's {{name}} and the shell's ${name}.
_FOREIGN = re.compile(r"\\[A-Za-z]+(\{[^{}]*\})+|\{\{[^{}]*\}\}|\$\{[A-Z_0-9]+\}")
# A word, with what str.format would allow after it.
_WORD = re.compile(r"\s*[^\W\d]\w*(\.\w+|\[[^\]]*\])*(![rsa])?(:[<>^=,+]?[\d,.]+[a-z%]?)?\s*")


class Template:
    """Fills `{name}` where the name is known, in one pass, and leaves all other braces alone."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.names = set(_FIELD.findall(text))

    def __repr__(self) -> str:
        return repr(self.text)

    def complaint(self, known: Collection[str]) -> str | None:
        """What to tell the user if something in braces looks like a field, and is none of `known`."""
        for name in _FIELD.findall(_FOREIGN.sub("", self.text)):
            if name in known:
                continue
            near = difflib.get_close_matches(name, known, n=1, cutoff=0.8) if '"' not in name else []
            if near or _WORD.fullmatch(name):
                fields = ", ".join(f"{{{each}}}" for each in near or known)
                remedy = f"Did you mean {fields}?" if near else f"The fields are: {fields}."
                return f"{{{name}}} in the template {self.text[:200]!r} names nothing. {remedy}"
        return None

    def substitute(self, fields: Mapping[str, Any]) -> str:
        texts = {name: text_for_model(fields[name]) for name in sorted(self.names & fields.keys())}
        return with_files(_FIELD.sub(lambda found: texts.get(found[1], found[0]), self.text), *texts.values())
