"""The text that `pmcstat -R` prints."""

import re
from dataclasses import replace

import numpy as np

from symbolizer.errors import FormatError
from symbolizer.model.profile import Profile
from symbolizer.native.pmclog import PmclogScan
from symbolizer.native.strings import decode
from symbolizer.readers.input import Input
from symbolizer.readers.pmclog.history import History
from symbolizer.readers.text import not_understood, scan_text

_NUMBER = re.compile(rb"0[xX][0-9a-fA-F]{1,16}|-1|0|[1-9]\d{0,8}")
_WITHOUT_EFFECT = b"detach exit exitval userdata drop closelog thr-create thr-exit".split()


def read(source: Input) -> Profile:
    scan, history = PmclogScan(), History()
    history.warnings += scan_text(source, scan)
    scanned = scan.recorder.finish()
    if scan.is_cut and not len(scanned.samples):
        raise FormatError("cut short before its first sample")
    strange: list[bytes] = []

    def apply(line: bytes) -> None:
        if not _apply(history, line):
            strange.append(line)

    samples = history.replay(scanned, list(scan.asides()), apply)
    if strange:
        history.warnings.append(not_understood(len(strange), repr(decode(strange[0][:60]))))
    samples = replace(samples, time=np.zeros_like(samples.time))
    return history.profile(source, "pmcstat-text", scanned, samples)


def _apply(history: History, line: bytes) -> bool:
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
            history.begin(version)
        case ((b"allocate" | b"allocatedyn"), [pmcid, flags]):
            history.allocate(pmcid, decode(text), flags)
        case b"attach", [_, pid] if _are_ids(pid):
            history.attach(pid, text)
        case b"map-in", [pid, start] if _are_ids(pid) and start >= 0 and quote:
            history.map_in(pid, start, text)
        case b"map-out", [pid, start, end] if _are_ids(pid) and start >= 0:
            history.map_out(pid, start, end)
        case b"exec", [_, pid, entry] if _are_ids(pid) and entry >= 0 and quote:
            history.launch(pid, entry, None, text)
        case b"exec", [_, pid, base, bias] if _are_ids(pid) and min(base, bias) >= 0 and quote:
            history.launch(pid, base, bias, text)
        case b"fork", [parent, child] if _are_ids(parent, child):
            history.fork(parent, child)
        case b"create", [pid] if _are_ids(pid):
            history.name_process(pid, text)
        case _:
            return False
    return True


def _are_ids(*numbers: int) -> bool:
    return max(numbers) < 1 << 31
