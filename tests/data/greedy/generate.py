"""Writes expected.json: a real model's greedy replies from transformers, in float32.

Needs torch and transformers. Run it from anywhere, with no arguments.
"""

import json
from pathlib import Path
from typing import Any

import torch
import transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

CASES: list[dict[str, Any]] = [
    {"prompt": "What is the capital of France?", "max_tokens": 40},
    {"prompt": "Write a Python function that reverses a string.", "max_tokens": 60},
    {"prompt": "Who are you?", "system": "You are a pirate. Answer briefly.", "max_tokens": 40},
    {"prompt": "Repeat this: café, naïve, 日本語, 🙂", "max_tokens": 40},
    {"prompt": "Once upon a time, in a valley far away,", "raw": True, "max_tokens": 48},
    {"prompt": "one two one two one two", "raw": True, "repeat_penalty": 1.5, "max_tokens": 24},
]


def main() -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    results = []
    for case in CASES:
        if case.get("raw"):
            inputs = tokenizer(case["prompt"], return_tensors="pt")
        else:
            messages = [{"role": "system", "content": case["system"]}] if "system" in case else []
            messages.append({"role": "user", "content": case["prompt"]})
            inputs = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
            )
        output = model.generate(
            **inputs,
            do_sample=False,
            max_new_tokens=case["max_tokens"],
            repetition_penalty=case.get("repeat_penalty", 1.0),
        )
        prompt_tokens = inputs["input_ids"].shape[1]
        reply = output[0, prompt_tokens:]
        text = tokenizer.decode(reply, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        results.append(case | {"prompt_tokens": prompt_tokens, "reply_tokens": len(reply), "text": text})
    contents = json.dumps(results, indent=1, ensure_ascii=False) + "\n"
    Path(__file__).with_name("expected.json").write_text(contents, encoding="utf-8")


if __name__ == "__main__":
    main()
