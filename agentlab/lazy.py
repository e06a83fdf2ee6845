"""Names of a package whose modules load on first use."""

import importlib
from collections.abc import Callable, Mapping


def loading_on_use(package: str, modules: Mapping[str, str]) -> Callable[[str], object]:
    """A `__getattr__` for the package. `modules` gives each name's module inside it."""

    def find(name: str) -> object:
        if name not in modules:
            raise AttributeError(name)
        return getattr(importlib.import_module(f"{package}.{modules[name]}"), name)

    return find
