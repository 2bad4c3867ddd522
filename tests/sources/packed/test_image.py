import gzip
import json
import os
import shutil
import tarfile

import pytest

from symbolizer import Symbolizer
from symbolizer.settings import Settings
from symbolizer.sources.protocol import Clues
from symbolizer.sources.search_order import SearchOrder
from tests.support.builds import (
    BIAS,
    made_up,
    module_of,
    return_addresses,
)
from tests.support.packages import (
    docker_archive,
    names,
    oci_layout,
    sha256,
    tar_bytes,
)
from tests.support.tools import build_id_of, nm, run


def binary(text):
    return b"\x7fELF" + text.encode()


def folder(name):
    return name, tarfile.DIRTYPE, ""


LAYERS = [
    tar_bytes(
        *((f"usr/lib/{name}", binary(name)) for name in ("kept", "gone", "new", "text", "linked")),
        ("opt/old/a", binary("old")),
        ("srv/a", binary("srv")),
        ("var/a", binary("var")),
        ("lib", tarfile.SYMTYPE, "usr/lib"),
        ("lib64", tarfile.SYMTYPE, "/usr/lib"),
        ("usr/lib/hard", tarfile.LNKTYPE, "usr/lib/linked"),
    ),
    tar_bytes(
        ("usr/lib/new", binary("newer")),
        ("usr/lib/text", b"no binary any more"),
        ("usr/lib/.wh.gone", b""),
        ("usr/lib/.wh.linked", b""),
        ("usr/lib/later", tarfile.LNKTYPE, "usr/lib/kept"),
        ("usr/lib/up", tarfile.SYMTYPE, "../../../../lib/new"),
        ("lib/through", binary("through")),
        ("opt/first", binary("first")),
        ("opt/.wh..wh..opq", b""),
        (".wh.srv", b""),
        ("var", tarfile.SYMTYPE, "opt"),
        folder("lib64"),
        ("lib64/.wh..wh..opq", b""),
        ("loop", tarfile.SYMTYPE, "loop"),
    ),
]
FINAL = {
    "usr/lib/kept": "kept",
    "usr/lib/new": "newer",
    "usr/lib/hard": "linked",
    "usr/lib/later": "kept",
    "usr/lib/through": "through",
    "opt/first": "first",
}
BY_LINKS = {"lib/up": "newer", "var/first": "first"}
GONE = [
    "usr/lib/gone",
    "usr/lib/text",
    "lib/linked",
    "opt/old/a",
    "srv/a",
    "var/a",
    "lib64/kept",
    "loop",
]


def contents(image, paths):
    root = SearchOrder(Settings(sysroot=image)).root
    found = {path: root.at(f"/{path}").path for path in paths}
    return {path: at.read_bytes()[4:].decode() for path, at in found.items() if at.is_file()}


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    """As umoci writes it."""
    top = tmp_path_factory.mktemp("image")
    run("umoci", "init", "--layout", top / "oci")
    run("umoci", "new", "--image", top / "oci:latest")
    for layer in LAYERS:
        (top / "layer.tar").write_bytes(layer)
        run("umoci", "raw", "add-layer", "--image", top / "oci:latest", top / "layer.tar")
    return top / "oci"


def test_expected_files_are_those_that_umoci_unpacks(layout, tmp_path):
    run("umoci", "raw", "unpack", "--rootless", "--image", f"{layout}:latest", tmp_path / "root")
    files = {p: p.read_bytes() for p in tmp_path.rglob("*") if not p.is_symlink() and p.is_file()}
    binaries = {p: data[4:].decode() for p, data in files.items() if data.startswith(binary(""))}
    assert {str(p.relative_to(tmp_path / "root")): text for p, text in binaries.items()} == FINAL


@pytest.mark.parametrize("form", ["folder", "docker-archive", "oci-archive", "zstd", "in a folder"])
def test_layers_are_applied_in_order(layout, tmp_path, caplog, form):
    image, copy = (
        tmp_path / "image",
        ("skopeo", "--insecure-policy", "copy", f"oci:{layout}:latest"),
    )
    if form == "folder":
        image = layout
    elif form == "zstd":
        run(*copy, "--dest-compress-format=zstd", f"oci:{image}:latest")
    elif form == "in a folder":
        run("tar", "czf", image, "-C", layout.parent, layout.name)
    else:
        run(*copy, f"{form}:{image}")
    assert contents(image, [*FINAL, *BY_LINKS, *GONE]) == FINAL | BY_LINKS and not caplog.text


def test_layer_that_comes_again_is_applied_again(tmp_path):
    one, two = (tar_bytes(("a", binary(text))) for text in ("one", "two"))
    assert contents(docker_archive(tmp_path / "a", one, two, one), ["a"]) == {"a": "one"}


def test_layer_without_the_end_of_a_tar_archive_is_whole(tmp_path):
    image = oci_layout(tmp_path / "a", {"amd64": [tar_bytes(("a", binary("one")))[: 512 + 7]]})
    assert contents(image, ["a"]) == {"a": "one"}


def test_layer_that_umoci_inserted_is_whole_in_a_docker_archive(tmp_path, caplog):
    (tmp_path / "a").write_bytes(binary("one"))
    run("umoci", "init", "--layout", "oci", cwd=tmp_path)
    run("umoci", "new", "--image", "oci:t", cwd=tmp_path)
    run("umoci", "insert", "--rootless", "--image", "oci:t", "a", "/a", cwd=tmp_path)
    run("skopeo", "--insecure-policy", "copy", "oci:oci:t", "docker-archive:d.tar", cwd=tmp_path)
    assert contents(tmp_path / "d.tar", ["a"]) == {"a": "one"} and not caplog.text


class Saved:
    """The files of a `docker save` of version 25 or later."""

    def __init__(self):
        self.files, self.listed, self.index = {"oci-layout": b"{}"}, [], []

    def blob(self, content, kind):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.files[f"blobs/sha256/{sha256(data)}"] = data
        return {"mediaType": f"application/vnd.oci.{kind}", "digest": f"sha256:{sha256(data)}"}

    def image(self, *layers, kind="tar"):
        parts = [self.blob(layer, f"image.layer.v1.{kind}") for layer in layers]
        rootfs = {"diff_ids": [part["digest"] for part in parts]}
        config = self.blob({"architecture": "amd64", "rootfs": rootfs}, "image.config.v1+json")
        paths = [f"blobs/{one['digest'].replace(':', '/')}" for one in (config, *parts)]
        self.listed.append({"Config": paths[0], "Layers": paths[1:]})
        return {"config": config, "layers": parts}

    def add_to_index(self, manifest):
        self.index.append(self.blob(manifest, "image.manifest.v1+json"))

    def write(self, path):
        lists = {"index.json": {"manifests": self.index}, "manifest.json": self.listed}
        self.files |= {name: json.dumps(value).encode() for name, value in lists.items()}
        path.write_bytes(tar_bytes(*self.files.items()))
        return path


def test_index_that_misorders_layers_and_omits_an_image_is_put_right(tmp_path, caplog):
    saved = Saved()
    first = saved.image(*(tar_bytes(("a", binary(text))) for text in ("stale", "new")))
    saved.add_to_index({**first, "layers": first["layers"][::-1]})
    saved.image(tar_bytes(("b", binary("other"))))
    assert contents(saved.write(tmp_path / "a"), "ab") == {"a": "new", "b": "other"}
    assert not caplog.text


@pytest.mark.parametrize("attached", [b'{"spdxVersion": "2.3"}' * 50, binary("symbols")])
def test_attached_artifact_is_no_image(tmp_path, caplog, attached):
    saved = Saved()
    saved.add_to_index(saved.image(tar_bytes(("a", binary("one")))))
    layers = [saved.blob(attached, "image.layer.v1.tar")]
    saved.add_to_index({"config": saved.blob({}, "empty.v1+json"), "layers": layers})
    assert contents(saved.write(tmp_path / "a"), "a") == {"a": "one"} and not caplog.text


@pytest.mark.parametrize("fault", ["erofs", "missing"])
def test_image_that_is_passed_over_is_a_warning(tmp_path, caplog, fault):
    saved = Saved()
    saved.add_to_index(saved.image(b"not read", kind="erofs"))
    if fault == "missing":
        saved.files.popitem()
    saved.listed.clear()
    saved.add_to_index(saved.image(tar_bytes(("a", binary("one")))))
    assert contents(saved.write(tmp_path / "a"), "a") == {"a": "one"}
    assert "one of its images is not searched" in caplog.text and fault in caplog.text


def test_deleted_file_is_not_found_by_name_or_build_id(elf, profile, tmp_path):
    layers = tar_bytes(("gone/app", elf)), tar_bytes(("gone/.wh.app", b""))
    run("tar", "xf", docker_archive(tmp_path / "a.tar", *layers), "--one-top-level", cwd=tmp_path)
    assert "hot" not in names(profile, search=tmp_path)


@pytest.mark.parametrize(("machine", "wanted"), [("x86_64", "amd64"), ("aarch64", "arm64")])
def test_platform_is_the_recordings(tmp_path, machine, wanted):
    layers = {name: [tar_bytes(("app", binary(name)))] for name in ("386", "arm64", "amd64")}
    image = oci_layout(tmp_path / "a", layers)
    for settings in (Settings(search=(image,)), Settings(sysroot=image)):
        found = SearchOrder(settings).candidates("/app", clues=Clues("linux", machine))
        assert [one.path.read_bytes() for one in found if one.path.exists()] == [binary(wanted)]


@pytest.mark.parametrize("has_ids", [True, False])
def test_several_images_serve_several_containers(builds, tmp_path, has_ids):
    def build_id(name):
        return {"build_id": bytes.fromhex(build_id_of(builds[name]))} if has_ids else {}

    data = made_up(builds["ran"], "/app", **build_id("ran"))
    other = builds["added"]
    data.load(8, other, BIAS, path="/app", **(build_id("added") or {"inode": 99}))
    for site in return_addresses(other):
        data.sample(8, BIAS + nm(other)["hot"][0] + 4, BIAS + site, BIAS + nm(other)["main"][0] + 1)
    images = [
        docker_archive(tmp_path / f"{name}.tar", tar_bytes(("app", builds[name].read_bytes())))
        for name in ("ran", "added")
    ]
    result = Symbolizer(search=images).symbolize(data.write(tmp_path / "p"))
    used = {module.file.parent.name for module in result.resolved.modules if module.file}
    assert used == {"ran.tar", "added.tar"} and result.top(1)[0].function == "hot"


@pytest.mark.parametrize("fault", ["altered", "cut", "missing"])
def test_image_with_a_bad_upper_layer_gives_nothing(elf, profile, tmp_path, caplog, fault):
    upper = tar_bytes(("gone/.wh.app", b""), ("noise", os.urandom(9999)))
    image = oci_layout(tmp_path / "a", {"amd64": [tar_bytes(("gone/app", elf)), upper]})
    blob = image / "blobs/sha256" / sha256(packed := gzip.compress(upper, 1, mtime=0))
    blob.unlink()
    if fault != "missing":
        blob.write_bytes(packed[:5000] if fault == "cut" else gzip.compress(tar_bytes()))
    assert "hot" not in names(profile, search=image)
    assert f"not searched: its layer blobs/sha256/{blob.name} is" in caplog.text


def test_image_that_is_cut_short_says_so(elf, profile, tmp_path, caplog):
    image = docker_archive(tmp_path / "a.tar", tar_bytes(("app", elf)))
    os.truncate(image, 5000)
    assert "hot" not in names(profile, sysroot=image) and "the image is cut short" in caplog.text


def test_sysroot_gives_no_file_by_its_name_alone(builds, elf, tmp_path):
    image = docker_archive(tmp_path / "a.tar", tar_bytes(("elsewhere/app", elf)))
    profile = made_up(builds["ran"], "/gone/app").write(tmp_path / "p")
    tried = module_of(Symbolizer(sysroot=image).symbolize(profile)).tried
    assert str(tried[0]) == f"{image}/gone/app: no such file"


def test_folder_with_another_kind_of_manifest_is_a_folder(builds, profile, tmp_path, caplog):
    (tmp_path / "manifest.json").write_text('[{"name": "a web page"}]')
    shutil.copy(builds["ran"], tmp_path)
    assert "hot" in names(profile, search=tmp_path) and not caplog.text
