import numpy as np
import pytest

from intrinsics.descriptors import SWIZZLES, Descriptor, descriptor_bits, swizzle


def test_the_128_byte_swizzle_xors_the_row_into_the_16_byte_unit():
    row, unit = np.indices((8, 8))
    assert np.all(swizzle(row * 128 + unit * 16 + 5, 128) == row * 128 + (unit ^ row) * 16 + 5)


@pytest.mark.parametrize("width", SWIZZLES)
def test_a_descriptor_decodes_to_what_it_was_made_from(width):
    descriptor = Descriptor(start=0x2400, leading_bytes=4096, stride_bytes=512, swizzle=width)
    assert Descriptor.decode(descriptor.bits) == descriptor


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("width", SWIZZLES)
def test_a_compact_tile_uses_each_byte_once(width, transposed):
    addresses = Descriptor.compact(256, width, transposed).addresses(128, 256, transposed)
    assert np.all(np.sort(addresses, axis=None) == np.arange(128 * 256))


def test_what_a_descriptor_cannot_say_is_refused():
    for leading in (8, 1 << 18, -16):
        with pytest.raises(ValueError, match="multiples of 16"):
            descriptor_bits(leading, 1024, 128)
    with pytest.raises(ValueError, match="base offset"):
        Descriptor.decode(1 << 49)
