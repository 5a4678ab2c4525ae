"""Each family of projector, from files to the logits that transformers gives."""

import numpy as np
import pytest
from image_models import QUESTION, image_part, picture_flags, saved
from PIL import Image
from random_models import relative_error, write_folder
from recordings import write_chirps
from serving import MESSAGES, Server, user
from vision_families import (
    FAMILIES,
    LISTENERS,
    OWN_VIDEO,
    RECORDING_SECONDS,
    STORED_SIZES,
    WATCHERS,
    as_kimi_vl,
    prompt_tokens,
    sizes,
    video_frames,
    write_own_video_settings,
    write_video,
)

TOLERANCE = 1e-4


@pytest.fixture
def logits(taruca, tmp_path):
    def run(model, *flags):
        path = tmp_path / "logits.npy"
        result = taruca("logits", model, "-p", QUESTION, *flags, "--kv", "f32", "-t", 1, "-o", path)
        assert "warning" not in result.stderr
        return np.load(path)

    return run


@pytest.mark.parametrize("name", FAMILIES)
def test_two_pictures_give_transformers_logits_from_a_folder_and_as_converted(taruca, logits, tmp_path, name):
    folder, flags = FAMILIES[name].write(tmp_path / "model"), picture_flags(tmp_path)
    found = logits(folder, *flags)
    assert relative_error(found, FAMILIES[name].variant.expected_logits()) < TOLERANCE
    taruca("convert", folder, tmp_path / "tiny.gguf")
    assert relative_error(logits(tmp_path / "tiny.gguf", *flags), found) < TOLERANCE


@pytest.mark.parametrize("name", FAMILIES)
def test_token_counts_equal_the_processors(program, tmp_path, name):
    with Server(program, FAMILIES[name].write(tmp_path), "-t", 1) as server:
        assert [prompt_tokens(server, size) for size in sizes(STORED_SIZES)] == FAMILIES[
            name
        ].expected_counts()


@pytest.mark.parametrize("name", ["idefics3", "gemma4-large", "mistral3", "internvl", "lfm2vl", "llama4"])
def test_a_bound_on_tokens_holds_for_tiles_too(program, tmp_path, name):
    with Server(program, FAMILIES[name].write(tmp_path), "--image-max-tokens", 40, "-t", 1) as server:
        bare = server.call(MESSAGES + "/count_tokens", {"messages": [user(QUESTION)]})["input_tokens"]
        assert 16 <= prompt_tokens(server, (400, 300)) - bare <= 40 + 16  # with the markers


@pytest.mark.parametrize("name", WATCHERS)
def test_a_video_gives_transformers_logits(logits, tmp_path, name):
    found = logits(
        FAMILIES[name].write(tmp_path / "model"), "--video", write_video(tmp_path / "a.mkv", video_frames())
    )
    assert relative_error(found, FAMILIES[name].variant.expected_logits("-video")) < TOLERANCE


@pytest.mark.parametrize("name", OWN_VIDEO)
def test_a_folders_settings_for_video_count_and_are_converted(taruca, logits, tmp_path, name):
    folder = write_own_video_settings(name, FAMILIES[name].write(tmp_path / "model"))
    taruca("convert", folder, tmp_path / "tiny.gguf")
    found = logits(tmp_path / "tiny.gguf", "--video", write_video(tmp_path / "a.mkv", video_frames()))
    assert relative_error(found, FAMILIES[name].variant.expected_logits("-own-video")) < TOLERANCE


@pytest.mark.parametrize("text", ["{", "[]", '{"fps": 0}', '{"max_frames": "8"}', '{"max_pixels": -1}'])
def test_bad_settings_for_video_leave_pictures_alone(taruca, logits, tmp_path, text):
    folder, flags = FAMILIES["qwen3vl"].write(tmp_path / "model"), picture_flags(tmp_path)
    expected = logits(folder, *flags)
    (folder / "video_preprocessor_config.json").write_text(text)
    ask = ["logits", folder, "-p", QUESTION, "--kv", "f32", "-t", 1, "-o", tmp_path / "out.npy"]
    log = taruca(*ask, *flags).stderr
    assert "will read no video" in log and "video_preprocessor_config.json" in log
    assert np.array_equal(np.load(tmp_path / "out.npy"), expected)
    refusal = taruca(*ask, "--video", write_video(tmp_path / "a.mkv", video_frames()), status=1).stderr
    assert "video" in refusal.partition("error:")[2]


@pytest.mark.parametrize("name", LISTENERS)
def test_two_recordings_give_transformers_logits(logits, tmp_path, name):
    files = [write_chirps(tmp_path / f"{seconds}.wav", seconds) for seconds in RECORDING_SECONDS]
    found = logits(FAMILIES[name].write(tmp_path / "model"), "--audio", files[0], "--audio", files[1])
    assert relative_error(found, FAMILIES[name].variant.expected_logits("-audio")) < TOLERANCE


def test_omni_loads_as_it_is_published(logits, tmp_path):
    variant, folder = FAMILIES["qwen25omni"].variant, FAMILIES["qwen25omni"].write(tmp_path / "model")
    weights = {f"thinker.{name}": value for name, value in variant.weights().items()}
    weights["talker.model.norm.weight"] = weights["token2wav.bias"] = np.ones(4, np.float32)
    write_folder(folder, {"model_type": "qwen2_5_omni", "thinker_config": variant.config}, weights)
    assert relative_error(logits(folder, *picture_flags(tmp_path)), variant.expected_logits()) < TOLERANCE


def test_kimi_vl_has_the_tower_of_kimi_k25(logits, tmp_path):
    """transformers lacks Kimi-VL, so it ran K2.5 with the other's markers."""
    folder = as_kimi_vl(FAMILIES["kimi-k2.5"].write(tmp_path / "model"))
    found = logits(folder, *picture_flags(tmp_path))
    assert relative_error(found, FAMILIES["kimi-k2.5"].variant.expected_logits("-vl")) < TOLERANCE


def test_smolvlm_writes_no_space_before_a_picture_that_starts_a_message(program, tmp_path):
    (tmp_path / "chat.jinja").write_text(
        "{% for m in messages %}{{ m.role + ': ' + m.content }}\n{% endfor %}"
    )
    folder, part = (
        FAMILIES["smolvlm-whole"].write(tmp_path / "model"),
        image_part(saved(Image.new("L", (9, 9)))),
    )
    with Server(program, folder, "--chat-template-file", tmp_path / "chat.jinja") as server:
        assert "user:<fake_token_around_image><global-img>" in server.prompt(user([part]))
        assert "user: A <fake" in server.prompt(user([{"type": "text", "text": "A "}, part]))


def test_rows_that_see_each_other_get_a_step_that_holds_them(taruca, tmp_path):
    family = FAMILIES["gemma4-unified"]
    weights = family.variant.weights()
    weights["model.vision_embedder.pos_embedding"] = np.zeros((1120, 2, 40), np.float32)
    folder = write_folder(family.write(tmp_path / "model"), family.variant.config, weights)
    flags = [*picture_flags(tmp_path)[:2], "--image-max-tokens", 560, "-n", 1, "-t", 1]
    assert "as 532 tokens" in taruca("run", folder, "-p", QUESTION, *flags).stderr
