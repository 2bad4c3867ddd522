import errno
import os
import threading

from symbolizer.errors import TransientErrors, skipping
from symbolizer.locks import FileLock, Once, file_locked
from symbolizer.threads import thread_pool


def run_out_of_descriptors():
    with skipping("some file"):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))


def test_value_is_kept_though_another_thread_met_a_transient_error():
    def make():
        other = threading.Thread(target=run_out_of_descriptors)
        other.start()
        other.join()
        return object()

    once = Once(make)
    assert once() is once()


def test_value_is_not_kept_after_a_transient_error_of_its_own_thread():
    once = Once(lambda: run_out_of_descriptors() or object())
    assert once() is not once()


def test_transient_error_of_a_worker_counts_for_the_thread_that_it_works_for():
    transient_errors = TransientErrors()
    with thread_pool(1) as pool:
        pool.submit(run_out_of_descriptors).result()
    assert transient_errors.occurred


def test_file_lock_excludes_other_threads_and_leaves_no_file(tmp_path):
    def count(_):
        with file_locked(tmp_path / "lock", wait_seconds=30):
            counter.write_text(str(int(counter.read_text()) + 1))

    counter = tmp_path / "counter"
    counter.write_text("0")
    with thread_pool(4) as pool:
        list(pool.map(count, range(100)))
    assert counter.read_text() == "100" and list(tmp_path.iterdir()) == [counter]


def test_file_lock_is_not_granted_twice(tmp_path):
    with file_locked(tmp_path / "lock", wait_seconds=0) as is_held:
        assert is_held and not FileLock(tmp_path / "lock").try_acquire()
