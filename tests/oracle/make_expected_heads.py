"""Writes tests/data/heads: what each head's own code gives for the drafts of tests/e2e/head_models.py.

    python make_expected_heads.py SOURCES [NAME...]

SOURCES holds checkouts of SafeAILab/EAGLE, z-lab/dflash and NVIDIA-NeMo/Automodel, which has DFlash 2. Taruca
supplies only the tokens. With LLAMA_CPP_SOURCE, each head also runs as llama.cpp's converter writes it.
"""

import copy
import itertools
import json
import os
import subprocess
import sys
import tempfile
import types
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers
from make_expected_logits import DATA, TESTS, load

# isort: split
from head_models import HEADS, VOCABULARY, drafts_of, error_between

TARUCA = os.environ.get("TARUCA", TESTS.parent / "build" / "taruca")


def taruca(*words):
    result = subprocess.run([TARUCA, *map(str, words)], capture_output=True, text=True)
    assert result.returncode == 0 and "no use for" not in result.stderr, result.stderr
    return result


def add_packages(sources):
    """Without their __init__ files, which import far more."""
    for checkout, module in [
        ("EAGLE", "eagle.model"),
        ("dflash", "dflash"),
        ("Automodel", "nemo_automodel.components.speculative.dflash"),
    ]:
        for name in itertools.accumulate(module.split("."), lambda left, right: f"{left}.{right}"):
            sys.modules[name] = types.ModuleType(name)
            sys.modules[name].__path__ = [str(sources / checkout / name.replace(".", "/"))]
    sys.modules["nemo_automodel.components.datasets.llm.packed_sequence"] = mock.Mock()  # only for training


def tensors(head):
    return {name: torch.tensor(array) for name, array in head.weights().items()}


def features(model, tokens, layers):
    states = model(input_ids=torch.tensor([tokens]), output_hidden_states=True).hidden_states
    return torch.cat([states[layer] for layer in layers], dim=-1)


def eagle_drafter(head, model):
    from eagle.model.cnets import Model

    settings = head.config.get("transformer_layer_config", {}) | head.config
    net = Model(
        types.SimpleNamespace(**settings, pad_token_id=None, rope_scaling=None, pretraining_tp=1)
    ).eval()
    weights = {name.replace("layers.0.", "midlayer."): value for name, value in tensors(head).items()}
    input_norm = weights.pop("input_norm.weight", None)
    shared = {"embed_tokens.weight": model.get_input_embeddings().weight}
    net.load_state_dict({"d2t": net.d2t, "t2d": net.t2d} | shared | weights)
    depth = model.config.num_hidden_layers
    taps = settings.get("eagle_aux_hidden_state_layer_ids", [2, depth // 2, depth - 3])
    # That code lacks the speculators library's two options, so they go around it.
    before_residual = torch.nn.Identity()
    if settings.get("norm_before_residual"):
        before_residual, net.midlayer.hidden_norm = net.midlayer.hidden_norm, before_residual

    def draft(text, drafted):
        states = features(model, text[:-1], taps)
        if input_norm is not None:
            states = torch.nn.functional.rms_norm(
                states, input_norm.shape, input_norm, settings["rms_norm_eps"]
            )
        states, cache = net.fc(states), None
        for tokens in [text[1:], *([token] for token in drafted)]:
            ids = torch.tensor([tokens])
            states, cache = net(before_residual(states), ids, past_key_values=cache, use_cache=True)
            states = states[:, -1:]
            logits = torch.full([VOCABULARY], torch.nan)
            logits[net.d2t + torch.arange(len(net.d2t))] = net.lm_head(net.norm(states))[0, 0]
            yield logits

    return draft


def dflash_drafter(head, model):
    own = head.config.get("dflash_config", head.config)
    settings = {key: value for key, value in copy.deepcopy(head.config).items() if key != "model_type"}
    is_muse, is_second = own is head.config, "selector_rank" in own
    if is_muse:
        kind, config = transformers.MuseGlimmerAssistantModel, transformers.MuseGlimmerAssistantConfig
    elif is_second:
        from nemo_automodel.components.speculative.dflash import draft_qwen3_dflash2

        kind, config = draft_qwen3_dflash2.Qwen3DFlash2DraftModel, transformers.Qwen3Config
    else:
        from dflash.model import DFlashDraftModel

        kind, config = DFlashDraftModel, transformers.Qwen3Config
    net = kind(config(**settings, attn_implementation="sdpa")).eval()
    net.load_state_dict(tensors(head))

    def draft(text, drafted):
        context = features(model, text[:-1], [layer + 1 for layer in own["target_layer_ids"]])
        block = torch.tensor([text[-1:] + [own["mask_token_id"]] * (len(drafted) + 1)])
        positions = torch.arange(len(text) + len(drafted) + 1)[None]
        noise = model.get_input_embeddings()(block) * own.get("input_embedding_scale", 1)
        if is_muse:
            cache = transformers.cache_utils.DFlashCache(config=net.config)
            cache.set_previous_accepted_tokens(context.shape[1])
            states = net(noise, context, position_ids=positions, cache=cache).last_hidden_state[0, 1:]
        else:
            states = net(positions, noise_embedding=noise, target_hidden=context, is_causal=False)[0, 1:]
        if not is_second:
            return model.lm_head(states)
        cap = own["final_logit_softcapping"]  # these three settings are as in llama.cpp
        logits = torch.tanh(model.lm_head(states) * own["output_multiplier"] / cap) * cap
        unary, candidates = logits.topk(own["selector_top_k"])
        scores = net.candidate_selector.pair_scores(
            states, unary, candidates, torch.tensor(text[-1:] + drafted)
        )
        return torch.full([len(states), VOCABULARY], torch.nan).scatter(1, candidates, scores)

    return draft


def assistant_drafter(folder, model):
    net = transformers.Gemma4AssistantForCausalLM.from_pretrained(folder, attn_implementation="eager")
    window = net.config.get_text_config().sliding_window

    def draft(text, drafted):
        ids = torch.tensor([text[:-1]])
        output = model(
            input_ids=ids, output_hidden_states=True, return_shared_kv_states=True, use_cache=False
        )
        state, shared = output.hidden_states[-1][:, -1:], dict(output.shared_kv_states)
        # What generate() leaves of the window depends on the last draft. As in llama.cpp, it is what the
        # model's own row at this position would see, without that row.
        shared["sliding_attention"] = tuple(part[:, :, 1 - window :] for part in shared["sliding_attention"])
        for token in text[-1:] + drafted:
            inputs = torch.cat([model.get_input_embeddings()(torch.tensor([[token]])), state], dim=-1)
            output = net(
                inputs_embeds=inputs, position_ids=torch.tensor([[len(text) - 1]]), shared_kv_states=shared
            )
            state = output.last_hidden_state
            yield output.logits[0, 0]

    return draft


def convert(head, model, folder):
    import llama_cpp

    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"architectures": [llama_cpp.class_name(config)]}))
    tokenizer = {"model": {"vocab": dict.fromkeys(llama_cpp.WORDS, 0)}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    if head.config.get("model_type") == "muse_glimmer_assistant":
        # The converter copies a window that transformers counts without the row itself.
        wider = {"sliding_window": head.config["sliding_window"] + 1}
        (folder / "config.json").write_text(json.dumps(head.config | wider))
    path = folder / "head.gguf"
    converter = llama_cpp.get_model_class(head.config["architectures"][0])(
        folder, llama_cpp.gguf.LlamaFileType.ALL_F32, path, eager=True, target_model_dir=model
    )

    def write_vocabulary():
        llama_cpp.write_vocabulary(converter.gguf_writer)
        if mask := head.config.get("dflash_config", head.config).get("mask_token_id"):
            converter.gguf_writer.add_mask_token_id(mask)

    converter.set_vocab = write_vocabulary
    converter.write()
    return path


@torch.no_grad()
def record(name, scratch):
    head = HEADS[name]
    model, folder = head.write(scratch)
    _, lines, logits = drafts_of(taruca, model, scratch / "log", "-md", folder)
    if name.startswith("assistant"):
        draft = assistant_drafter(folder, load(model))
    else:
        draft = (eagle_drafter if name.startswith("eagle") else dflash_drafter)(head, load(model))
    rows = []
    for line, after in zip(lines, [*lines[1:], {"drafted": 0}], strict=True):
        if after["drafted"] == 0:
            known = len(line["tokens"]) - line["drafted"]
            rows += draft(line["tokens"][:known], line["tokens"][known:])
    expected = torch.stack(rows).numpy()
    np.save(DATA / "heads" / f"{name}.npy", expected)
    print(f"{name}: {len(rows)} rows, folder {error_between(logits, expected):.1e}", flush=True)
    if "LLAMA_CPP_SOURCE" in os.environ:
        logits = drafts_of(taruca, model, scratch / "log", "-md", convert(head, model, folder))[2]
        same = logits.shape == expected.shape
        print(f"{name}: converted", f"{error_between(logits, expected):.1e}" if same else "drafts otherwise")


if __name__ == "__main__":
    add_packages(Path(sys.argv[1]))
    for name in sys.argv[2:] or HEADS:
        with tempfile.TemporaryDirectory() as scratch:
            record(name, Path(scratch))
