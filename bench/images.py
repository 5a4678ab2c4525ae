"""Times the encoding of a picture in Taruca and in llama.cpp, with the same mmproj file and threads.

    images.py --llama-mtmd-cli PATH gemma3 qwen3-vl SMOLVLM.gguf

A name is a published tower's shapes with random weights. A GGUF file needs its mmproj-NAME.gguf beside it.
Times are those that each program logs, the best of several runs taken in turns. Taruca's include decoding and
scaling the picture, and llama.cpp's do not.
"""

import argparse
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image
from programs import TARUCA, output_of
from shape_model import Shape, Tensor, metadata, tensors, write_gguf

MARKERS = ["<pad>", "<start_of_image>", "<end_of_image>", "<|vision_start|>", "<|vision_end|>"]


@dataclass(frozen=True)
class Tower:
    kind: str
    model: str  # the language model's architecture
    model_width: int
    layers: int
    width: int
    ffn: int
    patch: int
    side: int  # of the picture, in pixels
    settings: dict[str, object] = field(default_factory=dict)


# Each gets 4,096 patches. Qwen's make 1,024 tokens of them.
TOWERS = {
    "gemma3": Tower("gemma3", "gemma3", 2560, 27, 1152, 4304, 14, 896),
    "qwen3-vl": Tower("qwen3vl_merger", "qwen3vl", 4096, 27, 1152, 4304, 16, 1024, {"image_size": 768}),
    "qwen2.5-vl": Tower("qwen2.5vl_merger", "qwen2vl", 3584, 32, 1280, 3420, 14, 896, {"n_wa_pattern": 8}),
}


def linear(name: str, inputs: int, outputs: int) -> Iterator[Tensor]:
    yield Tensor(f"{name}.weight", (inputs, outputs), "f16", inputs**-0.5)
    yield Tensor(f"{name}.bias", (outputs,), std=0.01)


def tower_tensors(tower: Tower) -> Iterator[Tensor]:
    width, windowed = tower.width, "n_wa_pattern" in tower.settings

    def norm(name: str) -> Iterator[Tensor]:
        yield Tensor(f"{name}.weight", (width,))
        if not windowed:
            yield Tensor(f"{name}.bias", (width,), std=0.01)

    for frame in [""] if tower.kind == "gemma3" else ["", ".1"]:
        yield Tensor(f"v.patch_embd.weight{frame}", (tower.patch, tower.patch, 3, width), "f16", 0.03)
    if not windowed:
        yield Tensor("v.patch_embd.bias", (width,), std=0.01)
        yield Tensor("v.position_embd.weight", (width, 4096 if tower.kind == "gemma3" else 2304), std=0.1)
    for block in (f"v.blk.{index}" for index in range(tower.layers)):
        yield from norm(f"{block}.ln1")
        for part in ["qkv"] if tower.kind == "qwen3vl_merger" else ["q", "k", "v"]:
            yield from linear(f"{block}.attn_{part}", width, len(part) * width)
        yield from linear(f"{block}.attn_out", width, width)
        yield from norm(f"{block}.ln2")
        for part in ["gate", "up"] if windowed else ["up"]:
            yield from linear(f"{block}.ffn_{part}", width, tower.ffn)
        yield from linear(f"{block}.ffn_down", tower.ffn, width)
    yield from norm("v.post_ln")
    if tower.kind == "gemma3":
        yield Tensor("mm.soft_emb_norm.weight", (width,))
        yield Tensor("mm.input_projection.weight", (tower.model_width, width), "f16", width**-0.5)
    else:
        yield from linear("mm.0", 4 * width, 4 * width)
        yield from linear("mm.2", 4 * width, tower.model_width)


def write_projector(tower: Tower, path: Path) -> None:
    vision: dict[str, object] = {
        "image_size": tower.side,
        "patch_size": tower.patch,
        "embedding_length": tower.width,
        "feed_forward_length": tower.ffn,
        "projection_dim": tower.model_width,
        "block_count": tower.layers,
        "attention.head_count": 16,
        "attention.layer_norm_epsilon": 1e-6,
        "image_mean": [0.5] * 3,
        "image_std": [0.5] * 3,
    }
    keys: dict[str, object] = {
        "general.architecture": "clip",
        "clip.has_vision_encoder": True,
        "clip.projector_type": tower.kind,
        "clip.use_silu" if "n_wa_pattern" in tower.settings else "clip.use_gelu": True,
    }
    keys |= {f"clip.vision.{key}": value for key, value in (vision | tower.settings).items()}
    write_gguf(path, keys, list(tower_tensors(tower)))


def write_language_model(tower: Tower, path: Path) -> None:
    """One narrow layer, since it is not timed."""
    shape = Shape(tower.model, 1, tower.model_width, tower.model_width // 128, 1, 128, 256, 1024, tied=True)
    table = list(tensors(replace(shape, arch="llama" if tower.model == "qwen2vl" else "qwen3"), "q8_0"))
    keys = metadata(tower.model, shape, MARKERS)
    if tower.model == "gemma3":
        table += [Tensor(f"blk.0.post_{name}_norm.weight", (shape.width,)) for name in ("attention", "ffw")]
    else:
        keys[f"{tower.model}.rope.dimension_sections"] = [24, 20, 20, 0]
    write_gguf(path, keys, table)


def compare(options: argparse.Namespace, model: Path, size: tuple[int, int], scratch: Path) -> list[str]:
    picture = scratch / "picture.jpg"
    noise = np.random.default_rng(0).integers(0, 256, (size[1] // 8, size[0] // 8, 3), np.uint8)
    Image.fromarray(noise).resize(size).save(picture)
    flags = ["--mmproj", model.with_name(f"mmproj-{model.name}"), "--image", picture, "-p", "Hi", "-n", 1]
    flags += ["-c", 2048, "-t", options.threads]
    own, rival = [], []
    for _ in range(options.runs):
        log = output_of(options.taruca, "run", model, *flags).stderr
        tokens, seconds = re.findall(r"as (\d+) tokens in ([\d.]+) s", log)[0]
        own.append(float(seconds))
        for flash in options.flash:
            result = output_of(options.llama_mtmd_cli, "-m", model, *flags, "--no-warmup", "-fa", flash)
            times = re.findall(r"(?:encoding done|slice encoded) in (\d+) ms", result.stdout + result.stderr)
            if not times:
                raise SystemExit(f"{options.llama_mtmd_cli} logged no time for its encoding")
            rival.append(sum(map(int, times)) / 1000)
    return [tokens, f"{min(own):.1f}", f"{min(rival):.1f}", f"{min(rival) / min(own):.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", help=f"{', '.join(TOWERS)}, or a GGUF file")
    parser.add_argument("--taruca", type=Path, default=TARUCA)
    parser.add_argument("--llama-mtmd-cli", type=Path, default="llama-mtmd-cli")
    parser.add_argument("--layers", type=int, help="fewer layers in the random towers, for a quicker run")
    parser.add_argument("--size", type=int, nargs=2, default=[2048, 512], help="of a GGUF file's picture")
    parser.add_argument("--flash", nargs="+", default=["on", "off"], help="llama.cpp's -fa; the best counts")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print("| Tower | Tokens | Taruca, s | llama.cpp, s | Ratio |\n" + "|---" * 5 + "|")
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            model, size = Path(name), (options.size[0], options.size[1])
            if tower := TOWERS.get(name):
                tower = replace(tower, layers=options.layers or tower.layers)
                model, size = Path(folder) / "model.gguf", (tower.side, tower.side)
                write_language_model(tower, model)
                write_projector(tower, model.with_name("mmproj-model.gguf"))
            cells = compare(options, model, size, Path(folder))
        print("|", " | ".join([Path(name).name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
