"""On aarch64, `perf record -g` saves the link register, which has the caller of a frameless leaf."""

import lzma
import re

import pytest

import symbolizer
from symbolizer.unwind.driver import cut_after
from tests.support import perf_data as p
from tests.support.frame_rules import assemble
from tests.support.perf_data import LinkRegisterData, stacks_of
from tests.support.tools import ROOT, nm

BIAS, K = 0x5000_0000, 0xFFFF_8000_8000_0000
RULES = {
    **dict.fromkeys(("leaf", "caller", "root"), ""),
    "framed": ".cfi_def_cfa_offset 16\n.cfi_offset x29,-16\n.cfi_offset x30,-8",
    "signed": ".cfi_negate_ra_state",
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("link")
    return assemble(folder, RULES, "--target=aarch64-linux-gnu", "-fuse-ld=lld")


@pytest.fixture(scope="module")
def at(library):
    return {name: BIAS + address + 4 for name, (address, _) in nm(library).items()}


@pytest.fixture
def data(library):
    return LinkRegisterData().load(7, library, BIAS)


def symbolized(data, folder):
    path = data.write(folder / "perf.data")
    return symbolizer.Symbolizer(assume=True).symbolize(path).resolved.profile


def test_link_register_is_a_caller_only_until_it_is_saved(data, at, tmp_path):
    leaf, framed, signed, caller, root = (
        at[n] for n in ("leaf", "framed", "signed", "caller", "root")
    )
    data.linked(caller, leaf, root).linked(caller, leaf).linked(caller | 0x2A << 48, signed, root)
    data.linked(caller, framed, root).linked(caller, leaf, caller, root).linked(0x1234, leaf, root)
    profile = symbolized(data.linked(caller, 0x1234, root), tmp_path)
    assert stacks_of(profile) == [
        *([leaf, caller, root], [leaf, caller], [signed, caller, root]),
        *([framed, root], [leaf, caller, root], [leaf, root], [0x1234, root]),
    ]
    assert profile.sites.is_return[profile.stacks[profile.samples.stack[0]]].tolist() == [0, 1, 1]
    assert profile.samples.cut is None


def test_caller_follows_the_user_frame_of_a_sample_in_the_kernel(data, at, tmp_path):
    chain = [p.CONTEXT_KERNEL, K, K + 8, p.CONTEXT_USER, at["leaf"], at["root"]]
    for length in (6, 3):
        data.linked(at["caller"], K, mode=p.KERNEL, chain=chain[:length])
    whole = [K, K + 8, at["leaf"], at["caller"], at["root"]]
    assert stacks_of(symbolized(data, tmp_path)) == [whole, whole[:2]]


@pytest.mark.parametrize(("machine", "depth"), [(None, 3), ("ppc64le", 2)])
def test_register_30_is_the_link_register_on_aarch64_alone(data, at, tmp_path, machine, depth):
    """A killed recording does not name its machine."""
    data.features.clear()
    if machine:
        data.text_feature(6, machine)
    (stack,) = stacks_of(symbolized(data.linked(at["caller"], at["leaf"], at["root"]), tmp_path))
    assert len(stack) == depth


def test_caller_that_a_refused_file_led_to_is_taken_back(data, at, tmp_path):
    data.linked(at["caller"], at["leaf"], at["root"]).linked(0, at["leaf"], at["caller"])
    profile = symbolized(data, tmp_path)
    profile, _ = cut_after(profile, profile.sites.address == at["leaf"])
    assert stacks_of(profile) == [[at["leaf"], at["root"]], [at["leaf"], at["caller"]]]


def test_real_recording_has_the_callers_that_its_own_perf_gave():
    folder = ROOT / "tests" / "recordings" / "aarch64"
    text = lzma.decompress((folder / "chains.txt.xz").read_bytes()).decode()
    expected = {
        int(time.replace(".", "")): re.findall(r"(\w+)\+0x\w+ \(/workload\)", frames)
        for time, frames in re.findall(r"(\d+\.\d{9}): \n((?:.+\n)*)", text)
    }
    # The program has no recursion, but perf may add a stale link register to a function with a frame.
    expected = {time: list(dict.fromkeys(names)) for time, names in expected.items()}
    resolved = symbolizer.Symbolizer(search=folder).symbolize(folder / "chains.data").resolved
    sites = [resolved.locations[row] for row in resolved.site_location.tolist()]
    samples, stacks = resolved.profile.samples, resolved.profile.stacks
    found = {
        time: [sites[site].function for site in stacks[row] if sites[site].module == "/workload"]
        for time, row in zip(samples.time.tolist(), samples.stack, strict=True)
    }
    outlines = [{t: (s[:2], len(s)) for t, s in stacks.items()} for stacks in (found, expected)]
    assert outlines[0] == outlines[1]
    assert ["leaf", "calls_leaf", "repeat", "_start"] in found.values()
