"""Tarballs, packages, images, our archives and their manifests, as a search path."""

import io
import shutil
import tarfile
import zipfile
from unittest import mock

from symbolizer import compression
from symbolizer.model.changes import Mapping, RecordedFile
from symbolizer.modules.evidence import Evidence
from symbolizer.modules.search import Searches
from symbolizer.modules.table import ModuleTable
from symbolizer.settings import Settings
from symbolizer.sources.packed import package
from symbolizer.sources.protocol import MANIFEST_NAME
from tests.support import packages
from tests.support.builds import debian_package
from tests.support.tools import ROOT, run

ARCHIVE = ROOT / "tests" / "frozen" / "archive-v1" / "symbols.tar.zst"
APP = RecordedFile("/opt/app/app", inode=(0, 0, 12))


def seeds(folder):
    plain = compression.zstd().decompress(ARCHIVE.read_bytes())
    yield from (ARCHIVE.read_bytes(), plain)
    with tarfile.open(fileobj=io.BytesIO(plain)) as tar:
        yield tar.extractfile(MANIFEST_NAME).read()
        (folder / "app").write_bytes(b"\x7fELF\2\1" + bytes(80))
    for codec in ("none", "gzip"):
        yield debian_package(folder / codec, {APP.path: folder / "app"}, codec).read_bytes()
    (folder / "link").hardlink_to(folder / "app")
    for mode in ("w", "w:bz2"):
        with tarfile.open(fileobj=(stream := io.BytesIO()), mode=mode) as tar:
            tar.add(folder / "app", "é" * 60 + "/app")
            tar.add(folder / "link", "link")
        yield stream.getvalue()
    with (folder / "holes").open("wb") as holes:
        holes.write((folder / "app").read_bytes())
        holes.truncate(1 << 16)
    for form in ("gnu", "pax"):
        run("tar", "-S", "-b1", f"--format={form}", "-cf", "sparse.tar", "holes", cwd=folder)
        yield (folder / "sparse.tar").read_bytes()
    app = "opt/app/app", (folder / "app").read_bytes()
    links = ("lib", tarfile.SYMTYPE, "/opt"), ("lib/app/.wh..wh..opq", b""), ("opt/.wh.a", b"")
    layers = [packages.tar_bytes(app), packages.tar_bytes(*links, app)]
    yield packages.docker_archive(folder / "docker", *layers).read_bytes()
    layout = packages.oci_layout(folder / "oci", {"amd64": layers})
    files = [path for path in layout.rglob("*") if path.is_file()]
    yield packages.tar_bytes(*((str(p.relative_to(layout)), p.read_bytes()) for p in files))
    yield packages.conda_package(folder / "conda", app).read_bytes()
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        yield packages.zip_of(folder / "zip", dict([app]), method).read_bytes()
    script = "ln opt/app/app opt/hard; ln -s opt lib"
    rpm = packages.rpm_package(folder / "rpm", {APP.path: folder / "app"}, "w.ufdio", script)
    yield from (rpm.read_bytes(), packages.large_rpm(app[1]))


# Each input has a new cache, so there is no need to wait for its file's time to tick.
@mock.patch.object(package, "unsettled_seconds", lambda status: 0)
def parse(data, folder):
    (search := folder / "unpacked").mkdir(exist_ok=True)
    if data.startswith(b"{"):
        (search / MANIFEST_NAME).write_bytes(data)
    elif data.startswith((b"!", b"\xed")) and sum(data) % 2:
        (search := folder / "packages").mkdir(exist_ok=True)
        (search / "input.deb").write_bytes(mended(data))
    else:
        (search := folder / "input.tar").write_bytes(mended(data))
    shutil.rmtree(folder / "cache", ignore_errors=True)
    table = ModuleTable(Settings(search=(search,), cache_dir=folder / "cache"))
    try:
        if data.startswith(b"PK"):
            table.sources.zip_member(search, 64)
        for recorded in (APP, RecordedFile("/x", build_id=bytes(20))):
            mapping = Mapping(0, 1, 0x1000, 0x2000, recorded, 0x1000)
            table.choose(Evidence(recorded, [mapping]), Searches())
    finally:
        table.close()


def mended(data):
    """With the checksum of each tar header right, or mutations would stop at that check."""
    blocks, at = bytearray(data), 0
    while (at := blocks.find(b"ustar", at + 257) - 257) >= 0 and at + 512 <= len(blocks):
        blocks[at + 148 : at + 156] = b" " * 8
        blocks[at + 148 : at + 155] = b"%06o\0" % sum(blocks[at : at + 512])
        at += 512
    return blocks
