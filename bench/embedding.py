#!/usr/bin/env python3
"""Time the embedding of sentences of mixed length, against sentence-transformers with the same threads.

Both times include tokenizing and leave out loading. The programs take turns, and their medians are compared.
It fails if the vectors differ. Needs sentence-transformers. Run nothing else meanwhile.

    embedding.py sentence-transformers/all-MiniLM-L6-v2 --threads 2
"""

import argparse
import json
import random
import re
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from programs import TARUCA, output_of
from prompts import PASSAGE
from sentence_transformers import SentenceTransformer

LEAST_COSINE = {"f32": 0.9999, "q8_0": 0.99}


def sentences(count: int) -> list[str]:
    """Log-normal lengths, as in prose: most have 6 to 40 words, and a few up to 150."""
    generator = random.Random(0)
    lengths = (min(150, 1 + int(generator.lognormvariate(2.7, 0.7))) for _ in range(count))
    return [" ".join(generator.choices(PASSAGE.split(), k=length)) for length in lengths]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="a folder or a hub name")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--sentences", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--taruca", type=Path, default=TARUCA)
    options = parser.parse_args()

    texts = sentences(options.sentences)
    torch.set_num_threads(options.threads)
    rival = SentenceTransformer(options.model, device="cpu").float()
    rival.encode(texts[:64])
    seconds: dict[str, list[float]] = {name: [] for name in ["sentence-transformers", *LEAST_COSINE]}
    cosines = {}
    for _ in range(options.rounds):
        start = time.perf_counter()
        wanted = rival.encode(texts, normalize_embeddings=True)
        seconds["sentence-transformers"].append(time.perf_counter() - start)
        for name, least in LEAST_COSINE.items():
            flags = ["-t", options.threads, "--quant", name, "--normalize"]
            result = output_of(options.taruca, "embed", options.model, *flags, stdin="\n".join(texts))
            tokens, taken = re.findall(r"of (\d+) tokens in (\S+) s", result.stderr)[0]
            seconds[name].append(float(taken))
            cosines[name] = (
                (np.array([json.loads(line) for line in result.stdout.splitlines()]) * wanted).sum(1).min()
            )
            if cosines[name] < least:
                raise SystemExit(f"in {name}, a vector has a cosine of only {cosines[name]} with the rival's")

    print(f"{len(texts)} sentences, {tokens} tokens, {options.threads} threads")
    for name, times in seconds.items():
        speed = statistics.median(seconds["sentence-transformers"]) / statistics.median(times)
        print(
            f"{name:22} {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})  {speed:.2f}x"
            f"  least cosine {cosines.get(name, 1):.7f}"
        )


if __name__ == "__main__":
    main()
