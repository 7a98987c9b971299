"""Sums under sorted keys, for when few of the possible keys occur."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class KeyedSums:
    keys: Any = field(default_factory=lambda: np.empty(0, int))
    sums: Any = field(default_factory=lambda: np.empty(0))  # With a row for each key.

    @classmethod
    def of(cls, keys: Any, amounts: Any, kind: Any = None) -> "KeyedSums":
        """`kind` is how to sort."""
        order = np.argsort(keys, kind=kind)
        return cls.of_sorted(keys[order], amounts[order])

    @classmethod
    def of_sorted(cls, keys: Any, amounts: Any) -> "KeyedSums":
        firsts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))[: len(keys)]
        return cls(keys[firsts], np.add.reduceat(amounts, firsts))

    def __add__(self, other: "KeyedSums") -> "KeyedSums":
        if not (len(self.keys) and len(other.keys)):
            return self if len(self.keys) else other
        if np.array_equal(self.keys, other.keys):
            return KeyedSums(self.keys, self.sums + other.sums)
        return self.of(np.append(self.keys, other.keys), np.concatenate([self.sums, other.sums]), "stable")


def total(terms: Iterable[KeyedSums]) -> KeyedSums:
    """Terms of like size are merged first, so that a long sum is not copied for each short term."""
    stack: list[KeyedSums] = []
    for term in terms:
        while stack and len(stack[-1].keys) <= 2 * len(term.keys):
            term += stack.pop()
        stack.append(term)
    return sum(reversed(stack), KeyedSums())
