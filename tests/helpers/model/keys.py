"""The hash and the permutation, restated."""

MASK = 2**64 - 1


def mix(x):
    x = (x + 0x9E3779B97F4A7C15) & MASK
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & MASK
    return x ^ (x >> 31)


def fold(key, *values):
    for value in values:
        key = mix(mix(key) ^ value)
    return key


def permuted(key, length, position):
    if length <= 256:
        order = [0] * length
        for i in range(1, length):
            other = fold(key, i) * (i + 1) >> 64
            order[i], order[other] = order[other], i
        return order[position]

    def scramble(digit, number):
        x = ((digit ^ fold(key, number)) * 0x9E3779B1) % 2**32
        return ((x ^ (x >> 15)) * 0x85EBCA6B) % 2**32

    bits = ((length - 1).bit_length() + 1) // 2
    radix = -(-length // 2**bits)
    while True:
        high, low = divmod(position, 2**bits)
        for number in (0, 2, 4):
            high = (high + (scramble(low, number) * radix >> 32)) % radix
            low = (low + (scramble(high, number + 1) >> (32 - bits))) % 2**bits
        position = high * 2**bits + low
        if position < length:
            return position
