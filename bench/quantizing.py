"""Size and divergence of `taruca quantize`'s files beside its rivals', as a table and a chart.

    python bench/quantizing.py MODEL FOLDER calibration.txt TEXT... --llama PROGRAM --ik PROGRAM

The programs are each engine's llama-quantize. They get an importance matrix of calibration.txt, and Taruca
calibrates itself. Taruca runs every file as it is stored, on the start of each TEXT.
FOLDER keeps the files and results for one model and set of texts. Delete a file to have it made again.
"""

import argparse
import json
import math
from pathlib import Path

import numpy as np
from chart import COLOURS, text
from numpy.typing import NDArray
from programs import TARUCA, output_of

NAMES = {"taruca": "Taruca", "llama": "llama.cpp", "ik": "ik_llama.cpp"}
Point = tuple[float, list[float]]  # MiB, and the divergence on each text
Results = dict[str, dict[str, Point]]  # by program and by mix


class Judge:
    """Mean KL divergences from a baseline's predictions, at every position of each text."""

    def __init__(self, options: argparse.Namespace, baseline: Path) -> None:
        self.options, self.baseline = options, baseline

    def log_probabilities(self, model: Path, source: Path) -> NDArray[np.float32]:
        taruca, path = self.options.taruca, model.with_suffix(f".{source.stem}.npy")
        if model != self.baseline or not path.exists():
            tokens = json.loads(output_of(taruca, "tokenize", model, stdin=source.read_text()).stdout)
            flags = ["--tokens", "-", "-t", self.options.threads, "--chunk", 512, "-o", path]
            output_of(taruca, "logits", model, *flags, stdin=json.dumps(tokens[: self.options.tokens]))
        logits: NDArray[np.float32] = np.load(path)
        if model != self.baseline:
            path.unlink()
        for row in logits:
            row -= row.max()
            row -= np.log(np.exp(row).sum())
        return logits

    def divergence(self, model: Path, source: Path) -> float:
        both = (self.log_probabilities(one, source) for one in (self.baseline, model))
        rows = zip(*both, strict=True)
        return float(np.mean([np.exp(expected) @ (expected - found) for expected, found in rows]))

    def point(self, model: Path) -> Point:
        record = model.with_suffix(".json")
        if not record.exists() or record.stat().st_mtime < model.stat().st_mtime:
            record.write_text(json.dumps([self.divergence(model, source) for source in self.options.texts]))
        return model.stat().st_size / 2**20, json.loads(record.read_text())


def make(path: Path, *command: object) -> Path:
    """None in the command stands for the path."""
    if not path.exists():
        partial = path.with_stem("partial")
        output_of(*(partial if word is None else word for word in command))
        partial.rename(path)
    return path


def measure(options: argparse.Namespace) -> Results:
    folder, taruca, threads = options.folder, options.taruca, options.threads
    source = make(folder / "source.gguf", taruca, "convert", options.model, None)
    imatrix = [taruca, "imatrix", source, "-t", threads, "-o", None]
    theirs = make(
        folder / "text.dat", *imatrix, "-f", options.calibration, "--windows", 32, "--quant", "q8_0"
    )
    ours = make(folder / "full.gguf", *imatrix, "--full")
    judge = Judge(options, source)
    results: Results = {}
    for program in NAMES:
        if (command := getattr(options, program)) is None:
            continue
        for mix in (options.ik_mixes if program == "ik" else options.mixes).split():
            words = [command, "--imatrix", theirs, source, None, mix, threads]
            if program == "taruca":
                words = [command, "quantize", "--imatrix", ours, source, None, mix, "-t", threads]
            file = make(folder / f"{program}-{mix}.gguf", *words)
            results.setdefault(program, {})[mix] = judge.point(file)
    return results


def table(results: Results) -> str:
    lines = [
        "| Program | Mix | MiB | Divergence | On each text | Of llama.cpp's |",
        "|---|---|--:|--:|---|--:|",
    ]
    for program, points in results.items():
        for mix, (size, divergences) in points.items():
            cells = [NAMES[program], mix, f"{size:.0f}", f"{np.mean(divergences):.3g}"]
            cells.append(", ".join(f"{divergence:.3g}" for divergence in divergences))
            rival = results.get("llama", {}).get(mix) if program == "taruca" else None
            cells.append(f"{sum(divergences) / sum(rival[1]):.2f}" if rival else "")
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(results: Results, title: str) -> str:
    """Divergence on a logarithmic axis, against size."""
    sizes = [size for points in results.values() for size, _ in points.values()]
    means = [float(np.mean(found)) for points in results.values() for _, found in points.values()]

    def place(size: float, divergence: float) -> tuple[int, int]:
        across = (size - min(sizes)) / (max(sizes) - min(sizes))
        up = math.log(divergence / min(means)) / math.log(max(means) / min(means))
        return round(100 + 590 * across), round(320 - 260 * up)

    parts = [text(70, 22, f"{title}: KL divergence against MiB", 'font-weight="bold"')]
    for level in (digit * 10.0**power for power in range(-4, 2) for digit in (1, 2, 5)):
        if 40 < (y := place(0, level)[1]) < 340:
            parts += [
                f'<path d="M70 {y}H740" stroke="#ddd"/>',
                text(62, y + 4, f"{level:g}", 'text-anchor="end"'),
            ]
    step = 10 ** math.floor(math.log10(max(sizes) - min(sizes)))
    for size in range(math.ceil(min(sizes) / step) * step, int(max(sizes)) + 1, step):
        parts.append(text(place(size, 1)[0], 358, str(size), 'text-anchor="middle"'))
    for index, (program, colour) in enumerate(zip(NAMES, (*COLOURS[:2], "#2e8b57"), strict=True)):
        points = sorted(
            (place(size, float(np.mean(found))), mix)
            for mix, (size, found) in results.get(program, {}).items()
        )
        line = " ".join(f"{x},{y}" for (x, y), _ in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}"/>')
        for (x, y), mix in points:
            parts.append(f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}"/>')
            side = (x + 6, y - 6, "start") if program == "llama" else (x - 6, y + 14, "end")
            parts.append(text(*side[:2], mix, f'font-size="10" fill="{colour}" text-anchor="{side[2]}"'))
        if points:
            parts.append(text(480 + 80 * index, 22, NAMES[program], f'font-weight="bold" fill="{colour}"'))
    opening = '<svg xmlns="http://www.w3.org/2000/svg" width="760" height="370" '
    opening += 'font-family="sans-serif" font-size="12">'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("calibration", type=Path)
    parser.add_argument("texts", type=Path, nargs="+")
    parser.add_argument("--taruca", type=Path, default=TARUCA)
    parser.add_argument("--llama", type=Path)
    parser.add_argument("--ik", type=Path)
    parser.add_argument("--mixes", default="q2_k q3_k_m iq4_xs q4_k_m")
    parser.add_argument("--ik-mixes", default="iq2_k iq3_k iq4_ks iq4_k")
    parser.add_argument("--tokens", type=int, default=2048, help="of each text")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    options = parser.parse_args()
    options.folder.mkdir(exist_ok=True)
    results = measure(options)
    print(table(results))
    if options.chart:
        options.chart.write_text(chart(results, Path(options.model).name))


if __name__ == "__main__":
    main()
