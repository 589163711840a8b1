"""SipHash-2-4, by which `tf.StringToHashBucketStrong` puts strings in buckets.

Python's integers do not wrap, so the high bits are cut wherever they could reach the low ones.
"""

import struct

_MASK = 2**64 - 1


def siphash(key: tuple[int, int], data: bytes) -> int:
    initial = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    state: list[int] = [word ^ half & _MASK for word, half in zip(initial, key * 2, strict=True)]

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
