"""Random numbers as hashes of counters, in unsigned 32-bit arithmetic.

Nothing carries state from one draw to the next, so a paused net, a net shared among threads and a net on
another engine all see the same shuffles and masks.
"""

from fleetfit.engines.nets.formulas.primitives import Value, to_float, where

# Streams below FIRST_DROPOUT_STREAM are not layers.
SHUFFLE_STREAM = 0
INPUT_STREAM = 1
FIRST_DROPOUT_STREAM = 2


def scatter_bits(bits: Value) -> Value:
    """A bijective multiply-xorshift hash."""
    bits = (bits ^ (bits >> 16)) * 0x21F0AAAD
    bits = (bits ^ (bits >> 15)) * 0x735A2D97
    return bits ^ (bits >> 15)


def stream_key(seed: Value, stream: Value, time: Value) -> Value:
    """The key of one use of randomness at one step or epoch."""
    return scatter_bits(scatter_bits(scatter_bits(seed + 0x3C6EF372) + stream) + time)


def cell_bits(key: Value, row: Value, column: Value) -> Value:
    return scatter_bits((key + row * 0x61C88647) ^ column)


def dropout_factor(bits: Value, rate: Value, boost: Value) -> Value:
    """Zero with chance `rate`, otherwise `boost`, which is 1 / (1 - rate)."""
    return where(to_float(bits >> 8) < rate * 16777216.0, 0.0, boost)


def perturbed_input(value: Value, bits: Value, rate: Value, boost: Value, deviation: Value) -> Value:
    """Triangular noise, then dropout. Zeros stay zero, so sparse and dense inputs train alike."""
    other = scatter_bits(bits)
    noise = (to_float((other >> 16) + (other & 0xFFFF)) - 65535.0) * (2.449489742783178 / 65536.0)
    return where(value == 0.0, 0.0, value + deviation * noise) * dropout_factor(bits, rate, boost)


def shuffle_round(place: Value, key: Value, mask: Value, shift: Value) -> Value:
    place = (place * (key | 1) + (key >> 7)) & mask
    return place ^ (place >> shift)


def shuffled_place(place: Value, key: Value, mask: Value, shift: Value) -> Value:
    """A keyed permutation of 0..mask, where mask + 1 is a power of two and `shift` is half its bits.

    Applying it again until the result is below n permutes 0..n-1 (cycle walking).
    """
    place = shuffle_round(place, key, mask, shift)
    place = shuffle_round(place, scatter_bits(key + 1), mask, shift)
    place = shuffle_round(place, scatter_bits(key + 2), mask, shift)
    return shuffle_round(place, scatter_bits(key + 3), mask, shift)
