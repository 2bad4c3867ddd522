"""Names many recordings in worker processes, for one result that keeps all their samples."""

import logging
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from symbolizer.analysis.selection import Filter
from symbolizer.api.result import Result
from symbolizer.batch.job import Job, Merging, release
from symbolizer.batch.plan import Task
from symbolizer.batch.workers import on_own_pool
from symbolizer.errors import FileError
from symbolizer.progress import silent
from symbolizer.settings import Settings
from symbolizer.threads import cores

_log = logging.getLogger(__name__)


def named_by_workers(settings: Settings, paths: Sequence[str], *, lines: bool) -> Iterator[Result]:
    """As `symbolize` gives them one by one, with its warnings and errors."""
    job = Job(
        run=os.urandom(8).hex(),
        settings=replace(settings, progress=silent),
        lines=lines,
        weight=None,
        filter=Filter(),
        merging=Merging.SAMPLES,
        outputs=None,
    )
    tasks = deque(Task(Path(path), Path(path), "", is_expected=True) for path in paths)
    try:
        with closing(on_own_pool(job, tasks, cores())) as work:
            for count, (task, outcome, recording) in enumerate(work, 1):
                assert outcome is not None
                if recording is None:
                    raise FileError(task.path, outcome.error or "")
                for warning in outcome.warnings:
                    _log.warning("%s: %s", task.path, warning)
                settings.progress("Profiles", count, len(paths))
                yield Result(recording)
    finally:
        release(job.run)
