"""Keeping what an object has read from a database."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class cached_query(Generic[Value]):
    """A `cached_property` without the lock that all instances share on Python 3.11.

    A transaction could wait for that lock while it has a row that the lock's holder waits for.
    And one slow database would hold up the users of all others.
    """

    def __init__(self, read: Callable[[Any], Value]) -> None:
        self._read = read

    def __get__(self, instance: object, owner: type) -> Value:
        value = vars(instance)[self._read.__name__] = self._read(instance)
        return value
