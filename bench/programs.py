"""Running the programs that the benchmarks measure."""

import resource
import subprocess
from pathlib import Path

TARUCA = Path(__file__).resolve().parents[1] / "build" / "taruca"


def output_of(*command: object, stdin: str = "") -> subprocess.CompletedProcess[str]:
    """Runs a command, and ends the benchmark if it fails."""
    words = [str(word) for word in command]
    result = subprocess.run(words, input=stdin, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise SystemExit(f"{' '.join(words)} failed:\n{result.stderr[-2000:]}")
    return result


def cpu_seconds() -> float:
    """Of all the commands that have ended."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
