"""Runs a batch's tasks on an executor, a few at a time."""

import fcntl
import logging
import multiprocessing
import os
import pickle
import signal
import threading
from collections import deque
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from concurrent.futures.process import ProcessPoolExecutor
from concurrent.futures.thread import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from importlib import import_module
from multiprocessing import connection, util
from typing import Any, TypeAlias, TypeVar

from symbolizer.batch.job import Done, Job, failure, release
from symbolizer.batch.outputs import Task
from symbolizer.errors import Error
from symbolizer.settings import Progress

_T = TypeVar("_T")
Share: TypeAlias = Sequence[Task]
"""Tasks that one worker does together."""

_MOST_SUBMITTED, _MOST_AWAITING_MERGE = 1024, 64
_MOST_IN_SHARE, _MOST_BYTES_IN_SHARE = 32, 64 << 20
_AHEAD_OF_MERGE = 12
"""Tasks that keep local workers busy while this process joins what they have sent."""
_HEAP_TO_KEEP, _PIPE_BYTES = 4 << 20, 1 << 20
_CONNECT_SECONDS, _QUIET_SECONDS = 15, 2
_log = logging.getLogger(__name__)


def shares_of(tasks: Sequence[Task], workers: int) -> Iterator[Share]:
    """They shrink towards the end, so that the workers finish together."""
    share, size = list[Task](), 0
    for number, task in enumerate(tasks, 1):
        share.append(task)
        with suppress(OSError, ValueError):  # the worker will say why
            size += task.source.stat().st_size
        most = min(_MOST_IN_SHARE, (len(tasks) - number) // workers)
        if len(share) >= most or size >= _MOST_BYTES_IN_SHARE or task.source.is_dir():
            yield share
            share, size = [], 0


def run(
    job: Job,
    shares: Iterable[Share],
    progress: Progress,
    size: int,
    executor: Executor | None = None,
) -> Generator[Done, None, None]:
    """Do the tasks on `executor`, or else in `size` local processes."""
    waiting = deque(shares)
    total = sum(map(len, waiting))
    work = _on_executor(job, waiting, executor) if executor else _on_own_pool(job, waiting, size)
    try:
        with closing(work):
            for count, done in enumerate(work, 1):
                progress("Profiles", count, total)
                yield done
    finally:
        release(job.run)


def _on_executor(job: Job, shares: deque[Share], executor: Executor) -> Generator[Done, None, None]:
    """A caller's executor cannot be restarted, so what it loses fails."""
    while shares:
        lost: list[Task] = []
        most = _MOST_AWAITING_MERGE if job.merging else _MOST_SUBMITTED
        yield from _until_broken(job, shares, executor, most, lost)
        yield from (failure(task, "the executor broke down") for task in lost)


def _on_own_pool(job: Job, shares: deque[Share], size: int) -> Generator[Done, None, None]:
    """When a worker dies, each task that was under way is tried again on its own."""
    if not _can_be_sent(job):
        with ThreadPoolExecutor(size) as threads:
            yield from _on_executor(job, shares, threads)
    while shares:
        most = 2 * size + (_AHEAD_OF_MERGE // len(shares[0]) if job.merging else 0)
        lost: list[Task] = []
        with _pool(job, min(size, len(shares))) as pool:
            yield from _until_broken(job, shares, pool, most, lost)
        for task in lost:
            again: list[Task] = []
            with _pool(job, 1) as pool:
                yield from _until_broken(job, deque([[task]]), pool, 1, again)
            if again:
                yield failure(task, "its worker process died twice, perhaps for lack of memory")


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    """An executor on a running Dask scheduler."""
    try:
        distributed = import_module("distributed")
    except ImportError as error:
        raise Error("a scheduler needs Dask's package `distributed`, which is missing") from error
    try:
        # A client that is given a malformed address stalls as it is collected.
        distributed.comm.resolve_address(address)
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        executor = client.get_executor(pure=False)
        executor.is_stopped_whole = True  # the scheduler would answer each `cancel` too late
        yield executor


def _until_broken(
    job: Job, shares: deque[Share], executor: Executor, most: int, lost: list[Task]
) -> Iterator[Done]:
    """Takes from `shares`, and adds to `lost` the tasks that went down with the executor."""
    running: dict[Future[list[Done]], Share] = {}
    try:
        while running or (shares and not lost):
            while shares and not lost and len(running) < most:
                share = shares.popleft()
                try:
                    running[executor.submit(job.do, share)] = share
                except BrokenExecutor:
                    lost += share
            # A merge takes them in order, so that it comes out the same each time.
            awaited = list(running)[:1] if job.merging else running
            for future in _first_done(awaited, executor):
                share = running.pop(future)
                error = Error("it was cancelled") if future.cancelled() else future.exception()
                if isinstance(error, BrokenExecutor):
                    lost += share
                elif error and len(share) > 1:  # to find the one that is to blame
                    shares.extendleft([task] for task in reversed(share))
                elif error:
                    yield failure(share[0], f"{type(error).__name__}: {error}")
                else:
                    yield from future.result()
    finally:
        if not getattr(executor, "is_stopped_whole", False):
            for future in running:
                future.cancel()


def _first_done(futures: Collection[Future[_T]], executor: Executor) -> set[Future[_T]]:
    """Dask waits silently for workers to come, as they may where a cluster scales itself."""
    dask_client: Any = getattr(executor, "_client", None)
    while hasattr(dask_client, "nthreads"):
        if wait(futures, _QUIET_SECONDS, FIRST_COMPLETED).done or not futures:
            break
        if not dask_client.nthreads():
            _log.warning("the Dask cluster has no workers; waiting for one to join")
            break
    return wait(futures, return_when=FIRST_COMPLETED).done


def _can_be_sent(job: Job) -> bool:
    """A user's source may be a lambda, or hold a connection."""
    try:
        pickle.dumps(job)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False
    return True


class _Pool(ProcessPoolExecutor):
    """One of ours. It is stopped as a whole, which Python 3.11 cannot do after a `cancel`."""

    is_stopped_whole = True
    _result_queue: Any

    def widen_pipe(self) -> None:
        """So that a worker can send a whole result, and go on while this process is busy."""
        with suppress(AttributeError, OSError):  # only Linux can, and only up to a user's quota
            fcntl.fcntl(self._result_queue._reader, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


@contextmanager
def _pool(job: Job, size: int) -> Iterator[Executor]:
    listen, stop = multiprocessing.Pipe(duplex=False)
    with listen, stop, _Pool(size, initializer=_start_worker, initargs=(job.run, listen)) as pool:
        pool.widen_pipe()
        try:
            yield pool
        except BaseException:
            stop.send(None)
            raise


def _start_worker(run: str, stop: connection.Connection) -> None:
    """Warnings travel in outcomes. A worker ends when told to, or when its parent is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    log = logging.getLogger("symbolizer")
    log.handlers, log.propagate = [logging.NullHandler()], False
    util.Finalize(None, release, (run,), exitpriority=0)  # a worker runs no atexit functions
    # Freeing a large block tells glibc to keep as much, and not to fault it in for each profile.
    bytes(_HEAP_TO_KEEP)
    parent = multiprocessing.parent_process()
    assert parent is not None

    def watch() -> None:
        connection.wait([stop, parent.sentinel])
        try:
            release(run)
        finally:
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
