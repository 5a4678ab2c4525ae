"""Writes tests/data/sentencepiece: models that the sentencepiece package trains, and its ids for them."""

import io
import json
from pathlib import Path

import sentencepiece

ROOT = Path(__file__).resolve().parents[2]
TEXTS = ["Hello world", "  two  spaces \n", "aaaaaaa", "café 中文 🦙\t1234", "THE SOFTWARE IS PROVIDED"]
PLAIN = {"model_type": "bpe", "normalization_rule_name": "identity", "remove_extra_whitespaces": False}
KINDS = {
    "prefix": PLAIN | {"byte_fallback": True},
    "bare": PLAIN | {"byte_fallback": True, "add_dummy_prefix": False, "user_defined_symbols": ["ll"]},
    "unknowns": PLAIN,
    "unigram": PLAIN | {"model_type": "unigram"},
    "squeezing": PLAIN | {"remove_extra_whitespaces": True},
}

if __name__ == "__main__":
    folder, expected = ROOT / "tests" / "data" / "sentencepiece", {}
    folder.mkdir(exist_ok=True)
    for kind, options in KINDS.items():
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter((ROOT / "LICENSE").read_text().splitlines()),
            model_writer=model,
            vocab_size=500 if "byte_fallback" in options else 120,
            minloglevel=2,
            **options,
        )
        (folder / f"{kind}.model").write_bytes(model.getvalue())
        processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        if kind in ("prefix", "bare", "unknowns"):
            expected[kind] = {text: processor.encode(text, add_bos=True) for text in TEXTS}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
