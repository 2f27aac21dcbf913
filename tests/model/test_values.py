import json
from decimal import Decimal
from types import MappingProxyType

import pytest
from django.utils.safestring import SafeString
from hypothesis import given, settings
from hypothesis import strategies as st

from raftstore.model.errors import Invalid
from raftstore.model.values import check_value, decode_value, encode_value

scalars = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=10
)
loop = []
loop.append(loop)


@settings(derandomize=True, database=None, deadline=None)
@given(values)
def test_a_value_keeps_its_types_and_order_and_fits_on_one_line(value):
    compact = check_value(json.dumps(value, indent=2).encode())

    assert b"\n" not in compact
    assert repr(decode_value(compact)) == repr(decode_value(encode_value(value))) == repr(value)


@pytest.mark.parametrize("text", ["0.1000000000000000000001", "1E-999", "123456789012345678901234567890.5"])
def test_a_number_that_a_float_would_round_is_a_decimal(text):
    assert decode_value(text.encode()) == Decimal(text)
    assert bytes(encode_value(Decimal(text))).decode() == text


def test_mappings_tuples_and_kinds_of_text_are_json():
    assert bytes(encode_value(MappingProxyType({"a": (SafeString("b"), None)}))) == b'{"a":["b",null]}'


@pytest.mark.parametrize(
    "value",
    [
        float("nan"),
        {"a": [float("inf")]},
        Decimal("NaN"),
        "\ud800",
        b"bytes",
        object(),
        loop,
        {1: 0, "1": 0},
        10**5000,
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_json_would_bend_is_refused(value):
    with pytest.raises(Invalid):
        encode_value(value)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{\n "é": 1,\n "ü": oops}', "invalid character at line 3, column 7"),
        ('{"a": [1', "it ends too early"),
        (" ", "it is empty"),
    ],
)
def test_bad_json_is_refused_with_its_line(text, reason):
    with pytest.raises(Invalid, match=reason):
        check_value(text.encode())
