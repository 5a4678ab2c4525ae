"""Records in tests/data/embeddings.npz what other programs make of the models in e2e/embedding_models.py.

Needs torch, transformers and sentence-transformers. It downloads three small trained models.
"""

import tempfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
import transformers
from make_expected_logits import TESTS
from sentence_transformers import CrossEncoder, SentenceTransformer
from tokenizers import Tokenizer

# isort: split
from embedding_models import ENCODERS, QUERY, TEXTS, TRAINED, TRAINED_QUERY, TRAINED_RERANKER, TRAINED_TEXTS

# From the model cards.
START = (
    "<|im_start|>system\n"
    "Judge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n<Instruct>: '
)
PROMPTS = {
    "qwen3": START
    + "Given a web search query, retrieve relevant passages that answer the query\n<Query>: {}\n"
    "<Document>: {}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
    "qwen3_vl": START
    + "Given a search query, retrieve relevant candidates that answer the query.<Query>:{}\n"
    "<Document>:{}<|im_end|>\n<|im_start|>assistant\n",
}


def scores(encoder, folder, longest=None):
    model, report = getattr(transformers, encoder.kind).from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"], report
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    if longest:
        tokenizer.enable_truncation(longest)
    for text in TEXTS:
        if prompt := PROMPTS.get(encoder.config["model_type"]):
            ids = tokenizer.encode(prompt.format(QUERY, text), add_special_tokens=False).ids
            logits = model(torch.tensor([ids])).logits[0, -1]
            yield logits[[tokenizer.token_to_id("yes"), tokenizer.token_to_id("no")]].softmax(0)[0]
            continue
        pair = tokenizer.encode(QUERY, text)
        types = {"token_type_ids": torch.tensor([pair.type_ids])} if model.config.model_type == "bert" else {}
        logits = model(torch.tensor([pair.ids]), **types).logits[0]
        yield logits[0] if len(logits) == 1 else logits[1] - logits[0]


class NomicExperts(torch.nn.Module):
    """transformers lacks them. This is the formula of Nomic's own code, with every expert computed."""

    def __init__(self, weights, used):
        super().__init__()
        self.weights, self.used = weights, used

    def forward(self, rows):
        shares = (rows @ self.weights["router.layer.weight"].T).softmax(-1)
        shares = shares * (shares >= shares.topk(self.used).values[..., -1:])
        hidden = torch.nn.functional.gelu(rows @ self.weights["experts.mlp.w1"].T)
        hidden = hidden * shares.repeat_interleave(hidden.shape[-1] // shares.shape[-1], -1)
        return hidden @ self.weights["experts.mlp.w2"] + self.weights["experts.bias"]


def complete_nomic(model, encoder):
    """Gives transformers' model of the first version the biases and the blocks of the second."""
    weights = {name: torch.tensor(weight) for name, weight in encoder.weights().items()}
    for index, layer in enumerate(model.layers):
        own = {name.removeprefix(f"encoder.layers.{index}."): weight for name, weight in weights.items()}
        biases = [*own["attn.Wqkv.bias"].chunk(3), own["attn.out_proj.bias"]]
        for letter, bias in zip("qkvo", biases, strict=True):
            getattr(layer.self_attn, f"{letter}_proj").bias = torch.nn.Parameter(bias)
        block = {name.removeprefix("mlp."): weight for name, weight in own.items() if name.startswith("mlp.")}
        if "fc1.weight" in block:
            up, down = (torch.nn.Linear(*block[f"{name}.weight"].T.shape) for name in ("fc1", "fc2"))
            layer.mlp = torch.nn.Sequential(OrderedDict(fc1=up, gelu=torch.nn.GELU(), fc2=down))
            layer.mlp.load_state_dict(block)
        else:
            layer.mlp = NomicExperts(block, encoder.config["moe_top_k"])


@torch.no_grad()
def main():
    results = {}
    with tempfile.TemporaryDirectory() as root:
        for name, encoder in ENCODERS.items():
            folder = encoder.write(Path(root) / name)
            if not encoder.pooling:
                results[name] = list(scores(encoder, folder))
                continue
            model = SentenceTransformer(str(folder))
            if "moe_top_k" in encoder.config:
                complete_nomic(model[0].auto_model, encoder)
            results[name] = model.encode(TEXTS, batch_size=1)
            if name == "bert":
                results["bert-tokens"] = model.encode(TEXTS[0], output_value="token_embeddings").numpy()
                model.max_seq_length = 24
                results["bert-cut"] = model.encode(TEXTS, batch_size=1)
            if encoder.prompts:
                results[f"{name}-query"] = model.encode(TEXTS, batch_size=1, prompt_name="query")
        results["bert-reranker-cut"] = list(
            scores(ENCODERS["bert-reranker"], Path(root) / "bert-reranker", 24)
        )
    for name in TRAINED:
        model = SentenceTransformer(name)
        model.max_seq_length = 512
        results[name] = model.encode(TRAINED_TEXTS)
    results[TRAINED_RERANKER] = CrossEncoder(TRAINED_RERANKER).predict(
        [(TRAINED_QUERY, text) for text in TRAINED_TEXTS]
    )
    arrays = {name.split("/")[-1]: np.array(values, np.float32) for name, values in results.items()}
    np.savez(TESTS / "data" / "embeddings.npz", **arrays)


if __name__ == "__main__":
    main()
