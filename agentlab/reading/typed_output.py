"""`output_type=`: the answer in a reply, as a validated value. Other JSON that happens to fit is no answer."""

import dataclasses
import json
import re
from contextlib import suppress
from typing import Any

from agentlab.reading.choices import exact_choice
from agentlab.reading.replies import BROKEN, UnreadableError, answer_of, json_spans, unfenced

_WRAPPERS = ("answer", "data", "items", "output", "properties", "response", "result", "value")
_FOOTNOTE = re.compile(r"\[[\d,\s]*\]")
_LEADS_TO_ANSWER = re.compile(r"(\A|\n|[:=`]|\bis|\bare)[ *]*\Z")
_LEADS_TO_CITATION = re.compile(r"\b(sources?|references?|citations?)\W*\Z", re.IGNORECASE)
_ESCAPE = re.compile(r"\\\\|(?P<lone>\\)")
# A lone backslash that JSON would read as a control character, or not at all: LaTeX, a regex, a Windows path.
_UNESCAPED = re.compile(
    r"""\\([^"/fnrtu]|[fr][a-z]|u(?![0-9a-fA-F]{4}))"""
    r"|(?<!\\[nt])\\(times|theta|tau|tanh?|tilde|triangle|neq|nabla|notin|(text[a-z]*|tfrac)(?=\{))(?![a-z])"
    r"""|(?<=[ $"({=])\\(nu|ne|neg|to|top)\b|(?<=\b[C-F]:)\\(t[a-z]|n\w+\\[tr]\w)|(?<="[A-Z]:)\\n[a-z]"""
)
_JSON_ONLY = "It must be JSON that follows the schema."


class OutputType:
    def __init__(self, kind: Any) -> None:
        import pydantic

        try:
            self._adapter = pydantic.TypeAdapter(kind)
            self.schema: dict[str, Any] = self._adapter.json_schema()
        except pydantic.PydanticUserError:
            raise TypeError(f"output_type must be a pydantic model class, not {kind!r}.") from None
        self.rules = (
            f"Reply with JSON only, following this schema:\n{json.dumps(self.schema, ensure_ascii=False)}"
        )
        forms = self.schema.get("anyOf", [self.schema])
        self._words = [
            word for form in forms for word in form.get("enum", [form.get("const")]) if isinstance(word, str)
        ]
        self._is_nested = any(
            form.get("type", "object") in ("object", "array") and "enum" not in form for form in forms
        )

    def read(self, reply: str) -> Any:
        """Raises UnreadableError, also where the reply holds two answers."""
        text = answer_of(reply)
        if not (whole := unfenced(text)):
            raise UnreadableError(f"{_JSON_ONLY} It holds no answer.")
        try:
            value = json.loads(whole, strict=False)
        except (ValueError, RecursionError):
            return self._find(text) if self._is_nested else self._bare(whole)
        try:
            return self._fit(whole, value)
        except UnreadableError:
            if self._is_nested or isinstance(value, dict | list):
                raise
            return self._bare(whole)

    def validate(self, value: Any) -> Any:
        """A Python value as the type. Raises UnreadableError."""
        return self._checked(self._adapter.validate_python, value, value)

    def given(self, value: Any) -> Any:
        """What a user gives for an output, as the type: a value, or the text of a reply."""
        if type(value).__module__ == "numpy":
            value = value.tolist()
        if not isinstance(value, str):
            return self.validate(value)
        try:
            return self.read(value)
        except UnreadableError as complaint:
            with suppress(UnreadableError):
                return self.validate(value)
            raise complaint from None

    def written(self, answer: Any) -> str:
        """The reply that gives this validated value."""
        for by_alias in (True, False):  # a field may be read under another name than it is written
            data = self._adapter.dump_python(answer, mode="json", by_alias=by_alias, round_trip=True)
            text = json.dumps(data, ensure_ascii=False)
            with suppress(UnreadableError):
                self.read(text)
                break
        return text

    def _bare(self, text: str) -> Any:
        """A word, a number or a date without the quotes of JSON."""
        word = exact_choice(text, self._words)
        if word or not text.startswith(('"', "{")):  # else it is JSON that is cut or has more
            for bare in (word or text, text.removesuffix(".").strip("*`").removesuffix(".")):
                with suppress(UnreadableError):
                    return self._from_json(json.dumps(bare), text)
        return self._from_json(text, text)  # this complaint is in the prompts that users' caches hold

    def _find(self, text: str) -> Any:
        answers: list[Any] = []
        problem, shape = None, None
        for start, end, value in json_spans(text, "{["):
            if self._is_aside(text, start, end, value):
                continue
            try:
                answer = self._fit(text[start:end], value)
            except UnreadableError as complaint:
                if answers and (value is BROKEN or _alike(value, shape)):
                    raise  # what fitted was a draft of this one
                problem = problem or complaint
            else:
                shape = value
                if answer not in answers:
                    answers.append(answer)
        if len(answers) > 1:
            raise UnreadableError("It holds several different answers. Give one JSON value and nothing else.")
        if problem and not answers:
            raise problem
        return answers[0] if answers else self._from_json(text, text)

    def _is_aside(self, text: str, start: int, end: int, value: Any) -> bool:
        """A subscript such as row["a"], a citation such as [1], or the schema said back."""
        before = text[max(start - 20, 0) : start]
        if isinstance(value, list) and len(value) < 2 and re.search(r"[A-Za-z_]\Z", before):
            return True
        if _FOOTNOTE.fullmatch(text, start, end):
            more_on_its_line = re.match(r"[ .]*\w", text[end : end + 20])
            leads = _LEADS_TO_ANSWER.search(before) and not _LEADS_TO_CITATION.search(before)
            return not leads or bool(more_on_its_line and before[-1:] in "\n")
        return self._is_schema(value)

    def _is_schema(self, value: Any) -> bool:
        if not isinstance(value, dict):
            return False
        parts = [part for part in ("properties", "items") if part in self.schema]
        return value == self.schema or any(value.get(part) == self.schema[part] != {} for part in parts)

    def _fit(self, written: str, value: Any) -> Any:
        if any(_UNESCAPED.match(written, each.start()) for each in _ESCAPE.finditer(written) if each["lone"]):
            raise UnreadableError(
                f"{_JSON_ONLY} Inside a string, write each backslash twice, as in \\\\frac."
            )
        if value is BROKEN:
            return self._from_json(written, value)
        if self._is_schema(value):
            raise UnreadableError("That is the schema. Reply with JSON that follows it.")
        try:
            return self._from_json(json.dumps(value), value)
        except UnreadableError:
            for name in value if isinstance(value, dict) else ():
                if self._wraps(name, value):
                    with suppress(UnreadableError):
                        return self._fit("", value[name])
            raise

    def _wraps(self, name: str, value: dict[str, Any]) -> bool:
        """As "Contact" does in {"Contact": {...}}. Any other key, such as "employer", says something."""
        alone = value.keys() - self.schema.keys() <= {name}
        return alone and _folded(name) in (*_WRAPPERS, _folded(self.schema.get("title", "value")))

    def _from_json(self, written: str, value: Any) -> Any:
        return self._checked(self._adapter.validate_json, written, value)

    def _checked(self, validate: Any, given: Any, value: Any) -> Any:
        import pydantic

        try:
            answer = validate(given)
        except pydantic.ValidationError as error:
            raise UnreadableError(f"{_JSON_ONLY} {validation_problems(error)}.") from None
        if lost := _lost_key(value, answer):
            raise UnreadableError(f"{_JSON_ONLY} The schema has no field {lost!r} there.")
        return answer


def validation_problems(error: Any) -> str:
    return "; ".join(
        f"{'.'.join(map(str, each['loc'])) or 'value'}: {each['msg']}" for each in error.errors()
    )


def _folded(name: Any) -> str:
    return re.sub(r"[\W_]", "", str(name)).casefold()


def _alike(value: Any, other: Any) -> bool:
    if isinstance(value, dict) and isinstance(other, dict):
        return bool(value.keys() & other.keys())
    return type(value) is type(other)


def _lost_key(given: Any, answer: Any) -> str | None:
    """pydantic drops unknown keys. Where fields have defaults, any object then fits, and gives only those."""
    if isinstance(given, list) and isinstance(answer, list | tuple):
        return next(filter(None, map(_lost_key, given, answer)), None)
    if not (isinstance(given, dict) and given):
        return None
    if hasattr(answer, "model_fields_set"):
        fields, filled = dict(answer), answer.model_fields_set
    elif dataclasses.is_dataclass(answer):
        defaults = {field.name: field.default for field in dataclasses.fields(answer)}
        fields = {name: getattr(answer, name) for name in defaults}
        # A field may have been filled under an alias.
        filled = {name for name in fields if name in given or fields[name] not in (defaults[name], [], {})}
    elif isinstance(answer, dict):
        fields, filled = answer, answer.keys()
    else:
        return None
    unfilled = {_folded(name) for name in fields.keys() - filled}

    def is_misplaced(key: str) -> bool:
        """It is a misspelled field, or holds one, as "arguments" does in a reply shaped like a tool call."""
        names = [key, *(given[key] if isinstance(given[key], dict) else ())]
        return key not in fields and not unfilled.isdisjoint(map(_folded, names))

    misplaced = (key for key in given if not filled or is_misplaced(key))
    inner = (_lost_key(given[name], fields[name]) for name in fields if name in given)
    return next(misplaced, None) or next(filter(None, inner), None)
