#!/usr/bin/env python3
"""Time decoding with the experts on disk, beside llama.cpp's memory mapping under the same memory cap.

The cap is a control group's, so it counts the page cache too. Taruca keeps to its budget and bypasses that
cache, so only llama.cpp needs the group. Make one that you may move processes into:

    mkdir /sys/fs/cgroup/cap && echo 6G > /sys/fs/cgroup/cap/memory.max
    experts.py big.gguf --memory 6G --group /sys/fs/cgroup/cap --llama llama.cpp/build/bin

The programs take turns, and each starts with none of the file cached. Each generates twice, and only the
second time counts. The disk's rate is measured before and after each run. Run nothing else meanwhile.
"""

import argparse
import json
import mmap
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from programs import TARUCA

Figures = dict[str, float]


def forget(model: Path) -> None:
    with model.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def disk_rate(model: Path, threads: int = 16, size: int = 4 << 20, seconds: float = 1) -> float:
    """Bytes a second, of large direct reads at random places with many in flight."""
    descriptor = os.open(model, os.O_RDONLY | os.O_DIRECT)
    places, start = model.stat().st_size // size, time.monotonic()

    def read(_: int) -> int:
        buffer, total = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), 0
        buffer.madvise(mmap.MADV_HUGEPAGE)
        while time.monotonic() - start < seconds:
            total += os.preadv(descriptor, [buffer], random.randrange(places) * size)
        return total

    with ThreadPoolExecutor(threads) as pool:
        total = sum(pool.map(read, range(threads)))
    os.close(descriptor)
    return total / (time.monotonic() - start)


class Run:
    """A command that has run in the control group, with the bytes that it had read at each moment."""

    def __init__(self, group: Path | None, *command: object) -> None:
        joining = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"] if group else []
        words = [*joining, *command]
        self.times: list[float] = []
        self.bytes: list[int] = []
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen([str(word) for word in words], stdout=output, stderr=log)
            while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                read = int(re.findall(r"read_bytes: (\d+)", Path(f"/proc/{process.pid}/io").read_text())[0])
                if not self.bytes or read > self.bytes[-1]:
                    self.times.append(time.monotonic())
                    self.bytes.append(read)
                time.sleep(0.05)
            process.returncode = os.waitstatus_to_exitcode(ended[1])
            output.seek(0)
            log.seek(0)
            self.output, self.log, self.peak = output.read(), log.read(), ended[2].ru_maxrss * 1024
        if process.returncode != 0:
            raise SystemExit(f"{command[0]} ended with status {process.returncode}:\n{self.log[-2000:]}")

    def figures(self, tokens: int, seconds: float) -> Figures:
        """For tokens that took the last so many seconds of its reading."""
        read = self.bytes[-1] - float(np.interp(self.times[-1] - seconds, self.times, self.bytes))
        return {
            "tokens/s": tokens / seconds,
            "GB read a token": read / tokens / 1e9,
            "GB read a second": read / seconds / 1e9,
            "peak GiB": self.peak / 2**30,
        }


def time_taruca(options: argparse.Namespace) -> Figures:
    flags = ["--json", "--no-ceilings", "-r", 2, "-t", options.threads, "--memory", options.memory]
    run = Run(options.group, options.taruca, "bench", options.model, f"g{options.tokens}", *flags)
    print(*re.findall(r".*experts.*", run.log), sep="\n", file=sys.stderr)
    return run.figures(options.tokens, options.tokens / json.loads(run.output)[0]["samples"][-1])


def time_llama(options: argparse.Namespace) -> Figures:
    # Its repacked copy of the experts would not fit under the cap.
    flags = ["--load-mode", "mmap", "--repack", 0, "-fa", 1, "-r", 2, "-t", options.threads, "-o", "json"]
    program = options.llama / "llama-bench"
    run = Run(options.group, program, "-m", options.model, "-p", 0, "-n", options.tokens, *flags)
    return run.figures(options.tokens, json.loads(run.output)[0]["samples_ns"][-1] / 1e9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("--memory", required=True, help="Taruca's budget: the control group's limit")
    parser.add_argument("--group", type=Path, help="the control group's folder")
    parser.add_argument("--llama", type=Path, help="the folder of llama.cpp's llama-bench")
    parser.add_argument("--taruca", type=Path, default=TARUCA)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--tokens", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.llama and not options.group:
        parser.error("--llama needs --group, or it would keep the whole file in the page cache")

    timers = {"Taruca": time_taruca} | ({"llama.cpp": time_llama} if options.llama else {})
    rounds: dict[str, list[Figures]] = {name: [] for name in timers}
    for _ in range(options.rounds):
        for name, timer in timers.items():
            forget(options.model)
            before = disk_rate(options.model)
            figures = timer(options)
            rate = (before + disk_rate(options.model)) / 2e9
            rounds[name].append(figures | {"share of the disk's rate": figures["GB read a second"] / rate})
            print(f"{name}, with a disk of {rate:.2f} GB/s: {rounds[name][-1]}", file=sys.stderr)

    print("| Median |", " | ".join(rounds), "|\n|---|" + "---|" * len(rounds))
    for key in rounds["Taruca"][0]:
        medians = (statistics.median(figures[key] for figures in own) for own in rounds.values())
        print(f"| {key} |", " | ".join(f"{median:.2f}" for median in medians), "|")


if __name__ == "__main__":
    main()
