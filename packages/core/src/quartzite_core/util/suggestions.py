"""Suggesting the name that a user probably meant."""

from collections.abc import Iterable
from difflib import get_close_matches

#: Matching takes quadratic time, so only the start of a long word is compared.
_MAX_COMPARED_LENGTH = 100
_SHORTEST_FOR_A_SLIP = 4


def did_you_mean(word: str, choices: Iterable[str], *, strict: bool = False) -> str:
    """Return " Did you mean 'x'?" for the nearest choice in any letter case, or "" if none is near.

    The leading space lets the result follow a sentence in an error message. `strict` is for words
    whose near neighbours mean something else, such as zones: only one may be a single slip away.
    """
    nearest = (_only_neighbour if strict else closest)(word, choices)
    return "" if nearest is None else f" Did you mean {nearest!r}?"


def closest(word: str, choices: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word[:_MAX_COMPARED_LENGTH].lower(), by_lower_case, n=1)
    return by_lower_case[nearest[0]] if nearest else None


def _only_neighbour(word: str, choices: Iterable[str]) -> str | None:
    near = {choice for choice in choices if _one_slip_apart(word.lower(), choice.lower())}
    return near.pop() if len(near) == 1 and len(word) >= _SHORTEST_FOR_A_SLIP else None


def _one_slip_apart(one: str, other: str) -> bool:
    """A letter is missing, added or replaced, or two are swapped. A digit is never a slip."""
    while one and one[0] == other[:1]:
        one, other = one[1:], other[1:]
    if any(character.isdigit() for character in one[:1] + other[:1]):
        return False
    swapped = one[:2] == other[1::-1] and one[2:] == other[2:]
    return swapped or one[1:] in (other, other[1:]) or one == other[1:]
