"""Rules about the source tree and the build, as docs/architecture.md states them."""

import re
import subprocess
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2] / "src"

# What each folder may include, besides itself.
LOWEST = {"base", "formats"}
ALLOWED = {
    "base": set(),
    "formats": {"base"},
    "hub": {"base"},
    "text": LOWEST,
    "media": {"base"},
    "plan": LOWEST,
    "backends": LOWEST | {"plan"},
    "models": LOWEST | {"media", "plan"},
    "runtime": LOWEST | {"hub", "text", "media", "plan", "backends", "models"},
    "engine": LOWEST | {"text", "media", "plan", "runtime"},
    "tools": LOWEST | {"text", "media", "plan", "backends", "models", "runtime", "engine"},
    "server": LOWEST | {"text", "media", "runtime", "engine"},
    "cli": LOWEST | {"server", "hub", "text", "media", "plan", "models", "runtime", "engine", "tools"},
    "api": LOWEST | {"server", "cli", "runtime", "engine"},
}


def test_folders_depend_one_way():
    includes = [
        (file.relative_to(SOURCE), name)
        for file in SOURCE.rglob("*.[ch]*")
        for name in re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE)
    ]
    assert len(includes) > 100
    wrong = [
        f"{file} includes {name}"
        for file, name in includes
        if name.split("/")[0] not in ALLOWED[file.parts[0]] | {file.parts[0]}
    ]
    assert wrong == []


def test_links_between_documents_lead_somewhere():
    documents = [SOURCE.parent / "README.md", *(SOURCE.parent / "docs").glob("*.md")]
    links = [
        (page, link) for page in documents for link in re.findall(r"\]\(([\w./-]+)[)#]", page.read_text())
    ]
    assert len(links) > 20
    assert [f"{page.name}: {link}" for page, link in links if not (page.parent / link).exists()] == []


def test_vector_kernels_share_no_function_with_the_rest_of_the_program(program):
    """The linker could give everyone a copy that needs an instruction set which the processor lacks."""
    spaces = {"kernels_": "taruca::cpu::", "search_": "taruca::fitting::"}
    folders = [
        (path, path.stem.replace(start, space))
        for start, space in spaces.items()
        for path in (program.parent / "CMakeFiles").glob(f"{start}*.dir")
        if "scalar" not in path.name
    ]
    assert folders
    for folder, namespace in folders:
        command = ["nm", "--defined-only", "--extern-only", "--demangle", *folder.rglob("*.o")]
        symbols = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
        assert any(namespace in symbol for symbol in symbols)
        assert [symbol for symbol in symbols if symbol.split()[1] in "TW" and namespace not in symbol] == []
