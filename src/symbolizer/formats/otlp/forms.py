"""How requests are saved: one alone, or many as the Collector's file exporter does."""

import io
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from symbolizer import compression
from symbolizer.columns import text
from symbolizer.columns.strings import Strings
from symbolizer.errors import FormatError
from symbolizer.formats.input import Input, most_expanded
from symbolizer.formats.pprof_tables import MOST_BYTES
from symbolizer.formats.signatures import is_otlp_json, is_otlp_request
from symbolizer.native.protobuf import whole_size

_LENGTH_SIZE = 4


class Form(Enum):
    REQUEST = auto()
    LENGTH_PREFIXED = auto()
    """Each request follows its length, which is big-endian."""
    JSON = auto()


class Saved(NamedTuple):
    form: Form
    requests: Strings
    json: bytes = b""
    """The requests as JSON, if they came so."""

    @classmethod
    def read(cls, source: Input, warnings: list[str]) -> "Saved":
        if source.size > MOST_BYTES:
            raise FormatError(f"larger than the limit of {MOST_BYTES >> 20} MiB for OTLP")
        data = source.read(0, source.size)
        if is_otlp_request(source.head):
            if whole_size(data) < len(data):
                raise FormatError("its request is cut short or damaged")
            return cls(Form.REQUEST, Strings.packed_in(data, np.array([len(data)])))
        if not is_otlp_json(source.head):
            parts = _unframed(source, data, warnings)
            if not is_otlp_json(parts[0]):
                return cls(Form.LENGTH_PREFIXED, Strings.of_bytes(parts))
            data = b"\n".join(parts)
        from symbolizer.formats.otlp import json_form

        return cls(Form.JSON, json_form.as_requests(data, warnings), data)


def length_prefixed(requests: Strings) -> Strings:
    lengths = requests.sizes.astype(">u4").view(np.uint8)
    return text.paste(Strings.packed_in(lengths, np.full(len(requests), _LENGTH_SIZE)), requests)


def _unframed(source: Input, data: bytes, warnings: list[str]) -> list[bytes]:
    """If the exporter compresses, it does so to each request, whether that is JSON or not."""
    parts, at, room = list[bytes](), 0, min(MOST_BYTES, most_expanded(source.stored_size))
    while at < len(data):
        start = at + _LENGTH_SIZE
        at = start + int.from_bytes(data[at:start], "big")
        if at > len(data) and not parts:
            raise FormatError("cut short within its first request")
        if at > len(data):
            warnings.append("its last request is cut short, and was left out")
        elif at > start:
            part = data[start:at]
            if compression.is_compressed(part):
                part = compression.read_whole(io.BytesIO(part), room)
            parts.append(part)
            room -= len(part)
            source.check_expansion(len(parts))
    if not parts:
        raise FormatError("it holds no request")
    return parts
