"""GGUF files with prism.hadamard keys, against the files whose weights were not rotated."""

import re

import gguf
import numpy as np
import pytest
from families import VARIANTS
from random_models import TOKENS, finish_gguf, relative_error
from test_heads import HEADS, write_eagle_gguf
from test_mtp import write_gguf as write_hybrid

SIZE = 32
HADAMARD = (
    np.float32([[(-1) ** (row & column).bit_count() for column in range(SIZE)] for row in range(SIZE)])
    / SIZE**0.5
)
ROTATED = re.compile(
    r"token_embd|output|blk.\d+.(attn_(q|k|v|qkv|gate|output)|ffn_(gate|up|down)(_exps)?|ssm_out)"
)


def write_rotated(plain, path, has_signs=True, change=None):
    reader = gguf.GGUFReader(plain)
    architecture = reader.fields["general.architecture"].contents()
    tensors = {tensor.name: np.array(tensor.data) for tensor in reader.tensors}
    names = [name for name in tensors if ROTATED.fullmatch(name.removesuffix(".weight"))]
    widths = sorted({tensors[name].shape[-1] for name in names})
    signs = {
        width: np.random.RandomState(width).choice([1, -1 if has_signs else 1], width) for width in widths
    }
    for name in names:
        weight = tensors[name]
        if "ssm_out" in name:  # back to the order of transformers
            heads, keys = (
                reader.fields[f"{architecture}.ssm.{key}"].contents()
                for key in ("time_step_rank", "group_count")
            )
            weight = weight.reshape(len(weight), heads // keys, keys, -1).swapaxes(1, 2).reshape(weight.shape)
        tensors[name] = np.float32(
            ((weight * signs[weight.shape[-1]]).reshape(-1, SIZE) @ HADAMARD).reshape(weight.shape)
        )
    is_tied = "output.weight" not in tensors
    rotation = {
        "version": 1 + is_tied,
        "tied_output": is_tied,
        "block_size": SIZE,
        "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension",
        "sign_mode": "explicit" if has_signs else "identity",
        "sign_widths": widths,
        "sign_values": np.concatenate(list(signs.values())).tolist(),
        "weight_names": [name for name in names if name != "token_embd.weight"],
        "inverse_weight_names": ["token_embd.weight"],
        "gdn_v_grouped": True,
    } | (change or {})
    writer = gguf.GGUFWriter(path, architecture)
    for key, field in reader.fields.items():
        if key.startswith((architecture + ".", "tokenizer.")):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])
    for key, value in rotation.items():
        kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(f"prism.hadamard.{key}", value, kind)
    for name, weight in tensors.items():
        writer.add_tensor(name, weight)
    finish_gguf(writer)
    return path


def plain_file(taruca, folder, name):
    taruca("convert", VARIANTS[name].write(folder / "model"), folder / "plain.gguf", "--type", "f32", "-t", 1)
    return folder / "plain.gguf"


def logits(taruca, model, device):
    tokens, path = ",".join(map(str, TOKENS[:12])), model.with_suffix(".npy")
    taruca("logits", model, "--tokens", tokens, "-o", path, "--kv", "f32", "--device", device)
    return np.load(path)


@pytest.mark.parametrize(("name", "has_signs"), [("llama", False), ("qwen3moe", True), ("qwen35", True)])
def test_rotated_weights_give_the_same_logits(taruca, tmp_path, name, has_signs):
    plain = plain_file(taruca, tmp_path, name)
    rotated, expected = (
        write_rotated(plain, tmp_path / "rotated.gguf", has_signs),
        logits(taruca, plain, "reference"),
    )
    for device in ("reference", "cpu"):
        assert relative_error(logits(taruca, rotated, device), expected) < 1e-4


def test_a_norm_says_nothing_of_which_rotated_columns_matter(taruca, tmp_path):
    rotated = write_rotated(plain_file(taruca, tmp_path, "llama"), tmp_path / "rotated.gguf")

    def tensors(path, mode="r"):
        return {tensor.name: tensor.data for tensor in gguf.GGUFReader(path, mode).tensors}

    def quantized_queries(name):
        taruca("quantize", rotated, tmp_path / name, "q4_0", "-t", 1)
        return tensors(tmp_path / name)["blk.0.attn_q.weight"]

    before = quantized_queries("before.gguf")
    norm = tensors(rotated, "r+")["blk.0.attn_norm.weight"]
    norm[::7] *= 50
    norm.flush()
    assert before.dtype == np.uint8
    assert np.array_equal(quantized_queries("after.gguf"), before)


def test_other_rotations_are_refused_by_name(taruca, tmp_path):
    plain = plain_file(taruca, tmp_path, "llama")
    changes = [
        ("version", 3),
        ("transform", "dct"),
        ("block_size", 24),
        ("block_size", 64),
        ("sign_values", [1] * 70),
    ]
    for key, value in changes:
        rotated = write_rotated(plain, tmp_path / "rotated.gguf", change={key: value})
        assert (
            f"prism.hadamard.{key}"
            in taruca("logits", rotated, "--tokens", "1", "-o", tmp_path / "no", status=1).stderr
        )


def test_an_mtp_heads_own_file_says_what_of_it_is_rotated(taruca, tmp_path):
    def drafts(model, head, status=0):
        head.rename(beside := tmp_path / "mtp-head.gguf")
        flags = ["--drafts", 2, "--kv", "f32", "--device", "reference", "-o", tmp_path / "drafts.npy"]
        taruca("logits", model, "--tokens", "1,2,3", *flags, status=status)
        beside.rename(head)
        return np.load(tmp_path / "drafts.npy")

    model = write_hybrid(tmp_path / "model.gguf", trunk=True, head=False)
    head = write_hybrid(tmp_path / "head.gguf", trunk=False, head=True)
    rotated_model = write_rotated(model, tmp_path / "rotated.gguf", has_signs=False)
    rotated_head = write_rotated(head, tmp_path / "rotated-head.gguf", has_signs=False)
    expected = drafts(model, head)
    for own in (head, rotated_head):
        assert relative_error(drafts(rotated_model, own), expected) < 1e-4
    drafts(model, rotated_head, status=1)
    refusal = taruca("run", model, "--raw", "-p", "a", "-n", 1, "-md", rotated_head, status=1).stderr
    assert "not as the model's are" in refusal


def test_other_rotated_drafters_are_refused_or_passed_over(taruca, tmp_path):
    model = tmp_path / "m-F32.gguf"
    taruca("convert", HEADS["eagle3"].write(tmp_path)[0], model)
    head = write_rotated(write_eagle_gguf(tmp_path / "plain.gguf"), tmp_path / "eagle3-m-F32.gguf")
    flags = ["run", model, "--raw", "-p", "!", "-n", 1]
    assert "EAGLE-3" not in taruca(*flags).stderr
    assert "(prism.hadamard.version) in the eagle3 drafter" in taruca(*flags, "-md", head, status=1).stderr


def test_a_rotated_folder_is_refused(taruca, tmp_path):
    (VARIANTS["llama"].write(tmp_path) / "hadamard_packing.json").write_text("{}")
    error = taruca("logits", tmp_path, "--tokens", "1", "-o", tmp_path / "no", status=1).stderr
    assert "rotated (hadamard_packing.json)" in error
