"""GGUF files for embeddings, to and from llama.cpp. See llama_cpp.py for its needs."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from make_expected_logits import TESTS
from sentence_transformers import SentenceTransformer

# isort: split
from embedding_models import (
    ENCODERS,
    QUERY,
    TEXTS,
    TRAINED,
    TRAINED_TEXTS,
    as_lines,
    bare_decoder_shapes,
    expected,
    parse,
)
from llama_cpp import PROGRAMS, get_model_class, gguf, run
from random_models import write_safetensors

TARUCA = TESTS.parent / "build" / "taruca"
# Its GELU is the approximation, from a table of 11 bits. This is for values of about 1.
LLAMA_CPP_TOLERANCE = 0.02


def embed(model, texts, *flags):
    command = [str(word) for word in (TARUCA, "embed", model, *flags)]
    return parse(
        subprocess.run(command, input=as_lines(texts), stdout=subprocess.PIPE, text=True, check=True).stdout
    )


def llama_cpp_embed(model, texts, *flags):
    command = [f"{PROGRAMS}/llama-embedding", "-m", model, "-p", "\n".join(texts), *flags]
    command += ["-t", 1, "-c", 2048, "-b", 2048, "-fa", "off", "-fit", "off", "--no-escape", "--no-warmup"]
    # On a busy machine it can exit before its log, which holds the result, is all written.
    outputs = (run(*command, "--embd-output-format", "array") for _ in range(5))
    return np.array(json.loads(next(output for output in outputs if output.rstrip().endswith("]]"))))


def write(name, folder):
    """The model, less the oddities that GGUF's own keys cannot express."""
    encoder = ENCODERS[name]
    if name == "gemma":  # llama.cpp reads only a period, and aborts if no layer is full
        config = encoder.config | {"num_hidden_layers": 6, "layer_types": None}
        encoder = replace(encoder, config=config, shapes=bare_decoder_shapes(config))
    path = encoder.write(folder / name) / "tokenizer.json"
    path.write_text(
        path.read_text().replace('"max_input_chars_per_word": 8', '"max_input_chars_per_word": 100')
    )
    return folder / name


def convert(folder, path):
    run(TARUCA, "convert", folder, path, "--type", "f32", "-t", 1)
    return path


def their_converter(kind, folder, path):
    options = {"eager": True, "sentence_transformers_dense_modules": True}
    return get_model_class(kind)(folder, gguf.LlamaFileType.ALL_F32, path, **options)


@pytest.mark.parametrize("name", ENCODERS)
def test_llama_cpp_runs_our_file(name, tmp_path):
    encoder = ENCODERS[name]
    if encoder.not_in_llama_cpp:
        pytest.skip(encoder.not_in_llama_cpp)
    model = convert(write(name, tmp_path), tmp_path / "model.gguf")
    texts = [TEXTS[0], TEXTS[2], TEXTS[3].strip()]  # it has no normalizer, and loses spaces at a line's end
    ours = embed(model, texts, *encoder.flags, *(["--no-normalize"] if encoder.pooling else []))
    lines = texts if encoder.pooling else [f"{QUERY}\t{text}" for text in texts]
    # Unlike llama-server, this program adds special tokens around a reranker's template.
    bare = ["--override-kv", "tokenizer.ggml.add_eos_token=bool:false"] if name == "qwen3-reranker" else []
    theirs = llama_cpp_embed(model, lines, "--embd-normalize", -1, *bare)
    assert np.abs((theirs if encoder.pooling else theirs[:, 0]) - ours).max() < LLAMA_CPP_TOLERANCE


def test_llama_cpp_runs_nomics_experts_without_their_bias(tmp_path):
    encoder, texts = ENCODERS["nomic-bert-moe"], [TEXTS[0], TEXTS[2]]
    folder = write("nomic-bert-moe", tmp_path)
    theirs = llama_cpp_embed(convert(folder, tmp_path / "model.gguf"), texts, "--embd-normalize", -1)
    weights = encoder.weights()
    weights["encoder.layers.1.mlp.experts.bias"][:] = 0
    write_safetensors(folder / "model.safetensors", weights, None)
    error = np.abs(theirs - embed(folder, texts, *encoder.flags, "--no-normalize")).max()
    print(f"\n{error:.1e}")
    assert error < LLAMA_CPP_TOLERANCE


@pytest.mark.parametrize("name", ENCODERS)
def test_we_run_their_file(name, tmp_path):
    encoder = ENCODERS[name]
    if encoder.lost_in_conversion:
        pytest.skip(encoder.lost_in_conversion)
    folder = write(name, tmp_path)
    converter = their_converter(encoder.kind, folder, tmp_path / "theirs.gguf")
    fields = gguf.GGUFReader(convert(folder, tmp_path / "ours.gguf")).fields

    def copy_vocabulary():
        """It knows only published tokenizers, so it gets GGUF's own keys from our file."""
        for key, field in fields.items():
            if key.startswith("tokenizer.ggml."):
                converter.gguf_writer.add_key_value(key, field.contents(), *field.types)

    converter.set_vocab = copy_vocabulary
    converter.write()
    found = embed(tmp_path / "theirs.gguf", TEXTS, *encoder.flags)
    assert np.abs(found - embed(folder, TEXTS, *encoder.flags)).max() < 3e-5


def test_a_trained_model_both_ways(tmp_path):
    folder = tmp_path / "model"
    folder.symlink_to(snapshot_download(TRAINED[0], allow_patterns=["*.json", "model.safetensors"]))
    their_converter("BertModel", folder, tmp_path / "theirs.gguf").write()
    texts = [text.strip() for text in TRAINED_TEXTS]
    for found in (
        embed(tmp_path / "theirs.gguf", texts),
        llama_cpp_embed(convert(folder, tmp_path / "ours.gguf"), texts),
    ):
        assert (found * expected(TRAINED[0])).sum(1).min() > 0.9999


def test_trained_mpnet_matches_sentence_transformers(tmp_path):
    name = "sentence-transformers/all-mpnet-base-v2"
    model = SentenceTransformer(name)
    model.max_seq_length = 512
    wanted = model.encode(TRAINED_TEXTS)
    folder = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    for ours in (folder, convert(folder, tmp_path / "ours.gguf")):
        error = np.abs(embed(ours, TRAINED_TEXTS, "-t", 1) - wanted).max()
        print(f"\n{error:.1e}")
        assert error < 3e-5
