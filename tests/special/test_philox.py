import pytest

from probops.formula.operations import from_bits, to_bits
from probops.kernels import evaluate
from probops.special.philox import philox, word
from tests.support import put

# The known answers for philox4x32-10 that come with Random123: counter, key, result.
VECTORS = [
    ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
    (
        "ffffffff ffffffff ffffffff ffffffff",
        "ffffffff ffffffff",
        "408f276d 41c83b0e a20bc7c6 6d5451fd",
    ),
    (
        "243f6a88 85a308d3 13198a2e 03707344",
        "a4093822 299f31d0",
        "d16cfe09 94fdcceb 5001e420 24126ea1",
    ),
]


def block(*numbers):
    words = list(map(word, numbers))
    return tuple(
        from_bits(w & (2**32 - 1) | to_bits(2.0**52)) - 2.0**52
        for w in philox(words[:4], words[4:])
    )


@pytest.mark.parametrize(("counter", "key", "expected"), VECTORS)
def test_the_published_vectors(counter, key, expected, target, each_machine):
    result = evaluate(block, *(put(int(text, 16)) for text in f"{counter} {key}".split()))
    assert " ".join(f"{int(number):08x}" for number in result) == expected
