"""The encodings are the examples of protobuf's "Encoding" guide."""

import numpy as np
import pytest

from symbolizer.columns.strings import Strings
from symbolizer.errors import FormatError
from symbolizer.native.protobuf import Contents, Messages, Number, Numbers, RepeatedNumbers, without


class Example(Messages):
    number = Number(1)
    text = Contents(2)
    numbers = Numbers(6)


NUMBER, TEXT = "089601", "120774657374696e67"
PACKED, UNPACKED, UNKNOWN = "3206038e029ea705", "30013002", "4d01020304"


def messages(*in_hex):
    return Strings.of_bytes([bytes.fromhex(one) for one in in_hex])


def test_each_field_becomes_a_column():
    read = Example(messages(NUMBER + TEXT + PACKED, "", UNKNOWN + UNPACKED + NUMBER + "0807"))
    assert read.number.tolist() == [150, 0, 7]
    assert (read.text.counts.tolist(), read.text.items.decoded()) == ([1, 0, 0], ["testing"])
    assert read.numbers.counts.tolist() == [3, 0, 2]
    assert read.numbers.values.tolist() == [3, 270, 86942, 1, 2]


def test_a_field_encodes_a_column_and_leaves_zeros_out():
    assert Example.number.encode(np.array([0, 150])).join().tobytes().hex() == NUMBER
    assert Example.text.encode(Strings.of(["testing"])).join().tobytes().hex() == TEXT


def test_other_fields_are_kept_byte_for_byte():
    rest = without(messages(NUMBER + UNKNOWN + TEXT + PACKED), Example.text, Example.number)
    assert rest.join().tobytes().hex() == UNKNOWN + PACKED


@pytest.mark.parametrize("damaged", ["0896", "120774", "1001", "0d01020304", "0001", "320180"])
def test_a_cut_field_or_one_of_another_type_is_refused(damaged):
    with pytest.raises(FormatError, match="damaged"):
        Example(messages(damaged))


@pytest.mark.parametrize("last", [0, 127, 128, 16383, 16384, 2**64 - 1])
def test_packed_numbers_of_every_length_are_read_back(last):
    values = [1, 127, 128, 0, 16383, 16384, 5, 2**64 - 1, 300, last]
    lists = RepeatedNumbers(np.array([4, 0, 6]), np.array(values, np.uint64))
    read = Example(Example.numbers.encode_lists(lists)).numbers
    assert (read.counts.tolist(), read.values.tolist()) == ([4, 0, 6], values)


def test_more_packed_numbers_than_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(Example.numbers, "most", 3)
    assert len(Example(messages(PACKED)).numbers.values) == 3
    with pytest.raises(FormatError, match="limit"):
        Example(messages(PACKED, "320101"))
