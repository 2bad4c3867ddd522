"""The library as the back end of a continuous profiler."""

import io
import os
import sys

import numpy as np

import symbolizer
from benchmarks.bench_embedding import libraries
from benchmarks.harness import LIBJVM, kept
from tests.support.otlp import Otlp, Request, frames_of
from tests.support.tools import ROOT, build_id_of, debian_debug_file, run

MODULES, LOCATIONS, SAMPLES, DEPTH = 200, 50_000, 5000, 20
FILES, LARGE_FILES, LIMIT_MIB = 2000, 8, 512


def agent_request():
    """Its locations lie in the functions of the system's libraries."""
    otlp, random = Otlp(), np.random.default_rng(1)
    native = otlp.attribute("profile.frame.type", "native")
    for build_id, (starts, sizes) in list(libraries().items())[:MODULES]:
        mapping = otlp.mapping(f"lib{build_id[:8]}.so", 0, 1 << 32, gnu=build_id)
        picks = random.integers(len(starts), size=LOCATIONS // MODULES)
        offsets = (random.random(len(picks)) * sizes[picks]).astype(np.uint64)
        for address in (starts[picks] + offsets).tolist():
            otlp.tables.location_table.add(
                mapping_index=mapping, address=address, attribute_indices=[native]
            )
    frames = random.permutation(SAMPLES * DEPTH) % LOCATIONS + 1
    for number, stack in enumerate(frames.reshape(SAMPLES, DEPTH).tolist()):
        otlp.sample(stack, times=[number / SAMPLES])
    return bytes(otlp)


def name_in_a_loop(s, data):
    """One `s.lookup` for the whole request, and each function and string added once."""
    request = Request.FromString(data)
    tables, functions = request.dictionary, {}
    strings = {text: index for index, text in enumerate(tables.string_table)}

    def string(text):
        if (text := text or "") not in strings:
            strings[text] = len(tables.string_table)
            tables.string_table.append(text)
        return strings[text]

    def build_id(mapping):
        attributes = (tables.attribute_table[index] for index in mapping.attribute_indices)
        gnu = strings["process.executable.build_id.gnu"]
        return next((one.value.string_value for one in attributes if one.key_strindex == gnu), None)

    ids = list(map(build_id, tables.mapping_table))
    bare = [one for one in tables.location_table if one.mapping_index and not one.lines]
    found = s.lookup(
        [ids[one.mapping_index] for one in bare], [one.address for one in bare], lines=True
    )
    for location, named in zip(bare, found, strict=True):
        for frame in named.frames:
            if (key := (frame.raw_name, frame.file)) not in functions:
                functions[key] = len(tables.function_table)
                tables.function_table.add(
                    name_strindex=string(frame.function),
                    system_name_strindex=string(frame.raw_name),
                    filename_strindex=string(frame.file),
                )
            location.lines.add(function_index=functions[key], line=frame.line or 0)
    return request.SerializeToString()


def name_in_place(s, data):
    output = io.BytesIO()
    s.symbolize(io.BytesIO(data), lines=True).write(output, "otlp")
    return output.getvalue()


def test_warm_request(compare):
    s, data = symbolizer.Symbolizer(search="/usr/lib/x86_64-linux-gnu"), agent_request()
    ours, theirs = (Request.FromString(name(s, data)) for name in (name_in_place, name_in_a_loop))
    for location in range(1, LOCATIONS, 97):
        assert frames_of(ours, location) == frames_of(theirs, location) != []
    compare(
        "a warm OTLP request of 50,000 locations in 200 modules",
        lambda: name_in_place(s, data),
        "a loop over `opentelemetry-proto` messages around `s.lookup`",
        lambda: name_in_a_loop(s, data),
        reach=5, rounds=10,
    )  # fmt: skip


def make_store(folder):
    """Copies of the debug files of libjvm and of the dynamic linker, each with an id of its own."""
    folder.mkdir()
    for binary, count in (
        (LIBJVM, LARGE_FILES),
        ("/lib64/ld-linux-x86-64.so.2", FILES - LARGE_FILES),
    ):
        content, old = debian_debug_file(binary).read_bytes(), bytes.fromhex(build_id_of(binary))
        for new in (os.urandom(len(old)) for _ in range(count)):
            (folder / new.hex()).write_bytes(content.replace(old, new, 1))


def test_memory_limit(at_most, tmp_path):
    server, store = ROOT / "benchmarks" / "store_server.py", kept("debug-store", make_store)
    environment = os.environ | {"SYMBOLIZER_CACHE_DIR": str(tmp_path)}

    def measure():
        idle, peak = run(sys.executable, server, store, LIMIT_MIB, env=environment).split()
        return int(idle), f"with a peak of {peak} MiB"

    at_most(
        "8 threads on a store of 2,000 files, when idle",
        measure,
        "`memory_limit`",
        LIMIT_MIB,
        most=1.25,
    )
