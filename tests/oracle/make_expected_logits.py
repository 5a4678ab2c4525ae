"""Writes tests/data/logits and tests/data/shapes for the models of tests/e2e/families.

    python make_expected_logits.py [PATTERN...]     # names of variants, such as 'gemma*'; by default all

The models that transformers lacks need llama.cpp: see llama_cpp.py.
"""

import copy
import fnmatch
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors
import torch
import transformers

TESTS = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(TESTS / "e2e"))

from families import ALL_VARIANTS as VARIANTS  # noqa: E402
from random_models import DATA, IMAGE, IMAGE_POSITIONS, KEPT, TOKENS  # noqa: E402


def model_class(config):
    if hasattr(config, "text_config"):
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def load(folder):
    model, loading = model_class(transformers.AutoConfig.from_pretrained(folder)).from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    head = f"layers.{model.config.get_text_config().num_hidden_layers}."  # an MTP head goes unused
    loading["unexpected_keys"] = [name for name in loading["unexpected_keys"] if head not in name]
    assert not any(loading.values()), loading  # no tensor is missing, misshapen or left over
    return model.float()


def transformers_logits(folder, tokens):
    with torch.no_grad():
        return load(folder)(input_ids=torch.tensor([tokens])).logits[0].numpy()


@torch.no_grad()
def logits_with_image(variant, folder):
    model = load(folder)
    rows = model.get_input_embeddings()(torch.tensor([TOKENS]))
    rows[0, IMAGE], *deeper = torch.tensor(variant.image()).chunk(variant.image_parts, dim=1)
    decoder, positions = model.model.language_model, torch.tensor(IMAGE_POSITIONS).T
    inputs = {"inputs_embeds": rows, "attention_mask": torch.ones(1, len(TOKENS))}
    inputs["position_ids"] = (
        positions[:, None] if hasattr(decoder.rotary_emb, "mrope_section") else positions[:1]
    )
    if deeper:
        is_image = torch.zeros(1, len(TOKENS), dtype=torch.bool)
        is_image[0, IMAGE] = True
        inputs |= {"visual_pos_masks": is_image, "deepstack_visual_embeds": deeper}
    return model.lm_head(decoder(**inputs).last_hidden_state)[0].numpy()


def record_shapes(variant, folder):
    """Of the tensors that transformers saves, in the form that random_models.read_shapes reads."""
    settings = {key: value for key, value in variant.config.items() if key != "quantization_config"}
    config = transformers.AutoConfig.for_model(**copy.deepcopy(settings))
    model_class(config).from_config(config).save_pretrained(folder)
    with safetensors.safe_open(folder / "model.safetensors", "pt") as file:
        write_shapes(variant.name, {name: file.get_slice(name).get_shape() for name in file.keys()})  # noqa: SIM118


def write_shapes(stem, shapes):
    numbers = {}
    for name in sorted(shapes):
        found = re.fullmatch(r"(.*\.)(\d+)(\..*)", name)
        pattern = f"{found[1]}{{}}{found[3]}" if found else name
        numbers.setdefault(f"{pattern} {' '.join(map(str, shapes[name]))}", []).append(
            found[2] if found else ""
        )
    lines = [line.replace("{}", "{" + ",".join(found) + "}") + "\n" for line, found in numbers.items()]
    (DATA / "shapes" / f"{stem}.txt").write_text("".join(lines))


def expected_logits(variant, folder):
    if variant.only_in_llama_cpp:
        import llama_cpp

        return llama_cpp.logits_for_variant(variant, llama_cpp.convert(variant, folder)[1], folder)
    if not variant.shapes:
        record_shapes(variant, folder / "saved")
    return transformers_logits(variant.write(folder / "model"), TOKENS)


def main(patterns):
    for name, variant in VARIANTS.items():
        if not variant.same_logits_as and any(fnmatch.fnmatch(name, pattern) for pattern in patterns):
            with tempfile.TemporaryDirectory() as folder:
                np.save(DATA / "logits" / f"{name}.npy", expected_logits(variant, Path(folder))[KEPT])
                if variant.image_parts:
                    logits = logits_with_image(variant, Path(folder) / "model")
                    np.save(DATA / "logits" / f"{name}-image.npy", logits[KEPT])


if __name__ == "__main__":
    main(sys.argv[1:] or ["*"])
