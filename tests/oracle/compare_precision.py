"""Prints what 16-bit integers cost over a long text, as mean KL divergences from plain float32.

    compare_precision.py FOLDER TEXT [--tokens 8192]

FOLDER holds a model in bf16. It needs PyTorch and transformers. Exits with 1 if the default cache raises
a q8_0 model's divergence by more than 5%, or if the folder is further from float32 than transformers' own
bf16 run is.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from compare_divergence import MOST_RATIO, TARUCA, divergences, standard_error
from transformers import AutoModelForCausalLM, AutoTokenizer

SCORED = 4  # one position in so many


def our_logits(folder, tokens, *flags):
    with tempfile.TemporaryDirectory() as temporary:
        path = Path(temporary) / "logits.npy"
        command = [
            TARUCA,
            "logits",
            folder,
            "--tokens",
            "-",
            "-o",
            path,
            "-t",
            str(torch.get_num_threads()),
            *flags,
        ]
        subprocess.run(command, input=",".join(map(str, tokens)), text=True, check=True)
        return np.load(path, mmap_mode="r")[::SCORED].copy()


@torch.inference_mode()
def their_logits(folder, tokens):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    scored = torch.arange(0, len(tokens), SCORED)
    return model(torch.tensor([tokens]), logits_to_keep=scored, use_cache=False).logits[0].float().numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--tokens", type=int, default=8192)
    arguments = parser.parse_args()
    folder = arguments.folder
    tokens = AutoTokenizer.from_pretrained(folder).encode(arguments.text.read_text())[: arguments.tokens]
    exact = our_logits(folder, tokens, "--quant", "f32", "--kv", "f32")

    def divergence(name, logits):
        values = divergences(logits, exact)
        print(f"{name}, {len(tokens)} tokens: {values.mean():.4g} ± {standard_error(values):.2g}", flush=True)
        return values.mean()

    quantized = divergence("q8_0", our_logits(folder, tokens, "--quant", "q8_0"))
    float_cache = divergence(
        "q8_0 with --kv f32", our_logits(folder, tokens, "--quant", "q8_0", "--kv", "f32")
    )
    ours = divergence("bf16", our_logits(folder, tokens))
    theirs = divergence("bf16 in transformers", their_logits(folder, tokens))
    return int(not (quantized <= MOST_RATIO * float_cache and ours < theirs))


if __name__ == "__main__":
    sys.exit(main())
