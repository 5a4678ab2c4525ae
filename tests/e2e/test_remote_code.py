"""CogVLM, LFM2-Audio and InternVL's own folders, from files to logits."""

import json

import numpy as np
import pytest
from image_models import QUESTION, image_part, picture, picture_flags, saved
from random_models import relative_error
from recordings import RATE, read_wav, write_chirps, write_wav
from remote_code_models import (
    COGVLM,
    ENCODER,
    EVA,
    IMAGENET,
    LFM2_AUDIO,
    LFM2_SECONDS,
    write_cogvlm,
    write_original_internvl,
)
from served_models import write_tokenizer
from serving import Server, user
from test_vision_families import TOLERANCE, logits  # noqa: F401
from vision_families import FAMILIES


def test_cogvlm_from_a_folder_and_as_converted(taruca, logits, tmp_path):  # noqa: F811
    folder, flags = write_cogvlm(tmp_path / "model"), picture_flags(tmp_path)[:2]
    found = logits(folder, *flags)
    assert relative_error(found, COGVLM.expected_logits()) < TOLERANCE
    assert np.array_equal(logits(folder, *flags, "--chunk", 7), found)
    taruca("convert", folder, tmp_path / "tiny.gguf")
    assert relative_error(logits(tmp_path / "tiny.gguf", *flags), found) < TOLERANCE


def test_cogvlm_gets_its_picture_before_all_the_text(program, tmp_path):
    question = user([{"type": "text", "text": "What?"}, image_part(saved(picture(9, 9)))])
    with Server(program, write_cogvlm(tmp_path), "-t", 1) as server:
        prompt = server.prompt(question, {"role": "assistant", "content": "Waves."}, user("Sure?"))
    assert prompt.endswith("<media>Question: What? Answer: Waves.\nQuestion: Sure? Answer:")
    assert prompt.count("Question") == 2


def test_cogvlm_leaves_text_that_looks_like_a_mark_alone(program, tmp_path):
    text = "a QMedia0Q b QMediaFirstQ c"
    question = user([{"type": "text", "text": text}, image_part(saved(picture(9, 9)))])
    with Server(program, write_cogvlm(tmp_path), "-t", 1) as server:
        start = server.prompt(user("Hi")).removesuffix("Question: Hi Answer:")
        assert server.prompt(user(text)) == f"{start}Question: {text} Answer:"
        assert server.prompt(question) == f"{start}<media>Question: {text} Answer:"


def test_cogvlm2_is_refused(taruca, tmp_path):
    folder = COGVLM.write(write_cogvlm(tmp_path), {"num_multi_query_heads": 2, "vision_config": EVA})
    assert "num_multi_query_heads" in taruca("run", folder, "-p", "Hi", status=1).stderr


def test_lfm2_audio_from_a_folder_and_as_converted(taruca, logits, tmp_path):  # noqa: F811
    folder = write_tokenizer(LFM2_AUDIO.write(tmp_path / "model"))
    files = [write_chirps(tmp_path / f"{seconds}.wav", seconds) for seconds in LFM2_SECONDS]
    flags = ["--audio", files[0], "--audio", files[1]]
    found = logits(folder, *flags)
    assert relative_error(found, LFM2_AUDIO.expected_logits()) < TOLERANCE
    taruca("convert", folder, tmp_path / "tiny.gguf")
    assert np.array_equal(logits(tmp_path / "tiny.gguf", *flags), found)


def test_lfm2_audio_hears_a_long_recording_in_pieces(logits, tmp_path):  # noqa: F811
    folder = write_tokenizer(LFM2_AUDIO.write(tmp_path / "model"))
    samples = np.tile(read_wav(write_chirps(tmp_path / "chirps.wav", 7)), 43)
    whole, first, second = (
        write_wav(tmp_path / f"{index}.wav", part)
        for index, part in enumerate([samples, *np.split(samples, [300 * RATE])])
    )
    assert np.array_equal(
        logits(folder, "--audio", whole), logits(folder, "--audio", first, "--audio", second)
    )


def test_vulkan_agrees(taruca, validated, logits, tmp_path):  # noqa: F811
    """LFM2-Audio's first convolution has more rows than its cache has positions."""
    for model, *flags in [
        [write_cogvlm(tmp_path / "a"), *picture_flags(tmp_path)[:2]],
        [write_tokenizer(LFM2_AUDIO.write(tmp_path / "b")), "--audio", write_chirps(tmp_path / "a.wav", 2)],
    ]:
        command = [
            "logits",
            model,
            "-p",
            QUESTION,
            *flags,
            "--kv",
            "f32",
            "-t",
            1,
            "-o",
            tmp_path / "out.npy",
        ]
        assert taruca(*command, "--device", "vulkan", env=validated).stdout == ""
        assert relative_error(np.load(tmp_path / "out.npy"), logits(model, *flags)) < TOLERANCE


@pytest.mark.parametrize("change", [{"xscaling": True}, {"att_context_size": [[70, 13]]}])
def test_another_conformer_is_refused(taruca, tmp_path, change):
    folder = write_tokenizer(LFM2_AUDIO.write(tmp_path, {"encoder": ENCODER | change}))
    assert f"sets encoder.{next(iter(change))}" in taruca("inspect", folder, "--json", "-t", 1).stderr


@pytest.mark.parametrize("name", ["internvl", "internvl-large"])
def test_internvls_own_folder_equals_transformers_form(logits, tmp_path, name):  # noqa: F811
    folder, flags = FAMILIES[name].write(tmp_path / "model"), picture_flags(tmp_path)
    (folder / "preprocessor_config.json").write_text(json.dumps(FAMILIES[name].processor | IMAGENET))
    assert np.array_equal(
        logits(write_original_internvl(name, tmp_path / "own"), *flags), logits(folder, *flags)
    )
