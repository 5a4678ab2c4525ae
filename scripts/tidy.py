#!/usr/bin/env python3
"""Run clang-tidy on every C++ file, skipping those that passed before with the same contents.

A file's key covers the tool's version and settings, the compile command, and every project header that
the file includes. Passes are remembered in the user's cache folder, so that fresh clones share them.

clang-tidy spends nearly all its time in library headers, so files with the same flags are joined and checked
as one. Those whose private names clash go into another batch. Arguments limit the run to those files.
"""

import bisect
import hashlib
import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PASSES = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "taruca-tidy"
TIDY = "clang-tidy-19"
BATCH_FILES = 30
# clang blames its caller for a deprecated function that libstdc++ 12 uses within stable_sort.
TIDY_FLAGS = ["-Wno-deprecated-declarations"]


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


def run_joined(command: list[str], files: list[Path], flags: list[str]) -> tuple[bool, str]:
    """Runs a command on the files as one. Its output then names their own lines."""
    texts = [file.read_text() for file in files]
    starts = [0, *itertools.accumulate(text.count("\n") for text in texts)]

    def original(place: re.Match[str]) -> str:
        index = min(bisect.bisect_left(starts, int(place[1])), len(files)) - 1
        return f"{files[index]}:{int(place[1]) - starts[index]}"

    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
        joined.write("".join(texts))
        joined.flush()
        words = [joined.name if word == "FILE" else word for word in command]
        result = subprocess.run([*words, *flags, *TIDY_FLAGS], capture_output=True, text=True)
        output = re.sub(rf"{re.escape(joined.name)}:(\d+)", original, result.stdout + result.stderr)
    return result.returncode == 0, output


def blamed_in(output: str) -> set[Path]:
    return set(map(Path, re.findall(r"^(.+?):\d+:\d+: error", output, re.MULTILINE)))


def split_clashes(files: list[Path], flags: list[str]) -> list[list[Path]]:
    """Batches that each compile as one file."""
    kept, clashing = files, list[Path]()
    while len(kept) > 1:
        compiles, output = run_joined(["clang++-19", "-fsyntax-only", "-ferror-limit=0", "FILE"], kept, flags)
        if compiles:
            return [kept, *split_clashes(clashing, flags)]
        blamed = blamed_in(output)
        evicted = [file for file in kept[1:] if file in blamed] or kept[len(kept) // 2 :]
        kept, clashing = [file for file in kept if file not in evicted], clashing + evicted
    return [[file] for file in files]


def count_failures(files: list[Path], flags: list[str], version: bytes) -> int:
    failures = 0
    for batch in split_clashes(files, flags):
        command = [TIDY, "--quiet", f"--config-file={ROOT / '.clang-tidy'}", "FILE", "--"]
        records = {file: PASSES / key_of(file, flags, version) for file in batch}
        clean, output = run_joined(command, batch, flags)
        blamed = blamed_in(output)
        # A finding in a header, or a failure without a place, counts against them all.
        failed = set() if clean else blamed if blamed and blamed <= set(batch) else set(batch)
        if failed:
            print(output, flush=True)
        for file in set(batch) - failed:
            records[file].touch()
        failures += len(failed)
    return failures


def main() -> None:
    PASSES.mkdir(parents=True, exist_ok=True)
    version = subprocess.run([TIDY, "--version"], capture_output=True, check=True).stdout
    wanted = {Path(name).resolve() for name in sys.argv[1:]}
    jobs = [(file, flags) for file, flags in find_jobs() if file in wanted or not wanted]
    groups: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for file, flags in jobs:
        if not (PASSES / key_of(file, flags, version)).exists():
            groups[tuple(flags)].append(file)
    batches = [
        (files[first : first + BATCH_FILES], list(flags))
        for flags, files in groups.items()
        for first in range(0, len(files), BATCH_FILES)
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs = [pool.submit(count_failures, files, flags, version) for files, flags in batches]
        failures = sum(run.result() for run in runs)
    print(f"clang-tidy: {len(jobs) - failures} of {len(jobs)} files are clean")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
