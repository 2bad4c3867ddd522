"""Loads the names of a recording's binaries on another thread, while the recording is read."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from symbolizer.model.changes import Kind, RecordedFile
from symbolizer.model.profile import System
from symbolizer.modules.evidence import Evidence
from symbolizer.modules.modules import Boot
from symbolizer.modules.table import ModuleTable
from symbolizer.native.buffers import trim_heap
from symbolizer.threads import cores, thread_pool

if TYPE_CHECKING:
    from concurrent.futures import Executor


class Preloader:
    """It only fills the table. Whether a file may name the recording is judged later, as ever."""

    def __init__(self, table: ModuleTable) -> None:
        self._table = table
        self._thread: Executor | None = None

    def start(self, files: Iterable[RecordedFile]) -> None:
        """Call it once, with files that are known by their ids."""
        # These report progress, download or call the user's code, which is for the caller's thread.
        given = self._table.settings
        if given.search or given.sysroot or given.debuginfod or given.sources or cores() == 1:
            return
        self._thread = thread_pool(1, is_speculative=True)
        for recorded in files:
            self._thread.submit(self._load, recorded)

    def close(self) -> None:
        """Give up those that it has not begun."""
        if self._thread:
            self._thread.shutdown(cancel_futures=True)
            trim_heap()  # this thread would not reuse what the other has freed

    def _load(self, recorded: RecordedFile) -> None:
        if recorded.kind is Kind.KERNEL:
            from symbolizer.runtimes.kernel import Kernel

            Kernel(self._table, Boot(System(), recorded), lines=False).load_symbols()
        else:
            self._table.open(Evidence(recorded), lines=False)
