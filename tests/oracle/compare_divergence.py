"""Prints Taruca's and a rival's KL divergence from float32 logits, on the same files and tokens.

    compare_divergence.py FOLDER TEXT RIVAL MODEL.gguf... [--kv f16 q8_0] [--keep DIRECTORY]

FOLDER is the Hugging Face model that the files were made from. RIVAL is a program that takes Taruca's
`logits MODEL --tokens 1,2,3 --kv TYPE -o FILE.npy`, such as a few lines around llama.cpp's llama_decode.
Exits with 1 if Taruca's divergence is more than 5% above the rival's in any row.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

TARUCA = os.environ.get("TARUCA", Path(__file__).resolve().parents[2] / "build" / "taruca")
MOST_RATIO = 1.05


def logits_of(program, model, tokens, cache, folder):
    path = folder / f"{Path(program).name}-{model.name}-{cache}.npy"
    if not path.exists():
        ids = ",".join(map(str, tokens))
        subprocess.run([program, "logits", model, "--tokens", ids, "--kv", cache, "-o", path], check=True)
    return np.load(path, mmap_mode="r")


def log_softmax(logits):
    shifted = np.float64(logits) - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


def divergences(logits, exact):
    rows = zip(map(log_softmax, logits), map(log_softmax, exact), strict=True)
    return np.array([(np.exp(expected) * (expected - found)).sum() for found, expected in rows])


def standard_error(values):
    return values.std(ddof=1) / np.sqrt(len(values))


def print_row(name, ours, theirs, exact):
    """Returns the ratio of the mean divergences."""
    our_values, their_values = divergences(ours, exact), divergences(theirs, exact)
    ratio = our_values.mean() / their_values.mean()
    # Both programs err at the same positions, so the ratio's error comes from paired differences.
    error = standard_error(our_values - ratio * their_values) / their_values.mean()
    cells = [f"{values.mean():.3g} ± {standard_error(values):.2g}" for values in (our_values, their_values)]
    cells.append(f"{ratio:.3f} ± {error:.3f}")
    cells += [f"{(logits.argmax(axis=1) == exact.argmax(axis=1)).mean():.1%}" for logits in (ours, theirs)]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ["folder", "text", "rival"]:
        parser.add_argument(name, type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--kv", nargs="+", default=["f16"], help="cache formats")
    parser.add_argument("--tokens", type=int, default=1024, help="how many; every position is scored")
    parser.add_argument("--keep", type=Path, help="keep logits here, and reuse those of the same name")
    arguments = parser.parse_args()
    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
    tokens = tokenizer.encode(arguments.text.read_text()).ids[: arguments.tokens]

    print("| File | Cache | Taruca | Rival | Ratio | Taruca's top token | Rival's |\n" + "|---" * 7 + "|")
    ratios = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.keep or Path(temporary)
        exact = logits_of(TARUCA, arguments.folder, tokens, "f32", folder)
        for model in arguments.models:
            for cache in arguments.kv:
                ours, theirs = (logits_of(p, model, tokens, cache, folder) for p in (TARUCA, arguments.rival))
                ratios.append(print_row(f"{model.name} | {cache}", ours, theirs, exact))
    return int(not all(ratio <= MOST_RATIO for ratio in ratios))


if __name__ == "__main__":
    sys.exit(main())
