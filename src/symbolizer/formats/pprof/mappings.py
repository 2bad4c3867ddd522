"""The mappings of a pprof profile, and the place of each location in them."""

from dataclasses import replace

import numpy as np

from symbolizer.columns.arrays import LAST, NONE
from symbolizer.columns.strings import Strings
from symbolizer.errors import FormatError
from symbolizer.formats.pprof.fields import LocationField, MappingField
from symbolizer.formats.pprof.references import Ids, StringTable
from symbolizer.model.changes import KERNEL_MODULE_NAME, KERNEL_PATH, Kind, Mapping, RecordedFile
from symbolizer.model.names import Names
from symbolizer.model.profile import Sites
from symbolizer.model.status import Status
from symbolizer.native import protobuf
from symbolizer.native.recorder import KERNEL_PID, SITE_KERNEL

MOST_MAPPINGS = 1 << 17
_KERNEL_HALF = 1 << 63
_OUTSIDE = "the address lies outside the mapping that the profile gives it"
_SECOND_KERNEL = "the profile has another build or boot of the kernel first"
_NO_ANCHOR = (
    "it does not say where the kernel lay, so under KASLR only the kallsyms of that boot "
    "names kernel frames rightly"
)


class Mappings:
    def __init__(self, messages: Strings, strings: StringTable) -> None:
        if len(messages) > MOST_MAPPINGS:
            raise FormatError(f"more mappings than the limit of {MOST_MAPPINGS:,}")
        self._ids = Ids(protobuf.number(messages, MappingField.ID), "mapping")
        numbers = MappingField.START, MappingField.LIMIT, MappingField.OFFSET
        places = [protobuf.number(messages, field).tolist() for field in numbers]
        paths = strings.texts(messages, MappingField.FILE)
        build_ids = strings.texts(messages, MappingField.BUILD_ID)
        self.pinned = list(map(_mapping, paths, build_ids, *places))
        kernels = {
            row: (self.pinned[row].file, _anchor(path, *(column[row] for column in places)))
            for row, path in enumerate(paths)
            if self.pinned[row].file.kind is Kind.KERNEL
        }
        first = next(iter(kernels.values()), (None, None))
        self.kernel_anchor = first[1]
        # A recording has one kernel, but a merged profile may show several builds or boots.
        for row in (row for row, kernel in kernels.items() if kernel != first):
            self.pinned[row] = _refused(self.pinned[row], Status.NO_KERNEL_SYMBOLS, _SECOND_KERNEL)

    def sites(self, locations: Strings, names: Names, warnings: list[str]) -> Sites:
        """pprof's addresses already lie within their calls, so none is a return address."""
        address = protobuf.number(locations, LocationField.ADDRESS)
        mapping_ids = protobuf.number(locations, LocationField.MAPPING)
        mapped = np.flatnonzero(mapping_ids)
        rows = self._ids.rows(mapping_ids[mapped])
        ranges = np.array([(m.start, m.end) for m in self.pinned], np.uint64).reshape(-1, 2)
        start, end = ranges[rows].T
        named = names.holders()[1:] < len(names.raw_names)
        fits = named[mapped] | ((start <= address[mapped]) & (address[mapped] < end))
        pin = np.full(len(address), NONE, np.uint32)
        pin[mapped] = rows
        # An address outside its mapping has no name, but keeps its module.
        strayed_from, places = np.unique_inverse(rows[~fits])
        pin[mapped[~fits]] = len(self.pinned) + places
        for row in strayed_from.tolist():
            self.pinned.append(_refused(self.pinned[row], Status.UNMAPPED, _OUTSIDE))
        is_kernel = np.array([m.file.kind is Kind.KERNEL for m in self.pinned], bool)
        if not self.kernel_anchor and (is_kernel[rows] & ~named[mapped]).any():
            warnings.append(_NO_ANCHOR)
        in_kernel = address >= _KERNEL_HALF
        return Sites(
            address,
            (in_kernel * KERNEL_PID).astype(np.int32),
            (in_kernel * SITE_KERNEL).astype(np.uint8),
            pin,
            np.arange(1, len(address) + 1, dtype=np.uint32) * named,
        )


def _mapping(path: str, build_id: str, start: int, limit: int, offset: int) -> Mapping:
    file = _file(path, build_id, start)
    # With no range, or the whole address space, its addresses are link-time ones.
    if not limit or (start, limit, offset) == (0, LAST, 0):
        return Mapping(0, 0, 0, LAST, file, bias=0)
    return Mapping(0, 0, start, limit, file, offset)


def _refused(mapping: Mapping, status: Status, why: str) -> Mapping:
    refusal = status, ((mapping.file.path, why),)
    return replace(mapping, file=mapping.file._replace(refusal=refusal))


def _file(path: str, build_id: str, start: int) -> RecordedFile:
    try:
        known = bytes.fromhex(build_id) or None
    except ValueError:  # Go's own kind of id, which no ELF note of ours matches
        known = None
    is_module = start >= _KERNEL_HALF and KERNEL_MODULE_NAME.fullmatch(path)
    if path.startswith(KERNEL_PATH) or (is_module and path != "[vsyscall]"):
        return RecordedFile.of_kernel_path(path)._replace(build_id=known)
    file = RecordedFile(path) if known and not path else RecordedFile.of_user_path(path)
    # Profiles that were converted from perf.data keep its padded ids.
    return file._replace(build_id=known, padded_id=len(known or b"") == 20)


def _anchor(path: str, start: int, limit: int, offset: int) -> tuple[str, int] | None:
    """The symbol that ends a kernel's name, with its run-time address.

    That is the mapping's start, but old versions of perf begin at 0 and have it in the offset.
    """
    symbol, address = path.removeprefix(KERNEL_PATH), offset if start <= offset < limit else start
    return (symbol, address) if symbol and address else None
