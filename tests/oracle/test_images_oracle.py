"""Projector files to and from llama.cpp, and image sizes against transformers. See llama_cpp.py."""

import os

import numpy as np
import pytest
from make_expected_images import MODELS, QUESTION, reply_logits, write_model
from make_expected_logits import TESTS
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

if not {"LLAMA_CPP_SOURCE", "LLAMA_CPP_BIN"} <= os.environ.keys():
    pytest.skip("set LLAMA_CPP_SOURCE and LLAMA_CPP_BIN", allow_module_level=True)

from image_models import QWEN, QWEN_STEP, image_part, picture, picture_flags, saved
from llama_cpp import class_name, first_token_scores, get_model_class, gguf, run
from random_models import random_tensor, relative_error, write_folder
from served_models import TEMPLATE
from serving import Server, user

TARUCA = os.environ.get("TARUCA", TESTS.parent / "build" / "taruca")


def tensors_of(path):
    return {tensor.name: tensor.data for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("name", MODELS)
def test_llama_cpps_projector_gives_transformers_logits_and_equals_ours(tmp_path, name):
    variant, theirs = MODELS[name], tmp_path / "theirs.gguf"
    folder, architecture = write_model(name, tmp_path / "model"), class_name(variant.config)
    # Under the names that Gemma was published with, which are all that the converter knows.
    weights = {
        key.replace("_tower.", "_tower.vision_model."): array for key, array in variant.weights().items()
    }
    write_folder(folder, variant.config | {"architectures": [architecture]}, weights)
    get_model_class(architecture, mmproj=True)(folder, gguf.LlamaFileType.ALL_F32, theirs, eager=True).write()
    flags = ["-p", QUESTION, *picture_flags(tmp_path), "--kv", "f32", "-t", 1, "-o", tmp_path / "logits.npy"]
    run(TARUCA, "logits", folder, "--mmproj", theirs, *flags)
    assert relative_error(np.load(tmp_path / "logits.npy"), variant.expected_logits()) < 1e-4

    run(TARUCA, "convert", folder, tmp_path / "ours.gguf")
    ours, expected = tensors_of(tmp_path / "mmproj-ours.gguf"), tensors_of(theirs)
    assert ours.keys() == expected.keys()
    assert all(np.array_equal(ours[key], expected[key]) for key in ours)


@pytest.mark.parametrize("name", ["gemma3", "qwen3vl", "qwen35"])
def test_llama_cpp_runs_our_files(tmp_path, name):
    """llama.cpp rounds patches and GELU to 16 bits, and merges with the approximate GELU."""
    folder, image = write_model(name, tmp_path / "model"), picture(96, 96)
    if name != "gemma3":  # b9222 stretches the table of positions in its own way, so give one that fits
        config, weights = MODELS[name].config, MODELS[name].weights()
        weights["model.visual.pos_embed.weight"] = random_tensor("positions", (24 * 24, QWEN["hidden_size"]))
        vision = config["vision_config"] | {"num_position_embeddings": 24 * 24}
        write_folder(folder, config | {"vision_config": vision}, weights)
    run(TARUCA, "convert", folder, tmp_path / "ours.gguf")
    (tmp_path / "chat.jinja").write_text(TEMPLATE)
    gap = "\n\n" if name == "gemma3" else ""  # which llama.cpp leaves out
    content = [
        {"type": "text", "text": gap},
        image_part(saved(image)),
        {"type": "text", "text": gap + QUESTION},
    ]
    scores = first_token_scores(
        tmp_path / "ours.gguf",
        tmp_path / "mmproj-ours.gguf",
        content,
        20,
        "--chat-template-file",
        tmp_path / "chat.jinja",
    )
    logits = reply_logits(name, folder, [image])[0]
    expected = logits - np.logaddexp.reduce(logits)
    error = max(abs(score - expected[token]) for token, score in scores.items()) / logits.std()
    print(name, error)
    assert error < 0.004


def test_qwens_token_counts_equal_its_processors(tmp_path):
    random = np.random.RandomState(0)
    with Server(TARUCA, write_model("qwen35", tmp_path), "--image-max-tokens", 300) as server:

        def count(*parts):
            return server.call("/v1/messages/count_tokens", {"messages": [user([*parts, "Hi"])]})[
                "input_tokens"
            ]

        for width, height in np.exp(random.uniform(1, 6, (300, 2))).astype(int).tolist():
            scaled = smart_resize(height, width, QWEN_STEP, 64 * QWEN_STEP**2, 300 * QWEN_STEP**2)
            rows = count(image_part(saved(picture(width, height)))) - count() - 2
            assert rows == scaled[0] * scaled[1] // QWEN_STEP**2, (width, height)
