"""Packages and images of given files, from their real producers where those are at hand."""

import gzip
import hashlib
import io
import json
import shutil
import struct
import tarfile
import zipfile

from symbolizer import Symbolizer, compression
from tests.support.builds import functions
from tests.support.tools import run


def names(profile, **settings):
    with Symbolizer(**settings) as symbolizer:
        return functions(symbolizer.symbolize(profile))


def tar_bytes(*members, mode="w"):
    """Each member is a name with its bytes, or with a type and a link's target."""
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode=mode) as tar:
        for name, *rest in members:
            entry = tarfile.TarInfo(name)
            if len(rest) == 1:
                entry.size = len(rest[0])
            else:
                entry.type, entry.linkname = rest
            tar.addfile(entry, io.BytesIO(rest[0]) if entry.size else None)
    return stream.getvalue()


def tarball(path, *members, mode="w"):
    path.write_bytes(tar_bytes(*members, mode=mode))
    return path


def zip_of(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def conda_package(path, *members):
    info, payload = tar_bytes(("info/index.json", b"{}")), tar_bytes(*members)
    contents = {
        "metadata.json": '{"conda_pkg_format_version": 2}',
        "pkg-app-1-0.tar.zst": compression.zstd().compress(payload),
        "info-app-1-0.tar.zst": compression.zstd().compress(info),
    }
    return zip_of(path, contents, zipfile.ZIP_STORED)


def alpine_package(path, *members):
    """Three gzip streams, of which only the last ends as a tar archive does."""
    heads = (tar_bytes((name, b"x"))[:1024] for name in (".SIGN.RSA.key.pub", ".PKGINFO"))
    path.write_bytes(b"".join(map(gzip.compress, [*heads, tar_bytes(*members)])))
    return path


def rpm_package(output, files, payload="w1.gzdio", script=""):
    """`files` maps installed paths to files. `script` then runs in the package's root."""
    (top := output.with_name(f"{output.name}.top")).mkdir()
    copies = [f"install -D {source} .{path}" for path, source in files.items()]
    fields = "Name: app", "Version: 1", "Release: 1", "Summary: a", "License: MIT", "AutoReq: no"
    install = "%install", "mkdir -p %{buildroot}", "cd %{buildroot}", *copies, script
    (top / "spec").write_text("\n".join([*fields, "%description", *install, "%files", "/*", ""]))
    macros = f"_topdir {top}", f"_binary_payload {payload}", "__os_install_post %{nil}"
    options = (f"--define={macro}" for macro in (*macros, f"_dbpath {top}/db"))
    run("rpmbuild", "-bb", "--quiet", *options, top / "spec")
    next(top.glob("RPMS/*/*.rpm")).rename(output)
    shutil.rmtree(top)
    return output


def large_rpm(content):
    """In the form that rpm gives one with a file of 4 GiB: /opt/a and /opt/b are hard links."""

    def header(tags):
        index = data = b""
        for tag, value in tags.items():
            index += struct.pack(">4I", tag, 0, len(data), 1 if tag == 1118 else 2)
            data += value
        return b"\x8e\xad\xe8\1" + struct.pack(">4xII", len(tags), len(data)) + index + data

    tags = {tag: bytes(8) for tag in (1037, 1095, 1096, 1116)}
    tags |= {1030: struct.pack(">2H", 0o100755, 0o100755), 1117: b"a\0b\0", 1118: b"/opt/\0"}
    tags[5008] = struct.pack(">2Q", len(content), len(content))
    files = b"07070X00000000\0\0" + b"07070X00000001\0\0" + content + bytes(-len(content) % 4)
    trailer = b"070701" + b"0" * 88 + b"0000000b" + b"0" * 8 + b"TRAILER!!!\0"
    return b"\xed\xab\xee\xdb" + bytes(92) + header({}) + header(tags) + files + trailer


def oci_layout(folder, layers_by_architecture):
    """An index of one image for each architecture, as buildx writes it, with an attestation."""

    def blob(kind, content, **more):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (folder / "blobs/sha256" / (digest := sha256(data))).write_bytes(data)
        kind = kind if "/" in kind else f"application/vnd.oci.image.{kind}"
        return {"mediaType": kind, "digest": f"sha256:{digest}", "size": len(data), **more}

    def image(architecture, layers, kind="layer.v1.tar+gzip"):
        platform = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [f"sha256:{sha256(layer)}" for layer in layers]}
        manifest = {
            "schemaVersion": 2,
            "config": blob("config.v1+json", {**platform, "rootfs": rootfs}),
            "layers": [blob(kind, gzip.compress(layer, 1, mtime=0)) for layer in layers],
        }
        return blob("manifest.v1+json", manifest, platform=platform)

    (folder / "blobs/sha256").mkdir(parents=True)
    images = [image(*pair) for pair in layers_by_architecture.items()]
    images.append(image("unknown", [b"{}"], "application/vnd.in-toto+json"))
    name = {"org.opencontainers.image.ref.name": "latest"}
    index = blob("index.v1+json", {"schemaVersion": 2, "manifests": images}, annotations=name)
    (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [index]}))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return folder


def docker_archive(path, *layers, mode="w"):
    """As `docker save` wrote them before version 25: a layer that comes again is a link."""
    members = []
    for number, layer in enumerate(layers):
        first = layers.index(layer)
        content = (layer,) if first == number else (tarfile.SYMTYPE, f"../{first}/layer.tar")
        members.append((f"{number}/layer.tar", *content))
    manifest = json.dumps([{"Layers": [name for name, *_ in members]}]).encode()
    return tarball(path, *members, ("manifest.json", manifest), mode=mode)


def sha256(data):
    return hashlib.sha256(data).hexdigest()
