"""Splitting and grouping iterables."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain, islice, zip_longest
from typing import TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yield lists of `size` items; the last may be shorter. Python 3.11's itertools lacks this."""
    if size < 1:
        raise ValueError(f"A batch must hold at least one item, not {size}.")
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def interleaved(sequences: Iterable[Iterable[Item]]) -> list[Item]:
    """Take the first item of each, then the second of each, and so on. No item may be None."""
    return [item for item in chain(*zip_longest(*sequences)) if item is not None]


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> defaultdict[Key, list[Item]]:
    """Group items by key, keeping their order. The input need not be sorted.

    Looking up a key that no item has gives an empty list.
    """
    groups: defaultdict[Key, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
