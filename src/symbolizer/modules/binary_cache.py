"""The binaries that one Symbolizer has loaded."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import TYPE_CHECKING

from symbolizer.locks import ForkSafeLock, lazy_property
from symbolizer.model.object_file import ObjectFile
from symbolizer.objects.binary import Binary
from symbolizer.settings import Settings
from symbolizer.sources.debug_files import DebugFiles
from symbolizer.sources.search_order import SearchOrder

if TYPE_CHECKING:
    from symbolizer.modules.live_files import RunningFiles
    from symbolizer.runtimes.kallsyms import Kallsyms

MOST_BINARIES = 512
MOST_MEMORY = 1 << 30
_WEIGHED_EVERY = 1 << 20


class BinaryCache:
    """Keeps the most recently used, up to a number and a total size."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.sources = SearchOrder(settings)
        self._debug_files = DebugFiles(self.sources)
        self._binaries: OrderedDict[Hashable, Binary] = OrderedDict()
        self._kallsyms: Kallsyms | None = None
        self._unweighed = 0
        self._lock = ForkSafeLock()

    @lazy_property
    def running_files(self) -> "RunningFiles":
        from symbolizer.modules.live_files import RunningFiles

        return RunningFiles()

    def kallsyms(self, text: bytes) -> "Kallsyms":
        """The last one is kept. It goes by content, as /proc/kallsyms changes without a trace."""
        from symbolizer.runtimes.kallsyms import Kallsyms

        if (table := self._kallsyms) is None or table.text != text:
            table = self._kallsyms = Kallsyms(text)
        return table

    def binary(self, file: ObjectFile, recorded_path: str) -> Binary:
        key = file.identity
        with self._lock:
            if (binary := self._binaries.get(key)) is not None:
                self._binaries.move_to_end(key)
                return binary
        binary = Binary(file, recorded_path, self._debug_files, self.settings)
        if binary.is_provisional:
            return binary
        with self._lock:
            self._make_room(file.size)
            return self._binaries.setdefault(key, binary)

    def _make_room(self, file_size: int) -> None:
        """Binaries grow as their lines are loaded, so their sizes are added up now and then."""
        while len(self._binaries) >= MOST_BINARIES:
            self._binaries.popitem(last=False)
        self._unweighed += max(file_size, _WEIGHED_EVERY // 32)
        if self._unweighed >= _WEIGHED_EVERY:
            self._unweighed, memory = 0, sum(other.memory for other in self._binaries.values())
            while self._binaries and memory > MOST_MEMORY:
                memory -= self._binaries.popitem(last=False)[1].memory

    def close(self) -> None:
        with self._lock:
            self._binaries.clear()
            self._kallsyms = None
        if "running_files" in vars(self):
            self.running_files.close()
        self.sources.close()
