"""Deterministic sampling of a corpus in bounded memory, independent of the input order."""

import heapq
from collections.abc import Callable, Iterable
from hashlib import blake2b


def hash_text(text: str) -> int:
    """Return a 63-bit hash of `text` that is the same in every process."""
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) >> 1


def sample_groups[Item](
    items: Iterable[Item], key: Callable[[Item], str], cost: Callable[[Item], int], budget: int
) -> list[list[Item]]:
    """Group `items` by `key`, and return the groups with the lowest key hashes, in hash order.

    Groups are complete, and the total `cost` of their items is at most `budget`.
    """
    groups: dict[int, list[Item]] = {}
    max_heap: list[int] = []
    total_cost, cutoff = 0, 1 << 63
    for item in items:
        key_hash = hash_text(key(item))
        if key_hash >= cutoff:
            continue
        if key_hash not in groups:
            heapq.heappush(max_heap, -key_hash)
        groups.setdefault(key_hash, []).append(item)
        total_cost += cost(item)
        while total_cost > budget:
            cutoff = -heapq.heappop(max_heap)
            total_cost -= sum(map(cost, groups.pop(cutoff)))
    return [groups[key_hash] for key_hash in sorted(groups)]
