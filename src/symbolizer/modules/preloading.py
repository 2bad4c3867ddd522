"""Loads symbol tables on a second core while the first scans a large recording."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from symbolizer.compression import read_file
from symbolizer.errors import skipping
from symbolizer.files import is_regular
from symbolizer.model.changes import Kind, RecordedFile
from symbolizer.modules.binary_cache import BinaryCache
from symbolizer.objects.elf import open_object
from symbolizer.runtimes.kallsyms import KERNEL_ITSELF, LARGEST_KALLSYMS
from symbolizer.sources import running_kernel


@contextmanager
def preloading(cache: BinaryCache, builds: Iterable[RecordedFile]) -> Iterator[None]:
    """It only fills the cache, with those builds that lie at their paths. It decides nothing.

    Other sources report progress, download or call the user's code, all of which is for the
    caller's thread. So with any of them, nothing is loaded.
    """
    given = cache.settings
    has_other_sources = given.search or given.sysroot or given.debuginfod or given.sources
    thread = ThreadPoolExecutor(1)
    try:
        for recorded in () if has_other_sources else builds:
            thread.submit(_load_kernel if recorded.kind is Kind.KERNEL else _load, cache, recorded)
        yield
    finally:
        thread.shutdown(cancel_futures=True)


def _load(cache: BinaryCache, recorded: RecordedFile) -> None:
    with skipping(recorded.path):
        if (file := open_object(recorded.path)).build_id in recorded.possible_ids:
            cache.binary(file.placed("linux"), recorded.path)


def _load_kernel(cache: BinaryCache, recorded: RecordedFile) -> None:
    if cache.settings.kallsyms or cache.settings.vmlinux:
        return
    ids = recorded.possible_ids
    paths = [path for one in ids for path in cache.sources.by_build_id(one, "kallsyms")]
    if running_kernel.kernel_build_id() in ids:
        paths.append(running_kernel.KALLSYMS)
    if path := next(filter(is_regular, paths), None):
        with skipping(path):
            cache.kallsyms(read_file(path, LARGEST_KALLSYMS)).source({KERNEL_ITSELF})
