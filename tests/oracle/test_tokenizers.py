"""Compares `taruca tokenize` with Hugging Face's tokenizers and with llama.cpp, on varied and random text.

Needs the tokenizers, tiktoken, huggingface_hub and gguf packages, and llama-tokenize on the PATH.
"""

import base64
import json
import os
import random
import re
import runpy
import subprocess
import sysconfig
import unicodedata
from pathlib import Path

import pytest
import tiktoken
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.models import Unigram
from tokenizers.pre_tokenizers import ByteLevel

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests" / "data" / "tokenizers"
MAKE = runpy.run_path(str(FIXTURES / "make.py"))

# Characters as old as Unicode 3.2, on which every library's tables agree, and some emoji.
OLD = [
    chr(code)
    for code in range(0x30000)
    if unicodedata.ucd_3_2_0.category(chr(code)) == unicodedata.category(chr(code)) not in ("Cn", "Cs", "Co")
]
SIMPLE = [
    *" \t\r\n.,!?/$'\"-_()aAbZ019中かな한",
    "  ",
    "\n\n",
    "'s",
    "'LL",
    "Hello",
    " world",
    "1234567",
    "🦙",
]
AWKWARD = [
    *SIMPLE,
    *"\0\x0b\x1c\x7f\x85\xa0\u2003\u2028\u3000\u200d\ufeff\ufffd▁Ġé½²٣ſKǅ\u0301\u0323\u1112\u1161\u11ab\u11a7",
    *["<s>", "</s>", "<think>", "[left]", "[right]", "word", "ﬁne", "<|endoftext|>", "<|im_start|>", "<|"],
]


def taruca_ids(model, text, *flags):
    command = [os.environ.get("TARUCA", ROOT / "build" / "taruca"), "tokenize", model, *flags]
    return json.loads(subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, check=True).stdout)


def random_texts(parts, count):
    generator = random.Random(0)
    for _ in range(count):
        chosen = generator.choices(parts, k=generator.randrange(16))
        yield "".join(part * generator.choice([1, 1, 1, 1, 2, 3, 9]) for part in chosen)


def varied_texts():
    yield from random_texts(AWKWARD, 10_000)
    yield from random_texts(OLD[:8000] + SIMPLE * 100, 5000)
    yield from ("a".join(OLD[start : start + 20]) for start in range(0, len(OLD), 20))
    yield from (part * 20_001 + "x" for part in "a \n7!中")
    sources = [*ROOT.glob("src/base/*"), *sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[:15]]
    yield from (path.read_text(encoding="utf-8") for path in sources)


def check(ours, theirs, texts, separator):
    """One run takes all the texts, kept apart by a control token. A failure is then narrowed to one."""
    if ours(separator.join(texts)) == theirs(separator.join(texts)):
        return
    if len(texts) > 1:
        check(ours, theirs, texts[: len(texts) // 2], separator)
        check(ours, theirs, texts[len(texts) // 2 :], separator)
    pytest.fail(f"the ids differ for {texts[0][:300]!a}")


def compare_with_tokenizers(folder, separator):
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    reference.no_truncation()
    reference.no_padding()
    model = json.loads((folder / "tokenizer.json").read_bytes())["model"]
    if isinstance(model["vocab"], list):
        # Its own JSON reader is off by a last bit in some scores, which then decides between equal paths.
        reference.model = Unigram([tuple(entry) for entry in model["vocab"]], model["unk_id"])

    def ours(text):
        return taruca_ids(folder, text, "--no-add-special")

    def theirs(text):
        return reference.encode(text, add_special_tokens=False).ids

    check(ours, theirs, list(varied_texts()), separator)
    for text in random_texts(AWKWARD, 30):  # the start of a text has rules of its own
        assert ours(text) == theirs(text), ascii(text)


@pytest.mark.parametrize(
    ("name", "separator"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "<|endoftext|>"),
        ("openai-community/gpt2", "<|endoftext|>"),
        ("sentence-transformers/all-MiniLM-L6-v2", "[SEP]"),
        ("google-bert/bert-base-multilingual-cased", "[SEP]"),
        ("FacebookAI/xlm-roberta-base", "</s>"),
        ("google/flan-t5-small", "</s>"),
    ],
)
def test_real_tokenizers(name, separator, tmp_path):
    for file in ["tokenizer.json", "tokenizer_config.json"]:
        (tmp_path / file).symlink_to(hf_hub_download(name, file))
    compare_with_tokenizers(tmp_path, separator)


@pytest.mark.parametrize("style", sorted(path.parent.name for path in FIXTURES.glob("*/tokenizer.json")))
def test_every_style(style):
    compare_with_tokenizers(FIXTURES / style, "</s>")


def test_tiktoken_ranks(tmp_path):
    """GPT-2's ranks, split by Kimi's pattern."""
    printable = sorted(map(ord, ByteLevel.alphabet()))
    others = (byte for byte in range(256) if byte not in printable)
    byte_of = {chr(code): code if code < 256 else next(others) for code in printable}
    vocabulary = Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json")).get_vocab()
    end = vocabulary.pop("<|endoftext|>")
    ranks = {
        bytes(map(byte_of.get, token)): vocabulary[token] for token in sorted(vocabulary, key=vocabulary.get)
    }
    lines = (f"{base64.b64encode(token).decode()} {rank}\n" for token, rank in ranks.items())
    (tmp_path / "tiktoken.model").write_text("".join(lines))
    added = {end: {"content": "[EOS]", "special": True}}
    config = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": added}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))

    lead, ending = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    upper, lower = (
        rf"[{case}\p{{Lm}}\p{{Lo}}\p{{M}}&&[^\p{{Han}}]]" for case in (r"\p{Lu}\p{Lt}", r"\p{Ll}")
    )
    pattern = rf"[\p{{Han}}]+|{lead}{upper}*{lower}+{ending}|{lead}{upper}+{lower}*{ending}|"
    pattern += r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    reference = tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens={"[EOS]": end})
    check(
        lambda text: taruca_ids(tmp_path, text),
        lambda text: reference.encode(text, allowed_special="all"),
        list(varied_texts()),
        "[EOS]",
    )


def rule_names():
    source = (ROOT / "src" / "formats" / "tokenizer_rules.cpp").read_text(encoding="utf-8")
    names = " ".join(re.findall(r'^ {8}\{"([\w -]+)",', source, re.MULTILINE)).split()
    return [name for name in names if name not in ("mellum2", "cohere2moe")]  # newer names of tested rules


@pytest.fixture(scope="module")
def crossing_vocabulary():
    """Has a merge for every pair of neighbouring characters, so that a wrong split shows."""
    tokenizer = Tokenizer.from_file(str(FIXTURES / "gpt2" / "tokenizer.json"))
    tokenizer.pre_tokenizer = MAKE["pre"].ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = MAKE["trainers"].BpeTrainer(
        vocab_size=5000, special_tokens=MAKE["CONTROL"], initial_alphabet=MAKE["pre"].ByteLevel.alphabet()
    )
    tokenizer.train_from_iterator([left + right for left in SIMPLE for right in SIMPLE], trainer)
    return tokenizer


@pytest.mark.parametrize("rule", rule_names())
def test_named_rules(rule, crossing_vocabulary, tmp_path):
    model = tmp_path / "model.gguf"
    MAKE["write_gguf"](model, crossing_vocabulary, rule)

    def theirs(text):
        return MAKE["rule_ids"](model, crossing_vocabulary, rule, text)

    check(lambda text: taruca_ids(model, text), theirs, ["x", *random_texts(SIMPLE, 300)], "</s>")


@pytest.mark.parametrize("name", ["llama-spm", "phi-3"])
def test_sentencepiece_scores(name):
    model = ROOT.parent / "shared" / "data" / "tokenizers" / f"ggml-vocab-{name}.gguf"
    if not model.exists():
        pytest.skip(f"the public test data is not at {model}")
    texts = [
        "x" + text for text in random_texts([part for part in AWKWARD if part.isprintable()] + SIMPLE, 2000)
    ]
    check(
        lambda text: taruca_ids(model, text), lambda text: MAKE["llama_cpp_ids"](model, text), texts, "</s>"
    )
