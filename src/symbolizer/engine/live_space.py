"""The door for an address space that a profiler describes change by change."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from time import time as time_now
from typing import TYPE_CHECKING, Any

from symbolizer.columns.arrays import LAST, U64
from symbolizer.columns.numbering import Numbering
from symbolizer.engine.engine import name_all, name_one, targets_for
from symbolizer.engine.layers import KERNEL_START, Layer, Layers
from symbolizer.engine.live_layer import LiveLayer
from symbolizer.engine.live_modules import LiveModules, LiveOpener
from symbolizer.engine.regions import Regions
from symbolizer.engine.routing import Answer, link_addresses
from symbolizer.locks import ForkSafeLock
from symbolizer.model.changes import KERNEL_PATH, Kind, Mapping, RecordedFile
from symbolizer.model.locations import LocationTable, Part
from symbolizer.model.profile import System
from symbolizer.model.provenance import UsedFile
from symbolizer.model.status import Trust
from symbolizer.modules.modules import UNMAPPED, Boot
from symbolizer.modules.policy import is_withheld
from symbolizer.modules.table import ModuleTable
from symbolizer.native.recorder import KERNEL_PID
from symbolizer.runtimes.jit import JitCode
from symbolizer.runtimes.jit_search import ProcessNotes
from symbolizer.runtimes.jit_table import AnnouncedCode, JitTable

if TYPE_CHECKING:
    from symbolizer.model.profile import Profile
    from symbolizer.model.resolved import Resolved
    from symbolizer.model.stack_copies import Unwound
    from symbolizer.native.captures import Captures

_KERNEL = Mapping(0, KERNEL_PID, KERNEL_START, LAST, RecordedFile(KERNEL_PATH, Kind.KERNEL))
_NOTHING = Layers(Layer(Regions()), Layer(AnnouncedCode()), Layer(JitTable()), Layer(()))
"""What a space holds at the times that it has forgotten."""


class LiveSpace:
    """Addresses are run-time ones, and ranges inclusive. Any thread may call."""

    def __init__(self, table: ModuleTable) -> None:
        settings = table.settings
        self._mappings, self._jit = LiveLayer(Regions()), LiveLayer(JitTable())
        self._announced = LiveLayer(AnnouncedCode([""]))
        self._translations = LiveLayer(Numbering([-1]))
        self._modules = LiveModules(table, Boot(System()))
        self._kernel = _KERNEL if settings.kallsyms or settings.vmlinux else None
        self._latest_time = self._horizon = 0
        self._lock = ForkSafeLock()
        self._placing: Layers | None = None
        """The layers themselves, for single lookups. It is dropped when one is replaced."""

    def copy(self) -> "LiveSpace":
        """The two share their lock, as they share tables."""
        with self._lock:
            twin = copy.copy(self)
            twin._mappings, twin._jit = self._mappings.copy(), self._jit.copy()
            twin._announced, twin._translations = self._announced.copy(), self._translations.copy()
            twin._modules, twin._placing = self._modules.copy(), None
        return twin

    # Changes. One without a time holds from the beginning, and also covers what is there now.

    def map(self, mapping: Mapping, time: int | None, *, unless_there: bool = False) -> None:
        """With `unless_there`, a mapping that is already in place adds nothing to the history."""
        first, last = mapping.start, mapping.end - 1
        if first > last:
            return
        with self._lock:
            layer, is_anonymous = self._mappings, mapping.file.kind is Kind.ANONYMOUS
            regions, times = layer.own_table(), self._times(time)
            region = regions.number(mapping)
            if is_anonymous:
                region = regions.number_over(layer.value_at(first, times[-1]), region, first, last)
            if unless_there and self._is_there(first, last, region, times):
                return
            for when in times:
                layer.write(when, first, last, region)
                if not is_anonymous:  # a file ends what the profiler announced there
                    self._announced.write(when, first, last, 0)
                    self._translations.write(when, first, last, 0)
            self._compact()

    def learn_kernel(self, boot: Boot) -> None:
        with self._lock:
            if boot != self._modules.boot:
                self._modules = self._modules.copy(boot)
            self._kernel, self._placing = replace(_KERNEL, file=boot.kernel), None

    @property
    def knows_kernel(self) -> bool:
        return self._kernel is not None

    def add_jit_file(self, code: JitCode, used: UsedFile, time: int | None) -> None:
        with self._lock:
            own_times = code.time if time is None else None
            if is_withheld(Trust.ASSUMED, self._modules.table.settings):
                writes = self._jit.own_table().withhold(code, Trust.ASSUMED)
            else:
                writes = self._jit.own_table().add(code, own_times, Trust.ASSUMED, used)
            if own_times is None:
                for when in self._times(time):
                    writes["time"] = when
                    self._jit.extend(writes)
            else:
                self._latest_time = max(self._latest_time, int(own_times.max(initial=0)))
                self._jit.extend(writes)
            self._compact()

    def announce(self, first: int, last: int, name: str, time: int | None) -> None:
        with self._lock:
            layer = self._announced
            self._write(layer, first, last, layer.own_table().number(name), time)
            if layer.is_wasteful:
                self._compact()

    def translate(self, first: int, last: int, origin: int, time: int | None) -> None:
        if is_withheld(Trust.ASSUMED, self._modules.table.settings):
            return
        with self._lock:
            layer = self._translations
            self._write(layer, first, last, layer.own_table().number(origin), time)
            self._compact()

    def remove(self, first: int, last: int, time: int | None) -> None:
        with self._lock:
            for layer in self._layers:
                self._write(layer, first, last, 0, time)
            self._compact()

    def forget(self, before: int) -> None:
        with self._lock:
            self._horizon = max(self._horizon, before)
            for layer in self._layers:
                layer.forget(self._horizon)
            self._compact()

    @property
    def _layers(self) -> tuple[LiveLayer[Any], LiveLayer[Any], LiveLayer[Any], LiveLayer[Any]]:
        return self._mappings, self._announced, self._jit, self._translations

    def _times(self, time: int | None) -> tuple[int, ...]:
        """When a change is written. One without a time must also cover the timed ones so far."""
        if time is None:
            return (0, self._latest_time) if self._latest_time else (0,)
        if time > self._latest_time:
            self._latest_time = time
        return (time,)

    def _write(
        self, layer: LiveLayer[Any], first: int, last: int, value: int, time: int | None
    ) -> None:
        if first <= last:
            for when in self._times(time):
                layer.write(when, first, last, value)

    def _is_there(self, first: int, last: int, region: int, times: Sequence[int]) -> bool:
        found = self._mappings.current().at(first)
        is_whole = found is not None and found[1] >= last and found[2] == region
        return is_whole and all(self._mappings.value_at(first, when) == region for when in times)

    def _compact(self) -> None:
        """Drops the writes that no lookup can reach any more, once there are enough of them."""
        if self._mappings.is_wasteful:
            self._placing, self._mappings = None, self._mappings.compacted()
            self._modules = self._modules.keeping(self._mappings.table)
        if self._announced.is_wasteful:
            self._placing, self._announced = None, self._announced.compacted()
        if self._jit.is_wasteful:
            self._placing, self._jit = None, self._jit.compacted()
        if self._translations.is_wasteful:
            self._placing, self._translations = None, self._translations.compacted()

    # Questions. Without a time, the answer is that after the last change.

    def lookup(self, addresses: U64, times: U64 | None, *, lines: bool) -> Answer:
        layers, modules = self._snapshot(len(addresses))
        regions, table = layers.mappings.table, LocationTable()
        target_of = partial(modules.target_at, regions, lines=lines)
        placed = layers.place(None, addresses, times)
        ids, _ = name_all(layers, placed, target_of, table, lines=lines)

        def links() -> U64:
            placed = layers.place(None, addresses, times)
            targets = targets_for(placed.region, target_of, len(regions.items))
            return link_addresses(*targets, placed.address)

        return Answer(ids, table.parts, links)

    def resolve(self, profile: "Profile", *, lines: bool) -> "Resolved":
        """Name samples that were taken in this space."""
        from symbolizer.engine.steps import resolve_in_layers

        layers, modules = self._snapshot(len(profile.stacks), _KERNEL)
        opener = LiveOpener(modules, lines=lines)
        profile = replace(profile, system=modules.boot.system)
        resolved = resolve_in_layers(profile, layers, opener, ProcessNotes())
        mappings = [region.mapping for region in resolved.regions[1:]]
        system = profile.system
        if system.is_running:
            system = replace(system, recorded_at=time_now())
        return replace(resolved, profile=replace(resolved.profile, changes=mappings, system=system))

    def lookup_one(self, address: int, time: int, *, lines: bool) -> tuple[Part, int, int]:
        """As `lookup`, without compiling the newest changes."""
        if time < self._horizon:
            return UNMAPPED.part(), 0, 0
        with self._lock:
            if (layers := self._placing) is None:
                layers = self._placing = Layers(*self._layers, self._kernel_region(self._kernel))
            placed = layers.place_with(LiveLayer.value_at, address, time)
            modules = self._modules
        target = modules.target_at(layers.mappings.table, placed[1], lines=lines)
        return name_one(layers, placed, target, lines=lines)

    def unwind(self, capture: "Captures", time: int) -> "Unwound":
        from symbolizer.engine.code_finder import code_finder
        from symbolizer.unwind.driver import unwind_capture

        layers, modules = self._snapshot(1)
        if time < self._horizon:
            layers = _NOTHING
        target_of = partial(modules.target_at, layers.mappings.table, lines=False)
        return unwind_capture(capture, code_finder(layers, target_of, is_complete=False), time)

    def _snapshot(
        self, address_count: int, kernel: Mapping | None = None
    ) -> tuple[Layers, LiveModules]:
        """The space as it is now. Later changes do not affect the copy."""
        with self._lock:
            kernel_region = self._kernel_region(self._kernel or kernel)
            layers = Layers(
                mappings=self._mappings.snapshot(address_count),
                announced=self._announced.snapshot(address_count),
                jit=self._jit.snapshot(address_count),
                translations=self._translations.snapshot(address_count),
                kernel_region=kernel_region,
                horizon=self._horizon,
            )
            return layers, self._modules

    def _kernel_region(self, kernel: Mapping | None) -> int:
        return self._mappings.own_table().number(kernel) if kernel else 0
