"""Writes tests/data/samplers.json: what llama.cpp's own samplers make of some logits.

    python tests/oracle/make_expected_samplers.py ~/llama.cpp/build/bin/libllama.so

The signatures are those of b9222. Each draw gives its token, how many were left, and its probability.
"""

import ctypes
import json
import math
import sys
from ctypes import POINTER, c_bool, c_float, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path

VOCABULARY, DRAWS = 300, 16
OFF = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}
USUAL = {"temperature": 1.5, "top_k": 40, "top_p": 0.93, "min_p": 0.02}
CASES = [
    USUAL | {"samplers": "kpmt"},
    USUAL | {"samplers": "tkpm"},
    USUAL | {"samplers": "mtpt"},
    USUAL | {"samplers": "kemt", "repeat_penalty": 1.5, "frequency_penalty": 0.25},
    USUAL | {"samplers": "ekt", "repeat_penalty": 1.5},
    USUAL | {"samplers": "kyxt", "typical_p": 0.8, "xtc_probability": 1},
    OFF | {"top_n_sigma": 2.5, "temperature": 3},
    USUAL | {"top_n_sigma": 3},
    USUAL | {"dynatemp_range": 0.75, "dynatemp_exponent": 1.5},
    OFF | {"dynatemp_range": 2},
    OFF | {"top_p": 0.3, "min_keep": 5},
    OFF | {"min_p": 0.4, "min_keep": 4},
    OFF | {"typical_p": 0.1, "min_keep": 7},
    OFF | {"top_k": 5, "xtc_probability": 1, "min_keep": 4},
    USUAL | {"mirostat": 1, "mirostat_tau": 3, "mirostat_eta": 0.3, "repeat_penalty": 2},
    USUAL | {"mirostat": 1, "temperature": 0.9},
    USUAL | {"mirostat": 2, "mirostat_tau": 3, "mirostat_eta": 0.3},
    USUAL | {"mirostat": 2, "mirostat_tau": 0.25},
    USUAL | {"samplers": "amt", "adaptive_target": 0.2, "adaptive_decay": 0.5},
    USUAL | {"samplers": "ka", "adaptive_target": 0.6},
]


class Token(ctypes.Structure):
    _fields_ = (("id", c_int32), ("logit", c_float), ("p", c_float))


class Tokens(ctypes.Structure):
    _fields_ = (("data", POINTER(Token)), ("size", c_size_t), ("selected", c_int64), ("sorted", c_bool))


def logit(token, draw):
    """As in sampler_chain_test.cpp."""
    return 8 - (1.125 + draw % 5 / 4) * math.log(1 + (token * 37 + draw % 3 * 101) % VOCABULARY)


def make_chain(library, case):
    def make(name, *arguments):
        function = getattr(library, f"llama_sampler_init_{name}")
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def number(name, default=0):
        return c_float(case.get(name, default))

    keep, seed = c_size_t(case.get("min_keep", 0)), 1
    aims = number("mirostat_tau", 5), number("mirostat_eta", 0.1)
    if case.get("mirostat") == 1:
        return [make("temp", number("temperature")), make("mirostat", VOCABULARY, seed, *aims, 100)]
    if case.get("mirostat") == 2:
        return [make("temp", number("temperature")), make("mirostat_v2", seed, *aims)]
    steps = {
        "e": ("penalties", 64, number("repeat_penalty", 1), number("frequency_penalty"), c_float(0)),
        "s": ("top_n_sigma", number("top_n_sigma", -1)),
        "k": ("top_k", case["top_k"]),
        "y": ("typical", number("typical_p", 1), keep),
        "p": ("top_p", number("top_p"), keep),
        "m": ("min_p", number("min_p"), keep),
        "x": ("xtc", number("xtc_probability"), c_float(0.1), keep, seed),
        "t": ("temp_ext", number("temperature"), number("dynatemp_range"), number("dynatemp_exponent", 1)),
    }
    letters = case.get("samplers", "eskypmxt")
    adaptive = ("adaptive_p", number("adaptive_target"), number("adaptive_decay", 0.9), seed)
    last = adaptive if "a" in letters else ("dist", seed)
    return [make(*steps[letter]) for letter in letters.replace("a", "")] + [make(*last)]


def draws(library, case):
    chain = make_chain(library, case)
    for draw in range(DRAWS):
        data = (Token * VOCABULARY)(*(Token(token, logit(token, draw), 0) for token in range(VOCABULARY)))
        tokens = Tokens(data, VOCABULARY, -1, False)
        for step in chain:
            library.llama_sampler_apply(step, ctypes.byref(tokens))
        drawn = tokens.data[tokens.selected]
        for step in chain:
            library.llama_sampler_accept(step, drawn.id)
        yield (
            drawn.id,
            sum(token.logit > -math.inf for token in tokens.data[: tokens.size]),
            float(f"{drawn.p:.6g}"),
        )


if __name__ == "__main__":
    llama = ctypes.CDLL(sys.argv[1])
    lines = [json.dumps({"options": case, "draws": list(draws(llama, case))}) for case in CASES]
    (Path(__file__).parents[1] / "data" / "samplers.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")
