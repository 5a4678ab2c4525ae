"""LoRAs and control vectors, against models that have them merged into their weights.

oracle/test_adapters_oracle.py compares with PEFT and llama.cpp themselves.
"""

import json
import shutil

import numpy as np
import pytest
from families import ALL_VARIANTS, VARIANTS
from image_models import MODELS, picture_flags, write_model
from mock_hub import REPOSITORY, MockHub
from random_adapters import ALPHA, RANK, random_lora, write_control_vector, write_gguf, write_peft
from random_models import TOKENS, random_tensor, relative_error, write_folder

ONE_OF_EACH = {
    v.config["model_type"]: name for name, v in reversed(VARIANTS.items()) if not v.only_in_llama_cpp
}
ADAPTABLE = [name for name in ONE_OF_EACH.values() if not VARIANTS[name].no_peft]
LLAMA = VARIANTS["llama-biases"]
QUERIES = "base_model.model.model.layers.1.self_attn.q_proj"


@pytest.fixture
def logits(taruca, tmp_path):
    def run(model, *flags, status=0, env=None):
        tokens, path = ",".join(map(str, TOKENS[:20])), tmp_path / "out.npy"
        arguments = ["--tokens", tokens, "-o", path, "--kv", "f32", "-t", 1, *flags]
        result = taruca("logits", model, *arguments, status=status, env=env)
        return np.load(path) if status == 0 else result.stderr

    return run


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return LLAMA.write(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def lora():
    return random_lora(LLAMA.config, LLAMA.weights())


def assert_as_merged(logits, folder, variant, pattern="", *flags, loaded=None):
    settings, tensors, merged = random_lora(variant.config, variant.weights(), pattern)
    for old, new in (loaded or {}).items():
        tensors = {name.replace(f".{old}.", f".{new}."): tensor for name, tensor in tensors.items()}
    model, adapter = variant.write(folder / "model"), write_peft(folder / "lora", settings, tensors)
    expected = logits(write_folder(folder / "merged", variant.config, merged), *variant.flags)
    assert relative_error(logits(model, *variant.flags), expected) > 0.1
    assert relative_error(logits(model, "--lora", adapter, *variant.flags, *flags), expected) < 1e-4


@pytest.mark.parametrize("name", ADAPTABLE)
@pytest.mark.parametrize("pattern", ["", r"\.1\..*(o_proj|out_proj|c_proj|dense)"], ids=["all", "one"])
def test_a_peft_adapter_suits_every_architecture(logits, tmp_path, name, pattern):
    assert_as_merged(logits, tmp_path, VARIANTS[name], pattern)


@pytest.mark.parametrize(
    ("name", "pattern", "loaded"),
    [
        (
            "exaone",
            "",
            {
                "attn.attention": "self_attn",
                "out_proj": "o_proj",
                "c_fc_0": "gate_proj",
                "c_fc_1": "up_proj",
                "c_proj": "down_proj",
            },
        ),
        (
            "ling3",
            r"\.attention\.",
            {"attention": "self_attn", "dense": "o_proj", "f_proj": "forget_gate.f_proj"},
        ),
        ("minicpm5-moe", "self_attn", {"q_proj": "q_gate_proj"}),
        ("sarvam-moe", "dense", {"attention.dense": "self_attn.o_proj"}),
    ],
)
def test_an_adapter_may_have_the_names_of_a_loaded_model(logits, tmp_path, name, pattern, loaded):
    assert_as_merged(logits, tmp_path, ALL_VARIANTS[name], pattern, loaded=loaded)


def test_deepseek_v4_takes_the_names_of_a_loaded_model(logits, tmp_path):
    loaded = {
        "attn.indexer.compressor": "attn.compressor.indexer",
        "attn.indexer.wq_b": "attn.compressor.indexer.q_b_proj",
        "attn.indexer.weights_proj": "attn.compressor.indexer.scorer.weights_proj",
    }
    loaded |= {
        "wq_a": "q_a_proj",
        "wq_b": "q_b_proj",
        "wkv": "kv_proj",
        "wgate": "gate_proj",
        "wo_b": "o_b_proj",
    }
    loaded |= {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj", "attn": "self_attn", "ffn": "mlp"}
    assert_as_merged(
        logits, tmp_path, VARIANTS["deepseek-v4-saved"], r"\.attn\.|shared_experts", loaded=loaded
    )


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("llama", "embed"),
        ("llama", "lm_head"),
        ("qwen3moe", r"experts\.[25]\."),
        ("gpt-oss", "down_proj"),
        ("gpt-oss", "gate_up"),
    ],
)
def test_an_adapter_may_change_only_a_part(logits, tmp_path, name, pattern):
    assert_as_merged(logits, tmp_path, VARIANTS[name], pattern, "--device", "reference")


def test_a_tied_output_takes_only_its_own_update(logits, tmp_path):
    tied = VARIANTS["llama-tied"]
    weights = tied.weights()
    settings, tensors, merged = random_lora(
        tied.config, weights | {"lm_head.weight": weights["model.embed_tokens.weight"]}
    )
    expected = logits(write_folder(tmp_path / "merged", tied.config, merged))
    found = logits(tied.write(tmp_path / "model"), "--lora", write_peft(tmp_path / "lora", settings, tensors))
    assert relative_error(found, expected) < 1e-4


def test_strengths_scale_and_add_up(logits, llama, lora, tmp_path):
    adapter = write_peft(tmp_path / "a, b", *lora[:2])
    whole = logits(llama, "--lora", adapter)
    assert logits(llama, "--lora", f"{adapter}:0").tobytes() == logits(llama).tobytes()
    assert (
        relative_error(logits(llama, "--lora", f"{adapter}:1.5", "--lora-scaled", adapter, "-0.5"), whole)
        < 1e-4
    )
    plain = shutil.copytree(adapter, tmp_path / "plain")
    assert relative_error(logits(llama, "--lora-scaled", f"{plain}:0.25,{plain}:0.75"), whole) < 1e-4
    assert "must be a number" in logits(llama, "--lora", f"{plain}:half", status=2)


def test_scales_follow_rslora_and_patterns(logits, llama, lora, tmp_path):
    settings, tensors, _ = lora
    expected = logits(llama, "--lora", write_peft(tmp_path / "plain", settings, tensors))
    tensors[f"{QUERIES}.lora_A.weight"] = np.tile(tensors[f"{QUERIES}.lora_A.weight"], (4, 1))
    tensors[f"{QUERIES}.lora_B.weight"] = np.tile(tensors[f"{QUERIES}.lora_B.weight"], (1, 4))
    settings |= {"use_rslora": True, "lora_alpha": ALPHA / np.sqrt(RANK)}
    settings |= {"rank_pattern": {r"1\.self_attn.[q]_proj": 4 * RANK}}
    settings |= {"alpha_pattern": {"^model.layers.1.*q_proj": ALPHA / RANK, "proj": 100}}
    found = logits(llama, "--lora", write_peft(tmp_path / "patterned", settings, tensors))
    assert relative_error(found, expected) < 1e-4


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"peft_type": "IA3"}, "IA3"),
        ({"use_dora": True}, "DoRA"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"alora_invocation_tokens": [1, 2]}, "aLoRA"),
        ({"trainable_token_indices": {"embed_tokens": [3]}}, "trainable_token_indices"),
        ({"bias": "all"}, "biases"),
        ({"init_lora_weights": "pissa_niter_4"}, "pissa"),
        ({"init_lora_weights": "novel"}, "novel"),
        ({"use_qalora": True}, "use_qalora"),
        ({"arrow_config": {"top_k": 3}}, "arrow_config"),
        ({"novel_config": {"depth": 2}}, "novel_config"),
        ({"r": 5}, "rank 4"),
    ],
)
def test_more_than_a_plain_lora_is_refused_by_name(logits, llama, lora, tmp_path, change, words):
    assert words in logits(llama, "--lora", write_peft(tmp_path, lora[0] | change, lora[1]), status=1)


def test_settings_that_only_steer_training_are_accepted(logits, llama, lora, tmp_path):
    expected = logits(llama, "--lora", write_peft(tmp_path / "plain", *lora[:2]))
    more = {"init_lora_weights": "eva", "eva_config": {"rho": 2.0}, "loftq_config": {}, "use_qalora": False}
    found = logits(llama, "--lora", write_peft(tmp_path / "eva", lora[0] | more, lora[1]))
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("mix", ["f32", "bf16", "q8_0", "q4_0"])
@pytest.mark.parametrize("name", ["llama", "llama-tied"])
def test_a_saved_embedding_must_be_the_models_own(taruca, logits, tmp_path, name, mix):
    variant, model = VARIANTS[name], tmp_path / "model.gguf"
    weights, folder = variant.weights(), variant.write(tmp_path / "model")
    taruca("convert", folder, model, "--type", mix, "--pure")
    settings, tensors, _ = random_lora(variant.config, weights)
    settings["base_model_name_or_path"] = str(folder)
    adapter = write_peft(tmp_path / "lora", settings, tensors)
    expected = logits(model, "--lora", adapter)

    table = weights["model.embed_tokens.weight"]
    copies = {
        "model.embed_tokens.base_layer.weight": table,
        "lm_head.weight": weights.get("lm_head.weight", table),
    }
    copies = {f"base_model.model.{key}": array for key, array in copies.items()}
    assert (
        logits(model, "--lora", write_peft(adapter, settings, tensors | copies)).tobytes()
        == expected.tobytes()
    )
    assert "--base" in taruca("convert", adapter, tmp_path / "lora.gguf", status=1).stderr
    taruca("convert", adapter, tmp_path / "lora.gguf", "--base", model)
    for key, array in copies.items():
        new_token = np.vstack([array[:-1], array.mean(axis=0)])
        for changed in (new_token, np.vstack([array, array[:1]])):
            write_peft(adapter, settings, tensors | copies | {key: changed})
            assert key in logits(model, "--lora", adapter, status=1)


def test_a_whole_weight_of_a_layer_is_refused_by_name(logits, llama, lora, tmp_path):
    whole = {f"{QUERIES}.base_layer.weight": random_tensor("trained", (128, 64))}
    adapter = write_peft(tmp_path, lora[0], lora[1] | whole)
    assert "q_proj.base_layer.weight" in logits(llama, "--lora", adapter, status=1)


def test_an_update_of_an_encoder_is_refused_unless_there_is_only_text(taruca, tmp_path):
    model, variant = write_model("gemma3", tmp_path / "model"), MODELS["gemma3"]
    settings, tensors, _ = random_lora(variant.config, variant.weights(), "q_proj")
    tower = "base_model.model.model.vision_tower.encoder.layers.0.self_attn.q_proj"
    tensors[f"{tower}.lora_A.weight"] = random_tensor("a", (RANK, 32))

    def run(adapter, *flags, status=0):
        return taruca("run", model, "-p", "a", "-n", 1, "--lora", adapter, *flags, status=status).stderr

    untrained = {f"{tower}.lora_B.weight": np.zeros((32, RANK), np.float32)}
    run(write_peft(tmp_path / "lora", settings, tensors | untrained), *picture_flags(tmp_path))
    trained = {f"{tower}.lora_B.weight": random_tensor("b", (32, RANK))}
    write_peft(tmp_path / "lora", settings, tensors | trained)
    taruca("convert", tmp_path / "lora", tmp_path / "lora.gguf", "--base", model)
    for adapter in (tmp_path / "lora", tmp_path / "lora.gguf"):
        assert f"{tower}.lora_B.weight" in run(adapter, *picture_flags(tmp_path), status=1)
        run(adapter)


def test_an_adapter_for_another_model_is_named(logits, llama, lora, tmp_path):
    def error_with(tensors):
        return logits(llama, "--lora", write_peft(tmp_path / "other", lora[0], tensors), status=1)

    pair = {name: array for name, array in lora[1].items() if name.startswith(QUERIES)}
    deeper = error_with({name.replace(".1.", ".7."): array for name, array in pair.items()})
    assert "other does not suit" in deeper and "layers.7.self_attn.q_proj" in deeper
    narrower = error_with(pair | {f"{QUERIES}.lora_A.weight": random_tensor("a", (RANK, 48))})
    assert "q_proj" in narrower and "[48, 128]" in narrower and "[64, 128]" in narrower
    assert "lora_B" in error_with({f"{QUERIES}.lora_A.weight": pair[f"{QUERIES}.lora_A.weight"]})
    assert "model.norm.weight" in error_with(pair | {"model.norm.weight": random_tensor("n", (64,))})
    assert "--lora" in logits(tmp_path / "other", status=1)
    assert "not an adapter" in logits(llama, "--lora", llama, status=1)


def test_a_gguf_adapter(logits, llama, tmp_path):
    _, tensors, merged = random_lora(LLAMA.config, LLAMA.weights(), r"1\.mlp\.up_proj")
    factors = dict(
        zip(["blk.1.ffn_up.weight.lora_a", "blk.1.ffn_up.weight.lora_b"], tensors.values(), strict=True)
    )
    keys = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": ALPHA}
    path = write_gguf(tmp_path / "lora.gguf", "llama", keys, factors)
    expected = logits(write_folder(tmp_path / "merged", LLAMA.config, merged))
    assert relative_error(logits(llama, "--lora", path), expected) < 1e-4
    norm = LLAMA.weights()["model.layers.1.input_layernorm.weight"]
    extracted = write_gguf(tmp_path / "e.gguf", "llama", keys, factors | {"blk.1.attn_norm.weight": norm})
    assert logits(llama, "--lora", extracted).tobytes() == logits(llama, "--lora", path).tobytes()
    write_gguf(extracted, "llama", keys, factors | {"blk.1.attn_norm.weight": 1.02 * norm})
    assert "blk.1.attn_norm.weight" in logits(llama, "--lora", extracted, status=1)
    assert "give it with --lora" in logits(llama, "--control-vector", path, status=1)
    assert "is an adapter" in logits(path, status=1)
    assert "'qwen2'" in logits(llama, "--lora", write_gguf(path, "qwen2", keys, factors), status=1)
    write_gguf(path, "llama", keys | {"adapter.alora.invocation_tokens": [1]}, factors)
    assert "aLoRA" in logits(llama, "--lora", path, status=1)
    write_gguf(
        path, "llama", keys, {name.replace("up", "sideways"): array for name, array in factors.items()}
    )
    assert "blk.1.ffn_sideways.weight.lora_a" in logits(llama, "--lora", path, status=1)


def test_an_adapter_comes_from_the_hub(logits, llama, lora, tmp_path):
    adapter = write_peft(tmp_path / "lora", *lora[:2])
    with MockHub() as hub:
        hub.files = {file.name: file.read_bytes() for file in adapter.iterdir()} | {"optimizer.pt": b"large"}
        environment = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "home"), "no_proxy": "127.0.0.1"}
        found = logits(llama, "--lora", f"{REPOSITORY}:0.5", env=environment | {"HF_HUB_OFFLINE": "0"})
        assert len(hub.downloads()) == 2
    assert found.tobytes() == logits(llama, "--lora", f"{adapter}:0.5").tobytes()


def test_a_control_vector_acts_as_the_last_bias_of_its_layer(logits, llama, tmp_path):
    directions = {layer: random_tensor(f"direction {layer}", (64,)) for layer in (0, 1)}
    path = write_control_vector(tmp_path / "vector.gguf", directions)

    def with_biases(*layers):
        weights = LLAMA.weights()
        for layer in layers:
            weights[f"model.layers.{layer}.mlp.down_proj.bias"] -= 2 * directions[layer]
        return logits(write_folder(tmp_path / "merged", LLAMA.config, weights))

    assert relative_error(logits(llama, "--control-vector", f"{path}:-2"), with_biases(0, 1)) < 1e-4
    ranged = logits(llama, "--control-vector-scaled", path, -2, "--control-vector-layer-range", 1, 5)
    assert relative_error(ranged, with_biases(1)) < 1e-4
    assert "give it with --control-vector" in logits(llama, "--lora", path, status=1)
    for wrong, words in [({2: directions[0]}, "direction.2"), ({1: directions[0][:32]}, "[32]")]:
        assert words in logits(llama, "--control-vector", write_control_vector(path, wrong), status=1)
    write_control_vector(path, directions | {"mean": directions[0]})
    assert "direction.mean" in logits(
        llama, "--control-vector", path, "--control-vector-layer-range", 1, 5, status=1
    )


@pytest.mark.parametrize("name", ADAPTABLE)
def test_a_control_vector_steers_every_architecture(taruca, logits, tmp_path, name):
    """One that drowns the stream at the end of the last layer leaves every position with the same logits."""
    variant = VARIANTS[name]
    model = variant.write(tmp_path / "model")
    settings = json.loads(taruca("inspect", model, "--json").stdout)["settings"]
    own = {key.partition(".")[2]: value for key, value in settings.items()}
    last = own["block_count"] - own.get("nextn_predict_layers", 0) - 1
    path = write_control_vector(tmp_path / "v.gguf", {last: random_tensor("v", (own["embedding_length"],))})
    plain = logits(model, *variant.flags)
    assert logits(model, "--control-vector", f"{path}:0", *variant.flags).tobytes() == plain.tobytes()
    drowned = logits(model, "--control-vector", f"{path}:1e8", *variant.flags)
    assert np.ptp(drowned, axis=0).max() < 1e-3 * drowned.std() < np.ptp(plain, axis=0).min()
