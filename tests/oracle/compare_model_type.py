"""Builds a tiny random model with transformers, runs it there and here, and says where they first differ.

    python tests/oracle/compare_model_type.py smollm3 gemma2
    python tests/oracle/compare_model_type.py cwm --as llama --set mlp_bias=true
    python tests/oracle/compare_model_type.py smollm3 --keys
    python tests/oracle/compare_model_type.py --all --table docs/model-types.md

It needs PyTorch and transformers. TARUCA names another build. The status is 1 if a type loads and differs,
or if one that was named cannot be compared.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from make_expected_logits import TESTS
from tiny_models import (
    all_model_types,
    changed_settings,
    random_model,
    text_type,
    tiny_config,
    without_defaults,
)

# isort: split
from random_models import LLAMA, TOKENS, write_folder

TARUCA = os.environ.get("TARUCA", TESTS.parent / "build" / "taruca")
TOLERANCE = 1e-4


class Verdict(Enum):
    AGREES = 1
    DIFFERS = 2
    REFUSED = 3
    NOT_BUILT = 4


class RefusedError(Exception):
    pass


def taruca_logits(folder: Path) -> np.ndarray:
    output = folder / "logits.npy"
    flags = ["--tokens", str(TOKENS), "--device", "cpu", "--kv", "f32", "-t", "1", "-c", "128", "-o", output]
    result = subprocess.run([TARUCA, "logits", folder, *flags], capture_output=True, text=True)
    if result.returncode == 1:
        raise RefusedError(
            result.stderr.strip()
            .rpartition("error: ")[2]
            .replace(f"{folder}: ", "")
            .replace(str(folder), "it")
        )
    result.check_returncode()
    return np.load(output)


def known_types() -> set[str]:
    """The refusal of an unknown one lists them."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            taruca_logits(write_folder(Path(folder), LLAMA | {"model_type": "unknown"}))
        except RefusedError as error:
            return set(str(error).partition("it supports ")[2].split(", "))
    raise AssertionError("an unknown type was not refused")


@dataclass
class Comparison:
    model: Any
    folder: Path
    run_as: str | None
    omit_defaults: bool

    def errors(self, zeroed: Iterable[torch.Tensor] = ()) -> np.ndarray:
        """The largest at each position, in standard deviations of transformers' logits."""
        kept = [(tensor, tensor.clone()) for tensor in zeroed]
        for tensor, _ in kept:
            tensor.zero_()
        expected = self.model(input_ids=torch.tensor([TOKENS]), use_cache=False).logits[0].numpy()
        self.model.save_pretrained(self.folder)
        for tensor, values in kept:
            tensor.copy_(values)
        path = self.folder / "config.json"
        config = json.loads(path.read_text())
        config = without_defaults(config) if self.omit_defaults else config
        path.write_text(json.dumps(config | {"model_type": self.run_as or config["model_type"]}))
        return np.abs(taruca_logits(self.folder) - expected).max(axis=1) / expected.std()


def blocks_in_order(model: Any) -> dict[str, torch.nn.Module]:
    """The children of layers that hold a matrix, such as attention, in the order that they run."""
    blocks: dict[str, torch.nn.Module] = {}
    hooks = []
    for name, module in model.named_modules():
        *_, parent, _ = ["", "", *name.split(".")]
        is_block = parent.isdigit() and sum(part.isdigit() for part in name.split(".")) == 1
        if is_block and any(tensor.ndim > 1 for tensor in module.parameters()):
            hooks.append(module.register_forward_pre_hook(lambda ran, _, at=name: blocks.update({at: ran})))
    model(input_ids=torch.tensor([TOKENS]), use_cache=False)
    for hook in hooks:
        hook.remove()
    return blocks


def agree(errors: np.ndarray) -> bool:
    return bool((errors < TOLERANCE).all())


def describe(errors: np.ndarray) -> str:
    return f"by up to {errors.max():.1e}, from position {np.argmin(errors < TOLERANCE)} on"


def first_difference(comparison: Comparison) -> str:
    """A block of zeros adds nothing to the residual stream, so the blocks can be brought in one by one."""
    blocks = blocks_in_order(comparison.model)
    names = list(blocks)
    for count in range(len(names) + 1):
        later = [tensor for name in names[count:] for tensor in blocks[name].parameters()]
        errors = comparison.errors(later)
        if not agree(errors):
            break
    if count == 0:
        return f"differs outside the layers (the embedding, the final norm or the output), {describe(errors)}"
    tensors = blocks[names[count - 1]].state_dict()
    needed = [name for name, tensor in tensors.items() if agree(comparison.errors([*later, tensor]))]
    report = f"first differs in {names[count - 1]}, {describe(errors)}"
    return report + (f"; it agrees if any of these is zero: {', '.join(needed)}" if needed else "")


@torch.no_grad()
def compare(
    model_type: str, run_as: str | None, changes: dict[str, Any], locate: bool, omit_defaults: bool = False
) -> tuple[Verdict, str]:
    with tempfile.TemporaryDirectory() as folder:
        try:
            model = random_model(tiny_config(model_type, changes))
            comparison = Comparison(model, Path(folder), run_as, omit_defaults)
            errors = comparison.errors()
        except RefusedError as error:
            return Verdict.REFUSED, str(error).partition("; it supports")[0]
        except subprocess.CalledProcessError as error:
            return Verdict.DIFFERS, f"Taruca ends with status {error.returncode}: {error.stderr[-200:]}"
        except Exception as error:  # sizes that do not suit a model can fail anywhere in it
            return Verdict.NOT_BUILT, f"transformers fails, so a size may need --set: {error!r:.200}"
        if agree(errors):
            return Verdict.AGREES, f"agrees within {errors.max():.1e}"
        return Verdict.DIFFERS, first_difference(comparison) if locate else f"differs {describe(errors)}"


def ignored_settings(model_type: str, run_as: str | None, changes: dict[str, Any]) -> list[str]:
    """Each setting with another value must give transformers' logits or an error. So must absent ones."""
    faults = []
    for key, value in changed_settings(tiny_config(model_type, changes)):
        verdict, report = compare(model_type, run_as, changes | {key: value}, locate=False)
        faults += [f"with {key}={json.dumps(value)}, {report}"] * (verdict == Verdict.DIFFERS)
    verdict, report = compare(model_type, run_as, changes, locate=False, omit_defaults=True)
    return faults + [f"with its defaults left out, {report}"] * (verdict == Verdict.DIFFERS)


def table(results: dict[str, tuple[Verdict, str]], unknown: list[str]) -> str:
    def listed(types: Iterable[str]) -> str:
        return textwrap.fill(", ".join(f"`{name}`" for name in types), 120, break_on_hyphens=False)

    def having(verdict: Verdict) -> list[str]:
        return [name for name, result in results.items() if result[0] == verdict]

    others = [
        f"| `{name}` | {results[name][1]} |" for name in having(Verdict.REFUSED) + having(Verdict.DIFFERS)
    ]
    sections = [
        "# Model types",
        f"These are the types of transformers {transformers.__version__} that write text. "
        "[Models](models.md) has their names in GGUF, and the\ntypes that transformers lacks. "
        "`tests/oracle/compare_model_type.py --all --table docs/model-types.md` writes this page.",
        "## Supported",
        f"A small random model of each gives transformers' logits for a text, within {TOLERANCE} standard "
        "deviations. Only\n[some](media.md) can also read images or audio.",
        listed(having(Verdict.AGREES)),
        "## Not compared",
        "Taruca knows the type of their text model, but the script cannot build a small whole.",
        listed(having(Verdict.NOT_BUILT)),
        "## Known, but not with transformers' default config",
        "\n".join(["| `model_type` | Error |", "|---|---|", *others]),
        "## Not supported",
        "Each is refused by name, before its weights are downloaded.",
        listed(unknown),
    ]
    return "\n\n".join(sections) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model_types", nargs="*", metavar="MODEL_TYPE")
    parser.add_argument("--all", action="store_true", help="take every type that writes text")
    parser.add_argument("--as", dest="run_as", metavar="TYPE", help="have Taruca take it for this type")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=JSON", help="change the config")
    parser.add_argument("--keys", action="store_true", help="also try another value of each setting")
    parser.add_argument("--table", type=Path, help="write the results here, as Markdown")
    options = parser.parse_args()
    if options.all == bool(options.model_types):
        parser.error("give some types, or --all")
    changes = {key: json.loads(value) for key, _, value in (one.partition("=") for one in options.set)}
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    known = known_types()
    unknown = [name for name in all_model_types() if text_type(name) not in known] if options.all else []
    results = {}
    for name in options.model_types or [name for name in all_model_types() if name not in unknown]:
        verdict, report = compare(name, options.run_as, changes, locate=not options.all)
        is_own = not options.all or name == text_type(name)  # a text model's settings are tried once
        if options.keys and is_own and verdict == Verdict.AGREES:
            faults = ignored_settings(name, options.run_as, changes)
            verdict, report = (Verdict.DIFFERS, "; ".join(faults)) if faults else (verdict, report)
        print(f"{name}: {report}", flush=True)
        results[name] = verdict, report
    if options.table:
        options.table.write_text(table(results, unknown))
    verdicts = {verdict for verdict, _ in results.values()}
    return int(Verdict.DIFFERS in verdicts if options.all else verdicts != {Verdict.AGREES})


if __name__ == "__main__":
    sys.exit(main())
