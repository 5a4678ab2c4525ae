"""Runs llama.cpp's converter and llama.cpp on the random models.

LLAMA_CPP_SOURCE names a checkout of llama.cpp, for its converter, and LLAMA_CPP_BIN its programs' folder.
"""

import json
import os
import socket
import subprocess
import sys
import urllib.request

from random_models import TOKENS, VOCABULARY
from serving import user, wait_until
from transformers.models.auto import modeling_auto

SOURCE, PROGRAMS = os.environ["LLAMA_CPP_SOURCE"], os.environ["LLAMA_CPP_BIN"]
sys.path[:0] = [SOURCE, f"{SOURCE}/gguf-py"]

import gguf  # noqa: E402
from conversion import get_model_class  # noqa: E402

WORDS = [f"[{token}]" for token in range(VOCABULARY)]


def run(*command):
    result = subprocess.run([str(word) for word in command], capture_output=True, errors="replace")
    assert result.returncode == 0, result.stderr[-2000:]
    return result.stdout


def class_name(config):
    if "architectures" in config:
        return config["architectures"][0]
    if "text_config" in config:
        return modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES[config["model_type"]]
    return modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[config["model_type"]]


def write_vocabulary(writer):
    """One in which a text of WORDS can spell any tokens."""
    writer.add_tokenizer_model("llama")
    writer.add_token_list(WORDS)
    writer.add_token_types([gguf.TokenType.USER_DEFINED] * VOCABULARY)
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)


def convert(variant, folder, **options):
    """Returns the variant's folder and its GGUF file."""
    source = variant.write(folder / "source")
    return source, convert_folder(variant, source, gguf.LlamaFileType.ALL_F32, **options)


def convert_folder(variant, source, file_type, **options):
    """Returns the GGUF file, which lies beside the folder."""
    architecture, config = class_name(variant.config), source / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"architectures": [architecture]}))
    # Some converters count the tokens in here.
    tokenizer = {"model": {"vocab": dict.fromkeys(WORDS, 0)}, "added_tokens": []}
    (source / "tokenizer.json").write_text(json.dumps(tokenizer))
    path = source.parent / "model.gguf"
    if variant.raw_config:
        options["hparams"] = json.loads((source / "config.json").read_text())
    kind = get_model_class(architecture)
    if variant.converter:
        kind = type(kind.__name__, (kind,), {"model_arch": kind.model_arch} | variant.converter)
    converter = kind(source, file_type, path, eager=True, **options)
    converter = getattr(converter, "impl", converter)
    converter.set_vocab = lambda: write_vocabulary(converter.gguf_writer)
    converter.write()
    (source / "tokenizer.json").unlink()
    return path


def logits_for_text(model, text, folder, *flags):
    """Returns the tokens too."""
    run(f"{PROGRAMS}/llama-results", "-m", model, "-p", text, "-t", 1, "-o", folder / "results.gguf", *flags)
    results = {tensor.name: tensor.data for tensor in gguf.GGUFReader(folder / "results.gguf").tensors}
    return results["tokens"].tolist(), results["logits"].reshape(len(results["tokens"]), -1).copy()


def tolerance(variant):
    return 2**-variant.llama_cpp_rounds_to * 8 if variant.llama_cpp_rounds_to else 1e-3


def logits_for_variant(variant, model, folder, tokens=TOKENS):
    padded = tokens + [0] * (-len(tokens) % 4)  # llama-results aborts on sizes that need aligning
    context = variant.context or 512
    exact = ["-fa", "off", "-ctk", "f32", "-ctv", "f32", "-c", context, "-b", context]
    read, logits = logits_for_text(model, "".join(WORDS[token] for token in padded), folder, *exact)
    assert read == padded
    return logits[: len(tokens)]


def first_token_scores(model, projector, content, count, *flags):
    """llama-server's log probabilities of the likeliest first tokens of a reply, by token."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [f"{PROGRAMS}/llama-server", "-m", model, "--mmproj", projector, "--port", port, "-t", 1]
    command += ["-c", 2048, "-fa", "off", "-ctk", "f32", "-ctv", "f32", "--no-warmup", *flags]
    body = {"messages": [user(content)], "max_tokens": 1, "logprobs": True, "top_logprobs": count}
    body["logit_bias"] = [[ord("a"), 100]]  # it refuses to give a reply that is not UTF-8
    url, headers = f"http://127.0.0.1:{port}/v1/chat/completions", {"Content-Type": "application/json"}

    def ask():
        assert process.poll() is None
        try:
            with urllib.request.urlopen(
                urllib.request.Request(url, json.dumps(body).encode(), headers)
            ) as reply:
                return json.load(reply)
        except OSError as error:
            assert getattr(error, "code", 503) == 503, error.read()

    with subprocess.Popen(list(map(str, command))) as process:
        try:
            rivals = wait_until(ask)["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
        finally:
            process.kill()
    return {rival["id"]: rival["logprob"] for rival in rivals}
