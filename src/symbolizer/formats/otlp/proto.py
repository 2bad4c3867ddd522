"""The messages of OTLP profiles in opentelemetry-proto 1.8 to 1.11, as far as naming needs them.

Fields have the specification's names, from which those of the JSON form follow.
"""

from symbolizer.native.protobuf import (
    Contents,
    FixedNumber,
    FixedNumbers,
    Messages,
    Number,
    Numbers,
    OneOfNumber,
    PackedNumbers,
)

NOT_OURS = "not OTLP profiles in the layout of opentelemetry-proto 1.8 to 1.11 (for JSON, from 1.9)"
OTHER_LAYOUT = f"damaged, or {NOT_OURS}"

# The keys of attributes, from the semantic conventions.
GNU_ID, GO_ID, HASH = (f"process.executable.build_id.{kind}" for kind in ("gnu", "go", "htlhash"))
THREAD_NAME, PID, TID, CPU = "thread.name", "process.pid", "thread.id", "cpu.logical_number"
PROGRAM, HOST, FRAME_TYPE = "process.executable.name", "host.name", "profile.frame.type"


class AnyValue(Messages):
    string_value = Contents(1)
    int_value = OneOfNumber(3)
    string_value_strindex = Number(8)


class KeyValue(Messages):
    key = Contents(1)
    value = Contents(2, AnyValue)
    key_strindex = Number(3)


class KeyValueAndUnit(Messages):
    key_strindex = Number(1)
    value = Contents(2, AnyValue)


class Mapping(Messages):
    memory_start = Number(1)
    memory_limit = Number(2)
    file_offset = Number(3)
    filename_strindex = Number(4)
    attribute_indices = Numbers(5)


class Function(Messages):
    name_strindex = Number(1)
    system_name_strindex = Number(2)
    filename_strindex = Number(3)
    start_line = Number(4)


class Line(Messages):
    function_index = Number(1)
    line = Number(2)
    column = Number(3)


class Location(Messages):
    mapping_index = Number(1)
    address = Number(2)
    lines = Contents(3, Line)
    attribute_indices = Numbers(4)


class Stack(Messages):
    location_indices = Numbers(1)


class Dictionary(Messages):
    mapping_table = Contents(1, Mapping)
    location_table = Contents(2, Location)
    function_table = Contents(3, Function)
    link_table = Contents(4, Messages)
    string_table = Contents(5)
    attribute_table = Contents(6, KeyValueAndUnit)
    stack_table = Contents(7, Stack)


class ValueType(Messages):
    type_strindex = Number(1)
    unit_strindex = Number(2)


class Sample(Messages):
    stack_index = Number(1)
    attribute_indices = Numbers(2)
    link_index = Number(3)
    values = PackedNumbers(4)
    timestamps_unix_nano = FixedNumbers(5)


class EarlySample(Messages):
    """Up to 1.9. As lists and numbers have changed places, reading one as the other fails."""

    stack_index = Number(1)
    values = PackedNumbers(2)
    attribute_indices = PackedNumbers(3)
    link_index = Number(4)
    timestamps_unix_nano = FixedNumbers(5)


class Profile(Messages):
    sample_type = Contents(1, ValueType)
    samples = Contents(2, Sample)
    time_unix_nano = FixedNumber(3)
    duration_nano = Number(4)
    period_type = Contents(5, ValueType)
    period = Number(6)


class Scope(Messages):
    name = Contents(1)


class ScopeProfiles(Messages):
    scope = Contents(1, Scope)
    profiles = Contents(2, Profile)


class Resource(Messages):
    attributes = Contents(1, KeyValue)


class ResourceProfiles(Messages):
    resource = Contents(1, Resource)
    scope_profiles = Contents(2, ScopeProfiles)


class Request(Messages):
    """`ExportProfilesServiceRequest`, or `ProfilesData`, which is the same."""

    resource_profiles = Contents(1, ResourceProfiles)
    dictionary = Contents(2, Dictionary)
