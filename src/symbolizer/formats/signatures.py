"""Tells a format from the first bytes of a file, without loading its reader."""

import re
import struct
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE

from symbolizer.compression import is_compressed

_LINES_TO_TRY, _LINE_START = 200, 256
_PMCSTAT_LINE = rb"""(?x) \s*+ (\d++\s++)?+
    ( initlog\s++0x | allocate(dyn)?\s++0x | (callchain|map-in)\s++-?\d++\s++0x )"""
# In turn: `--header`; a heading with a time, and one without; a frame with a module; an address of
# 16 columns in a chain, and on a heading; a time alone.
_SCRIPT_LINE = rb"""(?ix)
      \#\ (perf\ version|captured\ on)\ *+:
    | (.{0,64}?\s)? ( (-?\d++/)?-?\d++ | \[\d++\] ) \s++ (\w{1,3}\s++)? \d++\.\d{6,9}+:(\s|$)
    | .{0,64}? \s\d++\ [a-z][\w:/=,.-]*:\s*$
    | (.{0,128}?:)? \s++ [0-9a-f]{1,16}+ \ (.*\ )? \( (/|\[[\w.]++\]\))
    | \t\ *+[0-9a-f]++ (?<=[\ 0-9a-f]{16}) (\s|$)
    | (.{0,128}?[\w:\]]\ ?)? \ \ *+[0-9a-f]{3,}+ (?<=\ [\ 0-9a-f]{16}) (?!\ =) (\s|$)
    | .{0,32}? \s?\d++\.\d{6,9}+:\s*$
"""
_CHAIN_START = rb"\.\d{6,9}+: .{0,256}+\n\t *+[0-9a-f]++\s"
# What perf, and the libraries that it reads files with, say on standard error.
_PERF_MESSAGE = rb"""(?x)
      Failed\ to\ (open|load)\ | no\ symbols\ found\ in\ | .*\ with\ build\ id\ \w+\ not\ found
    | (\S*addr2line|BFD|unwind|libbpf|dso__load\w*|symsrc__init)[:\ ]
    | Processed\ \d+\ (events|samples)\ and\ lost | \d+\ out\ of\ order\ events
    | Kernel\ address\ maps\ | .*continuing\ without\ symbols
"""
_HEAP_HEADER = rb"""(?x) \s*+ (?P<totals> heap\ profile:[\s\d:\[\]]++@\s*+ | (?=heap_v2/) )
    (?P<kind> heapprofile | heapz?_v2 | heap | growthz? | fragmentationz? )
    (/(?P<interval>\d{1,18}))? \s*$"""
# bpftrace's key that goes on in the next line; bcc's last line of a stack, and its count.
_COUNTED = rb"""(?mx)
      ^@\w*+\[ (.*,)? [\ \r]*+$
    | ^(\ {2}|\ {4}) (?!\d++\s*$) \S.*+ \n(\r?\n)*+ (\ {4}|\ {8})\d++ [\ \r]*+$
"""
_COUNT = rb"\d++(\.\d*+)?"
_CPU_HEADERS = [struct.Struct(f"{order}5{word}") for word in "QI" for order in "<>"]
_MISTAKES = (
    (rb"\Z", "the file is empty"),
    (rb"\x7fELF", "an ELF binary, not a recording"),
    (b"%b|%b" % (BOM_UTF16_LE, BOM_UTF16_BE), "UTF-16 text; save it as UTF-8"),
    (
        rb"@ \S+ \[\d+ samples\]",
        "a call graph from `pmcstat -G`, which has no addresses; pass the log itself",
    ),
    (
        rb"(?s)#.*?\n# Samples: ",
        "the output of `perf report`, which has no samples; pass perf.data or `perf script` text",
    ),
    (
        rb"([^;\n]*+;.*\s\d++[ \t]++\d++[ \t\r]*+\n){2}",
        "folded stacks with two counts; pass the profiles themselves to `symbolizer diff`",
    ),
    (rb'\{"type": "(attached_probes|map)"', "bpftrace's JSON; run it without `-f json`"),
    (rb"[^\n\0]*\r[^\n\0]+\Z", "text whose lines end in CR alone; save it with LF or CRLF"),
)
# The fields of pprof's `Profile` message: lengths, numbers, or either for the packed comments.
_PPROF_KEYS = {field << 3 | 2 for field in (1, 2, 3, 4, 5, 6, 11, 13)} | {
    field << 3 for field in (7, 8, 9, 10, 12, 13, 14, 15)
}
_SAMPLE_TYPE, _SAMPLE, _STRING = (field << 3 | 2 for field in (1, 2, 6))
_NOT_TEXT = rb"[\0\x08\x10\x12]"
_ENOUGH_FIELD_BYTES = 1024
_OTLP_KEYS, _OTLP_INNER_KEYS = b"\x0a\x12", bytes(field << 3 | 2 for field in range(1, 8))
_OTLP_JSON = rb"""\s*+\{\s*+"(resourceProfiles|resource_profiles|dictionary)"\s*+:"""
_LONGEST_PREFIXED = 0x0A << 24
"""A longer request's length would start as a request itself does."""
_WIRE_SIZES = {0: None, 1: 8, 2: None, 5: 4}


def is_perf_data(head: bytes) -> bool:
    return head.startswith((b"PERFILE2", b"2ELIFREP", b"PERFFILE", b"ELIFFREP"))


def is_pmclog(head: bytes) -> bool:
    """Whether it starts with an INITIALIZE record, in either byte order."""
    return any(
        word[:3] in (b"\xee\2\0", b"\xee\3\0") and word[3:] >= b"\x14"
        for word in (head[:4], head[:4][::-1])
    )


def is_pmcstat_text(head: bytes) -> bool:
    return any(re.match(_PMCSTAT_LINE, line) for line in _first_lines(head))


def is_perf_script(head: bytes) -> bool:
    """Saved with `2>&1`, it may start with any number of messages, more than `head` holds."""
    has_messages = any(re.match(_PERF_MESSAGE, line) for line in _first_lines(head))
    return b"\n# Samples: " not in head and (has_messages or has_script_lines(head))


def has_script_lines(head: bytes) -> bool:
    lines = _first_lines(head)
    return any(re.match(_SCRIPT_LINE, line) for line in lines) or bool(
        lines and re.search(_CHAIN_START, head)
    )


def gperftools_cpu_header(head: bytes) -> struct.Struct | None:
    """The layout of its five words: 0, 3, the version, the period in microseconds, and 0."""
    for header in (header for header in _CPU_HEADERS if len(head) >= header.size):
        *start, period, padding = header.unpack_from(head)
        if start == [0, 3, 0] and period and not padding:
            return header
    return None


def heap_header(head: bytes) -> re.Match[bytes] | None:
    """gperftools' header has `totals`, and jemalloc's has not."""
    return next(filter(None, (re.match(_HEAP_HEADER, line) for line in _first_lines(head))), None)


def is_contention_profile(head: bytes) -> bool:
    starts = (b"--- contention", b"--- mutex:")
    return any(line.strip().startswith(starts) for line in _first_lines(head))


def is_counted(head: bytes) -> bool:
    return bool(_first_lines(head) and re.search(_COUNTED, head.removeprefix(BOM_UTF8)))


def is_folded(head: bytes) -> bool:
    """Whether most lines end in one count, and some have several frames or an offset."""
    *whole, last = head.split(b"\n")
    if not _first_lines(head):
        return False
    if not whole and last.count(b";") > _LINES_TO_TRY:  # a stack may be longer than the head
        return True
    lines = [line for line in [*whole, last] if line.strip() and not line.startswith(b"# ")]
    words = [line.rsplit(None, 2) for line in lines[:_LINES_TO_TRY]]
    stacks = [line[:-1] for line in words if len(line) > 1 and re.fullmatch(_COUNT, line[-1])]
    has_frames = any(re.search(rb";\S|\S\+0x", b" ".join(stack)) for stack in stacks)
    has_two_counts = len(stacks) > 1 and all(stack[-1].isdigit() for stack in stacks)
    return has_frames and not has_two_counts and 2 * len(stacks) >= len(words)


def is_pprof(head: bytes) -> bool:
    """Whether `head` is a run of protobuf fields, some of which only a pprof profile has."""
    if not re.search(_NOT_TEXT, head):  # a short text can be such a run by chance
        return False
    at, keys = 0, set[int]()
    while at < len(head) and not (at > _ENOUGH_FIELD_BYTES and _has_pprof_fields(keys)):
        key, at = _varint(head, at)
        size, after = _varint(head, at)
        if key < 8 or key & 7 not in _WIRE_SIZES or (key >> 3 <= 15 and key not in _PPROF_KEYS):
            return at > len(head) and _has_pprof_fields(keys)
        # The first string is empty, and a sample type is a message of two numbers.
        is_no_type = key == _SAMPLE_TYPE and head[after : after + 1] not in b"\x08\x10"
        if size and key not in keys and (key == _STRING or is_no_type):
            return False
        keys.add(key)
        at = at + fixed if (fixed := _WIRE_SIZES[key & 7]) else after + size * (key & 7 == 2)
    return _has_pprof_fields(keys)


def is_otlp(head: bytes) -> bool:
    """A request, its JSON, or either after its length, and then perhaps compressed."""
    size = int.from_bytes(head[:4], "big")
    first = head[4 : 4 + size] if size < _LONGEST_PREFIXED else b""
    return is_compressed(first) or any(
        is_otlp_request(start) or is_otlp_json(start) for start in (head, first)
    )


def is_otlp_request(head: bytes) -> bool:
    """Whether `head` is a run of a request's two fields, each of which is a message."""
    at = 0
    while at < len(head) and head[at] in _OTLP_KEYS:
        size, at = _varint(head, at + 1)
        if size and head[at : at + 1] not in _OTLP_INNER_KEYS:
            return False
        at += size
    return at >= len(head) and re.search(_NOT_TEXT, head) is not None


def is_otlp_json(head: bytes) -> bool:
    return re.match(_OTLP_JSON, head.removeprefix(BOM_UTF8)) is not None


def _has_pprof_fields(keys: set[int]) -> bool:
    return len(keys & _PPROF_KEYS) > 1 and not keys.isdisjoint({_SAMPLE_TYPE, _SAMPLE, _STRING})


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number at `at`, and where it ends: past the end of `data` if it is cut off."""
    value = 0
    for place, byte in enumerate(data[at : at + 10].ljust(10, b"\0")):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            break
    return value, at + place + 1


def mistake(head: bytes) -> str | None:
    """What a file is, if it is of a kind that people pass in error."""
    return next((what for pattern, what in _MISTAKES if re.match(pattern, head)), None)


def _first_lines(head: bytes) -> list[bytes]:
    if b"\0" in head[:_LINE_START] or (b"\r" in head and b"\n" not in head):
        return []
    lines = head.removeprefix(BOM_UTF8).split(b"\n")
    return [line[:_LINE_START] for line in filter(bytes.strip, lines)][:_LINES_TO_TRY]
