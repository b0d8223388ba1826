"""The keys of keyed state, chosen so that shards spread evenly over Flink's subtasks.

Flink hashes a key into one of `KEY_GROUPS` groups, and gives each subtask a range of groups.
"""

from functools import cache
from itertools import count

KEY_GROUPS = 1024
# Route and score each have one key.
ONLY_KEY = 0

_MASK = 0xFFFFFFFF
# What the hash code of a row adds to that of its only field.
_ROW_HASH = 62


@cache
def shard_key(shard: int, shards: int) -> int:
    """Choose a key that puts the shards at equal distances in the range of groups."""
    group = (2 * shard + 1) * KEY_GROUPS // (2 * shards)
    return next(key for key in count(shard, KEY_GROUPS) if key_group(key) == group)


def shard_of(key: int) -> int:
    return key % KEY_GROUPS


def key_group(key: int) -> int:
    """Flink's choice for a row of one integer: MurmurHash3 (Appleby) of its hash code."""
    bits = _rotated((key + _ROW_HASH) * 0xCC9E2D51, 15) * 0x1B873593
    bits = (_rotated(bits, 13) * 5 + 0xE6546B64) & _MASK ^ 4
    bits = (bits ^ bits >> 16) * 0x85EBCA6B & _MASK
    bits = (bits ^ bits >> 13) * 0xC2B2AE35 & _MASK
    bits ^= bits >> 16
    magnitude = min(bits, _MASK + 1 - bits)
    return magnitude % KEY_GROUPS


def _rotated(bits: int, by: int) -> int:
    bits &= _MASK
    return (bits << by | bits >> (32 - by)) & _MASK
