"""Trains a small tokenizer of each style, and records what other programs make of some awkward texts.

Usage: python make.py. Needs the tokenizers, sentencepiece and gguf packages, and llama-tokenize on the PATH.
"""

import io
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import gguf
import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

HERE = Path(__file__).parent

# Something for every splitting rule to cut in its own way.
RULES_TEXT = (
    "He's HERE'S camelCase x1234567 2024, 3.14 $+`a a.b (so)!/\n/\n \n\n  end   \t1 中文かな한 "
    "ภาษาไทย x\u0301y.\r\n\r\nok ok         . 12  "
)
TEXTS = [
    "",
    " ",
    "Hello world",
    "  Hello  world \n",
    "aaaaaaa bbb",
    "cafe\u0301 Å ﬁ ½ \u1112\u1161\u11ab a\u0323\u0307\u0301 🦙\0\x7f▁x",
    "<s>Hello</s> Hello<s> ",
    "a<think>b </think>  <think",
    "a  [left] b [right]  c word words word1 (word) ﬁne fine",
    RULES_TEXT,
]
RULES = (
    "gpt-2 olmo smollm llama-bpe dbrx qwen2 stablelm2 qwen35 gpt-4o tekken deepseek-v3 bloom deepseek-llm "
    "deepseek-coder falcon kimi-k2 jais-2 bailingmoe laguna afmoe exaone-moe minicpm5 tiny_aya "
    "viking seed-coder inkling2 glm4 flint"
)
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CASED = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
AFMOE = [
    r"\p{Nd}{1,510}(?=(?>\p{Nd}{510})*(?:\P{Nd}|$))|\G\p{Nd}{510}",
    r"\A\p{Nd}{1,2}(?=\p{Nd}{3}+\z)",
    r"\A\p{Nd}{3}|\G\p{Nd}{3}",
    r"[\u4E00-\u9FFF\u3040-\u30FF]+|[\u0E00-\u0E7F]+|[\uAC00-\uD7AF]+",  # the scripts that the tests hold
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+",
]
# llama.cpp approximates these rules, or only its newest versions have them.
PUBLISHED_SPLITS = {
    **{rule: [(CASED, "isolated")] for rule in ["gpt-4o", "llama4", "minimax-m2", "kanana2", "inkling2"]},
    "tekken": [(CASED.replace("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", "").replace("{1,3}", ""), "isolated")],
    "flint": [
        (r"\p{N}{1,3}", "isolated"),
        (r"[\u4E00-\u9FA5\u3040-\u30FF]+", "isolated"),
        (CASED.replace(r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*", r" ?[\p{P}\p{S}]+[\r\n]*"), "isolated"),
    ],
    "glm4": [(LLAMA3, "isolated")],
    "afmoe": [(pattern, "isolated") for pattern in AFMOE],
    "kimi-k2": [(r"\p{Han}+|" + CASED.replace("{M}]", r"{M}&&[^\p{Han}]]").replace("/", ""), "isolated")],
    "laguna": [(r"(?:\r?\n)+(?!\r?\n)", "merged_with_next"), (LLAMA3.replace("{1,3}", ""), "isolated")],
    "minicpm5": [(r"\p{N}{1,3}", "isolated"), (LLAMA3.replace("{1,3}", "+"), "isolated")],
    "tiny_aya": [(r"\d{1,3}(?=(?:\d{3})*\b)", "isolated"), (CASED, "isolated")],
}
CONTROL = ["<unk>", "<s>", "</s>"]


def train(byte_level: bool, **options: Any) -> Any:
    """A model whose merges cross every boundary, so that a wrong split shows in the ids."""
    tokenizer = Tokenizer(models.BPE())
    if byte_level:
        tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=False)
        first, alphabet, corpus = CONTROL, pre.ByteLevel.alphabet(), [*TEXTS[:5], RULES_TEXT]
    else:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        first, alphabet, corpus = CONTROL + [f"<0x{byte:02X}>" for byte in range(256)], [], TEXTS[:5]
        corpus = [*corpus, RULES_TEXT[:70], " Hello"]
    pairs = [text[start : start + 2] for text in corpus for start in range(len(text))]
    trainer = trainers.BpeTrainer(
        vocab_size=440 if byte_level else 380,
        special_tokens=first,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus + pairs, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return models.BPE(model["vocab"], [tuple(merge) for merge in model["merges"]], **options)


def build(model: Any, normalizer: Any, steps: list[Any], decoder: Any, post_processor: Any = None) -> Any:
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre.Sequence(steps)
    tokenizer.decoder = decoder
    tokenizer.post_processor = post_processor
    tokenizer.add_special_tokens(CONTROL)
    tokenizer.add_tokens(
        [
            AddedToken("<think>", normalized=False),
            AddedToken("</think>", normalized=False),
            AddedToken("[left]", lstrip=True, normalized=False),
            AddedToken("[right]", rstrip=True, normalized=False),
            AddedToken("word", single_word=True, normalized=False),
        ]
    )
    return tokenizer


def word_pieces() -> Any:
    letters = sorted(
        set("".join(TEXTS[:5] + TEXTS[6:]).lower()) - set(" \t\r\nk") | {"\u1112", "\u1161", "▁"}
    )
    words = ["hello", "wor", "aa", "aaa", "cafe", "x", "12", "##ld", "##aa", "##case", "##23", "camel"]
    tokens = dict.fromkeys([*CONTROL, *letters, *(f"##{letter}" for letter in letters), *words])
    return models.WordPiece(
        {token: id for id, token in enumerate(tokens)}, unk_token="<unk>", max_input_chars_per_word=8
    )


def unigram() -> tuple[Any, Any]:
    """A model that SentencePiece trains, and its map of a few characters."""
    rules = "9\t20\nA\t20\nD\t20\n7F\t\nFB01\t66 69\nBD\t31 2044 32\n65 301\tE9\n212B\tC5\n61 323\t1EA1\n"
    written = io.BytesIO()
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(rules)
        file.flush()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*TEXTS[2:5], RULES_TEXT[:70], "café fine hello help"] * 3),
            model_writer=written,
            vocab_size=80,
            hard_vocab_limit=False,
            normalization_rule_tsv=file.name,
            minloglevel=2,
        )
    model = sentencepiece_model_pb2.ModelProto.FromString(written.getvalue())
    scores = [(piece.piece, piece.score) for piece in model.pieces]
    return models.Unigram(scores, 0), normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap)


def styles() -> dict[str, Any]:
    only_bytes = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    gpt2 = pre.ByteLevel(add_prefix_space=False)
    unspell = decoders.ByteLevel()
    bos = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    pieces = train(False, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    mark = normalizers.Replace(" ", "▁")
    unmark = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    strip = decoders.Sequence([*unmark, decoders.Strip(" ", left=1)])
    qwen2 = pre.Split(Regex(LLAMA3.replace("{1,3}", "")), "isolated")
    behaviors = [
        pre.Split(".", "merged_with_previous"),
        pre.Split(Regex("[A-Z]"), "merged_with_next"),
        pre.Split(Regex("[^b]"), "merged_with_next", invert=True),
        pre.Split("\t", "removed"),
        pre.Split(Regex("[^$]+"), "removed", invert=True),
        pre.Split(Regex(r"(?=(\d{3})+(?!\d))"), "isolated"),
    ]
    result = {
        "gpt2": build(train(True), None, [gpt2], unspell),
        "qwen2": build(train(True), normalizers.NFC(), [qwen2, only_bytes], unspell),
        "llama3": build(
            train(True, ignore_merges=True),
            None,
            [pre.Split(Regex(LLAMA3), "isolated"), only_bytes],
            unspell,
            processors.Sequence([processors.ByteLevel(), bos]),
        ),
        "falcon": build(train(True), None, [pre.Punctuation("contiguous"), gpt2, pre.Digits()], unspell),
        "behaviors": build(
            train(True),
            normalizers.NFKC(),
            [*behaviors, pre.ByteLevel(add_prefix_space=True, use_regex=False)],
            unspell,
            processors.RobertaProcessing(("</s>", 2), ("<s>", 1)),
        ),
        "llama2": build(pieces, normalizers.Sequence([normalizers.Prepend("▁"), mark]), [], strip, bos),
        "mistral": build(pieces, None, [pre.Metaspace(prepend_scheme="first", split=False)], strip, bos),
        "gemma": build(
            pieces, mark, [pre.Split(" ", "merged_with_previous")], decoders.Sequence(unmark), bos
        ),
        "unknown": build(
            train(False, unk_token="<unk>", fuse_unk=True), normalizers.NFD(), [pre.Metaspace()], strip
        ),
    }
    scored, character_map = unigram()
    squeeze = [character_map, normalizers.Strip(left=False), normalizers.Replace(Regex(" {2,}"), "▁")]
    result["unigram"] = build(
        scored,
        normalizers.Sequence(squeeze),
        [pre.Metaspace()],
        strip,
        processors.TemplateProcessing(
            single="<s> $A </s>", pair="<s> $A </s> </s> $B </s>", special_tokens=[("<s>", 1), ("</s>", 2)]
        ),
    )
    result["wordpiece"] = build(
        word_pieces(),
        normalizers.BertNormalizer(),
        [pre.BertPreTokenizer()],
        decoders.WordPiece(cleanup=False),
        processors.BertProcessing(("</s>", 2), ("<s>", 1)),
    )
    result["behaviors"].add_tokens([AddedToken("fine", normalized=True)])
    return result


def write_gguf(path: Path, tokenizer: Any, rule: str) -> None:
    """The tokenizer's byte-level vocabulary, with a named splitting rule."""
    model = json.loads(tokenizer.to_str())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(rule)
    writer.add_token_list(tokens)
    writer.add_token_types([3 if token in CONTROL else 1 for token in tokens])
    writer.add_token_merges([" ".join(merge) for merge in model["merges"]])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def llama_cpp_ids(model: Path, text: str) -> Any:
    command = ["llama-tokenize", "-m", str(model), "--stdin", "--ids", "--no-escape", "--log-disable"]
    return json.loads(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)


def rule_ids(model: Path, tokenizer: Any, rule: str, text: str) -> Any:
    """The right ids for `model`, which write_gguf made from `tokenizer` and `rule`."""
    if rule not in PUBLISHED_SPLITS:
        return llama_cpp_ids(model, text)
    copy = Tokenizer.from_str(tokenizer.to_str())
    splits = [pre.Split(Regex(pattern), behavior) for pattern, behavior in PUBLISHED_SPLITS[rule]]
    copy.pre_tokenizer = pre.Sequence([*splits, pre.ByteLevel(add_prefix_space=False, use_regex=False)])
    copy.model.ignore_merges = rule in ("tekken", "inkling2", "glm4")
    return [1] * (rule == "tekken") + copy.encode(text).ids


def write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n", encoding="utf-8")


def main() -> None:
    tokenizers = styles()
    for name, tokenizer in tokenizers.items():
        write_json(HERE / name / "tokenizer.json", json.loads(tokenizer.to_str()))
        write_json(HERE / name / "tokenizer_config.json", {"bos_token": "<s>", "eos_token": "</s>"})
        cases = []
        for text in TEXTS:
            ids = tokenizer.encode(text, add_special_tokens=False).ids
            cases.append({"text": text, "ids": ids, "decoded": tokenizer.decode(ids)})
        expected = {"cases": cases, "empty": tokenizer.encode("").ids}
        if name in ("wordpiece", "unigram", "behaviors"):
            pair = tokenizer.encode("Hello world", "aaa")
            expected["pair"] = {"ids": pair.ids, "types": pair.type_ids}
        write_json(HERE / name / "expected.json", expected)

    rules = {}
    with tempfile.TemporaryDirectory() as folder:
        for rule in RULES.split():
            write_gguf(Path(folder) / "model.gguf", tokenizers["gpt2"], rule)
            rules[rule] = rule_ids(Path(folder) / "model.gguf", tokenizers["gpt2"], rule, RULES_TEXT)
    write_json(HERE / "rules.json", {"text": RULES_TEXT, "ids": rules})


if __name__ == "__main__":
    main()
