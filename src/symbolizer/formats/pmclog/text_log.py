"""The text that `pmcstat -R` prints."""

import re
from dataclasses import replace

import numpy as np

from symbolizer.columns.strings import decode
from symbolizer.errors import FormatError
from symbolizer.formats.input import Input
from symbolizer.formats.pmclog import ProfileBuilder
from symbolizer.formats.text_input import not_understood, scan_text
from symbolizer.model.profile import Profile
from symbolizer.native.scan import PmclogScan

_NUMBER = re.compile(rb"0[xX][0-9a-fA-F]{1,16}|-1|0|[1-9]\d{0,8}")
_SOFTWARE_EVENT = re.compile(rb"\w{2,}\.[\w.]{2,}")
_WITHOUT_EFFECT = b"detach exit exitval userdata drop closelog thr-create thr-exit".split()


def read(source: Input) -> Profile:
    scan, builder = PmclogScan(), ProfileBuilder()
    builder.warnings += scan_text(source, scan)
    scanned = scan.recorder.finish()
    if scan.is_cut and not len(scanned.samples):
        raise FormatError("cut short before its first sample")
    strange: list[bytes] = []
    unclosed: list[bytes] = []

    def apply(line: bytes) -> None:
        if unclosed:
            line = unclosed.pop() + b"\n" + line
        elif line.startswith(b"allocatedyn") and line.count(b'"') == 1:
            unclosed.append(line)  # its "name" holds a newline
            return
        if not _apply(builder, line):
            strange.append(line)

    samples = builder.replay(scanned, list(scan.side_records()), apply)
    if strange:
        builder.warnings.append(not_understood(len(strange), repr(decode(strange[0][:60]))))
    samples = replace(samples, time=np.zeros_like(samples.time))
    return builder.profile(source, "pmcstat-text", scanned, samples)


def _apply(builder: ProfileBuilder, line: bytes) -> bool:
    # Strings are not escaped, so one reaches from the first quote of its line to the last.
    fields, quote, rest = line.partition(b'"')
    text, closing, after = rest.rpartition(b'"')
    keyword, *words = fields.split() or [b""]
    if keyword in _WITHOUT_EFFECT:
        return True
    if keyword == b"create":
        del words[-1:]  # flags, in hex without 0x
    elif keyword.startswith(b"allocate"):
        words += after.split()
    if quote != closing or not all(map(_NUMBER.fullmatch, words)):
        return False
    match keyword, [int(word, 0) for word in words]:
        case b"initlog", [version]:
            builder.begin(version)
        case b"allocate", [pmcid, flags]:
            builder.allocate(pmcid, decode(text), flags)
        case b"allocatedyn", [pmcid, flags]:
            # Since FreeBSD 12, pmcstat prints the bytes of the period in the place of the name.
            is_name = _SOFTWARE_EVENT.fullmatch(text)
            builder.allocate(pmcid, decode(text) if is_name else "software-event", flags)
        case b"attach", [_, pid] if _are_ids(pid):
            builder.attach(pid, text)
        case b"map-in", [pid, start] if _are_ids(pid) and start >= 0 and quote:
            builder.map_in(pid, start, text)
        case b"map-out", [pid, start, end] if _are_ids(pid) and start >= 0:
            builder.map_out(pid, start, end)
        case b"exec", [_, pid, entry] if _are_ids(pid) and entry >= 0 and quote:
            builder.launch(pid, entry, None, text)
        case b"exec", [_, pid, base, bias] if _are_ids(pid) and min(base, bias) >= 0 and quote:
            builder.launch(pid, base, bias, text)
        case b"fork", [parent, child] if _are_ids(parent, child):
            builder.fork(parent, child)
        case b"create", [pid] if _are_ids(pid):
            builder.name_process(pid, text)
        case _:
            return False
    return True


def _are_ids(*numbers: int) -> bool:
    return max(numbers) < 1 << 31
