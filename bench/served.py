"""A `taruca serve` on loopback, for the benchmarks of speculation."""

import json
import re
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Post = Callable[[str, dict[str, Any]], Any]


@contextmanager
def served(taruca: object, *flags: object) -> Iterator[Post]:
    """Gives a function that posts a body to a route, and returns the answer."""
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("wb") as file:
        process = subprocess.Popen(
            [str(word) for word in (taruca, "serve", "--port", 0, *flags)], stderr=file
        )
        try:
            while not (ready := re.search(r"listening on (\S+:\d+).*ready at", log.read_text(), re.DOTALL)):
                if process.poll() is not None:
                    raise SystemExit(log.read_text())
                time.sleep(0.05)
            url = ready[1]

            def post(route: str, body: dict[str, Any]) -> Any:
                with urllib.request.urlopen(url + route, json.dumps(body).encode()) as answer:
                    return json.load(answer)

            yield post
        finally:
            process.terminate()
            process.wait()
