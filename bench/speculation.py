#!/usr/bin/env python3
"""Time replies with and without speculation, and a step of 1 to 8 rows.

Each setting has a server of its own, and they take turns. A prompt is asked only once, since look-up would
know its reply the second time. It fails if a reply differs. Run nothing else meanwhile.

    speculation.py replies MODEL [--drafter HEAD_OR_SMALLER_MODEL]
    speculation.py steps llama-8b-4-layers.gguf
"""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from programs import TARUCA, output_of
from prompts import HELD_OUT, ask, practice
from served import Post, served

CLIENTS = 8


@dataclass
class Totals:
    tokens: int = 0  # after each reply's first
    steps: int = 0
    seconds: float = 0


def answer(post: Post, bodies: list[dict[str, Any]], tokens: int, totals: Totals) -> list[str]:
    """Asks them all at once."""
    start = time.perf_counter()
    with ThreadPoolExecutor(len(bodies)) as pool:
        replies = list(
            pool.map(lambda body: post("/v1/chat/completions", body | {"max_tokens": tokens}), bodies)
        )
    timings = [reply["timings"] for reply in replies]
    totals.seconds += timings[0]["predicted_ms"] / 1000 if len(bodies) == 1 else time.perf_counter() - start
    totals.tokens += sum(one["predicted_n"] - 1 for one in timings)
    totals.steps += sum(one["predicted_n"] - 1 - one.get("draft_n_accepted", 0) for one in timings)
    return [reply["choices"][0]["message"]["content"] for reply in replies]


def mixed_bodies(count: int, seed: int) -> list[dict[str, Any]]:
    return [ask(prompt, 0.8 if kind == "prose" else 0) for kind, prompt in practice(count, seed)]


def time_replies(args: argparse.Namespace) -> None:
    settings: dict[str, list[object]] = {"plain": ["--spec", "off"], "look-up": ["--spec", "ngram"]}
    if args.drafter:
        settings["drafter"] = ["-md", args.drafter]
    tasks = {task: [[body] for body in bodies] for task, bodies in HELD_OUT.items()}
    tasks["crowd"] = [mixed_bodies(CLIENTS, seed) for seed in (2, 4, 5)]
    with ExitStack() as stack:
        common = [args.model, "--quant", args.quant, "-t", args.threads, "--seed", 1, "-c", 2048]
        servers = {
            name: stack.enter_context(served(args.taruca, *common, *flags))
            for name, flags in settings.items()
        }
        for name, post in servers.items():
            answer(post, mixed_bodies(1 if name == "plain" else args.warm, seed=1), args.tokens, Totals())
        print("| Task | Drafter | Tokens a second | Over plain | Tokens a step |\n|---|---|--:|--:|--:|")
        for task in args.task or tasks:
            totals = {name: Totals() for name in servers}
            for bodies in tasks[task]:
                texts = [answer(post, bodies, args.tokens, totals[name]) for name, post in servers.items()]
                if any(other != texts[0] for other in texts):
                    raise SystemExit(f"speculation changed a reply in the task '{task}'")
            for name, own in totals.items():
                rate, ratio = own.tokens / own.seconds, totals["plain"].seconds / own.seconds
                print(
                    f"| {task} | {name} | {rate:.1f} | {ratio:.2f} | {own.tokens / own.steps:.2f} |",
                    flush=True,
                )


def time_steps(args: argparse.Namespace) -> None:
    """A row of each of several sequences costs what a row of a draft does, while attention is short."""
    cases = [f"g8x{rows}" for rows in range(1, 9)]
    flags = ["--json", "--no-ceilings", "-r", args.rounds, "-t", args.threads]
    results = json.loads(output_of(args.taruca, "bench", args.model, *cases, *flags).stdout)
    seconds = [rows / result["tokens_per_second"] for rows, result in enumerate(results, start=1)]
    print("| Rows | Milliseconds | Over one row |\n|---|---|---|")
    for rows, step in enumerate(seconds, start=1):
        print(f"| {rows} | {1000 * step:.1f} | {step / seconds[0]:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["replies", "steps"])
    parser.add_argument("model")
    parser.add_argument("--drafter", help="as for -md")
    parser.add_argument("--warm", type=int, default=24, help="other prompts that the servers answer first")
    parser.add_argument("--task", choices=[*HELD_OUT, "crowd"], action="append")
    parser.add_argument("--quant", default="q8_0")
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=5, help="of steps")
    parser.add_argument("--threads", type=int, default=-1)
    parser.add_argument("--taruca", default=TARUCA)
    args = parser.parse_args()
    (time_replies if args.what == "replies" else time_steps)(args)


if __name__ == "__main__":
    main()
