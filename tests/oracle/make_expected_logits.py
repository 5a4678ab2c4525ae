"""Writes tests/data/logits: what transformers computes for each model of tests/cli/random_models.py."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

TESTS = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(TESTS / "cli"))

from random_models import CONFIGS, KEPT, TOKENS, write_folder  # noqa: E402


def transformers_logits(folder, tokens):
    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(loading.values()), loading  # no tensor is missing, misshapen or left over
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


if __name__ == "__main__":
    for name, config in CONFIGS.items():
        with tempfile.TemporaryDirectory() as folder:
            logits = transformers_logits(write_folder(Path(folder), config), TOKENS)
        np.save(TESTS / "data" / "logits" / f"{name}.npy", logits[KEPT])
