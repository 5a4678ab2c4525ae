#!/usr/bin/env python3
"""Train a small EAGLE-3 head for a model of Llama's kind, on that model's own replies.

It needs PyTorch and transformers. Taruca writes the replies for a quarter of the time, and they stay in the
folder, so a second run trains for all of it.

    train_eagle.py HuggingFaceTB/SmolLM2-135M-Instruct HEAD --minutes 60
    speculation.py replies HuggingFaceTB/SmolLM2-135M-Instruct --drafter HEAD
"""

import argparse
import json
import math
import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from programs import TARUCA
from prompts import practice
from safetensors.torch import save_file
from served import served
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.llama import modeling_llama as llama

CLIENTS = 32
DEPTH = 3  # of the drafts that training goes through
TEXTS_IN_A_STEP = 2
CHECKED_SHARE = 0.03  # of the replies, kept out of training


def write_replies(args: argparse.Namespace, path: Path, deadline: float) -> None:
    flags = [args.model, "--quant", "q8_0", "-t", args.threads, "-c", 1024]
    with served(args.taruca, *flags) as post, ThreadPoolExecutor(CLIENTS) as pool:

        def reply(seed: int, prompt: str) -> str:
            if time.monotonic() > deadline:
                return ""
            text = post("/apply-template", {"messages": [{"role": "user", "content": prompt}]})["prompt"]
            tokens = post("/tokenize", {"content": text, "parse_special": True})["tokens"]
            body = {"prompt": tokens, "n_predict": args.tokens, "seed": seed, "return_tokens": True}
            return json.dumps([tokens, post("/completion", body | {"temperature": 0.8})["tokens"]]) + "\n"

        prompts = [prompt for _, prompt in practice(int(args.minutes * 200), seed=3)]
        path.write_text("".join(pool.map(reply, range(len(prompts)), prompts)))


@dataclass
class Text:
    tokens: Tensor  # [positions]
    features: Tensor  # [positions][3 * width], in bfloat16
    states: Tensor  # [positions][width], which the output matrix takes
    prompt: int


@torch.no_grad()  # type: ignore[misc]
def read_text(model: Any, prompt: list[int], reply: list[int]) -> Text:
    tokens = torch.tensor(prompt + reply)
    states = model.model(tokens[None], output_hidden_states=True, use_cache=False).hidden_states
    depth = model.config.num_hidden_layers
    features = torch.cat([states[layer][0] for layer in (2, depth // 2, depth - 3)], dim=-1)
    return Text(tokens, features.bfloat16(), states[-1][0].bfloat16(), len(prompt))


class Head(nn.Module):  # type: ignore[misc]
    """Its output matrix is the model's, for the commonest tokens, and is not trained."""

    def __init__(self, model: Any, vocabulary: Tensor, scales: Tensor) -> None:
        super().__init__()
        self.config = config = model.config
        width = config.hidden_size
        self.fc = nn.Linear(3 * width, width, bias=False)
        self.midlayer = layer = llama.LlamaDecoderLayer(config, 0)
        layer.hidden_norm = llama.LlamaRMSNorm(width, config.rms_norm_eps)
        for name in ("q_proj", "k_proj", "v_proj"):
            outputs = getattr(layer.self_attn, name).out_features
            setattr(layer.self_attn, name, nn.Linear(2 * width, outputs, bias=False))
        self.norm = llama.LlamaRMSNorm(width, config.rms_norm_eps)
        self.rope = llama.LlamaRotaryEmbedding(config)
        self.table = model.get_input_embeddings().weight.detach()
        self.output = model.lm_head.weight.detach()[vocabulary]
        self.vocabulary, self.scales = vocabulary, scales

    def forward(self, text: Text) -> tuple[Tensor, Tensor]:
        """The loss, and for each depth how often its likeliest token is the model's.

        Row t of a draft's step j takes the token at t + j + 1. It sees step 0's rows up to t, and row t of
        each later step, as it would in drafting."""
        layer, rows = self.midlayer, len(text.tokens) - 1 - DEPTH
        attention, judged = layer.self_attn, slice(text.prompt - 1, rows)
        state = self.fc(text.features[:rows].float() * self.scales)
        wanted = (text.states[text.prompt :].float() @ self.output.T).softmax(-1)
        keys, values, masks, losses, hits = [], [], [], [], []
        for step in range(DEPTH):
            token = self.table[text.tokens[step + 1 : step + 1 + rows]]
            both = torch.cat([layer.input_layernorm(token), layer.hidden_norm(state)], dim=-1)
            query, key, value = (
                project(both).view(1, rows, -1, attention.head_dim).transpose(1, 2)
                for project in (attention.q_proj, attention.k_proj, attention.v_proj)
            )
            query, key = llama.apply_rotary_pos_emb(
                query, key, *self.rope(both, torch.arange(rows)[None] + step)
            )
            keys.append(key)
            values.append(value)
            masks.append((torch.eye(rows) if step else torch.ones(rows, rows).tril()).bool())
            mixed = functional.scaled_dot_product_attention(
                query, torch.cat(keys, 2), torch.cat(values, 2), torch.cat(masks, 1), enable_gqa=True
            )
            state = state + attention.o_proj(mixed.transpose(1, 2).reshape(rows, -1))
            state = state + layer.mlp(layer.post_attention_layernorm(state))
            logits = self.norm(state[judged]) @ self.output.T
            target = wanted[step : step + len(logits)]
            losses.append(0.7**step * functional.cross_entropy(logits, target))
            hits.append((logits.argmax(-1) == target.argmax(-1)).float().mean())
        return torch.stack(losses).sum(), torch.stack(hits)

    def save(self, folder: Path) -> None:
        weights = self.state_dict() | {"fc.weight": self.fc.weight.detach() * self.scales}
        weights |= {
            "lm_head.weight": self.output,
            "d2t": self.vocabulary - torch.arange(len(self.vocabulary)),
        }
        save_file(weights, folder / "model.safetensors")
        own = {
            "architectures": ["LlamaForCausalLMEagle3"],
            "num_hidden_layers": 1,
            "tie_word_embeddings": False,
        }
        config = self.config.to_diff_dict() | own | {"draft_vocab_size": len(self.vocabulary)}
        (folder / "config.json").write_text(json.dumps(config, indent=2))


def new_head(model: Any, texts: list[Text], size: int) -> Head:
    counts = torch.bincount(torch.cat([text.tokens for text in texts]), minlength=model.config.vocab_size)
    # Of tokens that are as rare, those with lower numbers were merged sooner, and so are commoner.
    vocabulary = counts.argsort(descending=True, stable=True)[:size].sort().values
    # The model's channels differ in size by orders of magnitude, and those of a text's first token by more.
    sample = torch.cat([text.features[text.prompt :] for text in texts[:50]]).float()
    return Head(model, vocabulary, sample.square().mean(0).rsqrt())


def train(head: Head, texts: list[Text], deadline: float, peak_rate: float) -> None:
    checked = texts[: math.ceil(len(texts) * CHECKED_SHARE)]
    texts = texts[len(checked) :]
    optimizer = torch.optim.AdamW(head.parameters(), betas=(0.9, 0.95), weight_decay=0.1, fused=True)
    start, steps = time.monotonic(), 0
    while (done := (time.monotonic() - start) / max(deadline - start, 1)) < 1:
        steps += 1
        optimizer.param_groups[0]["lr"] = peak_rate * min(steps / 20, 1) * (1 - done)
        for text in random.sample(texts, TEXTS_IN_A_STEP):
            head(text)[0].backward()
        nn.utils.clip_grad_norm_(head.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        if steps % 200 == 0:
            report(head, checked, steps)
    report(head, checked, steps)


@torch.no_grad()  # type: ignore[misc]
def report(head: Head, texts: list[Text], steps: int) -> None:
    losses, hits = (torch.stack(part).mean(0) for part in zip(*map(head, texts[:12]), strict=True))
    print(
        f"step {steps}: on other replies, loss {losses:.2f}, agreement by depth",
        *(f"{hit:.2f}" for hit in hits),
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a Hugging Face folder or hub name")
    parser.add_argument("folder", type=Path, help="for the replies and the head")
    parser.add_argument("--minutes", type=float, default=60, help="for all of it")
    parser.add_argument("--vocabulary", type=int, default=8192, help="tokens that the head can draft")
    parser.add_argument("--tokens", type=int, default=256, help="in a reply, at most")
    parser.add_argument("--rate", type=float, default=1e-3, help="of learning, at its peak")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--taruca", default=TARUCA)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    random.seed(0)

    start, seconds = time.monotonic(), 60 * args.minutes
    args.folder.mkdir(parents=True, exist_ok=True)
    if not (path := args.folder / "replies.jsonl").exists():
        write_replies(args, path, start + seconds / 4)
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    replies = [json.loads(line) for line in path.read_text().splitlines()]
    texts = [read_text(model, prompt, reply) for prompt, reply in replies if len(reply) > 2 * DEPTH]
    tokens = sum(len(text.tokens) - text.prompt for text in texts)
    print(f"{len(texts)} replies of {tokens} tokens, after {time.monotonic() - start:.0f} s", flush=True)
    head = new_head(model, texts, args.vocabulary)
    train(head, texts, start + seconds, args.rate)
    head.save(args.folder)


if __name__ == "__main__":
    main()
