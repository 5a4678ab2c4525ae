"""Small Hugging Face folders with seeded random weights, written with numpy alone.

Those of the Llama kind need only a config. The modules of families/ describe the others as a Variant.
tests/oracle/make_expected_logits.py runs them all through transformers; rerun it after a change.
"""

import json
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

DATA = Path(__file__).resolve().parents[1] / "data"
VOCABULARY = 41
TOKENS = np.random.RandomState(0).randint(VOCABULARY, size=101).tolist()
KEPT = slice(0, None, 4)  # the positions whose expected logits are stored

# For Variant.image_parts: a grid of 3 by 4 ready-made rows takes the place of these tokens.
IMAGE = slice(20, 32)
IMAGE_POSITIONS = np.array(
    [(index,) * 3 for index in range(20)]
    + [(20, 20 + row, 20 + column) for row in range(3) for column in range(4)]
    + [(index - 8,) * 3 for index in range(32, len(TOKENS))]
)

BASE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rms_norm_eps": 0.01,  # large enough to show in the logits
    "hidden_act": "silu",
}
LLAMA = BASE | {"model_type": "llama", "head_dim": 32, "rope_theta": 500.0}
QWEN2 = BASE | {"model_type": "qwen2", "sliding_window": 8, "use_sliding_window": False}
QWEN3 = BASE | {"model_type": "qwen3", "head_dim": 32}
QWEN3_MOE = QWEN3 | {"model_type": "qwen3_moe", "moe_intermediate_size": 32, "num_experts_per_tok": 3}
LLAMA3 = {"rope_type": "llama3", "factor": 6.0, "low_freq_factor": 1.5, "high_freq_factor": 5.0}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
YARN_TUNED = YARN | {"beta_fast": 8, "beta_slow": 2, "truncate": False, "rope_theta": 300.0}

CONFIGS = {
    "llama": LLAMA,
    "llama-tied": LLAMA | {"tie_word_embeddings": True},
    "llama-biases": LLAMA | {"attention_bias": True, "mlp_bias": True},
    "llama-bf16": LLAMA | {"torch_dtype": "bfloat16"},
    "llama-f16": LLAMA | {"torch_dtype": "float16"},
    "llama-odd-sizes": BASE
    | {"model_type": "llama", "hidden_size": 30, "intermediate_size": 53}
    | {"num_attention_heads": 3, "num_key_value_heads": None},
    "llama-linear": LLAMA | {"rope_scaling": {"type": "linear", "factor": 2.5}},
    "llama3": LLAMA | {"rope_scaling": LLAMA3 | {"original_max_position_embeddings": 64}},
    "llama-yarn-mscale": LLAMA | {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}},
    "mistral": LLAMA | {"model_type": "mistral", "sliding_window": 19},
    "ministral": LLAMA
    | {"model_type": "ministral", "sliding_window": 37}
    | {"layer_types": ["sliding_attention", "full_attention"]},
    "mixtral": BASE | {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen2": QWEN2,
    "qwen2-window": QWEN2 | {"use_sliding_window": True, "max_window_layers": 1},
    "qwen2-yarn": QWEN2 | {"rope_scaling": YARN},
    "qwen3": QWEN3 | {"rope_parameters": {"rope_type": "default", "rope_theta": 1000.0}},
    "qwen3-yarn-tuned": QWEN3 | {"rope_parameters": YARN_TUNED},
    "qwen3-yarn-magnitude": QWEN3 | {"rope_parameters": YARN | {"attention_factor": 0.8}},
    "qwen3moe": QWEN3_MOE | {"num_experts": 7, "norm_topk_prob": True},
    "qwen3moe-dense-layer": QWEN3_MOE | {"num_local_experts": 5, "mlp_only_layers": [0]},
    "olmoe": BASE
    | {"model_type": "olmoe", "num_key_value_heads": 4, "clip_qkv": None}
    | {"num_experts": 6, "num_experts_per_tok": 2, "rms_norm_eps": 1e-5},  # as llama.cpp's converter assumes
}


def feed_forward_shapes(config, layer):
    width, mixtral = config["hidden_size"], config["model_type"] == "mixtral"

    def gated(prefix, hidden):
        gate, up, down = ("w1", "w3", "w2") if mixtral else ("gate_proj", "up_proj", "down_proj")
        return {prefix + gate: (hidden, width), prefix + up: (hidden, width), prefix + down: (width, hidden)}

    experts = config.get("num_experts") or config.get("num_local_experts")
    if not experts or layer in config.get("mlp_only_layers", []):
        return gated("mlp.", config["intermediate_size"])
    block = "block_sparse_moe" if mixtral else "mlp"
    shapes = {f"{block}.gate": (experts, width)}
    for expert in range(experts):
        hidden = config.get("moe_intermediate_size", config["intermediate_size"])
        shapes |= gated(f"{block}.experts.{expert}.", hidden)
    return shapes


def layer_shapes(config, layer):
    kind, width, heads = config["model_type"], config["hidden_size"], config["num_attention_heads"]
    head = config.get("head_dim", width // heads)
    queries, keys = heads * head, (config["num_key_value_heads"] or heads) * head
    qkv = {f"self_attn.{x}_proj": (size, width) for x, size in {"q": queries, "k": keys, "v": keys}.items()}
    attention = qkv | {"self_attn.o_proj": (width, queries)}
    feed_forward = feed_forward_shapes(config, layer)
    norms = {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    if kind.startswith("qwen3"):
        norms |= {"self_attn.q_norm": (head,), "self_attn.k_norm": (head,)}
    if kind == "olmoe":
        norms |= {"self_attn.q_norm": (queries,), "self_attn.k_norm": (keys,)}
    biased = qkv if kind == "qwen2" else attention if config.get("attention_bias") else {}
    biased = biased | (feed_forward if config.get("mlp_bias") else {})
    weights = {f"{name}.weight": shape for name, shape in (attention | feed_forward | norms).items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in biased.items()}


def random_tensor(name, shape):
    # Unlike numpy's newer generators, RandomState gives the same numbers in every version.
    noise = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    if len(shape) <= 1:
        return np.asarray(0.3 * noise + name.endswith(".weight"), np.float32)
    return (noise / np.sqrt(4 if "embed" in name else shape[-1])).astype(np.float32)


def llama_shapes(config):
    table = (config["vocab_size"], config["hidden_size"])
    shapes = {"model.embed_tokens.weight": table, "model.norm.weight": table[1:]}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = table
    for layer in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{layer}.{name}": s for name, s in layer_shapes(config, layer).items()}
    return shapes


def random_weights(config):
    return {name: random_tensor(name, shape) for name, shape in llama_shapes(config).items()}


def encode(array, dtype):
    if array.dtype in (np.int32, np.int64):
        return f"I{8 * array.itemsize}", array.tobytes()
    if array.dtype == np.uint8:
        return "U8", array.tobytes()
    if dtype == "bfloat16":
        return "BF16", (array.view(np.uint32) >> 16).astype(np.uint16).tobytes()
    return ("F16", array.astype(np.float16).tobytes()) if dtype == "float16" else ("F32", array.tobytes())


def finish_gguf(writer):
    """Writes all that a gguf.GGUFWriter has been given."""
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_safetensors(path, weights, dtype):
    header, data = {"__metadata__": {"format": "pt"}}, bytearray()
    for name, array in weights.items():
        kind, raw = encode(array, dtype)
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": offsets}
        data += raw
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def write_folder(folder, config, weights=None, shards=1):
    """Returns the folder."""
    weights = random_weights(config) if weights is None else weights
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    files = [f"model-{shard + 1:05}-of-{shards:05}.safetensors" for shard in range(shards)]
    places = {name: files[index % shards] for index, name in enumerate(weights)}
    for file in files:
        held = {name: array for name, array in weights.items() if places[name] == file}
        write_safetensors(
            folder / (file if shards > 1 else "model.safetensors"), held, config.get("torch_dtype")
        )
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


@dataclass
class Variant:
    config: dict
    # From the config to each tensor's shape. By default, what transformers saves, as recorded in data/shapes.
    shapes: Callable | None = None
    adjust: Callable | None = None  # changes the dictionary of random weights in place
    converter: dict | None = None  # attributes to override in llama.cpp's converter
    context: int | None = None  # for -c
    quantized: bool = False  # the CPU then rounds inputs to 8 bits, so only the reference back end is exact
    image_parts: int = 0  # also try it with an image, whose rows are this many times as wide as the model
    same_logits_as: str = ""  # another variant, which is this model in a form that transformers can load
    only_in_llama_cpp: bool = False  # transformers lacks the model, so the expected logits are llama.cpp's
    brief: bool = False  # it is tested only against transformers, from its folder and as converted
    no_peft: bool = False  # PEFT names its weights otherwise than its folders do
    # Why a comparison in oracle/test_gguf_models.py does not apply.
    not_convertible: str = ""  # llama.cpp's converter refuses the folder
    lost_in_conversion: str = ""  # its file describes another model than the folder does
    llama_cpp_differs: str = ""  # llama.cpp computes something else from that file
    llama_cpp_rounds_to: int = 0  # bits: 11 in its table for GELU, 8 for the inputs of a quantized matrix
    raw_config: bool = False  # the converter needs keys that transformers' config class would drop
    name: str = ""  # families/__init__.py fills it in

    @property
    def flags(self):
        return ["-c", self.context] if self.context else []

    @property
    def widened(self):
        """Flags for plain float32 on the CPU, where 16-bit weights would meet rounded inputs."""
        return ["--quant", "f32"] if self.config.get("torch_dtype") in ("bfloat16", "float16") else []

    @property
    def exact_devices(self):
        return ["reference"] if self.quantized else ["reference", "cpu"]

    def weights(self):
        shapes = self.shapes(self.config) if self.shapes else read_shapes(self.name)
        weights = {name: random_tensor(name, shape) for name, shape in shapes.items()}
        if self.adjust:
            self.adjust(weights)
        return weights

    def write(self, folder, change=None):
        return write_folder(folder, self.config | (change or {}), self.weights())

    def image(self):
        width = self.config.get("text_config", self.config)["hidden_size"]
        return 4 * random_tensor("image", (IMAGE.stop - IMAGE.start, self.image_parts * width))

    def expected_logits(self, suffix=""):
        return np.load(DATA / "logits" / f"{self.same_logits_as or self.name}{suffix}.npy")


def add_mtp_head(weights, width, index, own_names):
    """Block `index` is like the one before, with the norms and the projection that join it to the trunk."""
    before, prefix = f"model.layers.{index - 1}.", f"model.layers.{index}."
    shapes = {name.replace(before, prefix): weights[name].shape for name in weights if before in name}
    shapes |= {f"{prefix}{name}.weight": (width,) for name in ["enorm", "hnorm", *own_names]}
    shapes[prefix + "eh_proj.weight"] = (width, 2 * width)
    weights |= {name: random_tensor(name, shape) for name, shape in shapes.items()}


def read_shapes(name):
    """A line is a name and its sizes. "{0,2}" in a name stands for each of those numbers."""
    shapes = {}
    for line in (DATA / "shapes" / f"{name}.txt").read_text().splitlines():
        pattern, *sizes = line.split()
        numbers = re.search(r"{(.*)}", pattern)
        for number in numbers[1].split(",") if numbers else [""]:
            shapes[re.sub(r"{.*}", number, pattern)] = tuple(map(int, sizes))
    return shapes


def relative_error(logits, expected):
    """The largest difference, in standard deviations of the expected logits."""
    assert logits.shape == expected.shape
    return np.abs(logits - expected).max() / expected.std()
