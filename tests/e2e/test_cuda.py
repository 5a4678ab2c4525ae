"""The CUDA module. Its host code and kernels run on a mock of CUDA's runtime, which needs CUDA's headers.

See tests/backends/cuda/mock_runtime.cpp. With TARUCA_TEST_CUDA=1, the real module and card take its place.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from families import VARIANTS
from gpu_folders import each_folder, write_integers
from random_models import LLAMA, TOKENS, relative_error, write_folder
from served_models import write_random_model
from serving import Server

REAL = os.environ.get("TARUCA_TEST_CUDA") == "1"
DEVICE = ["--device", "cuda", "-t", 1]
CPU = ["--device", "cpu", "-t", 1]
AUTO = {"CUDA_VISIBLE_DEVICES": "0,1,2", "VK_ICD_FILENAMES": "/no/such/driver.json"}
SMALL_CARD = 300 << 20  # bytes
needs_the_mock = pytest.mark.skipif(REAL, reason="needs the mock's faults")


@pytest.fixture(scope="module")
def on_card(program, tmp_path_factory):
    """Runs the program, from a folder in which it finds the mock as its module."""
    if not REAL:
        mock = program.parent / "libmock_cuda.so"
        if not mock.exists():
            pytest.skip("needs the CUDA Toolkit")
        folder = tmp_path_factory.mktemp("mock")
        (folder / "libtaruca-cuda.so").symlink_to(mock.resolve())
        program = shutil.copy(program, folder)

    def run(*arguments, status=0, env=None):
        command = [program, *map(str, [*arguments, *([] if "--device" in arguments else DEVICE)])]
        result = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result

    run.program = program
    return run


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("llama"), LLAMA)


@pytest.fixture
def logits(tmp_path):
    def run(runner, model, *flags):
        tokens = ",".join(map(str, TOKENS if REAL else TOKENS[:11]))
        runner("logits", model, "--tokens", tokens, "-o", tmp_path / "out.npy", *flags)
        return np.load(tmp_path / "out.npy")

    return run


@pytest.mark.parametrize("name", VARIANTS)
def test_logits_agree_with_the_cpus(taruca, on_card, logits, tmp_path, name):
    variant = VARIANTS[name]
    flags = [variant.write(tmp_path / "model"), "--kv", "f32", *variant.flags, *variant.widened]
    # The eleventh token goes alone, as in decoding, where more is fused.
    found, expected = logits(on_card, *flags, "--chunk", 10), logits(taruca, *flags, *CPU)
    # The bounds that hold the CPU to transformers: float32's, or else that of rounding inputs to 8 bits.
    # Tensor cores take a float as two tf32 numbers, which hold 22 of its 24 bits.
    if "cpu" in variant.exact_devices:
        assert relative_error(found, expected) < 4 * 1e-4
    else:
        assert (found - expected).std() / expected.std() < 2**-8 * 8


@pytest.mark.parametrize("name", ["llama-f16", "llama-bf16"])
def test_16_bit_weights_and_cache_lose_no_more_than_one_step_of_f16(taruca, on_card, logits, tmp_path, name):
    model = VARIANTS[name].write(tmp_path / "model")
    found, expected = logits(on_card, model), logits(taruca, model, "--quant", "f32", "--kv", "f32", *CPU)
    assert (found - expected).std() / expected.std() < 2**-10


@each_folder
def test_integers_run_on_the_card_or_the_log_says_why_not(taruca, on_card, logits, tmp_path, form, place):
    flags = [write_integers(tmp_path / "model", form), "--kv", "f32"]
    assert place in on_card("logits", *flags, "--tokens", 1, "-o", tmp_path / "one.npy").stderr
    found, expected = logits(on_card, *flags), logits(taruca, *flags, *CPU)
    assert (found - expected).std() / expected.std() < 2**-8 * 8


def test_replayed_graphs_give_the_bits_of_one_step(on_card, logits, llama):
    flags = [llama, "--quant", "q4_0", "--kv", "q8_0"]
    whole = logits(on_card, *flags)
    assert np.isfinite(whole).all()
    for chunk in (1, 3):
        assert logits(on_card, *flags, "--chunk", chunk).tobytes() == whole.tobytes()


@needs_the_mock
def test_kernels_overlap_from_sm_90_on_unless_that_is_turned_off(on_card, llama, tmp_path):
    def overlaps(**env):
        command = ["logits", llama, "--tokens", "1,2,3", "--chunk", 1, "-o", tmp_path / "out.npy"]
        return set(re.findall(r"overlaps in a (\w+)", on_card(*command, env=env).stderr))

    assert overlaps(MOCK_CUDA_MAJOR="9") == {"stream", "graph"}
    assert overlaps(MOCK_CUDA_MAJOR="9", TARUCA_CUDA_WITHOUT="overlap") == overlaps() == set()


@needs_the_mock
def test_auto_leaves_out_a_wgmma_that_fails_the_trial(on_card):
    def taken(**env):
        command = ["ops", "--only", "steer", "--device", "auto", "-t", 1]
        lines = on_card(*command, env=AUTO | {"MOCK_CUDA_MAJOR": "9"} | env).stderr.splitlines()
        return lines[-1], any("plainer kernels" in line for line in lines)

    assert taken() == ("cuda (Mock card, sm_90, wgmma)", False)
    assert taken(MOCK_CUDA_SPOILED="1") == ("cuda (Mock card, sm_90)", True)
    assert taken(MOCK_CUDA_SPOILED="1", TARUCA_CUDA_WITHOUT="overlap,wgmma") == (
        "cuda (Mock card, sm_90)",
        False,
    )


@needs_the_mock
def test_a_token_of_32_layers_takes_162_kernels_before_its_draw(on_card, tmp_path):
    model = write_random_model(tmp_path / "model", num_hidden_layers=32)
    for allowed, status in [(162, 0), (161, 1)]:
        command = ["logits", model, "-c", 256, "--tokens", 1, "-o", tmp_path / "out.npy"]
        on_card(*command, env={"MOCK_CUDA_KERNELS": str(allowed)}, status=status)


def test_graphs_are_clocked_by_operation(on_card, llama):
    report = on_card("bench", llama, "g3", "-r", 1, "--profile", "--no-ceilings").stdout
    (row,) = (line for line in report.splitlines() if "gated_project" in line)
    assert float(re.search(r"([\d.]+)%", row)[1]) > 0


@needs_the_mock
@pytest.mark.parametrize(
    ("fault", "value", "words"),
    [
        ("MOCK_CUDA_MAJOR", 7, ["Mock card is sm_70", "--device vulkan"]),
        ("MOCK_CUDA_MEMORY", 100_000, ["could not allocate", "close other programs"]),
        ("MOCK_CUDA_KERNELS", 0, ["could not finish its work", "cudaErrorIllegalAddress"]),
        ("MOCK_CUDA_KERNELS", 35, ["could not finish its work", "cudaErrorIllegalAddress"]),
    ],
)
def test_a_fault_is_a_clear_error_and_leaves_no_result(on_card, llama, tmp_path, fault, value, words):
    command = ["logits", llama, "--tokens", "1,2,3,4,5", "--chunk", 1, "-o", tmp_path / "no.npy"]
    result = on_card(*command, status=1, env={fault: str(value)})
    assert [word for word in words if word not in result.stderr] == []
    assert result.stdout == "" and not list(tmp_path.iterdir())


@needs_the_mock
@pytest.mark.parametrize(("temperature", "shares"), [(0, "1"), (1, "1"), (0, "1,1")])
def test_a_fault_fails_each_request_with_cudas_message(on_card, tmp_path, temperature, shares):
    model = write_random_model(tmp_path)
    request = {"prompt": "ab", "max_tokens": 40, "ignore_eos": True, "temperature": temperature}
    flags = [*DEVICE, "-c", 256, "--spec", "off", "-ts", shares]
    env = {"MOCK_CUDA_KERNELS": "150", "MOCK_CUDA_CARDS": str(len(shares.split(",")))}
    with Server(on_card.program, model, *flags, env=env) as server:
        server.expects_failures = True
        for _ in range(2):
            reply = server.call("/v1/completions", request, status=500)
            assert "cudaErrorIllegalAddress" in reply["error"]["message"] and "choices" not in reply


@pytest.fixture
def on_cards(on_card, tmp_path):
    """The logits' bytes, and the cards that computed them."""

    def run(model, *flags, cards=2, free=2 << 30):
        env = {"MOCK_CUDA_CARDS": str(cards), "MOCK_CUDA_FREE": str(free)}
        command = ["logits", model, "--tokens", "1,2,3,4,5", "--chunk", 2, "-o", tmp_path / "out.npy"]
        log = on_card(*command, *flags, env=env).stderr
        return (tmp_path / "out.npy").read_bytes(), "".join(sorted({*re.findall(r"uses card (\d)", log)}))

    return run


@needs_the_mock
@pytest.mark.parametrize("name", ["llama-tied", "qwen3next", "gemma4"])
def test_several_cards_give_the_bits_of_one(on_cards, tmp_path, name):
    model = VARIANTS[name].write(tmp_path / "model")
    one, used = on_cards(model)
    assert used == "0"
    assert on_cards(model, "-ts", "3,1") == (one, "01")


@needs_the_mock
def test_flags_choose_cards_as_in_llama_server(on_cards, tmp_path):
    model = VARIANTS["qwen3moe"].write(tmp_path / "model")
    one, _ = on_cards(model, "--cpu-moe")
    for flags, used in [(["3,1"], "01"), (["0,1"], "1"), (["1,1", "-sm", "none", "-mg", 1], "1")]:
        assert on_cards(model, "--cpu-moe", "-ts", *flags) == (one, used)


@needs_the_mock
def test_a_model_that_is_too_large_for_one_card_takes_them_all(on_card, on_cards, tmp_path):
    # Each of six layers has 32 MiB of cache, and a card about 100 MiB to give.
    model = write_random_model(tmp_path / "model", num_hidden_layers=6, num_key_value_heads=2, head_dim=64)
    flags = [model, "-c", 65536]
    one, _ = on_cards(*flags)
    assert on_cards(*flags, cards=3, free=SMALL_CARD) == (one, "012")
    assert on_cards(*flags, "-ngl", 99, cards=3, free=SMALL_CARD) == (one, "012")
    assert on_cards(*flags, "-sm", "none", cards=3, free=SMALL_CARD)[1] == "0"

    env = {"MOCK_CUDA_CARDS": "3", "MOCK_CUDA_FREE": str(SMALL_CARD)}
    command = ["logits", *flags, "--tokens", 1, "-o", tmp_path / "no.npy"]
    assert "does not fit" in on_card(*command, "-ngl", 99, "-ts", "9,1,1", env=env, status=1).stderr
    assert "there are 3 GPUs" in on_card(*command, "-ts", "1,1,1,1", env=env, status=2).stderr


@needs_the_mock
@pytest.mark.parametrize(("cards", "idle"), [(2, -1), (3, 0), (3, 2)])
def test_auto_shares_a_model_among_the_cards_that_pass_the_trial(on_card, tmp_path, cards, idle):
    # Each of six layers has 32 MiB of cache, so it takes two cards.
    model = write_random_model(tmp_path / "model", num_hidden_layers=6, num_key_value_heads=2, head_dim=64)
    command = ["logits", model, "-c", 65536, "--tokens", "1,2,3", "--chunk", 2, "-o"]
    on_card(*command, tmp_path / "one.npy")
    env = {"MOCK_CUDA_CARDS": str(cards), "MOCK_CUDA_FREE": str(SMALL_CARD), "MOCK_CUDA_IDLE": str(idle)}
    log = on_card(*command, tmp_path / "two.npy", "--device", "auto", "-t", 1, env=AUTO | env).stderr
    assert (tmp_path / "two.npy").read_bytes() == (tmp_path / "one.npy").read_bytes()
    assert "50% on cuda (Mock card, sm_80) and 50% on cuda" in log
    assert re.findall(r"not using GPU (\d)", log) == ([str(idle)] if idle >= 0 else [])


@needs_the_mock
def test_the_check_launches_every_kernel_that_the_module_has(on_card, program):
    symbols = subprocess.check_output(["nm", "-C", program.parent / "libmock_cuda.so"], text=True)
    kernels = re.findall(r" void taruca::cuda::entry<.*int\)$", symbols, re.MULTILINE)
    log = on_card("ops", "--check", status=1, env={"MOCK_CUDA_LIST": "1"}).stderr
    hopper = {"MOCK_CUDA_LIST": "1", "MOCK_CUDA_MAJOR": "9"}
    log += on_card("ops", "--check", "--only", "_k", status=1, env=hopper).stderr
    assert len(set(re.findall(r"mock CUDA loads (\S+)", log))) == len(kernels) > 90


@needs_the_mock
def test_a_card_past_the_last_is_an_error(on_card):
    assert "--main-gpu is 1" in on_card("ops", "--main-gpu", 1, status=2).stderr


def test_a_build_without_the_module_says_so(program, tmp_path):
    command = [shutil.copy(program, tmp_path), "ops", "--device", "cuda"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and "has no cuda module" in result.stderr


def test_the_real_module_loads_without_a_driver_and_says_so(taruca, program):
    if not (program.parent / "libtaruca-cuda.so").exists() or Path("/dev/nvidiactl").exists():
        pytest.skip("needs the cuda preset's build, and no driver")
    assert "NVIDIA's driver" in taruca("ops", *DEVICE, status=1).stderr
