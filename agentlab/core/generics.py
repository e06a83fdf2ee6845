"""Type parameters, as in `Step[str, int]`. A bare `Step` means `Step[Any, Any]`."""

from types import GenericAlias
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing import Generic as Subscriptable

    from typing_extensions import TypeVar

    In = TypeVar("In", default=Any)
    Out = TypeVar("Out", default=Any)
else:
    from typing import TypeVar

    In, Out = TypeVar("In"), TypeVar("Out")

    # Not Generic itself, which would break the users' classes that list it before Step.
    class Subscriptable:
        __class_getitem__ = classmethod(GenericAlias)


__all__ = ["In", "Out", "Subscriptable"]
