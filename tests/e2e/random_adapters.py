"""Seeded PEFT folders and control vectors for the random models, and what merging an adapter gives."""

import json
import re

import gguf
import numpy as np
from random_models import finish_gguf, random_tensor, write_safetensors

RANK = 4
ALPHA = 3.0
INPUTS_FIRST = ("gpt2",)  # families that store a layer's matrix the other way round
EXPERT_INPUTS_FIRST = ("gpt_oss", "llama4")
TABLES = re.compile(r"embed_tokens|wte|wpe|embeddings?\.weight")
NOT_LINEAR = re.compile(r"conv|norm|_bias|vision|visual|audio|projector|mtp|A_log|_blocks|_scales")
NOT_ADAPTED = re.compile(
    r"ngram_embedding|tid2eid|_fn$|ape$|compress_gate|wo_a"
)  # tables and bare parameters


def random_lora(config, weights, pattern=""):
    """Returns the adapter's settings and tensors, and the weights with the adapter merged in."""
    settings = {"peft_type": "LORA", "r": RANK, "lora_alpha": ALPHA, "target_parameters": []}
    tensors, merged = {}, dict(weights)
    tied = not any("lm_head" in name for name in weights)
    for name, weight in weights.items():
        is_table = bool(TABLES.search(name))
        if weight.ndim < 2 or NOT_LINEAR.search(name) or not re.search(pattern, name) or (is_table and tied):
            continue
        if NOT_ADAPTED.search(name):
            continue
        if re.search(rf"layers\.{config.get('num_hidden_layers')}\.", name):
            continue  # an MTP head, which PEFT never sees
        module, _, parameter = name.rpartition(".")
        families = INPUTS_FIRST if weight.ndim == 2 else EXPERT_INPUTS_FIRST
        turned = is_table or (config["model_type"].startswith(families) and "lm_head" not in name)
        *_, outputs, inputs = (weight.swapaxes(-1, -2) if turned else weight).shape
        count = len(weight) if weight.ndim == 3 else 1
        down = random_tensor(name + "A", (count * RANK, inputs))
        up = random_tensor(name + "B", (outputs, RANK * count)) / 2
        update = np.einsum(
            "ore,eri->eoi", up.reshape(outputs, RANK, count), down.reshape(count, RANK, inputs)
        )
        update = (update.swapaxes(1, 2) if turned else update).reshape(weight.shape)
        merged[name] = weight + np.float32(ALPHA / RANK) * update
        if weight.ndim == 3:
            settings["target_parameters"].append(name)
        if parameter != "weight":
            module += ".base_layer" * (parameter != "down_proj" and bool(re.search(pattern, "down_proj")))
        a, b = ("lora_embedding_A", "lora_embedding_B") if is_table else ("lora_A.weight", "lora_B.weight")
        tensors |= {f"base_model.model.{module}.{a}": down, f"base_model.model.{module}.{b}": up}
    return settings, tensors, merged


def write_peft(folder, settings, tensors):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps(settings))
    write_safetensors(folder / "adapter_model.safetensors", tensors, None)
    return folder


def write_gguf(path, architecture, settings, tensors):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in settings.items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, array in tensors.items():
        writer.add_tensor(name, array)
    finish_gguf(writer)
    return path


def write_control_vector(path, directions):
    tensors = {f"direction.{layer}": direction for layer, direction in directions.items()}
    return write_gguf(path, "controlvector", {"controlvector.layer_count": len(directions)}, tensors)
