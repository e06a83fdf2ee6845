"""Text with `{fields}`, as `Chain`, `MapReduce` and `evaluate` take it."""

import difflib
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from agentlab.record.fields import NoFieldError, reach
from agentlab.record.files import with_files
from agentlab.record.text import text_for_model

_FIELD = re.compile(r"\{([^{}]+)\}")
# Braces that belong to another language: LaTeX's \frac{a}{b}, Jinja's {{name}} and the shell's ${name}.
_FOREIGN = re.compile(r"\\[A-Za-z]+(\{[^{}]*\})+|\{\{[^{}]*\}\}|\$\{[A-Z_0-9]+\}")
# A word, with what str.format would allow after it.
_WORD = re.compile(r"\s*[^\W\d]\w*(\.\w+|\[[^\]]*\])*(![rsa])?(:[<>^=,+]?[\d,.]+[a-z%]?)?\s*")
_PATH = re.compile(r"\w+([ .-]\w+)*")


class Field(NamedTuple):
    """`{reader.place.city}` has the name "reader" and the path "place.city"."""

    name: str
    path: str = ""


class Template:
    """Fills `{name}` and `{name.field}` where the name is known, in one pass. All other braces stay."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._braced = list(dict.fromkeys(_FIELD.findall(text)))
        foreign = {at for found in _FOREIGN.finditer(text) for at in range(*found.span())}
        dotted = [found for found in _FIELD.finditer(text) if "." in found[1]]
        self._foreign = {found.start() for found in dotted if found.start() in foreign}
        # A name may hold dots too, so each way to read it, the longest name first.
        self._readings = {
            braced: [
                Field(braced[:at], braced[at + 1 :])
                for at in reversed(range(1, len(braced) - 1))
                if braced[at] == "."
            ]
            for braced in (found[1] for found in dotted if found.start() not in foreign)
        }
        # All that may turn out to be a name.
        self.names = {*self._braced, *(each.name for ways in self._readings.values() for each in ways)}

    def __repr__(self) -> str:
        return repr(self.text)

    @property
    def has_paths(self) -> bool:
        return bool(self._readings)

    def fields(self, known: Collection[str]) -> dict[str, Field]:
        """Those whose name is known, by what stands in the braces."""
        return {
            braced: found
            for braced in self._braced
            for ways in [[Field(braced), *self._readings.get(braced, ())]]
            if (found := next((each for each in ways if each.name in known), None))
        }

    def complaint(self, known: Collection[str]) -> str | None:
        """What to tell the user if something in braces looks like a field, and is none of `known`."""
        fields = self.fields(known)
        for braced in _FIELD.findall(_FOREIGN.sub("", self.text)):
            if braced in fields and (not fields[braced].path or not _has_format(braced)):
                continue
            name, dot, path = braced.partition(".") if _PATH.fullmatch(braced) else (braced, "", "")
            near = _nearest(braced, known) or [each + dot + path for each in _nearest(name, known)]
            if near or _WORD.fullmatch(braced):
                listed = ", ".join(f"{{{each}}}" for each in near or known)
                remedy = f"Did you mean {listed}?" if near else f"The fields are: {listed}."
                return self._names_nothing(braced, remedy)
        return None

    def _names_nothing(self, braced: str, remedy: str) -> str:
        return f"{{{braced}}} in the template {self.text[:200]!r} names nothing. {remedy}"

    def look_up(
        self,
        values: Mapping[str, Any],
        fields: Mapping[str, Field],
        reach: Callable[[Any, str], Any] = reach,
    ) -> dict[str, Any]:
        """The value of each field. Raises ValueError for a path that leads nowhere."""
        found = {}
        for braced, (name, path) in fields.items():
            try:
                found[braced] = reach(values[name], path) if path else values[name]
            except NoFieldError as error:
                if _PATH.fullmatch(path):  # anything else may be code, and stays
                    raise ValueError(self._names_nothing(braced, error.remedy(name, path))) from None
        return found

    def substitute(self, values: Mapping[str, Any], fields: Mapping[str, Field] | None = None) -> str:
        found = self.look_up(values, self.fields(values) if fields is None else fields)
        texts = {braced: text_for_model(found[braced]) for braced in sorted(found)}

        def filled(match: re.Match[str]) -> str:
            stays = match.start() in self._foreign and match[1] not in values
            return match[0] if stays else texts.get(match[1], match[0])

        return with_files(_FIELD.sub(filled, self.text), *texts.values())


def _nearest(name: str, known: Collection[str]) -> list[str]:
    return difflib.get_close_matches(name, known, n=1, cutoff=0.8) if '"' not in name else []


def _has_format(braced: str) -> bool:
    """Such as `{input.price:.2f}`, which only str.format would fill."""
    return bool(_WORD.fullmatch(braced)) and not _PATH.fullmatch(braced)
