"""Random heads of the kinds that are published apart from their models, and a run that shows their logits.

tests/oracle/make_expected_heads.py holds that run to each kind's own code; rerun it after a change.
"""

import json
import shutil
from dataclasses import dataclass

import numpy as np
from families import VARIANTS
from families.gemma import FAR, GEMMA4, KEYS_AS_VALUES, NEAR, centre_scales
from random_models import (
    BASE,
    DATA,
    LLAMA,
    QWEN3,
    VOCABULARY,
    Variant,
    layer_shapes,
    llama_shapes,
    random_tensor,
    write_folder,
)

DEEP = Variant(LLAMA | {"num_hidden_layers": 8}, shapes=llama_shapes)
WIDTH = DEEP.config["hidden_size"]  # of every model here
DRAFT_TOKENS = np.array([1, 2, 5, 6, 7, 9, 12, 13, 20, 21, 22, 30, 37, 40])

PROMPT = "!#%$)+-/1357" * 3 + "ABC"  # a token is a byte, less 33
# With few tokens in play and the same random numbers, any drafter is often right.
SAMPLING = ["--temp", 5, "--seed", 1, *(word for token in "567" for word in ("--logit-bias", f"{token}+200"))]


def layers(config, prefix="layers.{}."):
    count = config["num_hidden_layers"]
    kind = config | {"model_type": "llama" if config["model_type"] == "llama" else "qwen3"}
    return {
        prefix.format(at) + name: shape
        for at in range(count)
        for name, shape in layer_shapes(kind, at).items()
    }


def eagle_shapes(config):
    layer = config.get("transformer_layer_config", config)
    width, prefix = layer["hidden_size"], "midlayer." if layer is config else "layers.0."
    shapes = layers(layer, prefix)
    for name in (f"{prefix}self_attn.{part}_proj.weight" for part in "qkv"):
        shapes[name] = (shapes[name][0], 2 * width)
    shapes |= {
        f"{prefix}hidden_norm.weight": (width,),
        "norm.weight": (width,),
        "fc.weight": (width, 3 * WIDTH),
    }
    shapes["lm_head.weight"] = (config["draft_vocab_size"], width)
    if layer is not config:
        shapes |= {"embed_tokens.weight": (VOCABULARY, width), "input_norm.weight": (3 * WIDTH,)}
    return shapes


def dflash_shapes(config):
    own = config.get("dflash_config", config)
    fc, norm = ("encoder.fc", "encoder.output_norm_enc") if own is config else ("fc", "hidden_norm")
    shapes = layers(config) | {"norm.weight": (WIDTH,), f"{norm}.weight": (WIDTH,)}
    shapes[f"{fc}.weight"] = (WIDTH, len(own["target_layer_ids"]) * WIDTH)
    if "selector_rank" not in own:
        return shapes
    taps, rank = own["conv_kernel_size"], own["selector_rank"]
    for at in range(config["num_hidden_layers"]):
        for name in (f"layers.{at}.attention_conv", f"layers.{at}.mlp_conv"):
            shapes[f"{name}.base_kernel"] = (2, taps, WIDTH)
            shapes[f"{name}.kernel_projection.weight"] = (2 * taps * WIDTH // own["conv_group_size"], WIDTH)
    shapes |= {
        f"candidate_selector.{side}_codebook": (VOCABULARY, rank) for side in ("predecessor", "successor")
    }
    return shapes | {"candidate_selector.hidden_projection.weight": (rank, WIDTH)}


def assistant_shapes(config):
    text = config["text_config"]
    width, heads = text["hidden_size"], text["num_attention_heads"]
    shapes = {"model.embed_tokens.weight": (VOCABULARY, width), "model.norm.weight": (width,)}
    shapes |= {"pre_projection.weight": (width, 2 * WIDTH), "post_projection.weight": (WIDTH, width)}
    for at, kind in enumerate(text["layer_types"]):
        size, hidden = text["head_dim" if kind == NEAR else "global_head_dim"], text["intermediate_size"]
        own = {"self_attn.q_proj": (heads * size, width), "self_attn.o_proj": (width, heads * size)}
        own |= {"self_attn.q_norm": (size,), "mlp.down_proj": (width, hidden)}
        own |= {f"mlp.{name}_proj": (hidden, width) for name in ("gate", "up")}
        own |= {
            f"{name}_layernorm": (width,)
            for name in ("input", "post_attention", "pre_feedforward", "post_feedforward")
        }
        shapes |= {f"model.layers.{at}.{name}.weight": shape for name, shape in own.items()}
        shapes[f"model.layers.{at}.layer_scalar"] = (1,)
    return shapes


@dataclass
class Head:
    model: Variant
    config: dict
    shapes: callable

    def weights(self):
        weights = {
            name: random_tensor("head." + name, shape) for name, shape in self.shapes(self.config).items()
        }
        if self.shapes is assistant_shapes:
            centre_scales(weights)
        if self.config.get("draft_vocab_size", VOCABULARY) != VOCABULARY:
            weights["d2t"] = DRAFT_TOKENS.astype(np.int64) - np.arange(len(DRAFT_TOKENS))
        return weights

    def write(self, folder, change=None):
        """Returns the model's folder and the head's."""
        model = self.model.write(folder / "model")
        shutil.copy(DATA / "mtp" / "counting" / "tokenizer.json", model)
        return model, write_folder(folder / "head", self.config | (change or {}), self.weights())


EAGLE_LAYER = BASE | {"model_type": "llama", "num_hidden_layers": 1, "rope_theta": 700.0}
EAGLE = EAGLE_LAYER | {"architectures": ["LlamaForCausalLMEagle3"], "draft_vocab_size": len(DRAFT_TOKENS)}
SPECULATORS = {"architectures": ["Eagle3Speculator"], "speculators_model_type": "eagle3"}
SPECULATORS |= {"transformer_layer_config": EAGLE_LAYER | {"hidden_size": 32}, "target_hidden_size": WIDTH}
SPECULATORS |= {"draft_vocab_size": VOCABULARY, "eagle_aux_hidden_state_layer_ids": [4, 1, 3]}
SPECULATORS |= {"norm_before_residual": True, "norm_before_fc": True}

DFLASH = QWEN3 | {"architectures": ["DFlashDraftModel"], "block_size": 6, "num_target_layers": 8}
DFLASH |= {"rope_theta": 700.0, "dflash_config": {"mask_token_id": 39, "target_layer_ids": [1, 3, 5]}}
SECOND = {"mask_token_id": 39, "target_layer_ids": [0, 2], "conv_kernel_size": 2, "conv_group_size": 16}
SECOND |= {"selector_rank": 8, "selector_top_k": 20, "input_embedding_scale": 2.0, "output_multiplier": 0.7}
DFLASH2 = DFLASH | {
    "architectures": ["DFlash2DraftModel"],
    "num_target_layers": 4,
    "layer_types": [NEAR, FAR],
}
DFLASH2 |= {"use_sliding_window": True, "sliding_window": 19}
DFLASH2 |= {"dflash_config": SECOND | {"final_logit_softcapping": 3.0}}
MUSE = QWEN3 | {"model_type": "muse_glimmer_assistant", "architectures": ["MuseGlimmerAssistantModel"]}
MUSE |= {"sliding_window": 19, "block_size": 6, "mask_token_id": 39, "target_layer_ids": [0, 6]}

NARROW = {key: value for key, value in GEMMA4.items() if key != "final_logit_softcapping"} | KEYS_AS_VALUES
NARROW |= {"hidden_size": 32, "num_attention_heads": 2, "vocab_size_per_layer_input": 0}
NARROW |= {"num_hidden_layers": 3, "layer_types": [NEAR, NEAR, FAR], "num_kv_shared_layers": 3}
ASSISTANT = {"model_type": "gemma4_assistant", "architectures": ["Gemma4AssistantForCausalLM"]}
ASSISTANT |= {"backbone_hidden_size": WIDTH, "text_config": NARROW, "tie_word_embeddings": True}
# Its model's last three layers share caches too.
FEWER_HEADS = {"text_config": {key: value for key, value in NARROW.items() if key not in KEYS_AS_VALUES}}

HEADS = {
    "eagle3": Head(DEEP, EAGLE, eagle_shapes),
    "eagle3-speculators": Head(VARIANTS["gemma3"], SPECULATORS, eagle_shapes),
    "dflash": Head(DEEP, DFLASH, dflash_shapes),
    "dflash-muse": Head(DEEP, MUSE, dflash_shapes),
    "dflash2": Head(VARIANTS["qwen35"], DFLASH2, dflash_shapes),
    "assistant": Head(VARIANTS["gemma4"], ASSISTANT, assistant_shapes),
    "assistant-per-layer": Head(VARIANTS["gemma4-per-layer"], ASSISTANT | FEWER_HEADS, assistant_shapes),
}


def drafts_of(taruca, model, log, *flags):
    """The run, what each draft token was drafted after, and its logits, with NaN where there is none."""
    flags = ["--raw", "-p", PROMPT, "-n", 32, "--draft", 3, "--kv", "f32", "-t", 1, *SAMPLING, *flags]
    result = taruca("run", model, *flags, "--draft-log", log)
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    return result, lines, np.array([line.pop("logits") for line in lines], np.float32)


def error_between(logits, expected):
    """In standard deviations."""
    assert np.array_equal(np.isnan(logits), np.isnan(expected))
    return np.nanmax(np.abs(logits - expected)) / np.nanstd(expected)
