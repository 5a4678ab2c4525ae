"""Quantizing unasked to fit the budget, and keeping what was quantized while loading."""

import fcntl
import json
import os
import re
import resource
import shutil
import signal
import stat
import subprocess
import time

import pytest
from families import VARIANTS
from image_models import picture_flags
from mtp_models import HEADS
from random_adapters import random_lora, write_peft
from random_models import LLAMA, Variant, llama_shapes
from served_models import write_random_model
from serving import Server, user
from vision_families import FAMILIES

KEPT, READ = "for later starts", "that were kept in"
QUICK = ["--device", "cpu", "-t", "1"]


@pytest.fixture
def model(tmp_path):
    return write_random_model(tmp_path / "model")


@pytest.fixture
def start(taruca, tmp_path):
    """Gives a reply's first logits, and the log."""

    def run(model, *flags, mix="q4_0"):
        path = tmp_path / "logits.npy"
        log = taruca("logits", model, "-p", "Hello", "--quant", mix, *QUICK, "-o", path, *flags).stderr
        return path.read_bytes(), log

    return run


def copies(copy_store):
    return sorted(copy_store.glob("*.copy/*.gguf"))


def assert_same_bits(start, model, *flags):
    fresh, log = start(model, *flags, "--quant-cache", 0)
    assert "kept" not in log
    for words in (KEPT, READ):
        logits, log = start(model, *flags)
        assert logits == fresh and words in log and "not kept" not in log
    return fresh


# Their tensors are fused, stacked, turned or padded on the way into a plan.
@pytest.mark.parametrize("name", ["llama-tied", "phi3", "deepseek-v3", "gpt-oss", "gemma3n", "qwen4exp"])
def test_every_start_has_the_same_bits(start, tmp_path, name):
    assert_same_bits(start, write_random_model(tmp_path / "model", VARIANTS[name]))


@pytest.mark.parametrize("name", ["llama", "phi3"])
def test_every_matrix_comes_from_the_copy_which_is_a_model_too(taruca, start, copy_store, tmp_path, name):
    """Another model's copy is put in its place."""
    model = write_random_model(tmp_path / "model", VARIANTS[name])
    own = start(model)[0]
    (copy,) = copies(copy_store)
    assert start(copy)[0] == own
    other = shutil.copytree(model, tmp_path / "other")
    data = bytearray((other / "model.safetensors").read_bytes())
    length = int.from_bytes(data[:8], "little")
    for tensor in json.loads(data[8 : 8 + length]).values():
        if len(tensor.get("shape", [])) == 2:
            data[8 + length + tensor["data_offsets"][0] + 3] ^= 0x80  # its first value's sign
    (other / "model.safetensors").write_bytes(data)
    theirs = start(other)[0]
    (swapped,) = set(copies(copy_store)) - {copy}
    copy.unlink()
    shutil.copy(swapped, copy.parent)
    assert start(model)[0] == theirs != own


def test_adapters_and_projectors_are_the_folders(start, copy_store, tmp_path):
    model = write_random_model(tmp_path / "model", VARIANTS["phi3"])
    lora = random_lora(VARIANTS["phi3"].config, VARIANTS["phi3"].weights(), "proj")[:2]
    adapted = assert_same_bits(start, model, "--lora", write_peft(tmp_path / "lora", *lora))
    assert start(model)[0] != adapted and len(copies(copy_store)) == 1
    assert_same_bits(start, FAMILIES["qwen25omni"].write(tmp_path / "seer"), *picture_flags(tmp_path))


def test_an_mtp_head_drafts_alike_and_small_files_are_read_afresh(taruca, copy_store, tmp_path):
    head = HEADS["deepseek-v3"]
    variant = Variant(head.config(), llama_shapes)
    variant.weights = head.weights
    model = write_random_model(tmp_path / "model", variant)

    def run(*flags):
        result = taruca("run", model, "Hi", "-n", 12, "--seed", 1, "--quant", "q4_0", *QUICK, *flags)
        return result.stdout, result.stderr

    def drafts(*flags):
        run("--spec", "mtp", "--draft", 2, "--draft-log", tmp_path / "drafts", *flags)
        return (tmp_path / "drafts").read_bytes()

    assert drafts("--quant-cache", 0) == drafts() == drafts() != b""
    before = run()[0]
    (model / "generation_config.json").write_text('{"temperature": 9.0}')
    (model / "chat_template.jinja").write_text("Q: {{ messages[0].content }}")
    after, log = run()
    assert READ in log and before != after == run("--quant-cache", 0)[0] and len(copies(copy_store)) == 1


def test_the_key_follows_the_weights_the_mix_and_the_calibration(taruca, start, copy_store, model, tmp_path):
    first = start(model)[0]
    assert KEPT in start(model, mix="q8_0")[1]
    (tmp_path / "link").symlink_to(model)
    assert READ in start(tmp_path / "link")[1]
    for text in ("some words " * 9, "0123456789 " * 9):
        (tmp_path / "text").write_text(text)
        taruca("imatrix", model, "-f", tmp_path / "text", "-c", 32, "-o", tmp_path / "squares.gguf", *QUICK)
        assert_same_bits(start, model, "--imatrix", tmp_path / "squares.gguf")
    assert len(copies(copy_store)) == 4

    weights = model / "model.safetensors"
    status = weights.stat()
    with weights.open("r+b") as file:
        file.seek(status.st_size // 8 * 4)
        file.write(bytes(4096))
    os.utime(weights, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert assert_same_bits(start, model) != first
    assert len(copies(copy_store)) == 1


@pytest.mark.parametrize("damage", [lambda data: data[:-99], lambda data: data[:-99] + b"?" + data[-98:]])
def test_a_damaged_copy_is_made_again(start, copy_store, model, damage):
    expected = start(model)[0]
    (copy,) = copies(copy_store)
    whole = copy.read_bytes()
    copy.write_bytes(damage(whole))
    logits, log = start(model)
    assert logits == expected and "is damaged" in log and copy.read_bytes() == whole


def test_a_sound_copy_of_other_weights_is_made_again(start, copy_store, model, tmp_path):
    """As when a newer build of the same version has mended how a folder is read."""
    expected = start(model)[0]
    (copy,) = copies(copy_store)
    variant = Variant(LLAMA, llama_shapes)
    weights = variant.weights()
    name = "model.layers.1.self_attn.k_proj.weight"
    variant.weights = lambda: weights | {name: weights[name][::-1].copy()}
    assert start(write_random_model(tmp_path / "other", variant))[0] != expected
    (other,) = set(copies(copy_store)) - {copy}
    copy.unlink()
    shutil.copy(other, copy.parent)
    logits, log = start(model)
    assert logits == expected and "does not match the model's blk.1.attn_k" in log and copy.exists()


def test_a_disk_that_takes_nothing_only_draws_a_warning(program, start, copy_store, model, tmp_path):
    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    expected = start(model, "--quant-cache", 0)[0]
    assert not copy_store.exists()
    copy_store.write_text("no folder")
    logits, log = start(model)
    assert logits == expected and "not kept" in log
    copy_store.unlink()

    path = tmp_path / "full.npy"
    command = [program, "logits", model, "-p", "Hello", "--quant", "q4_0", *QUICK, "-o", path]
    log = subprocess.run(command, preexec_fn=fill_disk, capture_output=True, text=True, check=True).stderr
    assert path.read_bytes() == expected and "not kept" in log
    assert {file.name for file in copy_store.glob("*/*")} == {"note", "lock"}
    assert KEPT in start(model)[1]


def test_starts_at_once_quantize_once(program, start, copy_store, model, tmp_path):
    expected = start(model)[0]
    (copy,) = copies(copy_store)
    copy.rename(copy.with_suffix(".left-by-a-kill"))
    with (copy.parent / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        command = [program, "logits", model, "-p", "Hello", "--quant", "q4_0", *QUICK, "-o"]
        runs = [
            subprocess.Popen([*command, tmp_path / name], stderr=subprocess.PIPE, text=True) for name in "ab"
        ]
        for run in runs:
            assert any("waiting for another" in line for line in run.stderr)
    logs = [run.communicate()[1] for run in runs]
    assert sorted((KEPT in log, READ in log) for log in logs) == [(False, True), (True, False)]
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes() == expected
    assert {file.name for file in copy.parent.iterdir()} == {"note", "lock", copy.name}


def test_copies_are_private_bounded_listed_and_removed(taruca, start, copy_store, model):
    def listed():
        return set(re.findall(rf"{re.escape(str(model))}@(\w+) .* quantized copy", taruca("list").stdout))

    def age(days):
        for note in copy_store.glob("*/note"):
            os.utime(note, (time.time(), note.stat().st_mtime - days * 86400))

    start(model)
    (copy,) = copies(copy_store)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (copy_store, copy.parent, copy)] == [
        0o700,
        0o700,
        0o600,
    ]
    room = ["--quant-cache", f"{copy.stat().st_size * 5 // 2}B"]
    for mix in ("iq4_nl", "q4_0", "q4_1"):
        age(1)
        start(model, *room, mix=mix)
    assert listed() == {"q4_0", "q4_1"}
    assert "--quant-cache allows" in start(model, "--quant-cache", "1K", mix="q8_0")[1]
    remains = copy_store / f"{'0' * 32}.copy"
    shutil.copytree(next(copy_store.glob("*.copy")), remains / "left-by-a-kill")
    shutil.copy(remains / "left-by-a-kill/note", remains)
    os.utime(remains / "note", (time.time(), time.time() - 9 * 86400))
    start(model, *room)
    assert not remains.exists() and listed() == {"q4_0", "q4_1"}
    age(31)
    start(model, mix="q5_0")
    assert listed() == {"q5_0"}

    (note,) = copy_store.glob("*/note")
    name, _, *rest = note.read_bytes().split(b"\0")
    note.write_bytes(b"\0".join([name, b"another version", *rest]))
    start(model), start(model, mix="q8_0")
    assert listed() == {"q4_0", "q8_0"}
    taruca("rm", f"{model}@q4_0")
    assert listed() == {"q8_0"}
    for missing in (f"{model}@q4_0", "owner/repo@q8_0"):
        assert "no quantized copy named" in taruca("rm", missing, status=1).stderr
    (copy_store / "mine.copy").mkdir()
    taruca("rm", "--quantized")
    assert [path.name for path in copy_store.iterdir()] == ["mine.copy"]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Of 49 MiB."""
    config = LLAMA | {"hidden_size": 512, "intermediate_size": 4096}
    folder = write_random_model(tmp_path_factory.mktemp("large"), Variant(config, llama_shapes))
    yield folder
    shutil.rmtree(folder)


def test_only_run_and_serve_quantize_unasked(taruca, program, large, copy_store, tmp_path):
    flags = [*QUICK, "-c", 256]
    needed = json.loads(taruca("inspect", large, "--json", *flags).stdout)["placement"]["total_bytes"]
    tight = [*flags, "--memory", needed - (20 << 20)]
    ask = ["run", large, "Hi", "-n", 8, "--temp", 0]
    assert "quantizing" not in taruca(*ask, *flags).stderr and not copy_store.exists()
    assert "would quantize it to q8_0" in taruca("inspect", large, *tight).stdout
    assert "It would fit with --quant q8_0" in taruca(*ask, *tight, "--quant", "none", status=1).stderr
    assert "It would fit with --quant q8_0" in taruca(*ask, *tight, "--quant", "f32", status=1).stderr
    assert "Even with --quant q2_k" in taruca(*ask, *flags, "--memory", "20M", status=1).stderr
    (tmp_path / "text").write_text("word " * 200)
    for command in (["perplexity"], ["imatrix", "-o", tmp_path / "out"]):
        assert "does not fit" in taruca(*command, large, "-f", tmp_path / "text", *tight, status=1).stderr
    assert not copy_store.exists()

    chosen = taruca(*ask, *tight)
    assert re.search(r"quantizing to q8_0 to suit a budget of .* --quant", chosen.stderr)
    assert chosen.stdout == taruca(*ask, *flags, "--quant", "q8_0", "--quant-cache", 0).stdout
    budget = needed + (12 << 20)  # a server keeps 32 MiB for requests
    with Server(program, large, "--device", "cpu", "-c", 256, "--memory", budget) as server:
        server.chat(user("Hi"), max_tokens=4)
        assert READ in server.log and server.peak_bytes() <= budget


def plant_choice(taruca, model, copy_store):
    """A test cannot set the free memory, which would lead to one."""
    taruca("run", model, "Hi", "-n", 1, *QUICK, "-c", 256, "--quant", "q8_0")
    (note,) = copy_store.glob("*/note")
    choice = copy_store / (note.read_bytes().split(b"\0")[2].decode() + ".mix")
    choice.write_text("q4_k_m")
    return choice


def test_inspect_goes_by_the_remembered_choice(taruca, copy_store, tmp_path):
    config = LLAMA | {"num_attention_heads": 32, "num_key_value_heads": 32, "head_dim": 256}
    model = write_random_model(tmp_path / "model", Variant(config, llama_shapes))
    choice = plant_choice(taruca, model, copy_store)

    def inspect(context, *flags):
        return json.loads(taruca("inspect", model, "--json", *QUICK, "-c", context, *flags).stdout)

    # The cache is to take nine tenths of the free memory, which other tests may change meanwhile.
    for _ in range(20):
        small = inspect(256)["placement"]
        context = small["budget_bytes"] // 10 * 9 // (small["cache_bytes"] // 256)
        report = inspect(context)
        budget = report["placement"]["budget_bytes"]
        if 0.85 < report["placement"]["total_bytes"] / budget < 1:
            break
    assert report["chosen_quant"] == "q4_k_m"
    assert "chosen_quant" not in inspect(context, "--memory", budget)
    assert "chosen_quant" not in inspect(256) and choice.exists()


def test_ample_free_memory_ends_a_remembered_choice(taruca, large, copy_store):
    ask = ["run", large, "Hi", "-n", 1, *QUICK, "-c", 256]
    choice = plant_choice(taruca, large, copy_store)
    taruca(*ask, "--memory", "1G")
    assert choice.exists()
    assert "quantizing" not in taruca(*ask).stderr and not choice.exists()
