"""The messages of pprof's `profile.proto`. Names, files and keys are places among its strings."""

from symbolizer.native.protobuf import Contents, Messages, Number, Numbers


class Profile(Messages):
    sample_types = Contents(1)
    samples = Contents(2)
    mappings = Contents(3)
    locations = Contents(4)
    functions = Contents(5)
    strings = Contents(6)
    drop_frames = Number(7)
    keep_frames = Number(8)
    time = Number(9)
    duration = Number(10)
    comments = Numbers(13)
    default_sample_type = Number(14)
    doc_url = Number(15)


class ValueType(Messages):
    name = Number(1)
    unit = Number(2)


class Sample(Messages):
    locations = Numbers(1)
    values = Numbers(2)
    labels = Contents(3)


class Label(Messages):
    key = Number(1)
    text = Number(2)
    number = Number(3)


class Mapping(Messages):
    id = Number(1)
    start = Number(2)
    limit = Number(3)
    offset = Number(4)
    file = Number(5)
    build_id = Number(6)
    has_functions = Number(7)
    has_files = Number(8)
    has_lines = Number(9)
    has_inlines = Number(10)


class Location(Messages):
    id = Number(1)
    mapping = Number(2)
    address = Number(3)
    lines = Contents(4)


class Line(Messages):
    """OTLP encodes its own in the same way."""

    function = Number(1)
    line = Number(2)
    column = Number(3)


class Function(Messages):
    id = Number(1)
    name = Number(2)
    system_name = Number(3)
    file = Number(4)
    start_line = Number(5)
