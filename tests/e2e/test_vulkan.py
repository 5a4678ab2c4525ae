"""The Vulkan back end, on Mesa's software driver and under the validation layer, which prints to stdout."""

import os
import shutil
import subprocess

import embedding_models
import image_models
import numpy as np
import pytest
import t5_models
import vision_families
from families import VARIANTS
from gpu_folders import each_folder, write_integers
from random_models import LLAMA, TOKENS, relative_error, write_folder
from served_models import write_random_model
from serving import Server
from vulkan_drivers import CARD

DEVICE = ["--device", "vulkan", "-t", 1]
CPU = ["--device", "cpu", "-t", 1]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("llama"), LLAMA)


@pytest.fixture
def logits(taruca, validated, tmp_path):
    def run(model, *flags, env=validated, tokens=TOKENS):
        result = taruca("logits", model, "--tokens", tokens, "-o", tmp_path / "out.npy", *flags, env=env)
        assert result.stdout == ""
        return np.load(tmp_path / "out.npy")

    return run


@pytest.fixture
def error_of(taruca, llama, tmp_path):
    def run(env):
        command = ["logits", llama, "--tokens", "1,2,3", "--chunk", 1, "-o", tmp_path / "no.npy", *DEVICE]
        result = taruca(*command, env=env, status=1)
        assert result.stdout == "" and not list(tmp_path.iterdir())
        return result.stderr

    return run


def checked_cases(taruca, env, *flags):
    rows = taruca("ops", "--check", *DEVICE, *flags, env=env).stdout.splitlines()[1:]
    assert [row for row in rows if not row.endswith(" ok")] == []
    return {row.split()[0] for row in rows}, len(rows)


def test_every_operation_agrees_with_the_reference(taruca, validated):
    names, count = checked_cases(taruca, validated)
    assert count > 150 and {"exchange", "draw"} <= names


def test_bits_sizes_pages_and_threads_on_a_small_card(program, small_card):
    command = [program.parent / "test_vulkan", "--gtest_brief=1"]
    result = subprocess.run(command, env=os.environ | small_card, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Validation" not in result.stdout


@pytest.mark.parametrize("name", VARIANTS)
def test_logits_agree_with_the_cpus(logits, tmp_path, name):
    variant = VARIANTS[name]
    flags = [variant.write(tmp_path / "model"), "--kv", "f32", *variant.flags]
    found, expected = logits(*flags, *DEVICE), logits(*flags, *variant.widened, *CPU)
    # The bounds that hold the CPU to transformers: float32's, or else that of rounding inputs to 8 bits.
    if "cpu" in variant.exact_devices:
        assert relative_error(found, expected) < 1e-4
    else:
        assert (found - expected).std() / expected.std() < 2**-8 * 8


@each_folder
def test_integers_run_on_the_gpu_or_the_log_says_why_not(taruca, logits, validated, tmp_path, form, place):
    flags = [write_integers(tmp_path / "model", form), "--kv", "f32"]
    command = ["logits", *flags, *DEVICE, "--tokens", 1, "-o", tmp_path / "one.npy"]
    assert place in taruca(*command, env=validated).stderr
    found, expected = logits(*flags, *DEVICE), logits(*flags, *CPU)
    assert (found - expected).std() / expected.std() < 2**-8 * 8


@pytest.mark.parametrize("name", ["bert", "modern-bert", "gemma"])
def test_encoders_match_their_references(taruca, validated, tmp_path, name):
    encoder = embedding_models.ENCODERS[name]
    texts = embedding_models.as_lines(embedding_models.TEXTS)
    result = taruca(
        "embed", encoder.write(tmp_path / name), *encoder.flags, *DEVICE, stdin=texts, env=validated
    )
    assert np.abs(embedding_models.parse(result.stdout) - embedding_models.expected(name)).max() < 3e-5


@pytest.mark.parametrize("name", image_models.MODELS)
def test_vision_towers_match_transformers(taruca, validated, tmp_path, name):
    command = ["logits", image_models.write_model(name, tmp_path), "-p", image_models.QUESTION, "--kv", "f32"]
    command += [*image_models.picture_flags(tmp_path), "-o", tmp_path / "out.npy"]
    assert taruca(*command, *DEVICE, env=validated).stdout == ""
    assert relative_error(np.load(tmp_path / "out.npy"), image_models.MODELS[name].expected_logits()) < 1e-4


def test_layers_that_stay_causal_within_an_image_match_transformers(taruca, validated, tmp_path):
    family = vision_families.FAMILIES["gemma4-unified"]
    command = ["logits", family.write(tmp_path), "-p", image_models.QUESTION, "--kv", "f32"]
    command += [*image_models.picture_flags(tmp_path), "-o", tmp_path / "out.npy"]
    assert taruca(*command, *DEVICE, env=validated).stdout == ""
    assert relative_error(np.load(tmp_path / "out.npy"), family.variant.expected_logits()) < 1e-4


def test_an_encoder_and_its_decoder_agree_with_the_cpus(logits, tmp_path):
    flags = [
        t5_models.write_t5(tmp_path / "t5", t5_models.CONFIGS["t5"]),
        "--source",
        t5_models.SOURCE,
        "--kv",
        "f32",
    ]
    found, expected = (logits(*flags, *device, tokens=t5_models.TARGET) for device in (DEVICE, CPU))
    assert relative_error(found, expected) < 1e-4


def test_bits_depend_on_neither_the_run_nor_the_chunks_nor_the_kernels(logits, validated, small_card, llama):
    flags = [llama, "--quant", "q4_0", "--kv", "q8_0", *DEVICE]
    first = logits(*flags)
    assert np.isfinite(first).all()
    for chunk, env in [
        (64, validated),
        (1, small_card),
        (101, validated | {"TARUCA_VULKAN_WITHOUT": "dots,matrices"}),
    ]:
        assert logits(*flags, "--chunk", chunk, env=env).tobytes() == first.tobytes(), chunk


@pytest.fixture
def twice(validated, tmp_path):
    second = shutil.copy(validated["VK_ICD_FILENAMES"].split(":")[0], tmp_path / "second.json")
    return {"VK_ICD_FILENAMES": f"{validated['VK_ICD_FILENAMES']}:{second}"}


def test_two_devices_give_the_bits_of_one(taruca, logits, validated, twice, llama):
    both = validated | twice
    flags = [llama, "-ts", "3,1", *DEVICE]
    assert "and 25% on vulkan" in taruca("inspect", *flags, "--json", env=both).stdout
    assert logits(*flags, env=both).tobytes() == logits(llama, *DEVICE).tobytes()


def test_auto_takes_a_second_card_if_one_is_too_small(taruca, logits, small_card, twice, tmp_path):
    # Each of six layers has 32 MiB of cache.
    model = write_random_model(tmp_path / "model", num_hidden_layers=6, num_key_value_heads=2, head_dim=64)
    command = ["logits", model, "-c", 65536, "--tokens", "1,2,3", "-o", tmp_path / "two.npy", "-t", 1]
    result = taruca(*command, "--device", "auto", env=small_card | twice | {"CARD_HEAP": str(170 << 20)})
    assert result.stdout == "" and "and 50% on vulkan" in result.stderr
    assert np.load(tmp_path / "two.npy").tobytes() == logits(model, *DEVICE, tokens="1,2,3").tobytes()


def test_the_subgroup_size_does_not_matter(taruca, validated):
    # Mesa's subgroups are its vectors, which have 8 lanes by default.
    checked_cases(taruca, validated | {"LP_NATIVE_VECTOR_WIDTH": "128"}, "--only", "q4_0")


def test_a_trained_model_answers(taruca, validated, chat_model):
    flags = ["-p", "What is the capital of France?", "--temp", 0, "-n", 8, "-c", 256, "--system", "Be brief."]
    assert (
        taruca("run", chat_model, *flags, *DEVICE, env=validated).stdout
        == "The capital of France is Paris.\n"
    )


def test_bench_finds_ceilings_and_times_operations(taruca, small_card, llama):
    result = taruca("bench", llama, "g2", "-r", 1, "--profile", *DEVICE, env=small_card)
    assert "Validation" not in result.stdout and "gated_project" in result.stdout


def test_validation_is_awake(taruca, small_card):
    result = taruca(
        "ops", "--check", "--only", "route", *DEVICE, env=small_card | {"CARD_SHARED_MEMORY": "64"}
    )
    assert "Validation Error" in result.stdout and "maxComputeSharedMemorySize" in result.stdout


def test_no_driver_is_a_clear_error(error_of, validated):
    assert "no Vulkan driver" in error_of(validated | {"VK_ICD_FILENAMES": "/no/such/driver.json"})


def test_a_card_past_the_last_is_an_error(taruca, validated):
    assert "--main-gpu is 1" in taruca("ops", "--main-gpu", 1, *DEVICE, env=validated, status=2).stderr


def test_too_little_memory_is_a_clear_error(error_of, small_card):
    assert "the GPU is out of memory" in error_of(small_card | {"CARD_MEMORY": "100000"})


@pytest.mark.parametrize(("submissions", "loss"), [("0", "0"), ("2", "0"), ("2", "1"), ("2", "2")])
def test_a_lost_device_is_a_clear_error(error_of, small_card, submissions, loss):
    faults = {"CARD_SUBMISSIONS": submissions, "CARD_LOSS": loss}
    if loss != "0":  # Debian 12's validation takes a lost device's work to be pending for ever
        faults["VK_INSTANCE_LAYERS"] = CARD
    assert "the GPU was lost" in error_of(small_card | faults)


def test_work_that_a_driver_drops_silently_fails_that_request_and_all_later_ones(
    program, small_card, tmp_path
):
    env = small_card | {"CARD_SUBMISSIONS": "20", "CARD_LOSS": "2", "VK_INSTANCE_LAYERS": CARD}
    request = {"prompt": "ab", "max_tokens": 40, "ignore_eos": True, "temperature": 0}
    with Server(
        program, write_random_model(tmp_path), *DEVICE, "-c", 256, "--spec", "off", env=env
    ) as server:
        server.expects_failures = True
        for _ in range(2):
            reply = server.call("/v1/completions", request, status=500)
            assert "the GPU was lost" in reply["error"]["message"] and "choices" not in reply


def test_pipelines_are_kept_on_disk_and_damage_is_repaired(taruca, validated, tmp_path):
    def run():
        checked_cases(taruca, validated | {"XDG_CACHE_HOME": str(tmp_path)}, "--only", "convolve")
        (file,) = (tmp_path / "taruca").iterdir()
        return file

    saved = run().read_bytes()
    run().write_bytes(saved[:-1] + bytes([saved[-1] ^ 1]))
    assert run().read_bytes() == saved
