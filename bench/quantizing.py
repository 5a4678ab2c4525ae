"""Size, divergence and time of `taruca quantize` beside llama-quantize, as a table and a chart.

    python bench/quantizing.py MODEL LLAMA_CPP_BIN calibration.txt text.txt results.json [--chart FILE.svg]

Both programs quantize one float32 GGUF file, each with its own calibration data from the same text, and
Taruca runs every file with its weights widened to float32, so that only their error counts.
Results that the JSON file already has are kept, so a run can be resumed.
"""

import argparse
import json
import math
import resource
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from chart import COLOURS, text
from numpy.typing import NDArray

MIXES = "q2_k q3_k_m iq4_xs iq4_nl q4_0 q4_k_m q4_1 q5_0 q5_k_m q5_1 q6_k q8_0"
SERIES = ("taruca", "llama.cpp", "taruca calibrated", "llama.cpp calibrated")
WINDOW = 512
Results = dict[str, dict[str, dict[str, float]]]  # by mix, and then by series


def run(*command: object, stdin: str = "") -> str:
    result = subprocess.run([str(word) for word in command], input=stdin, capture_output=True, text=True)
    if result.returncode != 0:
        raise SystemExit(result.stderr[-2000:])
    return result.stdout


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class Judge:
    """The mean KL divergence from a baseline's predictions, at every position of the windows."""

    def __init__(self, taruca: Path, baseline: Path, source: str, windows: int, folder: Path) -> None:
        self.taruca, self.path = taruca, folder / "logits.npy"
        tokens = json.loads(run(taruca, "tokenize", baseline, stdin=source))
        self.windows = [tokens[first : first + WINDOW] for first in range(0, windows * WINDOW, WINDOW)]
        self.expected = [self.log_probabilities(baseline, window) for window in self.windows]
        self.probabilities = [np.exp(logs) for logs in self.expected]

    def log_probabilities(self, model: Path, tokens: list[int]) -> NDArray[np.float32]:
        flags = [
            "--tokens",
            "-",
            "--quant",
            "f32",
            "--kv",
            "f32",
            "-t",
            1,
            "--chunk",
            WINDOW,
            "-o",
            self.path,
        ]
        run(self.taruca, "logits", model, *flags, stdin=json.dumps(tokens))
        logits: NDArray[np.float32] = np.load(self.path)
        logits -= logits.max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        return logits

    def divergence(self, model: Path) -> float:
        rows = [
            np.einsum("ij,ij->i", probabilities, expected - self.log_probabilities(model, window))
            for window, expected, probabilities in zip(
                self.windows, self.expected, self.probabilities, strict=True
            )
        ]
        return float(np.mean(rows))


def measure(arguments: argparse.Namespace, results: Results, folder: Path) -> None:
    taruca, programs = arguments.taruca, arguments.programs
    source, output = folder / "f32.gguf", folder / "quantized.gguf"
    run(taruca, "convert", arguments.model, source, "--type", "f32", "-t", 1)
    judge = Judge(taruca, source, arguments.text.read_text(), arguments.windows, folder)
    for mix in arguments.mixes.split():
        for series in arguments.series:
            ours = series.startswith("taruca")
            if series in results.setdefault(mix, {}) or (mix.endswith("size") and not ours):
                continue
            flags: list[object] = []
            if series.endswith("calibrated"):
                flags = ["--imatrix", data := arguments.results.with_suffix(f".{series.split()[0]}.gguf")]
                program = (
                    [taruca, "imatrix", source]
                    if ours
                    else [programs / "llama-imatrix", "-m", source, "--no-ppl"]
                )
                if not data.exists():
                    run(
                        *program,
                        "-f",
                        arguments.calibration,
                        "-o",
                        data,
                        "-c",
                        WINDOW,
                        "--chunks",
                        4,
                        "-t",
                        1,
                    )
            start = cpu_seconds()
            if ours:
                size = results.get(mix.removesuffix("-size"), {}).get(series, {}).get("bytes", 0)
                choice = ["--size", int(size)] if mix.endswith("size") else [mix]
                run(taruca, "quantize", source, output, *choice, *flags, "-t", 1)
            else:
                run(programs / "llama-quantize", *flags, source, output, mix, 1)
            found = {"cpu_seconds": cpu_seconds() - start, "bytes": output.stat().st_size}
            results[mix][series] = found | {"divergence": judge.divergence(output)}
            arguments.results.write_text(json.dumps(results, indent=1))


def table(results: Results) -> str:
    lines = []
    for mix, row in results.items():
        cells = [mix, f"{row[SERIES[0]]['bytes'] / 2**20:.1f}"]
        for pair in (SERIES[:2], SERIES[2:]):
            found = [row[series]["divergence"] for series in pair if series in row]
            cells += [*(f"{one:.3g}" for one in found), f"{found[0] / found[1]:.2f}" if found[1:] else " | "]
        cells.append(
            " / ".join(f"{row[series]['cpu_seconds']:.1f}" for series in SERIES[:2] if series in row)
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(results: Results) -> str:
    """Divergence on a logarithmic axis, against size. Calibrated files are the hollow points."""
    named = {mix: row for mix, row in results.items() if not mix.endswith("size")}
    points = [point for row in named.values() for point in row.values()]
    sizes = [point["bytes"] / 2**20 for point in points]
    logs = [math.log10(point["divergence"]) for point in points]
    low, high = math.floor(min(logs)), math.ceil(max(logs))

    def place(size: float, log: float) -> tuple[float, float]:
        return 90 + 630 * (size - min(sizes)) / (max(sizes) - min(sizes)), 400 - 360 * (log - low) / (
            high - low
        )

    parts = [text(70, 20, "KL divergence from float32, against size in MiB", 'font-weight="bold"')]
    for log in range(low, high + 1):
        y = place(0, log)[1]
        parts += [
            f'<path d="M70 {y:.0f}H740" stroke="#ddd"/>',
            text(62, y + 4, f"{10.0**log:g}", 'text-anchor="end"'),
        ]
    step = 10 ** math.floor(math.log10(max(sizes) - min(sizes)))
    for size in range(math.ceil(min(sizes) / step) * step, int(max(sizes)) + 1, step):
        parts.append(text(place(size, low)[0], 420, str(size), 'text-anchor="middle"'))
    for index, series in enumerate(SERIES):
        colour = COLOURS[index % 2]
        style = f'r="3.5" stroke="{colour}" fill="{"none" if "calibrated" in series else colour}"'
        parts += [f'<circle cx="590" cy="{56 + 18 * index}" {style}/>', text(600, 60 + 18 * index, series)]
        for mix, row in named.items():
            x, y = place(row[series]["bytes"] / 2**20, math.log10(row[series]["divergence"]))
            parts.append(f'<circle cx="{x:.0f}" cy="{y:.0f}" {style}/>')
            if series == "llama.cpp":
                parts.append(
                    text(x, y - 7, mix, f'font-size="10" transform="rotate(-60 {x:.0f} {y - 7:.0f})"')
                )
    opening = '<svg xmlns="http://www.w3.org/2000/svg" width="760" height="435" '
    opening += 'font-family="sans-serif" font-size="12">'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    for name in ("programs", "calibration", "text", "results"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--mixes", default=MIXES, help="MIX-size, after MIX, asks --size for a file as large")
    parser.add_argument("--series", nargs="+", default=SERIES, choices=SERIES)
    parser.add_argument("--windows", type=int, default=4, help=f"of the text, {WINDOW} tokens each")
    parser.add_argument("--taruca", type=Path, default=Path("build/taruca"))
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    results: Results = json.loads(arguments.results.read_text()) if arguments.results.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        measure(arguments, results, Path(folder))
    if set(arguments.series) != set(SERIES):
        return
    print(table(results))
    if arguments.chart:
        arguments.chart.write_text(chart(results))


if __name__ == "__main__":
    main()
