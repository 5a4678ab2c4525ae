#!/usr/bin/env python3
"""Time a model on ranks, or count their messages and work out a large model's speed from those.

    ranks.py speed llama-1b-q4_k_m.gguf     # fails unless two ranks reach 1.6 times one on prompts
    ranks.py traffic

In `speed` the settings take turns, and their medians are compared. Run nothing else meanwhile.
"""

import argparse
import json
import math
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from programs import TARUCA, output_of

TARGET = 1.6
SPLITS = ["layer", "tensor"]
USAGE = r"rank \d+ sent (\d+) bytes in (\d+) messages over (\d+) steps, and held (.+) at most"

# GLM-4.5, at about 4.8 bits a weight.
LAYERS, WIDTH, VOCABULARY, KEY_HEADS, EXPERT_BLOCKS = 92, 5120, 151552, 8, 1536 // 256
ALL_WEIGHTS, BYTES_A_WEIGHT = 355e9, 0.6
USED = {"queries": 11.6e9, "keys": 1.0e9, "experts": 19.4e9}  # weights for a token, but the output matrix
PROMPT, CHUNK, EXPERTS_SHARE = 8192, 512, 8 / 160

MEASURED_LAYERS, MEASURED_ROWS = 8, 64


def bench(arguments: argparse.Namespace, ranks: int, *flags: object) -> subprocess.CompletedProcess[str]:
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1"]
    mpirun += [
        "--mca",
        "btl",
        f"self,{arguments.transport}",
        "--mca",
        "btl_tcp_if_include",
        "lo",
        "-n",
        str(ranks),
    ]
    return output_of(
        *(mpirun if ranks > 1 else []),
        arguments.taruca,
        "bench",
        *flags,
        "-t",
        1,
        "-r",
        1,
        "--no-ceilings",
        "--json",
    )


def speed(arguments: argparse.Namespace) -> None:
    rates: dict[str, dict[str, list[float]]] = {}
    peaks = {}
    for _ in range(arguments.rounds):
        for split in ["one process", *SPLITS]:
            ranks, flags = (arguments.ranks, ["--split", split]) if split in SPLITS else (1, [])
            result = bench(arguments, ranks, arguments.model, *arguments.cases, *flags)
            for case in json.loads(result.stdout):
                rates.setdefault(case["case"], {}).setdefault(split, []).append(case["tokens_per_second"])
            held = [usage[3] for usage in re.findall(USAGE, result.stderr)]
            peaks[split] = held or re.findall(r"peak memory (.+)", result.stderr)
    missed = []
    for name, samples in rates.items():
        for split, own in samples.items():
            gain = statistics.median(own) / statistics.median(samples["one process"])
            print(
                f"{name:8}{split:12}{statistics.median(own):8.1f} ({min(own):.1f}-{max(own):.1f}) {gain:.2f}x"
            )
            if name.startswith("p") and split in SPLITS and gain < TARGET:
                missed.append(f"{name} by {split}")
    for split, held in peaks.items():
        print(f"peak memory, {split}: {', '.join(held)}")
    if missed:
        raise SystemExit(f"below {TARGET}x: {', '.join(missed)}")


@dataclass
class Traffic:
    """What the busiest rank sends in a step."""

    messages: float
    size: float


def count(
    arguments: argparse.Namespace, model: Path, ranks: int, split: str, case: str, steps: int
) -> Traffic:
    usages = re.findall(USAGE, bench(arguments, ranks, model, case, "--split", split).stderr)
    return Traffic(*(max(int(usage[field]) for usage in usages) / steps for field in (1, 0)))


def expect_by_layer(
    machine: argparse.Namespace, ranks: int, token: Traffic, row: float
) -> tuple[float, float]:
    """Tokens a second, in a reply and in a long prompt."""
    used = sum(USED.values())
    hop = machine.latency + token.size / machine.network
    reply = (used + VOCABULARY * WIDTH) * BYTES_A_WEIGHT / machine.bandwidth + ranks * hop

    # As in micro_batches.cpp. The pipeline takes each piece in turn, and the slowest again for each stage.
    total = slowest = 0.0
    for chunk in range(PROMPT // CHUNK):
        pieces = max(round(math.sqrt((ranks - 1) * CHUNK / (4 * ALL_WEIGHTS / used) / (chunk + 4))), 1)
        rows = CHUNK / pieces
        read = used + (ALL_WEIGHTS - used) * (1 - (1 - EXPERTS_SHARE) ** rows)
        stage = max(rows * used / machine.arithmetic, read * BYTES_A_WEIGHT / machine.bandwidth) / ranks
        sending = rows * row / machine.network
        total += pieces * max(stage, sending)
        slowest = max(slowest, stage + sending)
    return 1 / reply, PROMPT / (total + (ranks - 1) * slowest)


def expect_by_tensor(
    machine: argparse.Namespace, ranks: int, token: Traffic, row: float
) -> tuple[float, float]:
    """Likewise. Each block takes as long as the rank with the most of it."""
    used = USED["queries"] / ranks + USED["keys"] / min(ranks, KEY_HEADS)
    used += USED["experts"] * math.ceil(EXPERT_BLOCKS / ranks) / EXPERT_BLOCKS
    more = (2 * LAYERS + 1) / (2 * MEASURED_LAYERS + 1)
    rounds = token.messages / (ranks - 1) * more
    sent = token.size * more + 4 * VOCABULARY * (ranks - 1) / ranks
    reply = (used + VOCABULARY * WIDTH / ranks) * BYTES_A_WEIGHT / machine.bandwidth
    reply += rounds * machine.latency + sent / machine.network
    # A prompt skips the two sums of the last layer.
    row *= (2 * LAYERS - 1) / (2 * MEASURED_LAYERS - 1)
    return 1 / reply, 1 / (used / machine.arithmetic + row / machine.network)


def traffic(arguments: argparse.Namespace) -> None:
    print(
        "| Split | Ranks | Messages for a token | KiB for a token | KiB for a prompt's row | Reply | Prompt |"
    )
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "wide.gguf"
        shape_model = Path(__file__).with_name("shape_model.py")
        output_of(sys.executable, shape_model, "wide-moe", "q4_0", model, "--layers", MEASURED_LAYERS)
        for split, expect in zip(SPLITS, [expect_by_layer, expect_by_tensor], strict=True):
            for ranks in (2, 4, 8, 16):
                # Each case has a warm-up of two tokens.
                token = count(arguments, model, ranks, split, "g14", 16)
                row = count(arguments, model, ranks, split, f"p{MEASURED_ROWS}", MEASURED_ROWS + 2).size
                reply, prompt = expect(arguments, ranks, token, row)
                measured = f"{token.messages:.0f} | {token.size / 1024:.0f} | {row / 1024:.0f}"
                print(f"| {split} | {ranks} | {measured} | {reply:.1f} | {prompt:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--taruca", default=TARUCA)
    parser.add_argument(
        "--transport", choices=["vader", "tcp"], default="vader", help="vader is shared memory"
    )
    commands = parser.add_subparsers(required=True)
    timing = commands.add_parser("speed")
    timing.set_defaults(run=speed)
    timing.add_argument("model")
    timing.add_argument("cases", nargs="*", default=["p512", "g32"])
    timing.add_argument("--ranks", type=int, default=2)
    timing.add_argument("--rounds", type=int, default=3)
    counting = commands.add_parser("traffic")
    counting.set_defaults(run=traffic)
    counting.add_argument(
        "--bandwidth", type=float, default=80e9, help="of a machine's memory, in bytes a second"
    )
    counting.add_argument("--arithmetic", type=float, default=1.5e12, help="multiply-adds a second")
    counting.add_argument("--network", type=float, default=1.1e9, help="bytes a second")
    counting.add_argument("--latency", type=float, default=50e-6, help="seconds")
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
