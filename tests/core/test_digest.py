"""The fingerprint of an array."""

import hashlib
import struct

import numpy as np
import pytest
from bits import BFLOAT16
from core.support import arrays, normal
from hypothesis import given, settings
from hypothesis import strategies as st

import samebits as sb


def test_the_format_is_fixed():
    values = struct.pack("<6f", 0, 1, 2, 3, 4, 5)
    expected = hashlib.sha256(b"float32 [2, 3]\n" + values).hexdigest()
    assert sb.digest(np.arange(6, dtype=np.float32).reshape(2, 3)) == expected


@settings(max_examples=25)
@given(shape=st.lists(st.integers(0, 4), max_size=3), data=st.data())
def test_layout_does_not_matter(dtype, shape, data):
    x = data.draw(arrays(shape, dtype))
    assert sb.digest(x) == sb.digest(x.copy("C"))


@pytest.mark.parametrize("code", ["f2", "f4", "f8", "c8", "i2", "u8", "M8[D]", "m8[s]"])
def test_byte_order_does_not_matter(code):
    x = np.arange(5).astype(code)
    assert sb.digest(x.astype(x.dtype.newbyteorder())) == sb.digest(x)


def test_swapped_bfloat16_and_odd_booleans_have_the_digest_of_their_values():
    x = np.arange(5).astype(BFLOAT16)
    assert sb.digest(x.view("u2").byteswap().view(BFLOAT16.newbyteorder())) == sb.digest(x)
    assert sb.digest(np.array([255, 0], np.uint8).view(bool)) == sb.digest([True, False])


def test_dtype_shape_and_every_bit_matter():
    zeros = [np.zeros(shape, code) for shape in [(), 1, 4, (2, 2), (4, 1), 0, (0, 1)] for code in "fdei?"]
    others = [np.array([value], "f4") for value in (-0.0, 1e-45, np.inf, -np.inf, np.nan)]
    assert len({sb.digest(x) for x in zeros + others}) == len(zeros + others)


def test_all_nans_are_one(dtype):
    infinity = np.array([np.inf]).astype(dtype).view(f"u{dtype.itemsize}")
    nans = [infinity + 1, infinity + 5, ~np.zeros_like(infinity)]
    assert {sb.digest(bits.view(dtype)) for bits in nans} == {sb.digest(np.array([np.nan]).astype(dtype))}


@pytest.mark.parametrize("shape", [(2**20 + 3,), (1100, 1001), (2, 2**20 + 1)])
def test_an_array_hashed_in_pieces_has_the_digest_of_the_whole(shape, rng):
    x = np.asfortranarray(normal(rng, shape, np.float32))
    assert sb.digest(x) == hashlib.sha256(f"float32 {list(shape)}\n".encode() + x.tobytes()).hexdigest()


def test_lists_and_numbers_are_their_arrays():
    assert sb.digest([1.5, 2]) == sb.digest(np.array([1.5, 2]))
    assert sb.digest(1.5) == sb.digest(np.array(1.5))


@pytest.mark.parametrize("x", [None, "text", np.zeros(2, object), np.zeros(2, "f4,f4")], ids=repr)
def test_what_has_no_fixed_bytes_is_refused(x):
    with pytest.raises(TypeError, match="digest takes"):
        sb.digest(x)


def test_a_masked_array_is_refused():
    with pytest.raises(TypeError, match="mask"):
        sb.digest(np.ma.masked_array([1.0, 2.0], [True, False]))
