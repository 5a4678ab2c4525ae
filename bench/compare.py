#!/usr/bin/env python3
"""Time Taruca beside ik_llama.cpp and llama.cpp, and write a Markdown table and a chart.

Machines are noisy, so the programs take turns and their medians are compared. ik_llama.cpp runs with
and without -rtr, and for long contexts with a q8_0 and a bf16 cache too. Its best mode counts, and one that
stays far behind for two rounds sits out the rest. Run nothing else meanwhile.

The cases are `taruca bench`'s, and p24000+128:
all the tokens of a prompt and its reply, over all their time.

    compare.py --ik ik/build/bin --llama llama.cpp/build/bin --chart speed.svg a.gguf:p512,g32 b.gguf:g32x8
"""

import argparse
import hashlib
import itertools
import json
import os
import re
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from chart import bar_chart
from programs import TARUCA, output_of

Samples = dict[str, dict[str, list[float]]]  # tokens a second, by "file case" and then by program
PROGRAMS = ("Taruca", "ik_llama.cpp", "llama.cpp")
LONG_CONTEXT = 4096
FAR_BEHIND = 0.75  # of the best mode's speed


@dataclass(frozen=True)
class Case:
    model: Path
    name: str
    prompt: int
    generated: int
    depth: int
    sequences: int

    @property
    def label(self) -> str:
        return f"{self.model.stem} {self.name}"

    @property
    def is_long(self) -> bool:
        return self.prompt + self.depth >= LONG_CONTEXT


def parse_cases(text: str) -> list[Case]:
    model, _, names = text.rpartition(":")
    cases = []
    for name in names.split(","):
        match = re.fullmatch(r"p(\d+)(?:\+(\d+))?|g(\d+)(?:@(\d+)|x(\d+))?", name)
        if not model or not match:
            raise SystemExit(f"'{text}' is not FILE:CASE,CASE... with cases like p512, g32, g32@8192, g32x8")
        prompt, reply, generated, depth, sequences = (int(group or 0) for group in match.groups())
        cases.append(Case(Path(model), name, prompt, reply or generated, depth, sequences or 1))
    return cases


def repetitions(case: Case) -> int:
    """Short cases repeat within a run, since a virtual machine's first touch of memory is slow."""
    if case.is_long or case.sequences > 1:
        return 1
    return 6 if 0 < case.prompt <= 32 else 2


def warm_median(rates: list[float]) -> float:
    return statistics.median(rates[1:] or rates)


def time_taruca(options: argparse.Namespace, case: Case) -> float:
    flags = ["--json", "--no-ceilings", "-r", repetitions(case), "-t", options.threads, "--kv", options.kv]
    parts = {case.name: 1}  # their shares of the tokens
    if case.prompt and case.generated:
        parts = {f"p{case.prompt}": case.prompt, f"g{case.generated}@{case.prompt}": case.generated}
    results = json.loads(output_of(options.taruca, "bench", case.model, *parts, *flags).stdout)
    rates = [warm_median(result["samples"]) for result in results]
    return statistics.harmonic_mean(rates, list(parts.values()))


def time_rival(
    options: argparse.Namespace, folder: Path, is_ik: bool, repack: bool, kv: str, case: Case
) -> float:
    flags = ["-m", case.model, "-t", options.threads, "-ctk", kv, "-ctv", kv]
    if case.sequences > 1:
        flags += ["-c", 4096, "-npp", 1, "-ntg", case.generated, "-npl", case.sequences]
        result = output_of(folder / "llama-batched-bench", *flags, *(["-rtr"] if repack else []))
        row = re.findall(r"^\|[ \d.|]+\|$", result.stdout + result.stderr, re.MULTILINE)[-1]
        return float(row.split("|")[8])
    if case.is_long and case.prompt and not is_ik:
        flags += ["--no-warmup"]  # which would be the whole prompt
    if case.prompt and case.generated:
        flags += ["-p", 0, "-n", 0, "-pg", f"{case.prompt},{case.generated}"]
    elif case.depth and is_ik:
        flags += ["-p", 0, "-n", 0, "-gp", f"{case.depth},{case.generated}"]
    else:
        flags += ["-p", case.prompt, "-n", case.generated, *(["-d", case.depth] if case.depth else [])]
    flags += ["-fa", 1, "-r", repetitions(case), "-o", "json", *(["-rtr", 1] if repack else [])]
    stdout = output_of(folder / "llama-bench", *flags).stdout
    return warm_median(json.loads(stdout[stdout.index("[") :])[0]["samples_ts"])


def contestants(options: argparse.Namespace, case: Case) -> dict[str, Callable[[Case], float]]:
    timers: dict[str, Callable[[Case], float]] = {"Taruca": partial(time_taruca, options)}
    caches = (options.long_kv if case.is_long else [options.kv]) if options.ik else []
    for kv, repack in itertools.product(caches, (False, True)):
        timers[f"ik_llama.cpp {kv}{' -rtr' * repack}"] = partial(
            time_rival, options, options.ik, True, repack, kv
        )
    if options.llama:
        timers["llama.cpp"] = partial(time_rival, options, options.llama, False, False, options.kv)
    return timers


def is_far_behind(mode: str, by_mode: dict[str, list[float]]) -> bool:
    rates = by_mode[mode]
    return len(rates) >= 2 and max(rates) < FAR_BEHIND * best_medians(by_mode)[mode.split()[0]]


def measure(options: argparse.Namespace, cases: list[Case]) -> Samples:
    """Whole rounds are recorded, under the settings that they were taken with."""
    programs = [options.taruca, *(folder / "llama-bench" for folder in (options.ik, options.llama) if folder)]
    digests = [hashlib.sha256(program.read_bytes()).hexdigest() for program in programs]
    settings = [options.threads, options.kv, options.long_kv, os.environ.get("TARUCA_ISA"), digests]
    samples: Samples = {}
    if options.record and options.record.exists():
        recorded_settings, samples = json.loads(options.record.read_text())
        if recorded_settings != settings:
            raise SystemExit(f"{options.record} holds runs of other programs or settings; name a new file")
    for case in cases:
        modes = contestants(options, case)
        rates = samples.setdefault(case.label, {name: [] for name in modes})
        for turn in range(len(rates["Taruca"]), options.rounds):
            timers = [(name, modes[name]) for name in modes if not is_far_behind(name, rates)]
            first = turn % len(timers)
            for name, timer in timers[first:] + timers[:first]:
                rates[name].append(timer(case))
                print(f"{case.label}: {name}: {rates[name][-1]:.1f}", file=sys.stderr)
            if options.record:
                options.record.write_text(json.dumps([settings, samples]))
    return samples


def best_medians(by_mode: dict[str, list[float]]) -> dict[str, float]:
    best: dict[str, float] = {}
    for mode, rates in by_mode.items():
        program = mode.split()[0]
        best[program] = max(best.get(program, 0), statistics.median(rates))
    return best


def table(results: dict[str, dict[str, float]]) -> str:
    rivals = [name for name in PROGRAMS[1:] if any(name in row for row in results.values())]
    lines = [["File", "Case", "Taruca", *(title for name in rivals for title in (name, "Ratio"))]]
    lines.append(["---", "---"] + ["--:"] * (len(lines[0]) - 2))
    for label, row in results.items():
        line = [*label.rsplit(" ", 1), f"{row['Taruca']:.1f}"]
        for name in rivals:
            line += [f"{row[name]:.1f}", f"{row['Taruca'] / row[name]:.2f}"] if name in row else ["", ""]
        lines.append(line)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", metavar="FILE:CASE,CASE")
    parser.add_argument("--taruca", type=Path, default=TARUCA)
    parser.add_argument("--ik", type=Path, help="the folder of ik_llama.cpp's llama-bench")
    parser.add_argument("--llama", type=Path, help="the folder of llama.cpp's llama-bench")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--kv", default="f16", help="the cache's format")
    parser.add_argument(
        "--long-kv", nargs="+", default=["f16", "q8_0", "bf16"], help="ik_llama.cpp's, for long contexts"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--record", type=Path, help="keep every run here, and go on from what it holds")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    options = parser.parse_args()

    cases = [case for text in options.cases for case in parse_cases(text)]
    samples = measure(options, cases)
    results = {case.label: best_medians(samples[case.label]) for case in cases}
    print(table(results), end="")
    if options.chart:
        options.chart.write_text(bar_chart(results, PROGRAMS))


if __name__ == "__main__":
    main()
