"""Writes pprof profiles from the field numbers in `profile.proto`, and reads them with Go's tool."""

import re
from collections import Counter
from typing import NamedTuple

from tests.support.tools import run


def varint(value):
    value, out = value % 2**64, b""
    while value > 127:
        out, value = out + bytes([value & 127 | 128]), value >> 7
    return out + bytes([value])


def message(*fields):
    """From pairs of a field's number and its value: an integer, or bytes."""
    return b"".join(
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + varint(len(value)) + value
        for number, value in fields
    )


class Pprof:
    def __init__(self, *types, default=0):
        """`default` is the place of the `default_sample_type`; with None there is none."""
        self.strings, self.fields = [""], []
        types = types or [("samples", "count"), ("cpu", "nanoseconds")]
        for name, unit in types:
            self.add(1, (1, self.string(name)), (2, self.string(unit)))
        if default is not None:
            self.fields.append((14, self.string(types[default][0])))

    def string(self, text):
        if text not in self.strings:
            self.strings.append(text)
        return self.strings.index(text)

    def add(self, number, *fields):
        self.fields.append((number, message(*fields)))
        return self

    def mapping(self, id, start, limit, offset, path, build_id=""):
        values = id, start, limit, offset, self.string(str(path)), self.string(build_id)
        return self.add(3, *enumerate(values, 1))

    def location(self, id, mapping, address, *lines):
        """Each line is a function's id and a line number."""
        listed = [(4, message(*enumerate(line, 1))) for line in lines]
        return self.add(4, (1, id), (2, mapping), (3, address), *listed)

    def function(self, id, name, file="", system_name=""):
        names = (2, self.string(name)), (3, self.string(system_name))
        return self.add(5, (1, id), *names, (4, self.string(file)))

    def dropping(self, drop, keep=""):
        self.fields += [(7, self.string(drop)), (8, self.string(keep))]
        return self

    def sample(self, locations, values, *, packed=True, **labels):
        fields = [(1, b"".join(map(varint, locations))), (2, b"".join(map(varint, values)))]
        if not packed:
            fields = [*((1, id) for id in locations), *((2, value) for value in values)]
        for key, value in labels.items():
            held = (2, self.string(value)) if isinstance(value, str) else (3, value)
            fields.append((3, message((1, self.string(key)), held)))
        return self.add(2, *fields)

    def __bytes__(self):
        return message(*self.fields, *((6, text.encode()) for text in self.strings))

    def write(self, path):
        path.write_bytes(bytes(self))
        return path


class Raw(NamedTuple):
    """What `go tool pprof -raw` prints."""

    types: list
    samples: list
    """Each has its values, its functions from the leaf (None if unnamed), and its labels' text."""
    text: str

    def stacks(self, column=0):
        counts = Counter()
        for values, functions, _ in self.samples:
            counts[functions[::-1]] += values[column]
        return +counts


def go_pprof(*arguments):
    return run("go", "tool", "pprof", "-symbolize=none", *arguments)


def go_top(path, *options, symbolize="none"):
    """The flat and the cumulative value of each row of `go tool pprof -top`, and their total."""
    everything = "-nodefraction=0", "-edgefraction=0"
    text = run(
        "go", "tool", "pprof", f"-symbolize={symbolize}", "-top", *everything, *options, path
    )
    rows = re.findall(
        r"^ *(\d+)\w* +\S+% +\S+% +(\d+)\w* +\S+% +(.*?)(?: \((?:partial-)?inline\))?$", text, re.M
    )
    total = int(re.search(r"of (\d+)\w* total", text)[1])
    return {name: (int(flat), int(cum)) for flat, cum, name in rows}, total


def our_top(result, **options):
    """As the first part of `go_top`, for the default event unless another is chosen."""
    options.setdefault("event", result.events[0])
    return {row.function: (row.self, row.total) for row in result.top(None, **options)}


def raw(path):
    text = go_pprof("-raw", path)
    samples, locations = re.search(r"Samples:\n(.*)Locations\n(.*)Mappings\n", text, re.S).groups()
    names = {}
    for id, body in re.findall(r"^ *(\d+): 0x\w+ (?:M=\d+ )?(.*(?:\n {13}.*)*)", locations, re.M):
        names[id] = re.findall(r"^ *(.+?) \S*:\d+(?::\d+)? s=\d+", body, re.M) or [None]
    types, _, samples = samples.partition("\n")
    listed = re.findall(r"^([ \d-]+): (.*)((?:\n {16}\D.*)*)", samples, re.M)
    return Raw(
        types.split(),
        [
            (
                tuple(map(int, values.split())),
                tuple(name for id in ids.split() for name in names[id]),
                " ".join(labels.split()),
            )
            for values, ids, labels in listed
        ],
        text,
    )
