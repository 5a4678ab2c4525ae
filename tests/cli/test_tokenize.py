import json

import pytest


@pytest.fixture
def spm(public_data):
    return public_data / "tokenizers" / "ggml-vocab-llama-spm.gguf"


def test_a_folder_with_only_a_tokenizer(taruca, data):
    folder = data / "tokenizers" / "llama2"
    for case in json.loads((folder / "expected.json").read_bytes())["cases"]:
        result = taruca("tokenize", folder, "--no-add-special", stdin=case["text"])
        assert json.loads(result.stdout) == case["ids"]


def test_special_tokens(taruca, spm):
    assert taruca("tokenize", spm, stdin="Hello</s>").stdout == "[1, 15043, 2]\n"
    assert taruca("tokenize", spm, stdin="<s>Hello").stdout == "[1, 15043]\n"
    assert taruca("tokenize", spm, "--no-add-special").stdout == "[]\n"
    assert 2 not in json.loads(taruca("tokenize", spm, "--no-parse-special", stdin="</s>").stdout)


def test_input_is_taken_byte_for_byte(taruca, spm):
    space, first_byte = 29871, 3
    ids = json.loads(taruca("tokenize", spm, "--no-add-special", stdin=b"\0\xff\n").stdout)
    assert ids == [space, first_byte, first_byte + 0xFF, first_byte + 0x0A]


def test_wordpiece_is_refused_by_name(taruca, public_data):
    result = taruca("tokenize", public_data / "tokenizers" / "ggml-vocab-bert-bge.gguf", status=1)
    assert "WordPiece" in result.stderr
