#!/usr/bin/env python3
"""Run clang-tidy on every C++ file, skipping those that passed before with the same contents.

A file's key covers the tool's version and settings, the compile command, and every project header that
the file includes. Passes are remembered in the user's cache folder, so that fresh clones share them.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PASSES = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "taruca-tidy"
TIDY = "clang-tidy-19"


@cache
def includes_of(file: Path) -> list[Path]:
    names = re.findall(r'^#include ["<](.+)[">]', file.read_text(), re.MULTILINE)
    folders = (ROOT / "src", ROOT / "tests", ROOT / "include", file.parent)
    candidates = (folder / name for name in names for folder in folders)
    return [candidate for candidate in candidates if candidate.is_file()]


def key_of(file: Path, flags: list[str], version: bytes) -> str:
    files = [file]
    for known in files:
        files += [header for header in includes_of(known) if header not in files]
    digest = hashlib.sha256(version + " ".join(flags).replace(str(ROOT), "").encode())
    for path in [ROOT / ".clang-tidy", *files]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


def find_jobs() -> list[tuple[Path, list[str]]]:
    """Each file with its flags. The kernels come once for each instruction set."""
    jobs = []
    for entry in json.loads((ROOT / "build" / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags = [word for word in words[1 : words.index("-o")] if word != "-Wno-restrict"]
        jobs.append((Path(entry["file"]), flags))
    # Fuzzers are in another build, and need only the include paths.
    plain = ["-std=c++20", f"-I{ROOT / 'src'}", f"-I{ROOT / 'tests'}"]
    return jobs + [(fuzzer, plain) for fuzzer in sorted(ROOT.glob("tests/**/*_fuzzer.cpp"))]


def passes(file: Path, flags: list[str], version: bytes) -> bool:
    record = PASSES / key_of(file, flags, version)
    if not record.exists():
        # clang blames its caller for a deprecated function that libstdc++ 12 uses within stable_sort.
        command = [TIDY, "--quiet", str(file), "--", *flags, "-Wno-deprecated-declarations"]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
            return False
        record.touch()
    return True


def main() -> None:
    PASSES.mkdir(parents=True, exist_ok=True)
    version = subprocess.run([TIDY, "--version"], capture_output=True, check=True).stdout
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda job: passes(job[0], job[1], version), find_jobs()))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
