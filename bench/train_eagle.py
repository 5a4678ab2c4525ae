#!/usr/bin/env python3
"""Train a small EAGLE-3 head for a model of Llama's kind, on that model's own replies.

It needs PyTorch 2.10 and transformers 5.27, and is meant for a processor with bfloat16 arithmetic. Taruca
writes the replies. They and the model's states stay in the folder, so a second run only trains.

    train_eagle.py HuggingFaceTB/SmolLM2-135M-Instruct HEAD
    speculation.py replies HuggingFaceTB/SmolLM2-135M-Instruct --drafter HEAD
"""

import argparse
import json
import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from programs import TARUCA
from prompts import practice
from safetensors.torch import save_file
from served import served
from torch import Tensor, nn
from torch.nn import functional
from transformers.models.llama import modeling_llama as llama

CLIENTS = 48
DEPTH = 3  # of the drafts that training goes through; each further token takes half of the texts
TEXTS_IN_A_PASS = 4
PASSES_IN_A_STEP = 3
CHECKED_TEXTS = 24  # kept out of training
SCORED_TOKENS = 3072  # in a pass: those of its texts, and a sample of the rest in which common ones prevail
TEMPERATURE = 0.8


def write_replies(args: argparse.Namespace, path: Path) -> None:
    """Adds to those that the file has."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    # A head must suit any subject, so the vocabulary's long words serve as subjects.
    pieces = (tokenizer.decode([token]) for token in range(2000, 20000))
    words = [piece.strip() for piece in pieces if re.fullmatch(r" [a-z]{5,}(?<!ly)(?<!ed)", piece)]
    prompts = [prompt for _, prompt in practice(args.replies, seed=3, words=words)]
    written = len(path.read_text().splitlines()) if path.exists() else 0
    if written >= len(prompts):
        return
    flags = [args.model, "--quant", "q8_0", "--spec", "off", "-t", args.threads]
    with served(args.taruca, *flags) as post, ThreadPoolExecutor(CLIENTS) as pool, path.open("a") as file:

        def reply(seed: int) -> list[list[int]]:
            text = post("/apply-template", {"messages": [{"role": "user", "content": prompts[seed]}]})
            tokens = post("/tokenize", {"content": text["prompt"], "parse_special": True})["tokens"]
            body = {"prompt": tokens, "n_predict": args.tokens, "seed": seed, "return_tokens": True}
            return [tokens, post("/completion", body | {"temperature": TEMPERATURE})["tokens"]]

        for pair in pool.map(reply, range(written, len(prompts))):
            print(json.dumps(pair), file=file, flush=True)


class Text(NamedTuple):
    tokens: Tensor  # [positions]
    features: Tensor  # [positions][3 * width]
    states: Tensor  # [positions of the reply][width], which the output matrix takes

    @property
    def prompt(self) -> int:
        return len(self.tokens) - len(self.states)


def attend(queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor) -> Tensor:
    """From [1][heads][rows][size] to [rows][width]. PyTorch's own is slow in bfloat16 on a CPU."""
    _, heads, rows, size = queries.shape
    mask = torch.where(visible, 0.0, -torch.inf).to(queries.dtype).repeat(heads // keys.shape[1], 1)
    grouped = queries.reshape(keys.shape[1], -1, size) * size**-0.5
    mixed = (grouped @ keys[0].mT + mask).softmax(-1) @ values[0]
    return mixed.view(heads, rows, size).transpose(0, 1).flatten(1)


def attend_causally(_: Any, queries: Tensor, keys: Tensor, values: Tensor, *__: Any, **___: Any) -> Any:
    rows, seen = queries.shape[2], keys.shape[2]
    return attend(queries, keys, values, torch.ones(rows, seen, dtype=torch.bool).tril(seen - rows)), None


@torch.no_grad()  # type: ignore[misc]
def read_texts(model: Any, replies: list[list[list[int]]]) -> list[Text]:
    transformers.AttentionInterface.register("plain", attend_causally)
    model.set_attn_implementation("plain")
    depth, cache = model.config.num_hidden_layers, transformers.DynamicCache()

    def read(tokens: list[int]) -> tuple[Tensor, Tensor]:
        states = model.model(torch.tensor([tokens]), output_hidden_states=True, cache=cache)
        features = [states.hidden_states[layer][0] for layer in (2, depth // 2, depth - 3)]
        return torch.cat(features, dim=-1), states.last_hidden_state[0]

    # The template's start is read once.
    start = list(os.path.commonprefix([prompt[:-1] for prompt, _ in replies]))
    first, texts = read(start)[0], []
    for prompt, reply in replies:
        features, states = read(prompt[len(start) :] + reply)
        cache.crop(-len(features))
        texts.append(Text(torch.tensor(prompt + reply), torch.cat([first, features]), states[-len(reply) :]))
    return texts


def load_texts(model: Any, folder: Path, count: int) -> list[Text]:
    """Reads only the replies whose states are not in the folder yet."""
    replies = [json.loads(line) for line in (folder / "replies.jsonl").read_text().splitlines()]
    replies = [pair for pair in replies[:count] if len(pair[1]) > 2 * DEPTH]
    texts: list[Text] = []
    while len(texts) < len(replies):
        if not (path := folder / f"states-{len(texts)}.pt").exists():
            torch.save([tuple(text) for text in read_texts(model, replies[len(texts) :][:200])], path)
        texts += [Text(*fields) for fields in torch.load(path, mmap=True)]
    return texts


def whitened(rows: Tensor) -> Tensor:
    """A model's embeddings mostly point one way, which would slow learning."""
    rows = rows - rows.mean(0)
    variances, axes = torch.linalg.eigh(rows.T @ rows / len(rows))
    return rows @ (axes * (variances + variances.median() / 10).rsqrt())


def normed(rows: Tensor) -> Tensor:
    return functional.rms_norm(rows, rows.shape[-1:], eps=1e-5)


class Head(nn.Module):  # type: ignore[misc]
    """Its embedding and output matrix are the model's, whitened. Only a mix of the latter's inputs learns.

    A token reaches the head's state only as attention's value. So every query head has keys and values of its
    own, and each starts by attending to its own row."""

    def __init__(self, model: Any, texts: list[Text]) -> None:
        super().__init__()
        self.config = config = model.config
        width, inner = config.hidden_size, config.intermediate_size
        self.fc = nn.Linear(3 * width, width, bias=False)
        self.q, self.k, self.v = (nn.Linear(2 * width, width, bias=False) for _ in range(3))
        self.o, self.mix = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, inner, bias=False) for _ in range(2))
        self.down = nn.Linear(inner, width, bias=False)
        nn.init.normal_(self.q.weight, std=(2 * width) ** -0.5)
        self.k.weight.data.copy_(self.q.weight)
        nn.init.eye_(self.mix.weight)
        self.rope = llama.LlamaRotaryEmbedding(config)

        output = model.lm_head.weight.detach().float()
        self.model_output = (output - output.mean(0)).bfloat16()
        self.output = (whitened(output) * 2 / width**0.5).bfloat16()
        self.table = normed(whitened(model.get_input_embeddings().weight.detach().float())).bfloat16()
        # Of tokens that are as rare, those with lower numbers were merged sooner, and so are commoner.
        self.counts = 4000 / (torch.arange(len(output)) + 1000)
        for text in texts:
            self.counts[text.tokens[text.prompt :].unique()] += 1
        # Channels differ in size by orders of magnitude, and those of a text's first token by more.
        sample = torch.cat([text.features[text.prompt :] for text in texts[:50]]).float()
        self.scales = sample.square().mean(0).rsqrt().bfloat16()

    def rotated(self, rows: Tensor, positions: Tensor) -> Tensor:
        heads = self.heads(rows)
        cosines, sines = self.rope(rows, positions[None])
        return heads * cosines + llama.rotate_half(heads) * sines

    def heads(self, rows: Tensor) -> Tensor:
        return rows.view(1, len(rows), self.config.num_attention_heads, -1).transpose(1, 2)

    @torch.autocast("cpu", torch.bfloat16)  # type: ignore[misc]
    def forward(self, texts: list[Text], scored: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and for each depth how often its likeliest token is the model's.

        Row t of a draft's step j takes the token at t + j + 1. It sees step 0's rows up to t, and row t of
        each later step, as it would in drafting. A prompt's rows give only keys and values."""
        output = self.output[scored] @ self.mix.weight
        model_output = self.model_output[scored].T / TEMPERATURE
        wanted = [(text.states @ model_output).softmax(-1) for text in texts]
        rows = [torch.arange(len(text.tokens) - DEPTH) for text in texts]
        state = self.fc(torch.cat([text.features[:-DEPTH] for text in texts]) * self.scales)
        seen: list[list[Tensor]] = []  # for each text: keys, values, and which each row may see
        losses, hits = [], []
        for step in range(DEPTH):
            texts = texts[: TEXTS_IN_A_PASS >> step] if self.training else texts
            rows = rows[: len(texts)]
            sizes, positions = [len(own) for own in rows], torch.cat(rows) + step
            state = state[: len(positions)]
            tokens = torch.cat([text.tokens[own + step + 1] for text, own in zip(texts, rows, strict=True)])
            both = torch.cat([self.table[tokens], normed(state)], dim=-1)
            keys = self.rotated(self.k(both), positions).split(sizes, 2)
            values = self.heads(self.v(both)).split(sizes, 2)
            judged = [own >= text.prompt - 1 for text, own in zip(texts, rows, strict=True)]
            for index, own in enumerate(rows):
                asking = own[judged[index], None]
                if step == 0:
                    seen.append([keys[index], values[index], own <= asking])
                else:
                    parts = zip(
                        seen[index], (keys[index], values[index], own == asking), (2, 2, 1), strict=True
                    )
                    seen[index] = [torch.cat([old, new], axis) for old, new, axis in parts]
                rows[index] = asking[:, 0]
            if step == 0:
                kept = torch.cat(judged).nonzero()[:, 0]
                both, state, positions = (
                    both.index_select(0, kept),
                    state.index_select(0, kept),
                    positions[kept],
                )
            queries = self.rotated(self.q(both), positions).split([len(own) for own in rows], 2)
            mixed = [attend(query, *own) for query, own in zip(queries, seen, strict=False)]
            state = state + self.o(torch.cat(mixed))
            inputs = normed(state)
            state = state + self.down(functional.silu(self.gate(inputs)) * self.up(inputs))
            logits = normed(state) @ output.T
            target = torch.cat([odds[step:][: len(own)] for odds, own in zip(wanted, rows, strict=False)])
            losses.append(-(logits.log_softmax(-1) * target).sum(-1).float().sum())
            if not self.training:
                hits.append((logits.argmax(-1) == target.argmax(-1)).float().mean())
        return torch.stack(losses).sum() / sum(map(len, wanted)), torch.tensor(hits)

    def save(self, folder: Path, size: int) -> None:
        vocabulary = self.counts.topk(size).indices.sort().values
        weights = {
            "embed_tokens": self.table,
            "fc": self.fc.weight * self.scales,
            "lm_head": self.output[vocabulary].float() @ self.mix.weight * TEMPERATURE,
        }
        for part, names in {"self_attn": ["q", "k", "v", "o"], "mlp": ["gate", "up", "down"]}.items():
            weights |= {f"midlayer.{part}.{name}_proj": getattr(self, name).weight for name in names}
        norms = ["input_layernorm", "hidden_norm", "post_attention_layernorm"]
        for name in ["norm", *(f"midlayer.{name}" for name in norms)]:
            weights[name] = torch.ones(self.config.hidden_size)
        tensors = {f"{name}.weight": weight.detach().bfloat16() for name, weight in weights.items()}
        save_file(tensors | {"d2t": vocabulary - torch.arange(size)}, folder / "model.safetensors")
        own = {
            "architectures": ["LlamaForCausalLMEagle3"],
            "num_hidden_layers": 1,
            "num_key_value_heads": self.config.num_attention_heads,
            "rms_norm_eps": 1e-5,
            "tie_word_embeddings": False,
            "draft_vocab_size": size,
        }
        (folder / "config.json").write_text(json.dumps(self.config.to_diff_dict() | own, indent=2))


def train(head: Head, texts: list[Text], args: argparse.Namespace) -> None:
    checked, texts = texts[:CHECKED_TEXTS], texts[CHECKED_TEXTS:]
    order = [text for _ in range(args.epochs) for text in random.sample(texts, len(texts))]
    steps = len(order) // (TEXTS_IN_A_PASS * PASSES_IN_A_STEP)
    optimizer = torch.optim.Muon(head.parameters(), weight_decay=0.1, momentum=0.9, ns_steps=4)
    for step in range(1, steps + 1):
        optimizer.param_groups[0]["lr"] = args.rate * min(step / 5, 1, 1.5 * (1 - (step - 1) / steps))
        for _ in range(PASSES_IN_A_STEP):
            batch = [order.pop() for _ in range(TEXTS_IN_A_PASS)]
            weights = head.counts.index_fill(0, torch.cat([text.tokens for text in batch]), 1e9)
            head(batch, torch.multinomial(weights, SCORED_TOKENS))[0].backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 100 == 0 or step == steps:
            with torch.no_grad():
                loss, hits = head.eval()(checked, head.counts.topk(args.vocabulary).indices)
            agreement = ", ".join(f"{hit:.3f}" for hit in hits)
            print(
                f"step {step} of {steps}, {time.process_time():.0f} s of CPU time:",
                f"on other replies, loss {loss:.3f} and agreement by depth {agreement}",
                flush=True,
            )
            head.train().save(args.folder, args.vocabulary)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a Hugging Face folder or hub name")
    parser.add_argument("folder", type=Path, help="for the replies and the head")
    parser.add_argument("--replies", type=int, default=1300)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--vocabulary", type=int, default=4096, help="tokens that the head can draft")
    parser.add_argument("--tokens", type=int, default=224, help="in a reply, at most")
    parser.add_argument("--rate", type=float, default=0.015, help="of learning, at its peak")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--taruca", default=TARUCA)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    random.seed(0)

    args.folder.mkdir(parents=True, exist_ok=True)
    write_replies(args, args.folder / "replies.jsonl")
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.bfloat16)
    texts = load_texts(model, args.folder, args.replies)
    print(f"{len(texts)} replies of {sum(len(text.states) for text in texts)} tokens", flush=True)
    train(Head(model, texts), texts, args)


if __name__ == "__main__":
    main()
