"""Finding one build-id in a folder of 20,000 files."""

from benchmarks.harness import SYMBOLIZER, Process, kept
from symbolizer import Symbolizer, read_profile
from tests.support.builds import functions, with_id
from tests.support.tools import PROGRAMS, build_id_of, compile_c

FILES = 20_000


def make_store(folder):
    """Distinct builds under meaningless names."""
    folder.mkdir(exist_ok=True)
    binary = compile_c(folder / "wanted", PROGRAMS / "steps.c")
    data, build_id = binary.read_bytes(), bytes.fromhex(build_id_of(binary))
    for number in range(1, FILES):
        (shelf := folder / str(number % 100)).mkdir(exist_ok=True)
        (shelf / str(number)).write_bytes(data.replace(build_id, number.to_bytes(len(build_id))))


def test_index_a_folder(compare, tmp_path):
    store = kept("store", make_store)
    profile = with_id(store / "wanted", "/gone/app", tmp_path / "perf.data")
    assert "hot" in functions(Symbolizer(search=store).symbolize(profile))
    compare(
        "`report --search` a folder of 20,000 binaries, whole process",
        Process((*SYMBOLIZER, "report", profile, "--search", store)),
        "`find -exec readelf -n {} +`",
        Process(("find", store, "-type", "f", "-exec", "readelf", "-n", "{}", "+")),
        reach=1,
    )


def test_reuse_the_index(compare, tmp_path):
    store = kept("store", make_store)
    profile = read_profile(with_id(store / "wanted", "/gone/app", tmp_path / "perf.data"))
    (warm := Symbolizer(search=store)).symbolize(profile)
    compare(
        "a further profile with that folder",
        lambda: warm.symbolize(profile),
        "a new Symbolizer",
        lambda: Symbolizer(search=store).symbolize(profile),
        reach=20,
    )
