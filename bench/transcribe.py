"""Times Whisper in Taruca and in whisper.cpp, with the same weights, threads and decoding.

    transcribe.py RECORDING.wav --whisper-cli PATH --pair TARUCA_MODEL GGML_MODEL [--pair ...]

Both decode greedily, with timestamps, the text so far as context, and no fallback. Times are the best of
several runs, taken in turns. With --memory, it measures instead what an hour of audio costs.
"""

import argparse
import os
import re
import subprocess
import tempfile
import time
import wave
from dataclasses import dataclass
from pathlib import Path

from programs import TARUCA, output_of


@dataclass
class Run:
    whole: float  # seconds, from the program's start to its end
    loaded: float  # of those, after the model has loaded
    words: int


def figure(pattern: str, log: str) -> float:
    found = re.search(pattern, log)
    if not found:
        raise SystemExit(f"no {pattern!r} in:\n{log[-2000:]}")
    return float(found[1])


def run_taruca(program: Path, model: str, recording: Path, threads: int) -> Run:
    start = time.perf_counter()
    result = output_of(program, "transcribe", model, recording, "-t", threads, "-l", "en", "--no-fallback")
    seconds = time.perf_counter() - start
    return Run(seconds, figure(r"s of \w+ in ([\d.]+) s", result.stderr), len(result.stdout.split()))


def run_whisper_cpp(program: Path, model: str, recording: Path, threads: int, flash: bool) -> Run:
    flags = ["-t", threads, "-l", "en", "-nf", "-bs", 1, "-bo", 1, "-fa" if flash else "-nfa"]
    start = time.perf_counter()
    result = output_of(program, "-m", model, "-f", recording, *flags)
    seconds = time.perf_counter() - start
    total, loading = (figure(rf"{name} time = +([\d.]+) ms", result.stderr) for name in ("total", "load"))
    return Run(seconds, (total - loading) / 1000, len(re.sub(r"\[.*?\]", "", result.stdout).split()))


def compare(options: argparse.Namespace, ours: str, theirs: str) -> None:
    own, rival = [], []
    for _ in range(options.runs):
        own.append(run_taruca(options.taruca, ours, options.recording, options.threads))
        for flash in (True, False):  # whichever is faster here
            rival.append(
                run_whisper_cpp(options.whisper_cli, theirs, options.recording, options.threads, flash)
            )
    cells = [Path(ours).name]
    for kind in ("whole", "loaded"):
        best, other = (min(getattr(run, kind) for run in runs) for runs in (own, rival))
        cells += [f"{best:.2f}", f"{other:.2f}", f"{other / best:.2f}"]
    print("|", " | ".join([*cells, f"{own[0].words}, {rival[0].words}"]), "|", flush=True)


def peak_mebibytes(*command: object) -> float:
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{command} failed")
    return usage.ru_maxrss / 1024


def measure_memory(options: argparse.Namespace, model: str) -> None:
    """The recording comes every three minutes, with silence between. Samples are 16,000 floats a second."""
    with wave.open(str(options.recording)) as source:
        layout, sound = source.getparams(), source.readframes(source.getnframes())
    print("| Minutes | Peak, MiB | Samples, MiB | The rest, MiB |\n|---|---|---|---|")
    block = sound.ljust(180 * layout.framerate * layout.nchannels * layout.sampwidth, b"\0")
    for minutes in (3, 60):
        with tempfile.NamedTemporaryFile(suffix=".wav") as file:
            with wave.open(file.name, "wb") as target:
                target.setparams(layout)
                for _ in range(minutes // 3):
                    target.writeframes(block)
            flags = ["-t", options.threads, "--no-fallback", "--no-context"]
            peak = peak_mebibytes(options.taruca, "transcribe", model, file.name, *flags)
        samples = minutes * 60 * 16000 * 4 / 2**20
        print(f"| {minutes} | {peak:.0f} | {samples:.0f} | {peak - samples:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("recording", type=Path)
    parser.add_argument("--taruca", type=Path, default=TARUCA)
    parser.add_argument("--whisper-cli", type=Path, default="whisper-cli")
    parser.add_argument(
        "--pair", nargs=2, action="append", default=[], metavar=("TARUCA_MODEL", "GGML_MODEL")
    )
    parser.add_argument("--memory", metavar="TARUCA_MODEL")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if options.memory:
        measure_memory(options, options.memory)
    if options.pair:
        print("| Model | Taruca, s | whisper.cpp, s | Ratio | Once loaded | whisper.cpp | Ratio | Words |")
        print("|---" * 8 + "|")
    for ours, theirs in options.pair:
        compare(options, ours, theirs)


if __name__ == "__main__":
    main()
