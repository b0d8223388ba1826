import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

from streamfold.schemas.codec import decode, encode

RECORD = np.dtype([("count", "i4"), ("sums", "f8", (2,))])


@given(
    arrays.arrays(
        arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes(min_side=0)
    )
)
def test_an_array_comes_back_the_same_and_writable(array):
    back = decode(encode({"nested": [array.T]}), dict)["nested"][0]
    assert (back.dtype, back.shape, back.tobytes()) == (
        array.dtype,
        array.T.shape,
        array.T.tobytes(),
    )
    assert back.flags.writeable
    assert back.flags.c_contiguous


def test_records_keep_their_fields():
    assert decode(encode(np.ones(3, RECORD)), object).dtype == RECORD


def test_python_objects_cannot_be_stored():
    with pytest.raises(NotImplementedError):
        encode(np.array([print]))
