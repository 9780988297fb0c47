"""Undoes the hashes of csrc/core/plan/keys.h, which give each row its origin."""

_MASK = 2**64 - 1
_OFFSET = 0x9E3779B97F4A7C15
_STEPS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def _mix(value: int) -> int:
    value = (value + _OFFSET) & _MASK
    for shift, factor in _STEPS:
        value = (value ^ value >> shift) * factor & _MASK
    return value


def _unmix(value: int) -> int:
    for shift, factor in reversed(_STEPS):
        value = value * pow(factor, -1, 2**64) & _MASK
        value ^= value >> shift ^ value >> 2 * shift
    return (value - _OFFSET) & _MASK


def _hash(key: int, value: int) -> int:
    return _mix(_mix(key) ^ value)


def before_part(salt: int, part: int, origin: int) -> int:
    """The origin that became `origin` in this part of a concatenation."""
    return _unmix(origin) ^ _mix(_hash(salt, part)) if part else origin


def number_within(salt: int, parent: int, origin: int) -> int:
    """Which of the rows that were made of `parent` has `origin`. A vast number if none has."""
    return _unmix(origin) ^ _mix(_hash(_hash(salt, 1), parent))
