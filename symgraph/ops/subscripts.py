"""Reading the subscripts of `einsum`."""

import operator
from collections import Counter
from collections.abc import Sequence
from string import ascii_letters
from typing import Any

# A label is a letter, or for the axes that an ellipsis stands for, their place: "-2", "-1".
Labels = tuple[str, ...]

_LETTERS = sorted(ascii_letters)


def from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The subscripts and operands of `einsum(a, [0, 1], b, [1, 2], [0, 2])`."""

    def spelled(sublist: Sequence[Any]) -> str:
        return "".join("..." if item is Ellipsis else letter(item) for item in sublist)

    def letter(item: Any) -> str:
        if not 0 <= operator.index(item) < len(_LETTERS):
            raise ValueError(f"subscript {item} is not in [0, {len(_LETTERS)})")
        return _LETTERS[item]

    output = "->" + spelled(arguments[-1]) if len(arguments) % 2 else ""
    return ",".join(map(spelled, arguments[1::2])) + output, arguments[:-1:2]


def parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """A label for each axis of each operand, and of the result."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks):
        raise ValueError(f"{subscripts!r} is for {len(terms)} operands, not {len(ranks)}")
    unnamed = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    inputs = [_labels(term, count) for term, count in zip(terms, unnamed, strict=True)]
    for term, labels, rank in zip(terms, inputs, ranks, strict=True):
        if len(labels) != rank:
            raise ValueError(f"{term!r} does not fit an operand of {rank} axes")

    uses = Counter(label for labels in inputs for label in labels)
    if not arrow:
        right = "..." + "".join(letter for letter in _LETTERS if uses[letter] == 1)
    if max(unnamed) and "..." not in right:
        raise ValueError("the output needs an ellipsis for the axes that have no letter")
    output = _labels(right, max(unnamed))
    for label, count in Counter(output).items():
        if count > 1 or not uses[label]:
            problem = "is repeated" if count > 1 else "is in no operand"
            raise ValueError(f"the output's subscript {label!r} {problem}")
    return inputs, output


def _labels(term: str, unnamed: int) -> Labels:
    before, ellipsis, after = term.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise ValueError(f"{term!r} may hold only letters and one ellipsis")
    return (*before, *map(str, range(-unnamed, 0) if ellipsis else ()), *after)
