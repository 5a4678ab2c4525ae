#!/usr/bin/env python3
"""Time replies with and without speculation, and a step of 1 to 8 rows.

Machines are noisy, so the settings take turns and their medians are compared. It fails if a reply differs.
Run nothing else meanwhile.

    speculation.py replies MODEL --draft-model SMALLER_MODEL
    speculation.py steps llama-8b-4-layers.gguf
"""

import argparse
import json
import re
import statistics
import struct
import tempfile
from pathlib import Path

import numpy as np
from programs import TARUCA, output_of

CODE = '''def read_orders(path):
    """Returns the orders in a file, oldest first."""
    orders = []
    with open(path, encoding="utf-8") as file:
        for number, line in enumerate(file, start=1):
            fields = line.strip().split(",")
            if len(fields) != 4:
                raise ValueError(f"line {number} has {len(fields)} fields")
            day, customer, item, price = fields
            orders.append({"day": day, "customer": customer, "item": item, "price": float(price)})
    return sorted(orders, key=lambda order: order["day"])


def total_by_customer(orders):
    """Returns what each customer has spent."""
    totals = {}
    for order in orders:
        totals[order["customer"]] = totals.get(order["customer"], 0) + order["price"]
    return totals
'''
PASSAGE = (
    "The ferry left the harbour at six, when the fog still lay on the water. Anna stood at the rail and "
    "watched the lights of the town grow faint. She had packed a single bag, a notebook and a loaf of bread, "
    "and she had told nobody where she was going. The island was three hours away. Her grandfather had kept "
    "the lighthouse there for thirty years, and his letters described every rock and every gull. Now the "
    "lighthouse was automatic, the cottage was empty, and the key lay in her pocket. When the sun came "
    "through, Anna opened the notebook and wrote the date at the top of the first page."
)
TASKS = {
    "edit code": f"Rename read_orders to load_orders. Give the whole code.\n\n```python\n{CODE}```",
    "edit a passage": f"Repeat this text word for word, but change the name Anna to Maria.\n\n{PASSAGE}",
    "free prose": "Write a long story about a gardener who finds a door in a hedge.",
}


def write_useless_copy(source: Path, folder: Path) -> Path:
    """The model in a Hugging Face folder, with its final norm negated: as costly, and always wrong."""
    for path in source.glob("*.json"):
        (folder / path.name).write_bytes(path.read_bytes())
    data = bytearray((source / "model.safetensors").read_bytes())
    (length,) = struct.unpack_from("<Q", data)
    norm = json.loads(data[8 : 8 + length])["model.norm.weight"]
    start, end = (8 + length + offset for offset in norm["data_offsets"])
    size = (end - start) // norm["shape"][0]
    np.frombuffer(data, np.uint8)[start + size - 1 : end : size] ^= 0x80
    (folder / "model.safetensors").write_bytes(data)
    return folder


def time_task(args: argparse.Namespace, task: str, settings: dict[str, list[object]]) -> None:
    command = [args.taruca, "run", args.model, "-p", TASKS[task], "-n", args.tokens, "-t", args.threads]
    command += ["--quant", args.quant, "--seed", 1, "--temp", 0.8 if task == "free prose" else 0]
    rates: dict[str, list[float]] = {name: [] for name in settings}
    drafts, texts = {}, set()
    for _ in range(args.rounds):
        for name, flags in settings.items():
            result = output_of(*command, *flags)
            rates[name] += map(float, re.findall(r"reply \d+ tokens, ([\d.]+)/s", result.stderr))
            drafts[name] = (re.findall(r"drafted (\d+), accepted (\d+)", result.stderr) or [(0, 0)])[0]
            texts.add(result.stdout)
    if len(texts) > 1:
        raise SystemExit(f"speculation changed the reply to '{task}'")
    for name, samples in rates.items():
        rate = statistics.median(samples)
        ratio = rate / statistics.median(rates["off"])
        spread = f"{min(samples):.0f} to {max(samples):.0f}"
        drafted, accepted = drafts[name]
        print(
            f"| {task} | {name} | {rate:.1f} ({spread}) | {ratio:.2f} | {accepted} of {drafted} |", flush=True
        )


def time_replies(args: argparse.Namespace) -> None:
    settings: dict[str, list[object]] = {"off": ["--spec", "off"], "look-up": []}
    with tempfile.TemporaryDirectory() as folder:
        if args.draft_model:
            source = Path(args.draft_model)
            if not source.is_dir():
                source = Path(output_of(args.taruca, "pull", args.draft_model).stdout.strip())
            source = source if source.is_dir() else source.parent
            settings["draft model"] = ["-md", source]
            settings["useless draft model"] = ["-md", write_useless_copy(source, Path(folder))]
        print("| Task | Drafter | Tokens a second | Over plain | Accepted |\n|---|---|---|---|---|")
        for task in args.task or TASKS:
            time_task(args, task, settings)


def time_steps(args: argparse.Namespace) -> None:
    """A row of each of several sequences costs what a row of a draft does, while attention is short."""
    cases = [f"g8x{rows}" for rows in range(1, 9)]
    flags = ["--json", "--no-ceilings", "-r", args.rounds, "-t", args.threads]
    results = json.loads(output_of(args.taruca, "bench", args.model, *cases, *flags).stdout)
    seconds = [rows / result["tokens_per_second"] for rows, result in enumerate(results, start=1)]
    print("| Rows | Milliseconds | Over one row |\n|---|---|---|")
    for rows, step in enumerate(seconds, start=1):
        print(f"| {rows} | {1000 * step:.1f} | {step / seconds[0]:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["replies", "steps"])
    parser.add_argument("model")
    parser.add_argument("--draft-model", help="a Hugging Face folder or hub name, of the Llama kind")
    parser.add_argument("--task", choices=TASKS, action="append")
    parser.add_argument("--quant", default="q8_0")
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=-1)
    parser.add_argument("--taruca", default=TARUCA)
    args = parser.parse_args()
    (time_replies if args.what == "replies" else time_steps)(args)


if __name__ == "__main__":
    main()
