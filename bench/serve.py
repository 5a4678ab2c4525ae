#!/usr/bin/env python3
"""Time `taruca serve` from its clients' side, beside `taruca bench` on the same file.

The two take turns, and their medians are compared. A client's time runs from its request to its last token.
Run nothing else meanwhile.

    serve.py llama-1b-q4_k_m.gguf --threads 2 --llama llama.cpp/build/bin
"""

import argparse
import itertools
import json
import os
import random
import re
import selectors
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from compare import parse_cases, time_rival, time_taruca
from programs import TARUCA

TOKENS = 32


@contextmanager
def start_server(options: argparse.Namespace) -> Iterator[tuple[int, int]]:
    """Gives its port and process id. Speculation is off, as in `bench`."""
    flags = ["--port", "0", "-t", str(options.threads), "--kv", options.kv, "--spec", "off", "-c", "8192"]
    with (
        tempfile.NamedTemporaryFile("r") as log,
        subprocess.Popen([options.taruca, "serve", options.model, *flags], stderr=log.fileno()) as process,
    ):
        try:
            while not (ready := re.search(r"ready at \S+:(\d+)", Path(log.name).read_text())):
                if process.poll() is not None:
                    raise SystemExit(Path(log.name).read_text())
                time.sleep(0.1)
            yield int(ready[1]), process.pid
        finally:
            process.terminate()


def send(port: int, prompt_tokens: int, tokens: int) -> socket.socket:
    # As in `bench`, a flat draw keeps a random model from repeating itself.
    prompt = [random.randrange(1000) for _ in range(prompt_tokens)]
    fields = {"prompt": prompt, "max_tokens": tokens, "temperature": 1000, "ignore_eos": True}
    body = json.dumps(fields | {"stream": True, "cache_prompt": False})
    client = socket.create_connection(("127.0.0.1", port))
    client.sendall(f"POST /v1/completions HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
    return client


def arrivals(clients: list[socket.socket], awaited: int) -> list[list[float]]:
    """When each client's tokens came, until the first `awaited` of them have ended. Closes them all."""
    times: list[list[float]] = [[] for _ in clients]
    pending = [b""] * len(clients)
    with selectors.DefaultSelector() as selector, ExitStack() as stack:
        for index, client in enumerate(clients):
            selector.register(stack.enter_context(client), selectors.EVENT_READ, index)
        while any(key.data < awaited for key in selector.get_map().values()):
            for key, _ in selector.select():
                data = clients[key.data].recv(1 << 16)
                *events, pending[key.data] = (pending[key.data] + data).split(b"\n\n")
                times[key.data] += [time.perf_counter() for event in events if b'"choices"' in event]
                if not data:
                    selector.unregister(key.fileobj)
    return times


def time_clients(port: int, count: int) -> float:
    start = time.perf_counter()
    times = arrivals([send(port, 1, TOKENS) for _ in range(count)], count)
    if any(len(each) != TOKENS for each in times):
        raise SystemExit(f"the replies had {[len(each) for each in times]} tokens, not {TOKENS} each")
    return count * TOKENS / (max(each[-1] for each in times) - start)


def longest_wait(port: int, prompt_tokens: int) -> tuple[float, float]:
    """Between two tokens of a stream while a prompt is read, and that prompt's own time."""
    stream = send(port, 1, 4096)
    while b'"choices"' not in stream.recv(1 << 16, socket.MSG_PEEK):
        time.sleep(0.01)
    start = time.perf_counter()
    (end,), streamed = arrivals([send(port, prompt_tokens, 1), stream], 1)
    return max(later - earlier for earlier, later in itertools.pairwise([*streamed, end])), end - start


def idle_milliseconds(process: int, seconds: float) -> float:
    def ticks() -> int:
        return sum(map(int, Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[11:13]))

    time.sleep(1)  # for the last request to be cancelled
    before = ticks()
    time.sleep(seconds)
    return (ticks() - before) * 1000 / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--taruca", type=Path, default=TARUCA)
    parser.add_argument("--llama", type=Path, help="the folder of llama.cpp's llama-batched-bench")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--kv", default="f16", help="the cache's format")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--prompt", type=int, default=4000, help="tokens in the long prompt; 0 skips it")
    options = parser.parse_args()

    with start_server(options) as (port, process):
        time_clients(port, 8)  # the first touch of memory does not count
        print("| Clients | Server | `bench` | Share | llama.cpp | Ratio |\n|--:|--:|--:|--:|--:|--:|")
        for case in parse_cases(f"{options.model}:g{TOKENS},g{TOKENS}x8"):
            served, direct, rival = [], [], []
            for _ in range(options.rounds):
                served.append(time_clients(port, case.sequences))
                direct.append(time_taruca(options, case))
                if options.llama:
                    rival.append(time_rival(options, options.llama, False, False, options.kv, case))
            ours, bench = statistics.median(served), statistics.median(direct)
            theirs = (
                f"{statistics.median(rival):.1f} | {ours / statistics.median(rival):.2f}" if rival else " | "
            )
            print(
                f"| {case.sequences} | {ours:.1f} | {bench:.1f} | {ours / bench:.0%} | {theirs} |", flush=True
            )
        if options.prompt:
            wait, seconds = longest_wait(port, options.prompt)
            print(f"\nA prompt of {options.prompt} tokens took {seconds:.1f} s beside a stream,")
            print(f"whose longest wait between tokens was {wait:.2f} s.")
        print(f"Idle for 3 s, the server used {idle_milliseconds(process, 3):.0f} ms of CPU.")


if __name__ == "__main__":
    main()
