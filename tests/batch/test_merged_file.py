import json
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from symbolizer import Symbolizer, UsageError, read_table, symbolize_many
from tests.support.known import STACKS
from tests.support.named_stacks import stacks_of
from tests.support.tools import cli, parse_folded


def in_threads(*arguments, **options):
    with ThreadPoolExecutor(2) as executor:
        return symbolize_many(*arguments, executor=executor, **options)


def times(factor):
    return Counter({stack: count * factor for stack, count in STACKS.items()})


@pytest.fixture
def folder(known, result, tmp_path):
    """The known recording in three formats, and a table that is none of ours."""
    (folder := tmp_path / "in").mkdir()
    shutil.copy(known.path, folder)
    result.write(folder / "a.pb.gz")
    result.write(folder / "b.parquet")
    pq.write_table(pa.table({"a": [1]}), folder / "other.parquet")
    return folder


def test_one_file_has_all_that_could_be_read(folder, known):
    (folder / "empty.data").touch()
    options = "--merge", folder / "all.txt", "--to", "folded", *known.options
    done = cli("batch", folder, *options, status=1)
    assert parse_folded((folder / "all.txt").read_text()) == times(3)
    assert done.stdout.endswith(
        f"3 merged into {folder}/all.txt, 1 failed, 1 ignored as not recordings\n"
    )


def test_the_merged_file_has_a_row_for_each_stack_and_never_joins_its_input(folder, known):
    in_threads(folder, None, merge=folder / "all.parquet")
    done = cli("batch", folder, "--merge", folder / "all.parquet", *known.options, "--json")
    assert [profile["state"] for profile in json.loads(done.stdout)["profiles"]] == ["merged"] * 3
    counts = read_table(folder / "all.parquet")["count"].to_pylist()
    assert sum(counts) == 3 * 28 and len(counts) < 3 * len(STACKS)
    assert stacks_of(folder / "all.parquet") == times(3)
    with pytest.raises(UsageError, match="itself to be read"):
        in_threads(list(folder.iterdir()), None, merge=folder / "all.parquet")


def test_outputs_that_are_skipped_are_merged_all_the_same(folder, known, tmp_path):
    finder, merged = Symbolizer(**known.settings), tmp_path / "out" / "all.folded"
    for state in "written", "skipped":
        batch = in_threads(folder, tmp_path / "out", "parquet", merge=merged, symbolizer=finder)
        assert ([outcome.state for outcome in batch], batch.merged) == ([state] * 3, merged)
        assert parse_folded(merged.read_text()) == times(3)
        merged.unlink()
    shutil.rmtree(folder)
    in_threads(tmp_path / "out", None, merge=tmp_path / "later.folded")
    assert parse_folded((tmp_path / "later.folded").read_text()) == times(3)


def test_outputs_beside_their_profiles_are_not_counted_twice(folder, known, tmp_path):
    finder = Symbolizer(**known.settings)
    in_threads(folder, folder, "pprof", symbolizer=finder)
    in_threads(folder, None, merge=tmp_path / "all.folded", symbolizer=finder)
    assert parse_folded((tmp_path / "all.folded").read_text()) == times(3)


def test_a_function_that_a_profile_lacks_fails_nothing(known, two_events, tmp_path):
    batch = in_threads([two_events, known.path], None, merge=tmp_path / "all", function="walk")
    assert [(outcome.state, outcome.samples) for outcome in batch] == [
        ("merged", 0),
        ("merged", 10),
    ]
    assert "no sampled function is called 'walk'" in batch[0].warnings[0]
    assert parse_folded((tmp_path / "all").read_text()).total() == 10


def test_nothing_is_written_where_nothing_could_be_read(tmp_path):
    batch = in_threads(tmp_path / "nothing", None, merge=tmp_path / "all.folded")
    assert (len(batch.failed), batch.merged, list(tmp_path.iterdir())) == (1, None, [])


def test_the_command_needs_a_place_and_a_format(known, tmp_path):
    assert "--merge FILE" in cli("batch", known.path, "--to", "folded", status=2).stderr
    assert "--to" in cli("batch", known.path, "--merge", tmp_path / "all", status=2).stderr
