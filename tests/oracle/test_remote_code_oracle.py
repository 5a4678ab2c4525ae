"""The models of tests/e2e/remote_code_models.py against llama.cpp and its converter. See llama_cpp.py."""

import base64
import json
import os

import numpy as np
import pytest

if not {"LLAMA_CPP_SOURCE", "LLAMA_CPP_BIN"} <= os.environ.keys():
    pytest.skip("set LLAMA_CPP_SOURCE and LLAMA_CPP_BIN", allow_module_level=True)

from make_expected_remote_code import build_lfm2_audio, cogvlm_logits
from test_vision_oracle import TARUCA, compare_files

# isort: split
from image_models import QUESTION, image_part, picture, saved
from llama_cpp import first_token_scores, run
from random_models import Variant, relative_error
from recordings import write_chirps
from remote_code_models import ENCODER, IMAGENET, LFM2_AUDIO, write_cogvlm, write_original_internvl
from served_models import SIZE, write_tokenizer
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD


def llama_cpp_error(scratch, content, logits, *flags):
    """On the files that compare_files() has converted."""
    scores = first_token_scores(scratch / "ours.gguf", scratch / "mmproj-ours.gguf", content, SIZE, *flags)
    found = np.array([scores[token] for token in range(SIZE)])
    print(error := relative_error(found, logits[0] - np.logaddexp.reduce(logits[0])))
    return error


def test_cogvlm(tmp_path):
    """One token follows the picture, since llama.cpp gives this model the logits of a batch's first."""
    folder, image = write_cogvlm(tmp_path / "model"), picture(24, 24)
    colours = {"image_mean": OPENAI_CLIP_MEAN, "image_std": OPENAI_CLIP_STD}
    (folder / "preprocessor_config.json").write_text(json.dumps(colours))
    compare_files(folder, "CogVLMForCausalLM", tmp_path)
    (tmp_path / "chat.jinja").write_text("{{ bos_token }}{% for m in messages %}{{ m.content }}{% endfor %}")
    content = [image_part(saved(image)), {"type": "text", "text": "?"}]
    expected = cogvlm_logits(image, [ord("?")], as_llama_cpp=True)
    assert (
        llama_cpp_error(tmp_path, content, expected, "--chat-template-file", tmp_path / "chat.jinja")
        < 8 * 2**-11
    )


def test_lfm2_audio(tmp_path):
    """llama.cpp has the published width built in."""
    config = LFM2_AUDIO.config | {"encoder": ENCODER | {"d_model": 512, "n_heads": 8}}
    shapes = {name: tuple(value.shape) for name, value in build_lfm2_audio(config).state_dict().items()}
    folder = write_tokenizer(Variant(config, lambda _: shapes, LFM2_AUDIO.adjust).write(tmp_path / "model"))
    (folder / "preprocessor_config.json").write_text("{}")
    theirs = compare_files(folder, "Lfm2AudioForConditionalGeneration", tmp_path)
    recording = write_chirps(tmp_path / "chirps.wav", 3.013)
    flags = ["--mmproj", theirs, "--audio", recording, "--kv", "f32", "-t", 1, "-o", tmp_path / "logits.npy"]
    run(TARUCA, "logits", folder, "-p", QUESTION, *flags)
    sound = {"data": base64.b64encode(recording.read_bytes()).decode(), "format": "wav"}
    content = [{"type": "input_audio", "input_audio": sound}, {"type": "text", "text": QUESTION}]
    assert llama_cpp_error(tmp_path, content, np.load(tmp_path / "logits.npy")) < 8 * 2**-11


@pytest.mark.parametrize("name", ["internvl", "internvl-large"])
def test_internvls_own_folder_has_the_converters_tensors(tmp_path, name):
    folder = write_original_internvl(name, tmp_path / "model")
    (folder / "preprocessor_config.json").write_text(json.dumps(IMAGENET))
    compare_files(folder, "InternVisionModel", tmp_path)
