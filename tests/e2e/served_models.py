"""Tiny models for the server's tests. A token is a byte, and their template has tools and reasoning."""

import json

import numpy as np
from random_models import LLAMA, VOCABULARY, llama_shapes, random_tensor, write_folder

CONTROLS = ["<s>", "<|im_start|>", "<|im_end|>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]
BOS, START, END, PREFIX, SUFFIX, MIDDLE = range(256, 262)
SIZE = 256 + len(CONTROLS)

TEMPLATE = r"""{{- bos_token }}
{%- if reasoning_effort is defined and reasoning_effort not in ['low', 'medium', 'high'] %}
    {{- raise_exception('The effort must be low, medium or high') }}
{%- endif %}
{%- if tools or reasoning_effort is defined %}
    {{- '<|im_start|>system\n' }}
    {%- if reasoning_effort is defined %}{{- 'Effort: ' + reasoning_effort + '\n' }}{%- endif %}
    {%- if tools %}
        {{- '<tools>' }}
        {%- for tool in tools %}{{- '\n' }}{{- tool | tojson }}{%- endfor %}
        {{- '\n</tools>\nCall one as <tool_call>\n{"name": NAME, "arguments": OBJECT}\n</tool_call>' }}
    {%- endif %}
    {{- '<|im_end|>\n' }}
{%- endif %}
{%- for message in messages %}
    {%- if message.role == 'assistant' %}
        {{- '<|im_start|>assistant\n' }}
        {%- if message.reasoning_content %}
            {{- '<think>\n' + message.reasoning_content + '\n</think>\n\n' }}
        {%- endif %}
        {{- message.content or '' }}
        {%- for call in message.tool_calls or [] %}
            {%- if message.content or not loop.first %}{{- '\n' }}{%- endif %}
            {{- '<tool_call>\n{"name": "' + call.function.name + '", "arguments": ' }}
            {{- call.function.arguments | tojson }}{{- '}\n</tool_call>' }}
        {%- endfor %}
    {%- elif message.role == 'tool' %}
        {{- '<|im_start|>user\n<tool_response>\n' + message.content + '\n</tool_response>' }}
    {%- elif message.role == 'user' or (message.role == 'system' and loop.first) %}
        {{- '<|im_start|>' + message.role + '\n' + message.content }}
    {%- else %}
        {{- raise_exception('A system message must come first') }}
    {%- endif %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' }}
    {%- if enable_thinking is defined and not enable_thinking %}{{- '<think>\n\n</think>\n\n' }}{%- endif %}
{%- endif %}"""


def spell(data):
    """As a byte-level vocabulary does, with the unprintable bytes moved past 255."""
    moved = [byte for byte in range(256) if byte <= 32 or 127 <= byte <= 160 or byte == 173]
    return "".join(chr(256 + moved.index(byte) if byte in moved else byte) for byte in data)


def write_tokenizer(folder, pieces=()):
    """No merge leads to the further `pieces`, so only the model can write them."""
    spellings = [spell([byte]) for byte in range(256)] + CONTROLS + [spell(piece) for piece in pieces]
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    first = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    tokenizer = {
        "added_tokens": [
            {"id": 256 + index, "content": text, "special": True, "normalized": False}
            for index, text in enumerate(CONTROLS)
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": first,
            "special_tokens": {"<s>": {"id": "<s>", "ids": [BOS], "tokens": ["<s>"]}},
        },
        "model": {
            "type": "BPE",
            "vocab": {text: token for token, text in enumerate(spellings)},
            "merges": [],
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {"bos_token": "<s>", "eos_token": "<|im_end|>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def write_random_model(folder, variant=None, **changes):
    config = (variant.config if variant else LLAMA) | {"max_position_embeddings": 1 << 16} | changes
    shapes = (
        {name: array.shape for name, array in variant.weights().items()} if variant else llama_shapes(config)
    )
    weights = (
        variant.weights() if variant else {name: random_tensor(name, shape) for name, shape in shapes.items()}
    )
    for name, shape in shapes.items():
        if shape[0] == VOCABULARY:
            is_indices, longer = weights[name].dtype == np.int64, (SIZE, *shape[1:])
            weights[name] = np.resize(weights[name], longer) if is_indices else random_tensor(name, longer)
    ends = {"vocab_size": SIZE, "bos_token_id": BOS, "eos_token_id": END}
    return write_tokenizer(write_folder(folder, config | ends, weights))


class ScriptedModel:
    """Recites one of its scripts, in tokens that end in the middle of tags and characters.

    Its layer does nothing, so each token follows from the one before. After a prompt all scripts are equally
    likely, and choose() gives the fields that settle it.
    """

    def __init__(self, folder, scripts):
        pieces, self.starts, successors = [], {}, {}
        for name, script in scripts.items():
            rest, self.starts[name] = script.encode(), SIZE + len(pieces)
            while rest:
                length = 7 + len(pieces) % 5
                while length < len(rest) and (
                    rest[:length] in pieces or rest[length:] in pieces or len(rest) - length < 5
                ):
                    length += 1
                pieces.append(rest[:length])
                rest = rest[length:]
                successors[SIZE + len(pieces) - 1] = SIZE + len(pieces) if rest else END
        assert len(set(pieces)) == len(pieces) < 128

        config = LLAMA | {"vocab_size": SIZE + len(pieces), "hidden_size": 128, "num_hidden_layers": 1}
        config |= {
            "max_position_embeddings": 8192,
            "rms_norm_eps": 1e-6,
            "bos_token_id": BOS,
            "eos_token_id": END,
        }
        weights = {
            name: np.full(shape, len(shape) == 1, np.float32) for name, shape in llama_shapes(config).items()
        }
        states, head = weights["model.embed_tokens.weight"], weights["lm_head.weight"]
        states[:SIZE, 0] = 1
        head[list(self.starts.values()), 0] = 4
        for token, successor in successors.items():
            states[token, token - SIZE + 1] = 1
            head[successor, token - SIZE + 1] = 8
        self.folder = write_tokenizer(write_folder(folder, config, weights), pieces)

    def choose(self, name):
        return {"logit_bias": {str(self.starts[name]): 30}}
