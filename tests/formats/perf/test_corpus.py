"""Public recordings from perf 3.2 to 7.0, beside the counts that perf gives for them."""

import json
from collections import Counter

import pytest

import symbolizer
from tests.support.tools import SHARED, corpus

LISTING = SHARED / "corpus" / "expected.json"
EXPECTED = json.loads(LISTING.read_text()) if LISTING.exists() else {"expected.json": {}}
RECORDINGS = [name for name in EXPECTED if not name.endswith((".txt", ".txt.gz", ".pmc.out"))]


@pytest.mark.parametrize("name", RECORDINGS)
def test_samples_are_counted_and_placed_as_perf_does(name, tmp_path):
    resolved = symbolizer.Symbolizer(sysroot=tmp_path).symbolize(corpus(name)).resolved
    profile, expected = resolved.profile, EXPECTED[name]
    assert (profile.format, len(profile)) == ("perf.data", expected["samples"])
    warnings = [warning for warning in profile.warnings if "perf lost" not in warning]
    assert ["not shown as waits" in warning for warning in warnings] == (
        [True] if "ctx_switch" in name else []
    )
    stacks = profile.samples.stack[profile.stacks.lengths[profile.samples.stack] > 0]
    leaves = profile.stacks.site[stacks]
    regions = resolved.site_region[leaves[~profile.sites.in_kernel[leaves]]]
    found = Counter(resolved.regions[region].mapping.file.path for region in regions)
    modules = expected.get("user_leaf_modules", {})
    assert {path: found[path] for path in modules} == modules


def test_lost_samples_are_counted_in_files_and_pipes():
    """The counts are the sums of the LOST_SAMPLES records in `perf report -D`."""
    names = "perf.data.lost_samples-4.4", "perf.data.piped.lost_samples-4.4"
    assert [symbolizer.read_profile(corpus(f"quipper/{name}")).lost for name in names] == [2, 2]


def test_events_keep_their_names_and_samples():
    """The counts are those of `perf script -F event`."""
    profile = symbolizer.read_profile(corpus("quipper/perf.data.hw_and_sw-3.4"))
    names = [event.name for event in profile.events]
    assert Counter(names[e] for e in profile.samples.event) == {"cycles": 207, "cpu-clock": 4734}
