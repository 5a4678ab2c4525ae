"""packaging/install.sh, against a release on loopback whose program is a script."""

import functools
import hashlib
import http.server
import io
import os
import subprocess
import tarfile
import threading
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "packaging" / "install.sh"
LINUX = {"system": "Linux", "processor": "x86_64", "bits": "64", "libc": "glibc 2.28", "macos": "", "arm": ""}
MAC = LINUX | {"system": "Darwin", "processor": "x86_64", "macos": "26.1", "arm": "1"}  # under Rosetta


class Release:
    def __init__(self, folder, address):
        self.folder, self.address = folder, address
        self.prefix = folder / "a prefix"

    def publish(self, body, target="linux-x86_64"):
        archive = self.folder / f"taruca-{target}.tar.gz"
        program = f"#!/bin/sh\n{body}\n".encode()
        entry = tarfile.TarInfo("taruca/bin/taruca")
        entry.size, entry.mode = len(program), 0o755
        with tarfile.open(archive, "w:gz") as tar:
            tar.addfile(entry, io.BytesIO(program))
        digest = hashlib.sha256(archive.read_bytes()).hexdigest()
        (self.folder / "SHA256SUMS").write_text(f"{'0' * 64}  other.zip\n{digest}  {archive.name}\n")
        return archive

    def install(self, *arguments, machine=LINUX):
        tools = self.folder / "tools"
        tools.mkdir(exist_ok=True)
        for name, body in {
            "uname": '[ "$1" = -s ] && echo {system} || echo {processor}',
            "getconf": '[ "$1" = LONG_BIT ] && echo {bits} || echo "{libc}" | grep .',
            "sw_vers": "echo {macos}",
            "sysctl": "echo {arm}",
        }.items():
            (tools / name).write_text(f"#!/bin/sh\n{body.format(**machine)}\n")
            (tools / name).chmod(0o755)
        environment = {"PATH": f"{tools}:{os.environ['PATH']}", "TARUCA_PREFIX": str(self.prefix)}
        script = SCRIPT.read_text().replace("@RELEASE@", self.address)
        command = ["sh", "-s", "--", *arguments]
        return subprocess.run(command, input=script, env=environment, capture_output=True, text=True)

    def installed(self):
        assert [path.name for path in (self.prefix / "lib").iterdir()] == ["taruca-release"]
        return subprocess.check_output([self.prefix / "bin" / "taruca"], text=True).strip()


@pytest.fixture
def release(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield Release(tmp_path, f"http://127.0.0.1:{server.server_port}")
        server.shutdown()


@pytest.mark.parametrize(
    ("machine", "target"),
    [
        (LINUX, "linux-x86_64"),
        (LINUX | {"processor": "aarch64", "libc": "glibc 2.100"}, "linux-aarch64"),
        (MAC, "macos-arm64"),
    ],
)
def test_installs_and_starts(release, machine, target):
    release.publish('printf "[%s]" "$@"', target)
    result = release.install("run", "two words", machine=machine)
    assert (result.returncode, result.stdout) == (0, "[run][two words]")


def test_only_a_sound_release_replaces_the_last(release):
    release.publish("echo first")
    assert release.install().returncode == 0

    archive = release.publish("echo damaged")
    archive.write_bytes(archive.read_bytes() + b"\0")
    assert "checksum" in release.install().stderr
    archive.unlink()
    assert "could not download" in release.install().stderr
    release.publish("echo a library is missing >&2; exit 127")
    assert "does not start on this system: a library is missing" in release.install().stderr
    assert release.installed() == "first"

    release.publish("echo second")
    assert release.install().returncode == 0
    assert release.installed() == "second"


def test_an_upgrade_deletes_no_model(release, tmp_path):
    release.publish("echo first")
    release.install()
    (folder,) = tmp_path.rglob("taruca-release")
    (folder / "mine.gguf").touch()
    assert "holds models" in release.install().stderr and (folder / "mine.gguf").exists()


@pytest.mark.parametrize(
    ("machine", "reason"),
    [
        (LINUX | {"libc": "glibc 2.17"}, "glibc 2.28 or later, and this system has glibc 2.17"),
        (LINUX | {"libc": ""}, "another C library"),
        (LINUX | {"processor": "armv7l", "bits": "32"}, "64-bit"),
        (LINUX | {"processor": "aarch64", "bits": "32"}, "64-bit"),
        (LINUX | {"system": "FreeBSD"}, "this is FreeBSD"),
        (LINUX | {"system": "MINGW64_NT-10.0"}, "install.ps1"),
        (MAC | {"arm": "0"}, "Apple silicon"),
        (MAC | {"macos": "15.6.1"}, "macOS 26 or later, and this is 15.6.1"),
    ],
)
def test_says_why_a_system_cannot_run_it(release, machine, reason):
    release.publish("echo unwanted")
    result = release.install(machine=machine)
    assert result.returncode == 1
    assert reason in result.stderr
    assert not release.prefix.exists()
