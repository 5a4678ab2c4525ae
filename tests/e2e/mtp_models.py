"""Random models with an MTP head, under the names that each family publishes.

tests/oracle/make_expected_drafts.py works out their drafts; rerun it after a change.
"""

import re
from dataclasses import dataclass, field

import numpy as np
from families import ALL_VARIANTS
from random_models import DATA, VOCABULARY, random_tensor, write_folder

DRAFTS = 4
ROUND = 3  # the stored tokens follow two drafts, and then part from them

QWEN = {
    "join": "mtp.fc",
    "token_norm": "mtp.pre_fc_norm_embedding",
    "state_norm": "mtp.pre_fc_norm_hidden",
    "norm": "mtp.norm",
}
NUMBERED = {
    "join": "{}eh_proj",
    "token_norm": "{}enorm",
    "state_norm": "{}hnorm",
    "norm": "{}shared_head.norm",
}
OWN_TABLES = NUMBERED | {"embedding": "{}embed_tokens", "output": "{}shared_head.head"}
STEP = NUMBERED | {"norm": "{}transformer.shared_head.norm", "output": "{}transformer.shared_head.output"}
FINAL = NUMBERED | {"norm": "{}final_layernorm"}
ERNIE = {
    "join": "model.mtp_linear_proj.0",
    "token_norm": "model.mtp_emb_norm.0",
    "state_norm": "model.mtp_hidden_norm.0",
    "norm": "model.norm",
}
NEMOTRON = NUMBERED | {"norm": "mtp.layers.1.final_layernorm"}


@dataclass
class Head:
    variant: str
    like: list  # for each block, the model's layer that is of the same kind
    names: dict  # of each block's further tensors; {} stands for its prefix
    norm_offset: float = 0.0  # added to a norm's stored weights
    state_is_normed: bool = True
    depth: int = 1  # how many layers make up a block
    one_stream: bool = False  # though the model's layers have several
    by_layer: list = field(default_factory=list)  # the config's lists that go on for the head
    place: str = ""  # the prefix of each block, if it is not numbered as a layer; {} stands for its number
    renamed: tuple = ("", "")  # a part of a layer's names, and a block's
    settings: dict = field(default_factory=dict)  # more of the config
    converts: bool = True

    @property
    def model(self):
        return ALL_VARIANTS[self.variant]

    @property
    def text_config(self):
        return self.model.config.get("text_config", self.model.config)

    def layer_prefix(self, index):
        found = (
            re.fullmatch(r"(.*layers\.)0\.(\w+_layer)?norm\.weight", name) for name in self.model.weights()
        )
        return f"{next(filter(None, found))[1]}{index}."

    def prefix(self, block, part=0):
        if self.place:
            return self.place.format(block)
        numbered = self.layer_prefix(self.text_config["num_hidden_layers"] + block)
        return f"mtp.layers.{part}." if self.names in (QWEN, NEMOTRON) else numbered

    def own_names(self, block):
        """From the names in the layers that the block is like, to its own."""
        names, held = {}, self.model.weights()
        for part in range(self.depth):
            old, new = self.layer_prefix(self.like[block] + part), self.prefix(block, part)
            names |= {name: name.replace(old, new) for name in held if old in name and ".hc_" not in name}
        return {name: own.replace(*self.renamed) for name, own in names.items()}

    def name(self, block, role):
        return self.names[role].format(self.prefix(block)) + ".weight"

    def weights(self):
        weights, width = self.model.weights(), self.text_config["hidden_size"]
        matrices = {
            "join": (width, 2 * width),
            "embedding": (VOCABULARY, width),
            "output": (VOCABULARY, width),
        }
        shapes = {}
        for block in range(len(self.like)):
            shapes |= {own: weights[name].shape for name, own in self.own_names(block).items()}
            shapes |= {self.name(block, role): matrices.get(role, (width,)) for role in self.names}
        for name, shape in shapes.items():
            weights[name] = random_tensor(name, shape) - (self.norm_offset if "norm" in name else 0)
        return weights

    def config(self):
        text = self.text_config | self.settings
        if self.names is not QWEN:
            text = text | {"num_nextn_predict_layers": len(self.like)}
        text = text | {key: text[key] + [text[key][layer] for layer in self.like] for key in self.by_layer}
        return self.model.config | ({"text_config": text} if "text_config" in self.model.config else text)

    def write(self, folder):
        return write_folder(folder, self.config(), self.weights())

    def expected(self):
        """The tokens, and the logits [rounds, DRAFTS, vocabulary] after each ROUND of them."""
        stored = np.load(DATA / "mtp" / f"{self.variant}.npz")
        return stored["tokens"].tolist(), stored["logits"]


@dataclass
class StreamsHead(Head):
    """One block that takes several residual streams. It joins each with the token, by two matrices."""

    own_prefix: str = ""
    reader: tuple = ()  # how the names of the last mixer and norm start: pairs of the model's and the block's
    state_norm_streams: int = 1

    def own_names(self, block):
        held = self.model.weights()
        layer = next(found[0] for name in held if (found := re.match(rf".*layers\.{self.like[0]}\.", name)))
        starts = [(layer, self.own_prefix), *self.reader]
        return {name: name.replace(*pair) for name in held for pair in starts if name.startswith(pair[0])}

    def name(self, block, role):
        return self.names[role] + ".weight"

    def weights(self):
        weights, width = self.model.weights(), self.text_config["hidden_size"]
        for name, own in self.own_names(0).items():
            weights[own] = np.roll(weights[name], 1)
        for role, shape in {
            "token_join": (width, width),
            "state_join": (width, width),
            "token_norm": (width,),
            "state_norm": (self.state_norm_streams * width,),
        }.items():
            offset = self.norm_offset if "norm" in role else 0
            weights[self.name(0, role)] = random_tensor(role + ".weight", shape) - offset
        return weights


FLASH_HEAD = StreamsHead(
    "qwen4exp",
    [2],
    QWEN | {"token_join": "mtp.fc_embedding", "state_join": "mtp.fc_hidden"},
    norm_offset=1.0,
    own_prefix="mtp.layers.0.",
    reader=[("model.language_model.hyper_connection_mixer.", "mtp.hyper_connection_mixer.")],
    state_norm_streams=4,
)
V4_HEAD = StreamsHead(
    "deepseek-v4-saved",
    [2],
    {"token_join": "mtp.0.e_proj", "state_join": "mtp.0.h_proj"}
    | {"token_norm": "mtp.0.enorm", "state_norm": "mtp.0.hnorm"},
    own_prefix="mtp.0.",
    reader=[("model.hc_head.hc_", "mtp.0.hc_head_"), ("model.norm.", "mtp.0.norm.")],
)
EXAONE_WINDOWS = {"mtp_layer_types": ["full_attention", "sliding_attention"]}
STEP_LISTS = ["layer_types", "rope_theta", "partial_rotary_factors", "swiglu_limits", "swiglu_limits_shared"]
HEADS = {
    head.variant: head
    for head in [
        Head("glm4moe", [1], OWN_TABLES),
        Head("glm-flash", [1], NUMBERED),
        Head("deepseek-v3", [1], OWN_TABLES),
        Head("deepseek-v32", [1], OWN_TABLES),
        Head("glm-dsa", [2], NUMBERED),
        Head("glm5-next", [2], NUMBERED, one_stream=True),
        Head("mellum", [0], QWEN),
        Head("ernie-moe", [0], ERNIE, place="model.mtp_block.{}.", converts=False),
        Head("exaone-moe", [0], QWEN),
        Head("exaone4-windows", [3, 0], QWEN, place="mtp.layers.{}.", settings=EXAONE_WINDOWS),
        Head("hy-v3", [1], FINAL),
        Head("ling3", [1], FINAL),
        Head(
            "mimo2",
            [1, 1],
            FINAL,
            state_is_normed=False,
            place="model.mtp.layers.{}.",
            renamed=("post_attention", "pre_mlp"),
        ),
        FLASH_HEAD,
        V4_HEAD,
        Head("nemotron-h-moe", [1], NEMOTRON, depth=2),
        Head("qwen3next", [3], QWEN, norm_offset=1.0),
        Head("qwen35", [3], QWEN, norm_offset=1.0),
        Head("qwen35moe", [3], QWEN, norm_offset=1.0),
        Head("step35", [1, 0, 2], STEP, norm_offset=1.0, state_is_normed=False, by_layer=STEP_LISTS),
    ]
}
