"""Exceptions back from the text that the record has of them."""

from collections.abc import Iterator


def _classes(base: type[BaseException]) -> Iterator[type[BaseException]]:
    yield base
    for kind in base.__subclasses__():
        yield from _classes(kind)


def error_class(text: str) -> type[BaseException]:
    """The class that a recorded error names. Nothing is imported: one that is not loaded gets a namesake."""
    name = text.partition(":")[0]
    if name in _usual:
        return _usual[name]
    named = [kind for kind in _classes(BaseException) if kind.__name__ == name and _REBUILT not in vars(kind)]
    for kind in named:
        if kind.__module__.partition(".")[0] in ("agentlab", "builtins"):
            return _usual.setdefault(name, kind)
    return named[-1] if named else type(name if name.isidentifier() else "Exception", (Exception,), {})


_usual: dict[str, type[BaseException]] = {}
_REBUILT = "_recorded_message"


def rebuild_error(text: str, original: BaseException | None = None) -> BaseException:
    """A new exception that `except` clauses take for the recorded one, and that is recorded with the same text."""
    kind = error_class(text) if original is None else type(original)
    message = text.partition(": ")[2]
    if original is not None:
        message = str(original)
    try:
        error = _made(kind, message)
        if str(error) != message:  # such as KeyError, which puts quotes around it
            raise ValueError
    except Exception:
        base = Exception if issubclass(kind, BaseExceptionGroup) else kind
        error = _made(
            type(kind.__name__, (base,), {_REBUILT: message, "__str__": lambda _: message}), message
        )
    if original is not None:
        vars(error).update(vars(original))
    return error


def _made(kind: type[BaseException], message: str) -> BaseException:
    """Without its `__init__`, whose arguments are not known."""
    error = kind.__new__(kind)
    error.args = (message,)
    return error
