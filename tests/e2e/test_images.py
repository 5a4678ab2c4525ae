"""From an image file to the logits, through the commands."""

import json
import re
import shutil

import gguf
import numpy as np
import pytest
from image_models import GEMMA_ROWS, MODELS, QUESTION, image_part, picture, picture_flags, saved, write_model
from random_models import finish_gguf, relative_error
from served_models import write_random_model
from test_library import package
from test_run import Terminal

TOLERANCE = 1e-4  # as for text: float32's rounding, through a few layers


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: write_model(name, tmp_path_factory.mktemp(name)) for name in MODELS}


@pytest.fixture
def logits(taruca, tmp_path):
    def run(model, *flags):
        path = tmp_path / "logits.npy"
        taruca("logits", model, "-p", QUESTION, *picture_flags(tmp_path), "--kv", "f32", "-o", path, *flags)
        return np.load(path)

    return run


@pytest.fixture
def photo(tmp_path):
    (tmp_path / "my phöto.jpg").write_bytes(saved(picture(64, 64), "JPEG"))
    return tmp_path / "my phöto.jpg"


def test_a_cut_photo_is_an_error(taruca, folders, photo, tmp_path):
    """Its header is whole, so the error comes while the request is being put together."""
    photo.write_bytes(photo.read_bytes()[:-300])
    for command in (["run"], ["logits", "-o", tmp_path / "logits.npy"]):
        result = taruca(*command, folders["gemma3"], "-p", QUESTION, "--image", photo, status=1)
        assert "cannot be read as a JPEG image" in result.stderr


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("name", MODELS)
def test_logits_equal_transformers(folders, logits, name, device):
    found = logits(folders[name], "--device", device, "-t", 1)
    assert relative_error(found, MODELS[name].expected_logits()) < TOLERANCE


@pytest.mark.parametrize("name", ["gemma3", "qwen3vl", "qwen35"])
def test_chunks_and_threads_change_no_bit(folders, logits, name):
    runs = [
        logits(folders[name], "--chunk", chunk, "-t", threads)
        for chunk, threads in [(512, 1), (7, 2), (1, 1)]
    ]
    assert all(np.array_equal(runs[0], other) for other in runs[1:])


@pytest.mark.parametrize("name", MODELS)
def test_convert_writes_a_projector_that_is_found_beside_the_model(taruca, folders, logits, tmp_path, name):
    taruca("convert", folders[name], tmp_path / "tiny.gguf")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mmproj-tiny.gguf", "tiny.gguf"]
    assert relative_error(logits(tmp_path / "tiny.gguf", "-t", 1), MODELS[name].expected_logits()) < TOLERANCE


@pytest.mark.parametrize(("mix", "types"), [("q8_0", "Q8_0 F16"), ("q4_0", "F16 F16"), ("bf16", "BF16 BF16")])
def test_a_projector_keeps_at_least_eight_bits(taruca, folders, logits, tmp_path, mix, types):
    taruca("convert", folders["gemma3"], tmp_path / "tiny.gguf", "--type", mix)
    path = tmp_path / "mmproj-tiny.gguf"
    found = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}
    assert [found["v.blk.0.attn_q.weight"], found["mm.input_projection.weight"]] == types.split()
    assert found["v.patch_embd.weight"] == found["v.position_embd.weight"] == "F32"
    # Eight bits round to about 1/128 of a block's largest value.
    assert (
        relative_error(logits(folders["gemma3"], "--mmproj", path), MODELS["gemma3"].expected_logits()) < 0.1
    )


def test_the_first_gemma_files_with_swapped_names(taruca, folders, logits, tmp_path):
    taruca("convert", folders["gemma3"], tmp_path / "tiny.gguf")
    reader, writer = (
        gguf.GGUFReader(tmp_path / "mmproj-tiny.gguf"),
        gguf.GGUFWriter(tmp_path / "old.gguf", "clip"),
    )
    for key, field in reader.fields.items():
        if key.startswith("clip."):
            writer.add_key_value(key, field.contents(), field.types[0])
    other = {"ffn_up": "ffn_down", "ffn_down": "ffn_up"}
    for tensor in reader.tensors:
        writer.add_tensor(re.sub("ffn_up|ffn_down", lambda found: other[found[0]], tensor.name), tensor.data)
    finish_gguf(writer)
    found = logits(folders["gemma3"], "--mmproj", tmp_path / "old.gguf")
    assert relative_error(found, MODELS["gemma3"].expected_logits()) < TOLERANCE


def test_a_projector_serves_only_its_own_model(taruca, folders, photo, tmp_path):
    def ask(model, *flags, status=0):
        return taruca(
            "run", tmp_path / model, "--image", photo, "-p", "Hi", "-n", 1, *flags, status=status
        ).stderr

    taruca("convert", folders["gemma3"], tmp_path / "eyes-4b-F32.gguf")
    taruca("convert", folders["qwen35"], tmp_path / "other-Q8_0.gguf", "--no-mmproj")
    shutil.copy(tmp_path / "eyes-4b-F32.gguf", tmp_path / "Eyes-4B-Q4_K_M.gguf")
    shutil.copy(tmp_path / "eyes-4b-F32.gguf", tmp_path / "blind.gguf")
    assert "using the projector" in ask("Eyes-4B-Q4_K_M.gguf")
    assert "reads only text" in ask("blind.gguf", status=1)
    assert "reads only text" in ask("eyes-4b-F32.gguf", "--no-mmproj", status=1)

    (tmp_path / "mmproj-eyes-4b-F32.gguf").rename(tmp_path / "mmproj-F16.gguf")
    assert "using the projector" in ask("blind.gguf")
    assert "passing over mmproj-F16.gguf: the projector is for another model" in ask(
        "other-Q8_0.gguf", status=1
    )
    assert "is no projector" in ask("blind.gguf", "--mmproj", tmp_path / "blind.gguf", status=1)
    assert "its rows have 192 values, but the model's have 64" in ask(
        "other-Q8_0.gguf", "--mmproj", folders["qwen3vl"], status=1
    )
    assert (
        "not a model"
        in taruca(
            "logits", tmp_path / "mmproj-F16.gguf", "--tokens", 1, "-o", tmp_path / "x", status=1
        ).stderr
    )


def test_an_unsupported_tower_leaves_the_text_model(taruca, folders, tmp_path):
    folder = shutil.copytree(folders["gemma3"], tmp_path / "model")
    (folder / "preprocessor_config.json").write_text('{"do_pan_and_scan": true}')
    assert re.search("only text.*do_pan_and_scan", taruca("inspect", folder, "--json").stderr)
    taruca("run", folder, "-p", "Hi", "-n", 1)


def test_the_projector_counts_against_the_budget(taruca, folders, photo):
    def placement(*flags):
        return json.loads(taruca("inspect", folders["qwen3vl"], "--json", "-t", 1, *flags).stdout)[
            "placement"
        ]

    blind, seeing = placement("--no-mmproj"), placement("--media-cache", "64M")
    assert seeing["total_bytes"] - blind["total_bytes"] == seeing["projector_bytes"] > 64 << 20
    flags = ["-p", "Hi", "-n", 1, "--memory", "64M", "--media-cache", "64M"]
    assert (
        "--no-mmproj would spare"
        in taruca("run", folders["qwen3vl"], "--image", photo, *flags, status=1).stderr
    )
    taruca("run", folders["qwen3vl"], *flags)


def test_errors_name_the_file_and_the_remedy(taruca, folders, photo, tmp_path):
    def error(*flags, model=folders["gemma3"], status=1):
        return taruca("run", model, "-p", "Hi", "-n", 1, *flags, status=status).stderr

    assert "nowhere.png" in error("--image", tmp_path / "nowhere.png")
    assert "config.json is no image" in error("--image", folders["gemma3"] / "config.json")
    assert "projector is not for audio" in error("--audio", photo)
    assert f"{photo} cannot be used" in error("--image", photo, model=write_random_model(tmp_path / "text"))
    assert "--raw" in error("--image", photo, "--raw", status=2)
    assert "--image-max-tokens is 0" in error("--image-max-tokens", 0, status=2)
    too_long = error("--image", photo, "--image", photo, "-c", 64)
    assert "too long" in too_long
    assert "encoded" not in too_long


def test_a_chat_attaches_files_and_encodes_each_once(program, folders, photo, tmp_path):
    (tmp_path / "second.png").write_bytes(saved(picture(9, 9)))
    chat = Terminal([program, "run", folders["gemma3"], "--image", photo, "-n", 2, "-t", 1], {})
    try:
        chat.until_prompt()
        first = chat.say("What is this?")
        assert f"as {GEMMA_ROWS} tokens" in first
        assert re.search(r"0% \[ +\]  encoding .*my phöto.jpg", first)
        follow_up = chat.say("And why?")
        assert "encoded" not in follow_up
        assert int(re.search(r"(\d+) reused", follow_up)[1]) > GEMMA_ROWS
        assert "error: " in chat.say("/image nowhere.png")
        assert f"takes {GEMMA_ROWS} tokens" in chat.say(f"/image '{tmp_path}/second.png' ")
        assert chat.say("And this?").count("encoded") == 1
        chat.say(f"/save {tmp_path}/chat.json")
        before = re.search(r"prompt (\d+) tokens", chat.say("And now?"))[1]
        chat.say(f"/load {tmp_path}/chat.json")
        assert f"prompt {before} tokens ({int(before) - 1} reused)" in chat.say("And now?")
    finally:
        chat.close()


def test_the_library_sees_what_the_command_does(taruca, program, folders, photo, monkeypatch):
    monkeypatch.setenv("TARUCA_LIBRARY", str(program.with_name("libtaruca.so")))
    content = [image_part(photo.read_bytes()), {"type": "text", "text": QUESTION}]
    with package.Model(str(folders["qwen3vl"]), threads=1) as model:
        text = model.chat([{"role": "user", "content": content}], temperature=0, max_tokens=16).text()
    expected = taruca(
        "run", folders["qwen3vl"], "--image", photo, "-p", QUESTION, "--temp", 0, "-n", 16
    ).stdout
    assert text
    assert text.strip() == expected.strip()
