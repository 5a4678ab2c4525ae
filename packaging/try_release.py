"""Installs the files in dist/ as a user would, in a scratch folder, and asks the default model.

Run `./release installers ADDRESS` first. On Windows the installer also adds the folder to the user's PATH.
"""

import functools
import http.server
import os
import subprocess
import sys
import tempfile
import threading
import venv
from pathlib import Path

DIST = Path(__file__).resolve().parents[1] / "dist"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"
RUN = ["run", MODEL, "-p", QUESTION, "--temp", "0", "-n", "24"]


def expect_answer(what: str, *command: str | Path) -> None:
    answer = subprocess.check_output(command, stdin=subprocess.DEVNULL, encoding="utf-8")
    print(f"{what}: {answer.strip()}", flush=True)
    if "Paris" not in answer:
        sys.exit(f"{what} gave a wrong answer")


def try_archive(scratch: Path) -> None:
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=str(DIST))
    server = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    os.environ.update(TARUCA_RELEASE=f"http://127.0.0.1:{server.server_port}", TARUCA_PREFIX=str(scratch))
    if os.name == "nt":
        os.environ.pop("PSMODULEPATH", None)  # PowerShell 7's would hide Windows PowerShell's own commands
        subprocess.check_call(
            ["powershell", "-ExecutionPolicy", "Bypass", "-File", DIST / "install.ps1", "--version"]
        )
        expect_answer("The archive", scratch / "taruca" / "bin" / "taruca.exe", *RUN)
    else:
        expect_answer("The archive", "sh", DIST / "install.sh", *RUN)


def try_wheel(scratch: Path) -> None:
    venv.create(scratch, with_pip=True)
    programs = scratch / "bin"
    subprocess.check_call([programs / "pip", "install", "-q", "--no-index", "--find-links", DIST, "taruca"])
    expect_answer("The wheel's command", programs / "taruca", *RUN)
    reply = f"taruca.Model({MODEL!r}).chat({QUESTION!r}, temperature=0, max_tokens=24)"
    expect_answer("The wheel's package", programs / "python", "-c", f"import taruca; print({reply}.text())")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        try_archive(Path(scratch) / "archive")
        if os.name != "nt":
            try_wheel(Path(scratch) / "wheel")


if __name__ == "__main__":
    main()
