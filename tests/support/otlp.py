"""OTLP profiles, written and read by `opentelemetry-proto`."""

import hashlib
import io
from pathlib import Path

from google.protobuf import json_format
from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import (
    ExportProfilesServiceRequest as Request,
)

AGENT = "go.opentelemetry.io/ebpf-profiler"
NOON = 1_763_035_200 * 10**9


class Otlp:
    """Builds a request as OpenTelemetry's eBPF profiler does."""

    def __init__(self, scope=AGENT):
        self.request = Request()
        self.tables = self.request.dictionary
        self.tables.string_table.append("")
        for table in ("mapping", "location", "function", "link", "attribute", "stack"):
            getattr(self.tables, f"{table}_table").add()
        self.resource = self.request.resource_profiles.add()
        self.scope = self.resource.scope_profiles.add(scope={"name": scope})
        self.add_profile("samples", "count", ("cpu", "nanoseconds", 50_000_000))

    def __bytes__(self):
        return self.request.SerializeToString()

    def json(self):
        return json_format.MessageToJson(self.request, indent=None).encode()

    def string(self, text):
        if text not in (strings := self.tables.string_table):
            strings.append(text)
        return list(strings).index(text)

    def attribute(self, key, value):
        value = {"string_value" if isinstance(value, str) else "int_value": value}
        self.tables.attribute_table.add(key_strindex=self.string(key), value=value)
        return len(self.tables.attribute_table) - 1

    def add_profile(self, name, unit, period=("", "", 0)):
        def value_type(name, unit):
            return {"type_strindex": self.string(name), "unit_strindex": self.string(unit)}

        self.profile = self.scope.profiles.add(
            sample_type=value_type(name, unit),
            period_type=value_type(*period[:2]),
            period=period[2],
            time_unix_nano=NOON,
            duration_nano=10**9,
        )

    def mapping(self, path, start=0, limit=0, offset=0, **ids):
        attributes = [self.attribute(f"process.executable.build_id.{k}", v) for k, v in ids.items()]
        self.tables.mapping_table.add(
            memory_start=start,
            memory_limit=limit,
            file_offset=offset,
            filename_strindex=self.string(path),
            attribute_indices=attributes,
        )
        return len(self.tables.mapping_table) - 1

    def location(self, mapping, address, name=None, frame_type=None):
        location = self.tables.location_table.add(mapping_index=mapping, address=address)
        if frame_type:
            location.attribute_indices.append(self.attribute("profile.frame.type", frame_type))
        if name is not None:
            self.tables.function_table.add(name_strindex=self.string(name))
            location.lines.add(function_index=len(self.tables.function_table) - 1)
        return len(self.tables.location_table) - 1

    def sample(self, locations, values=(), times=(), attributes=None):
        """`times` are seconds after `NOON`."""
        self.tables.stack_table.add(location_indices=locations)
        self.profile.samples.add(
            stack_index=len(self.tables.stack_table) - 1,
            values=values,
            timestamps_unix_nano=[NOON + int(time * 1e9) for time in times],
            attribute_indices=[self.attribute(*pair) for pair in (attributes or {}).items()],
        )
        return self


def agent_hash(path):
    """As the OpenTelemetry specification defines `htlhash`."""
    data = Path(path).read_bytes()
    return hashlib.sha256(data[:4096] + data[-4096:] + len(data).to_bytes(8, "big")).hexdigest()[
        :32
    ]


def length_prefixed(*parts):
    return b"".join(len(part).to_bytes(4, "big") + part for part in map(bytes, parts))


def split_prefixed(data):
    stream = io.BytesIO(data)
    return [stream.read(int.from_bytes(size, "big")) for size in iter(lambda: stream.read(4), b"")]


def samples_of(request):
    scopes = (scope for resource in request.resource_profiles for scope in resource.scope_profiles)
    return [sample for scope in scopes for profile in scope.profiles for sample in profile.samples]


def frames_of(request, location):
    """Each one's function, file and line, innermost first."""
    tables, frames = request.dictionary, []
    for line in tables.location_table[location].lines:
        function = tables.function_table[line.function_index]
        name, file = (
            tables.string_table[i] for i in (function.name_strindex, function.filename_strindex)
        )
        frames.append((name, file, line.line))
    return frames


def stack_of(request, sample):
    """The names of its frames, innermost first, with None for a location that has none."""
    locations = request.dictionary.stack_table[sample.stack_index].location_indices
    return tuple(f[0] for one in locations for f in frames_of(request, one) or [[None]])


def without_names(named, original):
    """`named`, less all that naming may add to `original`."""
    bare = Request.FromString(named.SerializeToString())
    del bare.dictionary.string_table[len(original.dictionary.string_table) :]
    del bare.dictionary.function_table[len(original.dictionary.function_table) :]
    locations = zip(bare.dictionary.location_table, original.dictionary.location_table, strict=True)
    for location, before in locations:
        if not before.lines:
            del location.lines[:]
    return bare
