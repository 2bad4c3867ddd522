"""Frozen dataclasses for inner use, which start up in a quarter of the time.

`dataclass` compiles each method that it adds, which for all our classes took a fifth of a short
run. These compile only `__init__`, so it is the type checker that refuses an assignment.
Public classes are real frozen dataclasses.
"""

from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, eq_default=False)
def readonly(cls: type[_T]) -> type[_T]:
    """Its instances are compared by identity, as those that hold arrays must be."""
    return _dataclass(cls, slots=False)


@dataclass_transform(frozen_default=True)
def readonly_value(cls: type[_T]) -> type[_T]:
    """Its instances have slots, and are compared and hashed by their fields."""
    made: Any = _dataclass(cls, slots=True)
    values = attrgetter(*(field.name for field in fields(made)))
    made.__eq__ = lambda self, other: type(other) is type(self) and values(self) == values(other)
    made.__hash__ = lambda self: hash(values(self))
    return made  # type: ignore[no-any-return]


def _dataclass(cls: type[_T], *, slots: bool) -> type[_T]:
    cls.__doc__ = cls.__doc__ or cls.__name__  # or one is made from its signature, slowly
    cls.__repr__ = _describe  # type: ignore[method-assign]
    return dataclass(eq=False, repr=False, slots=slots)(cls)


def _describe(instance: Any) -> str:
    shown = (f"{field.name}={getattr(instance, field.name)!r}" for field in fields(instance))
    return f"{type(instance).__name__}({', '.join(shown)})"
