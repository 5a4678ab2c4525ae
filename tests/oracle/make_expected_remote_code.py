"""Writes tests/data for the models of tests/e2e/remote_code_models.py. It needs the package liquid-audio."""

import json
import tempfile
from pathlib import Path

import jinja2
import numpy as np
import torch
import transformers
from make_expected_audio import load_tokenizer
from make_expected_logits import DATA, write_shapes
from PIL import Image
from torch.nn import functional

# isort: split
from image_models import QUESTION, pictures
from recordings import RATE, read_wav, write_chirps
from remote_code_models import COGVLM, EVA, LFM2_AUDIO, LFM2_SECONDS
from served_models import BOS, TEMPLATE, write_tokenizer
from serving import user
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD


def cogvlm_logits(image, tokens, as_llama_cpp=False):
    """Written out, for BOS, the picture and the tokens. test_remote_code_oracle.py holds it to llama.cpp.

    That departs from the authors' code in three ways. Its class row takes the last row of the table of
    positions, each patch has a position of its own, and the row after the patches counts as the image's.
    """
    weights = {name.removeprefix("model."): torch.tensor(value) for name, value in COGVLM.weights().items()}

    def linear(rows, name):
        return functional.linear(rows, weights[f"{name}.weight"], weights.get(f"{name}.bias"))

    def layer_norm(rows, name, epsilon):
        return functional.layer_norm(
            rows, rows.shape[1:], weights[f"{name}.weight"], weights[f"{name}.bias"], epsilon
        )

    def rms_norm(rows, name):
        return functional.rms_norm(
            rows, rows.shape[1:], weights[f"{name}.weight"], COGVLM.config["rms_norm_eps"]
        )

    def gated(rows, gate, up, down):
        return linear(functional.silu(linear(rows, gate)) * linear(rows, up), down)

    def attention(fused, heads, angles=None):
        parts = list(fused.unflatten(1, (3, heads, -1)).permute(1, 2, 0, 3))
        for index in [] if angles is None else [0, 1]:
            turned = torch.complex(*parts[index].chunk(2, -1)) * torch.exp(1j * angles)
            parts[index] = torch.cat([turned.real, turned.imag], -1)
        mixed = functional.scaled_dot_product_attention(*parts, is_causal=angles is not None)
        return mixed.transpose(0, 1).flatten(1)

    pixels = np.array(image.resize((EVA["image_size"],) * 2, Image.BICUBIC)) / 255
    planes = torch.tensor((pixels - OPENAI_CLIP_MEAN) / OPENAI_CLIP_STD).float().permute(2, 0, 1)
    stem = "vision.patch_embedding."
    rows = functional.conv2d(planes, weights[stem + "proj.weight"], weights[stem + "proj.bias"], 4)
    rows = torch.cat([weights[stem + "cls_embedding"], rows.flatten(1).T])
    rows += weights[stem + "position_embedding.weight"].roll(1 if as_llama_cpp else 0, 0)
    for stem in (f"vision.transformer.layers.{index}." for index in range(2)):
        result = linear(
            attention(linear(rows, stem + "attention.query_key_value"), 2), stem + "attention.dense"
        )
        rows = rows + layer_norm(result, stem + "input_layernorm", 1e-6)
        result = linear(functional.gelu(linear(rows, stem + "mlp.fc1")), stem + "mlp.fc2")
        rows = rows + layer_norm(result, stem + "post_attention_layernorm", 1e-6)
    stem = "vision.linear_proj."
    rows = functional.gelu(layer_norm(linear(rows[1:], stem + "linear_proj"), stem + "norm1", 1e-5))
    patches = gated(rows, stem + "gate_proj", stem + "dense_h_to_4h", stem + "dense_4h_to_h")

    table, count = weights["embed_tokens.weight"], len(patches)
    rows = torch.cat(
        [table[[BOS]], weights["vision.boi"][0], patches, weights["vision.eoi"][0], table[tokens]]
    )
    index = torch.arange(len(rows))
    is_image = ((index >= 1) & (index < count + (3 if as_llama_cpp else 2)))[:, None]
    positions = index if as_llama_cpp else index - (index - 2).clamp(0, count - 1)
    angles = positions[:, None] * 1e4 ** -(torch.arange(8) / 8)

    def by_kind(function, rows, *names):
        both = [function(rows, *(name.format(kind) for name in names)) for kind in ["vision", "language"]]
        return torch.where(is_image, *both)

    for stem in (f"layers.{index}." for index in range(2)):
        normed = rms_norm(rows, stem + "input_layernorm")
        mixed = attention(by_kind(linear, normed, stem + "self_attn.{}_expert_query_key_value"), 4, angles)
        rows = rows + by_kind(linear, mixed, stem + "self_attn.{}_expert_dense")
        names = [stem + "mlp.{}_mlp." + f"{name}_proj" for name in ["gate", "up", "down"]]
        rows = rows + by_kind(gated, rms_norm(rows, stem + "post_attention_layernorm"), *names)
    return linear(rms_norm(rows, "norm"), "lm_head")[-1:].numpy()


def build_lfm2_audio(config):
    from liquid_audio.model import lfm2_audio as code

    parts = {"lfm": transformers.Lfm2Config, "encoder": code.ConformerEncoderConfig}
    parts["depthformer"] = code.DepthformerConfig
    settings = config | {key: kind(**config[key]) for key, kind in parts.items()}
    return code.LFM2AudioModel(code.LFM2AudioConfig(**settings)).eval()


@torch.no_grad()
def lfm2_audio_logits(scratch):
    from liquid_audio.processor import ChatState, LFM2AudioProcessor, PreprocessorConfig

    model = build_lfm2_audio(json.loads(json.dumps(LFM2_AUDIO.config)))
    write_shapes(LFM2_AUDIO.name, {name: tuple(value.shape) for name, value in model.state_dict().items()})
    weights = LFM2_AUDIO.weights()
    del weights["codebook_offsets"]  # which are whole numbers, and for speaking
    model.load_state_dict({name: torch.tensor(value) for name, value in weights.items()}, strict=False)
    load_tokenizer(write_tokenizer(scratch)).save_pretrained(scratch / "tokenizer")
    processor = LFM2AudioProcessor(
        scratch / "tokenizer", PreprocessorConfig(**LFM2_AUDIO.config["preprocessor"])
    )
    chat = ChatState(processor, codebooks=model.codebooks, dtype=torch.float32)
    chat.text, chat.modality_flag = (
        chat.text[:, :0],
        chat.modality_flag[:, :0],
    )  # the template has its own BOS
    prompt = jinja2.Template(TEMPLATE).render(
        messages=[user("@" + QUESTION)], bos_token="<s>", add_generation_prompt=True
    )
    chat.add_text(prompt.split("@")[0])
    for seconds in LFM2_SECONDS:
        samples = read_wav(write_chirps(scratch / "chirps.wav", seconds)).astype(np.float32) / 32768
        chat.add_audio(torch.tensor(samples)[None], RATE)
    chat.add_text(prompt.split("@")[1])
    states = model.lfm(inputs_embeds=model._prefill(**chat)).last_hidden_state
    return (states[0, -1:] @ model.lfm.embed_tokens.weight.T).numpy()


def main():
    tokens = list(f"Question: {QUESTION} Answer:".encode())
    np.save(DATA / "logits" / f"{COGVLM.name}.npy", cogvlm_logits(pictures()[0], tokens))
    with tempfile.TemporaryDirectory() as scratch:
        np.save(DATA / "logits" / f"{LFM2_AUDIO.name}.npy", lfm2_audio_logits(Path(scratch)))


if __name__ == "__main__":
    main()
