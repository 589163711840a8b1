"""The two hash functions by which TensorFlow puts strings in buckets: FarmHash's `Fingerprint64`, and SipHash-2-4.

Python's integers do not wrap, so the high bits are cut wherever they could reach the low ones.
"""

import struct

_MASK = 2**64 - 1
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F


def fingerprint64(data: bytes) -> int:
    size = len(data)
    factor = _K2 + 2 * size
    if size == 0:
        return _K2
    if size < 4:
        low, high = data[0] + (data[size // 2] << 8), size + (data[-1] << 2)
        return _folded(low * _K2 ^ high * _K0) * _K2 & _MASK
    if size < 8:
        return _mixed(size + (int.from_bytes(data[:4], "little") << 3), int.from_bytes(data[-4:], "little"), factor)
    if size <= 16:
        first, last = _words(data[:8])[0] + _K2, _words(data[-8:])[0]
        return _mixed(_rotated(last, 37) * factor + first, (_rotated(first, 25) + last) * factor, factor)
    return _fingerprint_of_words(data, factor) if size <= 64 else _fingerprint_of_blocks(data)


def _fingerprint_of_words(data: bytes, factor: int) -> int:
    def combined(a: int, b: int, c: int, d: int, salt: int) -> tuple[int, int]:
        partial = _rotated(a + b, 43) + _rotated(c, 30) + d
        return partial, _mixed(partial, a + _rotated(b + salt, 18) + c, factor)

    head, tail = _words(data[:16]), _words(data[-16:])
    first = head[0] * (_K1 if len(data) <= 32 else _K2)
    partial, whole = combined(first, head[1], tail[1] * factor, tail[0] * _K2, _K2)
    if len(data) <= 32:
        return whole
    head, tail = _words(data[16:32]), _words(data[-32:-16])
    return combined(head[0] * factor, head[1], (partial + tail[0]) * factor, (whole + tail[1]) * factor, first)[1]


def _fingerprint_of_blocks(data: bytes) -> int:
    def absorbed(words: tuple[int, ...], a: int, b: int) -> tuple[int, int]:
        a += words[0]
        total = a + words[1] + words[2]
        return (total + words[3]) & _MASK, (_rotated(b + a + words[3], 21) + _rotated(total, 44) + a) & _MASK

    x, y = 81 * _K2 + _words(data[:8])[0], 81 * _K1 + 113
    z, v, w = _folded(y * _K2 + 113) * _K2, (0, 0), (0, 0)
    factor, weight = _K1, 1
    for start in range(0, len(data), 64):
        is_last = start + 64 >= len(data)
        if is_last:  # The last block overlaps the one before it.
            factor, weight, low = _K1 + ((z & 0xFF) << 1), 9, w[0] + (len(data) - 1) % 64
            v, w = (v[0] + low, v[1]), (2 * low + v[0], w[1])
        words = _words(data[-64:] if is_last else data[start : start + 64])
        x = _rotated(x + y + v[0] + words[1], 37) * factor ^ w[1] * weight
        y = _rotated(y + v[1] + words[6], 42) * factor + v[0] * weight + words[5]
        z = _rotated(z + w[0], 33) * factor
        v, w = absorbed(words[:4], v[1] * factor, x + w[0]), absorbed(words[4:], z + w[1], y + words[2])
        x, z = z, x
    return _mixed(_mixed(v[0], w[0], factor) + _folded(y) * _K0 + z, _mixed(v[1], w[1], factor) + x, factor)


def siphash(key: tuple[int, int], data: bytes) -> int:
    initial = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    state = [word ^ half & _MASK for word, half in zip(initial, key * 2, strict=True)]

    def stir(rounds: int) -> None:
        for _ in range(rounds):
            for target, source, bits in (0, 1, 13), (2, 3, 16), (0, 3, 21), (2, 1, 17):
                state[target] = (state[target] + state[source]) & _MASK
                state[source] = _rotated(state[source], 64 - bits) ^ state[target]
                if source == 1:
                    state[target] = _rotated(state[target], 32)

    for word in _words(data + bytes(7 - len(data) % 8) + bytes([len(data) % 256])):
        state[3] ^= word
        stir(2)
        state[0] ^= word
    state[2] ^= 0xFF
    stir(4)
    return state[0] ^ state[1] ^ state[2] ^ state[3]


def _words(data: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(data) // 8}Q", data)


def _rotated(word: int, bits: int) -> int:
    """To the right."""
    word &= _MASK
    return (word >> bits | word << 64 - bits) & _MASK


def _folded(word: int) -> int:
    word &= _MASK
    return word ^ word >> 47


def _mixed(first: int, second: int, factor: int) -> int:
    return _folded((second ^ _folded((first ^ second) * factor)) * factor) * factor & _MASK
