"""The subsets and orders of a problem's samples that replays average over. None is seeded anew."""

import functools
import itertools
import math

import numpy as np

from motes.selection.ballot import Counts, Flags

_MOST_SUBSETS = 1000  # Enough for every subset of up to 12 samples.
_MOST_PREFIXES = 2880
_FEWEST_ORDERS = 4


def budgets_up_to(k: int) -> list[int]:
    return [*range(1, min(k, 16)), *(2**n for n in range(4, k.bit_length()) if 2**n < k), k]


@functools.lru_cache(64)
def ranks(k: int, count: int) -> Counts:
    """Each sample's place (rows) in `count` orders (columns). The first is the recorded order.

    Each shuffle comes with its rotations, so every sample takes every place equally often.
    """
    rng = np.random.default_rng(0)
    turns = min(k, count)
    shuffles = [np.arange(k), *(rng.permutation(k) for _ in range(count // turns - 1))]
    orders = [(shuffle + turn * k // turns) % k for shuffle in shuffles for turn in range(turns)]
    return np.stack(orders, axis=1)


@functools.lru_cache(256)
def subsets(k: int, size: int) -> Flags:
    """All subsets of that size, as columns. If there are too many, a balanced selection."""
    if math.comb(k, size) > _MOST_SUBSETS:
        return ranks(k, _MOST_SUBSETS // 4) < size
    chosen = np.array(list(itertools.combinations(range(k), size)))
    present = np.zeros((k, len(chosen)), bool)
    present[chosen, np.arange(len(chosen))[:, None]] = True
    return present


def prefixes(k: int, ends: list[int], orders: int | None = None) -> Flags:
    """What has been drawn after each round of each order. An order's rounds are adjacent."""
    places = ranks(k, orders or max(_FEWEST_ORDERS, _MOST_PREFIXES // len(ends)))
    return (places[:, :, None] < np.array(ends)).reshape(k, -1)
