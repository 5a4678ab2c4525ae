"""Time and peak memory of `taruca quantize` beside llama-quantize, as a table.

    python bench/quantizing_speed.py MODEL.gguf LLAMA_QUANTIZE q4_0 q4_k_m --threads 2 [--pure]

The programs take turns, and each one's best time counts. Run nothing else meanwhile.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

from programs import TARUCA


def measure(*command: object) -> tuple[float, float]:
    """Seconds, and MiB of resident memory, which counts the pages of mapped files."""
    words = [str(word) for word in command]
    start = time.perf_counter()
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{' '.join(words)} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("rival", type=Path)
    parser.add_argument("mixes", nargs="+")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--pure", action="store_true", help="or a small model's output matrix takes most time"
    )
    parser.add_argument("--imatrix", type=Path)
    parser.add_argument("--taruca", type=Path, default=TARUCA)
    options = parser.parse_args()
    flags = ["--pure"] * options.pure + (["--imatrix", options.imatrix] if options.imatrix else [])

    print(
        "| Mix | Taruca's seconds | llama.cpp's | Speed-up | Taruca's MiB | llama.cpp's |\n|---|" + "--:|" * 5
    )
    for mix in options.mixes:
        ours, theirs = [], []
        for _ in range(options.rounds):
            with tempfile.TemporaryDirectory() as folder:
                common = [*flags, options.model]
                ours.append(
                    measure(options.taruca, "quantize", *common, f"{folder}/a", mix, "-t", options.threads)
                )
                theirs.append(measure(options.rival, *common, f"{folder}/b", mix, options.threads))
        (seconds, memory), (their_seconds, their_memory) = min(ours), min(theirs)
        times = f"{seconds:.2f} | {their_seconds:.2f} | {their_seconds / seconds:.1f}"
        print(f"| {mix} | {times} | {memory:.0f} | {their_memory:.0f} |", flush=True)


if __name__ == "__main__":
    main()
