"""Small random models for embeddings and reranking, with the tokenizers of data/tokenizers.

tests/oracle/make_expected_embeddings.py records what sentence-transformers and transformers make of them.
"""

import json
from dataclasses import dataclass, field

import numpy as np
from families import VARIANTS as DECODERS
from random_models import (
    DATA,
    QWEN3,
    VOCABULARY,
    llama_shapes,
    random_tensor,
    write_folder,
    write_safetensors,
)

SIZE, WIDTH, HIDDEN = 460, 64, 96
QUERY = "Hello, is the world fine?"
TEXTS = [
    "Hello world",
    "He's here: 3.14 (so)! Café  end",
    "a",
    "camelCase x1234567 and 中文 aaaaaaa bbb, 2024 ok ok; " * 2,  # longer than a page and than every window
]

TRAINED = ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"]
TRAINED_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TRAINED_QUERY = "How many people live in Berlin?"
TRAINED_TEXTS = [
    "Berlin had 3,520,031 registered inhabitants, in an area of 891.82 square kilometres.",
    "Berlin is well known for its museums.",
    "Größe, naïveté & 北京's “quotes” 🦌",
    "The ferry left the harbour at six, when the fog still lay on the water. " * 25,
]


def linear(name, outputs, inputs, bias=True):
    return {f"{name}.weight": (outputs, inputs)} | ({f"{name}.bias": (outputs,)} if bias else {})


def norm(name, bias=True):
    return {f"{name}.weight": (WIDTH,)} | ({f"{name}.bias": (WIDTH,)} if bias else {})


def bert_shapes(config, prefix=""):
    distilled = config["model_type"] == "distilbert"
    tables = {"word": SIZE, "position": config["max_position_embeddings"]}
    tables |= {} if distilled else {"token_type": config["type_vocab_size"]}
    shapes = {f"embeddings.{kind}_embeddings.weight": (rows, WIDTH) for kind, rows in tables.items()}
    shapes |= norm("embeddings.LayerNorm")
    names = (
        "attention.q_lin attention.k_lin attention.v_lin attention.out_lin ffn.lin1 ffn.lin2 "
        "sa_layer_norm output_layer_norm"
        if distilled
        else "attention.self.query attention.self.key attention.self.value attention.output.dense "
        "intermediate.dense output.dense attention.output.LayerNorm output.LayerNorm"
    )
    for layer in range(2):
        start = f"{'transformer' if distilled else 'encoder'}.layer.{layer}."
        *square, up, down, first_norm, second_norm = (start + name for name in names.split())
        for name in square:
            shapes |= linear(name, WIDTH, WIDTH)
        shapes |= (
            linear(up, HIDDEN, WIDTH) | linear(down, WIDTH, HIDDEN) | norm(first_norm) | norm(second_norm)
        )
    if config["model_type"] == "bert":
        shapes |= linear("pooler.dense", WIDTH, WIDTH)
    return {prefix + name: shape for name, shape in shapes.items()}


def mpnet_shapes(config):
    shapes = {"encoder.relative_attention_bias.weight": (32, config["num_attention_heads"])}
    renamed = {"self.query": "attn.q", "self.key": "attn.k", "self.value": "attn.v"}
    renamed |= {"output.dense": "attn.o", "output.LayerNorm": "LayerNorm"}
    for name, shape in bert_shapes(config | {"model_type": "bert"}).items():
        for old, new in renamed.items():
            name = name.replace(f"attention.{old}", f"attention.{new}")
        shapes |= {} if "token_type" in name else {name: shape}
    return shapes


def nomic_shapes():
    shapes = {"embeddings.word_embeddings.weight": (SIZE, WIDTH)} | norm("emb_ln")
    shapes["embeddings.token_type_embeddings.weight"] = (2, WIDTH)
    own = linear("attn.Wqkv", 3 * WIDTH, WIDTH, False) | linear("attn.out_proj", WIDTH, WIDTH, False)
    own |= linear("mlp.fc11", HIDDEN, WIDTH, False) | linear("mlp.fc12", HIDDEN, WIDTH, False)
    own |= linear("mlp.fc2", WIDTH, HIDDEN, False) | norm("norm1") | norm("norm2")
    return shapes | {f"encoder.layers.{layer}.{name}": own[name] for layer in range(2) for name in own}


def nomic_experts_shapes():
    shapes = {name: shape for name, shape in nomic_shapes().items() if ".mlp." not in name}
    attention = linear("attn.Wqkv", 3 * WIDTH, WIDTH) | linear("attn.out_proj", WIDTH, WIDTH)
    dense = linear("mlp.fc1", HIDDEN, WIDTH) | linear("mlp.fc2", WIDTH, HIDDEN)
    experts = {f"mlp.experts.mlp.{name}": (5 * HIDDEN, WIDTH) for name in ("w1", "w2")}
    experts |= linear("mlp.router.layer", 5, WIDTH, False) | {"mlp.experts.bias": (WIDTH,)}
    for layer, own in enumerate([attention | dense, attention | experts]):
        shapes |= {f"encoder.layers.{layer}.{name}": shape for name, shape in own.items()}
    return shapes


def modern_bert_shapes(config, prefix=""):
    bias = config.get("norm_bias", False)  # here it stands for the other biases too
    shapes = {"embeddings.tok_embeddings.weight": (SIZE, WIDTH)}
    shapes |= norm("embeddings.norm", bias) | norm("final_norm", bias)
    for layer in range(config["num_hidden_layers"]):
        own = linear("attn.Wqkv", 3 * WIDTH, WIDTH, bias) | linear("attn.Wo", WIDTH, WIDTH, bias)
        own |= linear("mlp.Wi", 2 * HIDDEN, WIDTH, bias) | linear("mlp.Wo", WIDTH, HIDDEN, bias)
        own |= norm("mlp_norm", bias) | (norm("attn_norm", bias) if layer > 0 else {})
        shapes |= {f"layers.{layer}.{name}": shape for name, shape in own.items()}
    return {prefix + name: shape for name, shape in shapes.items()}


def bare_decoder_shapes(config):
    """As a model with no output matrix is saved."""
    shapes = llama_shapes(config | {"model_type": "qwen3", "tie_word_embeddings": True})
    if config["model_type"] == "gemma3_text":
        for layer in range(config["num_hidden_layers"]):
            for side in ("pre", "post"):
                shapes |= norm(f"model.layers.{layer}.{side}_feedforward_layernorm", False)
    return {name.removeprefix("model."): shape for name, shape in shapes.items()}


def template(single, pair):
    def pieces(words):
        kinds = {"A": "Sequence", "B": "Sequence"}
        return [{kinds.get(word, "SpecialToken"): {"id": word, "type_id": 0}} for word in words.split()]

    special = {name: {"id": name, "ids": [id], "tokens": [name]} for name, id in [("<s>", 1), ("</s>", 2)]}
    return {
        "type": "TemplateProcessing",
        "single": pieces(single),
        "pair": pieces(pair),
        "special_tokens": special,
    }


# A style of data/tokenizers, and the post-processor that takes the place of its own.
ROBERTA = {"type": "RobertaProcessing", "cls": ["<s>", 1], "sep": ["</s>", 2]}
TOKENIZERS = {
    "bert": ("wordpiece", {}),
    "distilbert": ("wordpiece", {}),
    "mpnet": ("gpt2", template("A </s>", "A B </s>")),  # it takes token 1 for padding
    "nomic_bert": ("wordpiece", {}),
    "xlm-roberta": ("unigram", {}),
    "roberta": ("gpt2", ROBERTA | {"trim_offsets": True, "add_prefix_space": False}),
    "modernbert": ("gpt2", template("<s> A </s>", "<s> A </s> B </s>")),
    "gemma3_text": ("gemma", template("<s> A </s>", "<s> A </s> B </s>")),
    "qwen3": ("qwen2", template("A </s>", "A B </s>")),
    "qwen3_vl": ("qwen2", {}),
}


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


@dataclass
class Encoder:
    kind: str  # its class in transformers
    config: dict
    shapes: dict
    pooling: dict | None = None  # the Pooling module's config; a reranker has none
    dense: list = field(default_factory=list)  # inputs, outputs, bias and activation
    normalize: bool = True
    prompts: dict = field(default_factory=dict)
    not_in_llama_cpp: str = ""  # why llama.cpp cannot load our file, or computes something else from it
    lost_in_conversion: str = ""  # why the file from its converter is another model

    @property
    def flags(self):
        return ["--kv", "f32", "-t", 1] + ([] if self.pooling else ["--query", QUERY])

    def weights(self):
        return {name: random_tensor(name, shape) for name, shape in self.shapes.items()}

    def write(self, folder, weights=None):
        write_folder(folder, self.config | {"architectures": [self.kind]}, weights or self.weights())
        self.write_tokenizer(folder)
        if self.pooling:
            self.write_modules(folder)
        return folder

    def write_tokenizer(self, folder):
        style, processor = TOKENIZERS[self.config["model_type"]]
        tokenizer = json.loads((DATA / "tokenizers" / style / "tokenizer.json").read_bytes())
        tokenizer["post_processor"] = processor or tokenizer["post_processor"]
        added = tokenizer["added_tokens"]
        for word in ["<|im_start|>", "<|im_end|>", "yes", "no"] if style == "qwen2" else []:
            id = max(token["id"] for token in added) + 1
            added.append(added[0] | {"id": id, "content": word, "special": word.startswith("<")})
        write_json(folder / "tokenizer.json", tokenizer)
        names = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<unk>"}
        write_json(folder / "tokenizer_config.json", names | {"tokenizer_class": "PreTrainedTokenizerFast"})

    def write_modules(self, folder):
        kinds = ["Transformer", "Pooling", *["Dense"] * len(self.dense), *["Normalize"] * self.normalize]
        modules = [
            {"idx": index, "name": str(index), "path": f"{index}_{kind}" if index else ""}
            | {"type": f"sentence_transformers.models.{kind}"}
            for index, kind in enumerate(kinds)
        ]
        write_json(folder / "modules.json", modules)
        write_json(folder / "1_Pooling" / "config.json", {"word_embedding_dimension": WIDTH} | self.pooling)
        write_json(folder / "config_sentence_transformers.json", self.prompts)
        for index, (inputs, outputs, bias, activation) in enumerate(self.dense, 2):
            config = {"in_features": inputs, "out_features": outputs, "bias": bias}
            write_json(
                folder / f"{index}_Dense" / "config.json",
                config | {"activation_function": f"torch.nn.{activation}"},
            )
            shapes = linear("linear", outputs, inputs, bias)
            weights = {name: random_tensor(f"{index}{name}", shape) for name, shape in shapes.items()}
            write_safetensors(folder / f"{index}_Dense" / "model.safetensors", weights, None)


SIZES = {"vocab_size": SIZE, "hidden_size": WIDTH, "intermediate_size": HIDDEN, "num_attention_heads": 4}
BERT = SIZES | {"model_type": "bert", "num_hidden_layers": 2, "max_position_embeddings": 160}
BERT |= {"type_vocab_size": 2, "layer_norm_eps": 0.01}
XLM = BERT | {
    "model_type": "xlm-roberta",
    "type_vocab_size": 1,
    "pad_token_id": 455,
    "max_position_embeddings": 640,
}
DISTILLED = {"model_type": "distilbert", "vocab_size": SIZE, "dim": WIDTH, "hidden_dim": HIDDEN, "n_heads": 4}
DISTILLED |= {"n_layers": 2, "max_position_embeddings": 160}
MPNET = BERT | {"model_type": "mpnet"}
NOMIC = BERT | {"model_type": "nomic_bert", "rope_parameters": {"rope_type": "default", "rope_theta": 50.0}}
# As published; llama.cpp's converter insists on them.
NOMIC |= {"n_positions": 8192, "activation_function": "swiglu", "rotary_emb_fraction": 1.0}
NOMIC |= dict.fromkeys(["causal", "prenorm", "qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"], False)
NOMIC |= {"rotary_emb_interleaved": False, "rotary_emb_scale_base": None}
NOMIC_EXPERTS = NOMIC | dict.fromkeys(["qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias"], True)
NOMIC_EXPERTS |= {"activation_function": "gelu", "n_positions": 2048, "n_inner": HIDDEN, "n_embd": WIDTH}
NOMIC_EXPERTS |= {"moe_every_n_layers": 2, "num_experts": 5, "moe_top_k": 2}
MODERN = SIZES | {"model_type": "modernbert", "num_hidden_layers": 4, "max_position_embeddings": 256}
MODERN |= {"local_attention": 10, "global_attn_every_n_layers": 3, "norm_eps": 0.01, "pad_token_id": 0}
MODERN |= {"layer_norm_eps": 0.01}  # as published; only llama.cpp's converter reads it
MODERN |= {"global_rope_theta": 900.0, "local_rope_theta": 50.0}
UNUSUAL = MODERN | dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True)
UNUSUAL |= {"layer_types": ["sliding_attention", *["full_attention"] * 2, "sliding_attention"]}
UNUSUAL |= {"hidden_activation": "silu"}
GEMMA = SIZES | {"model_type": "gemma3_text", "num_hidden_layers": 3, "max_position_embeddings": 256}
GEMMA |= {"num_key_value_heads": 1, "head_dim": 32, "query_pre_attn_scalar": 32, "rms_norm_eps": 0.01}
GEMMA |= {"use_bidirectional_attention": True, "sliding_window": 12}
GEMMA |= {"layer_types": ["sliding_attention"] * 3, "rope_theta": 900.0, "rope_local_base_freq": 50.0}
QWEN = QWEN3 | {"vocab_size": SIZE, "max_position_embeddings": 2048, "rope_theta": 900.0}
VISION = DECODERS["qwen3vl"]

MEAN, FIRST, LAST = ({f"pooling_mode_{mode}": True} for mode in ["mean_tokens", "cls_token", "lasttoken"])
ONE_LABEL = {"id2label": {"0": "LABEL_0"}}
SCORE = linear("classifier", 1, WIDTH)
PROMPTS = {"prompts": {"query": "ok: ", "document": "end: "}, "default_prompt_name": "document"}

ENCODERS = {
    "bert": Encoder("BertModel", BERT, bert_shapes(BERT), MEAN),
    "bert-dense": Encoder(
        "BertModel",
        BERT | {"hidden_act": "relu"},
        bert_shapes(BERT),
        {"pooling_mode": "cls"},
        dense=[(WIDTH, 32, True, "Tanh")],
        normalize=False,
        prompts=PROMPTS,
        not_in_llama_cpp="its BERT has no dense layer",
        lost_in_conversion="the dense layer",
    ),
    "roberta": Encoder("RobertaModel", XLM | {"model_type": "roberta"}, bert_shapes(XLM), MEAN),
    "xlm-roberta": Encoder("XLMRobertaModel", XLM, bert_shapes(XLM), FIRST),
    "distilbert": Encoder("DistilBertModel", DISTILLED, bert_shapes(DISTILLED), MEAN),
    "mpnet": Encoder(
        "MPNetModel",
        MPNET,
        mpnet_shapes(MPNET),
        MEAN,
        not_in_llama_cpp="it has no MPNet",
        lost_in_conversion="all of it",
    ),
    "nomic-bert": Encoder("NomicBertModel", NOMIC, nomic_shapes(), MEAN),
    "nomic-bert-moe": Encoder(
        "NomicBertModel",
        NOMIC_EXPERTS,
        nomic_experts_shapes(),
        MEAN,
        not_in_llama_cpp="it has no bias after the experts",
        lost_in_conversion="that bias",
    ),
    "modern-bert": Encoder("ModernBertModel", MODERN, modern_bert_shapes(MODERN), MEAN),
    "gemma": Encoder(
        "Gemma3TextModel",
        GEMMA,
        bare_decoder_shapes(GEMMA),
        MEAN,
        dense=[(WIDTH, 128, False, "Identity"), (128, WIDTH, False, "Identity")],
    ),
    "gemma-biased": Encoder(
        "Gemma3TextModel",
        GEMMA | {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]},
        bare_decoder_shapes(GEMMA),
        MEAN,
        dense=[(WIDTH, 128, True, "Identity"), (128, WIDTH, True, "Identity")],
        not_in_llama_cpp="it loads no biases there",
        lost_in_conversion="the biases",
    ),
    "qwen3": Encoder("Qwen3ForCausalLM", QWEN, bare_decoder_shapes(QWEN), LAST),
    "bert-reranker": Encoder(
        "BertForSequenceClassification",
        BERT | ONE_LABEL,
        bert_shapes(BERT, "bert.") | SCORE,
        not_in_llama_cpp="it gives every token type 0",
        lost_in_conversion="the pooler",
    ),
    "xlm-roberta-reranker": Encoder(
        "XLMRobertaForSequenceClassification",
        XLM | ONE_LABEL,
        bert_shapes(XLM, "roberta.")
        | linear("classifier.dense", WIDTH, WIDTH)
        | linear("classifier.out_proj", 1, WIDTH),
    ),
    "distilbert-reranker": Encoder(
        "DistilBertForSequenceClassification",
        DISTILLED,
        bert_shapes(DISTILLED, "distilbert.")
        | linear("pre_classifier", WIDTH, WIDTH)
        | linear("classifier", 2, WIDTH),
        not_in_llama_cpp="its head has tanh for ReLU",
    ),
    "modern-bert-reranker": Encoder(
        "ModernBertForSequenceClassification",
        MODERN | ONE_LABEL | {"classifier_pooling": "mean"},
        modern_bert_shapes(MODERN, "model.")
        | linear("head.dense", WIDTH, WIDTH, False)
        | norm("head.norm", False)
        | SCORE,
        lost_in_conversion="the pooling",
    ),
    "modern-bert-unusual-reranker": Encoder(
        "ModernBertForSequenceClassification",
        UNUSUAL | ONE_LABEL,
        modern_bert_shapes(UNUSUAL, "model.")
        | linear("head.dense", WIDTH, WIDTH)
        | norm("head.norm")
        | SCORE,
        not_in_llama_cpp="it loads no biases, and always takes the mean",
        lost_in_conversion="the order of layers, and the pooling",
    ),
    # Only their folders' names say that these two are rerankers.
    "qwen3-reranker": Encoder("Qwen3ForCausalLM", QWEN, llama_shapes(QWEN)),
    "qwen3-vl-reranker": Encoder(
        "Qwen3VLForConditionalGeneration",
        VISION.config | {"text_config": VISION.config["text_config"] | {"vocab_size": SIZE}},
        {
            name: (SIZE, WIDTH) if array.shape[0] == VOCABULARY else array.shape
            for name, array in VISION.weights().items()
        },
    ),
}


def expected(name):
    return np.load(DATA / "embeddings.npz")[name.split("/")[-1]]


def parse(lines):
    return np.array([json.loads(line) for line in lines.splitlines()], np.float32)


def as_lines(texts):
    return "".join(text + "\n" for text in texts)
