"""Writes tests/data/mtp/*.npz: the drafts of the heads in tests/e2e/mtp_models.py.

A head's formula is written out here, around transformers' own decoder layers. Nothing is cached: every draft
is worked out from the whole sequence. The arguments name heads; by default, all.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from make_expected_logits import DATA, TOKENS, load
from mtp_models import DRAFTS, HEADS, ROUND, StreamsHead
from random_models import VOCABULARY, write_folder

ROUNDS = 13


def states_in(output):
    return output[0] if isinstance(output, tuple) else output


def run_layer(model, index, tokens, replacement=None, depth=1):
    """The output of `depth` layers, whose input may be replaced. The model supplies masks and rotations."""
    layers, outputs = model.get_decoder().layers, []
    layer = layers[index]
    hooks = [layers[index + depth - 1].register_forward_hook(lambda _, __, output: outputs.append(output))]
    if replacement is not None:
        hooks.append(layer.register_forward_pre_hook(lambda _, inputs: (replacement[None], *inputs[1:])))
    model(input_ids=torch.tensor([tokens]), use_cache=False)
    for hook in hooks:
        hook.remove()
    return states_in(outputs[0])[0]


def run_on_one_stream(model, index, tokens, x):
    """As run_layer(), with plain sums in place of the layer's mixing of streams."""
    layer, sums = model.get_decoder().layers[index], [x[None]]

    def add(_, __, output):
        sums.append(sums[-1] + states_in(output))

    norms = [layer.input_layernorm, layer.post_attention_layernorm]
    hooks = [norm.register_forward_pre_hook(lambda *_: (sums[-1],)) for norm in norms]
    hooks += [block.register_forward_hook(add) for block in (layer.self_attn, layer.mlp)]
    model(input_ids=torch.tensor([tokens]), use_cache=False)
    for hook in hooks:
        hook.remove()
    return sums[-1][0]


class Rendering:
    def __init__(self, head, folder):
        self.head, self.weights = head, head.weights()
        self.model = load(head.model.write(folder / "model"))
        self.hosts = [self.load_host(block, folder / str(block)) for block in range(len(head.like))]

    def load_host(self, block, folder):
        """The model, with the block's weights in place of those of a layer like it."""
        weights = self.head.model.weights()
        weights |= {name: self.weights[own] for name, own in self.head.own_names(block).items()}
        return load(write_folder(folder, self.head.model.config, weights))

    def tensor(self, block, role, otherwise=None):
        return (
            torch.tensor(self.weights[self.head.name(block, role)]) if role in self.head.names else otherwise
        )

    def norm(self, block, role, x):
        scale = self.tensor(block, role) + self.head.norm_offset
        epsilon = self.head.text_config["rms_norm_eps"]
        return scale * x * torch.rsqrt(x.square().mean(-1, keepdim=True) + epsilon)

    def model_states(self, tokens):
        if not self.head.state_is_normed:
            return run_layer(self.model, -1, tokens)
        return self.model.get_decoder()(input_ids=torch.tensor([tokens]), use_cache=False).last_hidden_state[
            0
        ]

    def run_block(self, block, tokens, states):
        """Each token goes with the state from the position before it. Returns states, and the last logits."""
        embedded = self.tensor(block, "embedding", self.model.get_input_embeddings().weight)[tokens]
        earlier = torch.cat([torch.zeros_like(states[:1]), states])
        both = [self.norm(block, "token_norm", embedded), self.norm(block, "state_norm", earlier)]
        joined = torch.cat(both, dim=-1) @ self.tensor(block, "join").T
        where = self.hosts[block], self.head.like[block], tokens, joined
        x = run_on_one_stream(*where) if self.head.one_stream else run_layer(*where, self.head.depth)
        normed = self.norm(block, "norm", x)
        logits = self.tensor(block, "output", self.model.lm_head.weight) @ normed[-1]
        return normed if self.head.state_is_normed else x, logits

    def draft(self, tokens):
        tokens, states, rows = list(tokens), self.model_states(tokens[:-1]), []
        for step in range(DRAFTS):
            results, logits = self.run_block(min(step, len(self.hosts) - 1), tokens, states)
            # The next block takes all of these states. The last block goes on from its own newest.
            states = results if step + 1 < len(self.hosts) else torch.cat([states, results[-1:]])
            tokens.append(int(logits.argmax()))
            rows.append(logits.numpy())
        return np.array(rows)


class StreamsRendering(Rendering):
    """States are [positions, streams, width]. The host's own last mixer and norm are the block's."""

    def norm(self, block, role, x):
        scale = (self.tensor(block, role) + self.head.norm_offset).reshape(-1, x.shape[-1])
        return (
            scale * x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.head.text_config["rms_norm_eps"])
        )

    def model_states(self, tokens):
        streams = run_layer(self.model, -1, tokens)
        self.layer_shape = streams.shape[1:]
        return streams.reshape(len(tokens), -1, self.head.text_config["hidden_size"])

    def run_block(self, block, tokens, states):
        embedded = self.model.get_input_embeddings().weight[tokens][:, None]
        earlier = torch.cat([torch.zeros_like(states[:1]), states])
        joined = self.norm(block, "token_norm", embedded) @ self.tensor(block, "token_join").T
        joined = joined + self.norm(block, "state_norm", earlier) @ self.tensor(block, "state_join").T
        x = run_layer(self.hosts[block], self.head.like[block], tokens, joined.reshape(-1, *self.layer_shape))
        host = self.hosts[block].get_decoder()
        read = (
            host.norm(host.hc_head(x[None]))
            if hasattr(host, "hc_head")
            else host.hyper_connection_mixer(x[None])
        )
        return x.reshape(joined.shape), self.model.lm_head.weight @ read[0, -1]


def main(names):
    for name in names:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            kind = StreamsRendering if isinstance(HEADS[name], StreamsHead) else Rendering
            rendering = kind(HEADS[name], Path(folder))
            tokens, rounds = TOKENS[: ROUND + 1], []
            for _ in range(ROUNDS):
                rounds.append(rendering.draft(tokens))
                *accepted, rejected = rounds[-1][:ROUND].argmax(axis=1).tolist()
                tokens += [*accepted, (rejected + len(tokens) % 7 + 1) % VOCABULARY]
        np.savez(DATA / "mtp" / f"{name}.npz", tokens=tokens[:-ROUND], logits=rounds)


if __name__ == "__main__":
    main(sys.argv[1:] or HEADS)
