"""EAGLE-3, DFlash and Gemma 4's assistants: their own logits, and how they are found."""

import os
import re

import gguf
import numpy as np
import pytest
from head_models import DRAFT_TOKENS, HEADS, PROMPT, SAMPLING, drafts_of, error_between
from mock_hub import REPOSITORY, MockHub
from random_models import DATA, finish_gguf
from serving import COMPLETIONS, Server
from test_speculation import drafts_in, replies


def expected(name):
    return np.load(DATA / "heads" / f"{name}.npy")


@pytest.mark.parametrize("name", HEADS)
def test_logits_match_the_heads_own_code_after_rejections_and_a_cached_prefix(taruca, tmp_path, name):
    model, head = HEADS[name].write(tmp_path)
    log = tmp_path / "log"
    result, _, logits = drafts_of(taruca, model, log, "-md", head)
    assert error_between(logits, expected(name)) < 1e-4
    assert "no use for" not in result.stderr
    drafted, accepted = drafts_in(result)
    assert drafted > accepted + 3 > 6
    assert drafts_of(taruca, model, log, "--spec", "off")[0].stdout == result.stdout
    assert (
        error_between(drafts_of(taruca, model, log, "-md", head, "--device", "reference")[2], expected(name))
        < 1e-4
    )

    # The prefix ends with a page, just after one, and within one.
    for length in (32, 33, 35):
        flags = ["-md", head, "--cache-dir", tmp_path / f"cache{length}"]
        taruca("run", model, "--raw", "-p", PROMPT[:length], "-n", 1, "--draft", 3, "--kv", "f32", *flags)
        resumed, _, again = drafts_of(taruca, model, log, *flags)
        assert int(re.search(r"\((\d+) reused", resumed.stderr)[1]) >= length - 2
        assert np.array_equal(again, logits, equal_nan=True)


@pytest.mark.parametrize("name", ["eagle3", "dflash2", "assistant"])
def test_a_head_changes_no_reply_of_a_batch(program, tmp_path, name):
    model, head = HEADS[name].write(tmp_path)
    plain = replies(program, model, "--spec", "off")[0]
    choices, drafted, accepted = replies(program, model, "-md", head, "--draft", 4)
    assert choices == plain
    assert drafted > accepted > 0
    assert replies(program, model, "-md", head)[0] == plain


def write_eagle_gguf(path, width=64):
    """As llama.cpp's converter does, to which oracle/make_expected_heads.py holds every kind."""
    head, writer = HEADS["eagle3"], gguf.GGUFWriter(path, "eagle3")
    sizes = {"block_count": 1, "context_length": 512, "embedding_length": 64, "feed_forward_length": 96}
    sizes |= {"attention.head_count": 4, "attention.head_count_kv": 2, "target_hidden_size": width}
    for key, size in sizes.items():
        writer.add_uint32(f"eagle3.{key}", size)
    writer.add_array("eagle3.target_layers", [2, 4, 5])
    writer.add_layer_norm_rms_eps(head.config["rms_norm_eps"])
    writer.add_rope_freq_base(head.config["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1)
    own = {"fc.weight": "fc.weight", "midlayer.hidden_norm.weight": "blk.0.attn_norm_2.weight"}
    for name, array in head.weights().items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            array = array.reshape(-1, 2, 8, 128).swapaxes(1, 2).reshape(array.shape)
        usual = names.get_name(name.replace("midlayer", "model.layers.0"), [".weight"])
        if name != "d2t":
            writer.add_tensor(own.get(name, usual), array)
    writer.add_tensor("d2t", DRAFT_TOKENS.astype(np.int64))
    finish_gguf(writer)
    return path


@pytest.fixture
def gguf_model(taruca, tmp_path):
    taruca("convert", HEADS["eagle3"].write(tmp_path)[0], tmp_path / "m-F32.gguf")
    return tmp_path / "m-F32.gguf"


def test_a_gguf_head_beside_its_model_is_used_unasked(taruca, gguf_model, tmp_path):
    log = tmp_path / "log"
    write_eagle_gguf(tmp_path / "eagle3-m-F32-wider.gguf", width=128)
    assert "head" not in taruca("run", gguf_model, "--raw", "-p", "!", "-n", 1).stderr.replace(
        str(tmp_path), ""
    )
    head = write_eagle_gguf(tmp_path / "eagle3-other.gguf")
    for flags in [], ["--spec", "eagle3"], ["-md", head]:
        result, _, logits = drafts_of(taruca, gguf_model, log, *flags)
        assert "an EAGLE-3 head" in result.stderr
        assert error_between(logits, expected("eagle3")) < 1e-4
    # The head is quantized with the model.
    rounded = drafts_of(taruca, gguf_model, log, "--quant", "q8_0")[2]
    assert 0 < error_between(rounded[:1], logits[:1]) < 0.2
    assert "give it with -md" in taruca("run", head, "--raw", "-p", "!", status=1).stderr


def test_a_head_that_would_cut_the_context_must_be_asked_for(taruca, gguf_model, tmp_path):
    write_eagle_gguf(tmp_path / "eagle3-m-F32.gguf")
    flags = [
        "run",
        gguf_model,
        "--raw",
        "-p",
        "!",
        "-n",
        1,
        "--override-kv",
        "llama.context_length=int:1000000",
    ]

    def log(*more):
        return taruca(*flags, "--memory", "44M", "-t", 1, *more).stderr

    assert "would cut the context" in log()
    assert "an EAGLE-3 head" in log("-c", 512)
    assert "an EAGLE-3 head" in log("--spec", "eagle3")


def test_a_server_notices_a_head_that_has_come_since_it_read_the_model(program, gguf_model, tmp_path):
    other = HEADS["eagle3"].write(tmp_path / "other")[0]
    with Server(program, gguf_model, other, "-c", 256, "--models-max", 1) as server:
        own, other = (entry["id"] for entry in server.call("/v1/models")["data"])

        def ask(*names):
            for name in names:
                server.call(COMPLETIONS, {"model": name, "prompt": "!", "max_tokens": 1})
            return server.log

        assert "an EAGLE-3 head" not in ask(own, other)
        write_eagle_gguf(tmp_path / "eagle3-m-F32.gguf")
        assert "an EAGLE-3 head" in ask(own, other)


def test_a_head_is_fetched_with_its_model_if_it_suits(taruca, gguf_model, tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("HF_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with MockHub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        # The second has a head's name, and is a whole model.
        hub.files = dict.fromkeys(["m-F32.gguf", "eagle3-m.gguf"], gguf_model.read_bytes())
        for name, width in ("eagle3-m-F32.gguf", 128), ("eagle3-other.gguf", 64):
            hub.files[name] = write_eagle_gguf(tmp_path / "scratch.gguf", width).read_bytes()

        def run(*flags, **options):
            return taruca("run", REPOSITORY, "--raw", "-p", "!", "-n", 4, *SAMPLING, *flags, **options).stderr

        def heads():
            return [path.name for path in tmp_path.rglob("snapshots/*/eagle3-*")]

        assert "is not fetched" in run("--memory", "1M", status=1)
        hub.requests.clear()
        run()
        assert hub.requests == heads() == []
        assert "an EAGLE-3 head" in run("--spec", "eagle3")
        taruca("rm", REPOSITORY)
        assert "an EAGLE-3 head" in run()
        assert heads() == ["eagle3-other.gguf"]
        hub.requests.clear()
        assert "an EAGLE-3 head" in run()
        assert hub.requests == []
    taruca("rm", f"{REPOSITORY}:f32")
    assert heads() == []


def test_a_head_that_does_not_suit_says_why(taruca, tmp_path):
    def error(name, change=None, *flags, model=None):
        own, head = HEADS[name].write(tmp_path / name, change)
        return taruca("run", model or own, "--raw", "-p", "!", "-md", head, *flags, status=1).stderr

    llama = HEADS["eagle3"].write(tmp_path)[0]
    assert "128 values in a hidden state, but this one has 64" in error("eagle3", {"target_hidden_size": 128})
    assert "5000 tokens, but this one has 41" in error("eagle3", {"vocab_size": 5000})
    assert "after 9 layers, but the model has 8" in error(
        "eagle3", {"eagle_aux_hidden_state_layer_ids": [1, 2, 9]}
    )
    assert "fc.weight" in error("eagle3", {"eagle_aux_hidden_state_layer_ids": [1, 2]})
    assert "norm_output" in error("eagle3", {"norm_output": True}, "--spec", "eagle3")
    assert "4 layers, but this one has 8" in error("dflash2", model=llama)
    assert "mask_token_id is 41" in error("dflash-muse", {"mask_token_id": 41})
    assert "needs an EAGLE-3 head" in error("dflash", None, "--spec", "eagle3")
    assert "assistant for Gemma 4" in error("assistant", model=llama)
    assert "reads a cache of 2 heads of 64" in error("assistant", HEADS["assistant-per-layer"].config)
    assert "dflash-*.gguf" in taruca("run", llama, "-p", "!", "--spec", "dflash", status=1).stderr
    assert (
        "dflash-*.gguf"
        in taruca("serve", "-m", llama, "--spec-type", "draft-dflash2", "--port", 0, status=1).stderr
    )
