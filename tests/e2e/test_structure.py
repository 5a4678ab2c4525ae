"""Rules about the source tree and the build, as docs/internals/architecture.md states them."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCE = ROOT / "src"

# What each folder may include, besides itself.
LOWEST = {"base", "os", "tensor"}
ENGINE = LOWEST | {"formats", "text", "media", "plan", "runtime", "engine"}
FRONT_END = {"base", "os", "text", "engine", "llm"}
ALLOWED = {
    "base": set(),
    "os": {"base"},
    "flags": {"base"},
    "tensor": {"base", "os"},
    "quant": LOWEST,
    "formats": LOWEST,
    "hub": {"base", "os"},
    "text": {"base", "os", "formats"},
    "media": {"base", "os"},
    "plan": LOWEST,
    "backends": LOWEST | {"plan"},
    "models": LOWEST | {"formats", "media", "plan"},
    "runtime": LOWEST | {"quant", "formats", "hub", "text", "media", "plan", "backends", "models"},
    "distributed": LOWEST | {"formats", "hub", "plan", "models", "runtime"},
    "engine": ENGINE,
    "tools": ENGINE | {"quant", "backends", "models"},
    "llm": ENGINE | {"flags", "hub", "models"},
    "protocols": FRONT_END,
    "server": FRONT_END | {"hub", "media", "protocols"},
    "cli": ENGINE | {"flags", "hub", "models", "distributed", "tools", "llm", "server"},
    "c_api": FRONT_END | {"media", "protocols"},
}


def sources():
    return {
        file.relative_to(SOURCE): file.read_text()
        for file in SOURCE.rglob("*")
        if file.suffix in (".cpp", ".h")
    }


def includes(opening):
    pattern = re.compile(rf"^#include {opening}(.+?)[\">]", re.MULTILINE)
    found = [(file, name) for file, text in sources().items() for name in pattern.findall(text)]
    assert len(found) > 100
    return found


def test_folders_depend_one_way():
    order = list(ALLOWED)
    assert all(order.index(lower) <= order.index(folder) for folder in order for lower in ALLOWED[folder])
    wrong = [
        f"{file} includes {name}"
        for file, name in includes('"')
        if name.split("/")[0] not in ALLOWED[file.parts[0]] | {file.parts[0]}
    ]
    assert wrong == []


def test_only_os_calls_the_system():
    system = re.compile(
        r"(sys|linux|asm|arpa|netinet)/.*|(unistd|fcntl|pthread|poll|signal|dlfcn|sched|malloc|spawn|termios|pwd|windows|io)\.h"
    )
    assert {file.parts[0] for file, name in includes("<") if system.fullmatch(name)} == {"os"}


def test_only_the_serve_command_knows_the_server():
    users = {
        str(file) for file, name in includes('"') if name.startswith("server/") and file.parts[0] != "server"
    }
    assert users == {"cli/commands/serve.cpp"}


def test_the_architecture_page_lists_the_folders_in_order():
    page = (ROOT / "docs/internals/architecture.md").read_text()
    table = page.partition("| Folder in `src/`")[2].partition("\n\n")[0]
    assert re.findall(r"^\| `(\w+)`", table, re.MULTILINE) == list(ALLOWED)
    assert {folder.name for folder in SOURCE.iterdir()} == set(ALLOWED)


def test_no_two_headers_give_a_type_one_name():
    """The linker would silently keep one's inline functions for both."""
    homes = {}
    for file in SOURCE.rglob("*.h"):
        text = file.read_text()
        namespace = "::".join(re.findall(r"^(?:inline )?namespace (\S+) \{", text, re.MULTILINE))
        for name in re.findall(
            r"^(?:class|struct|enum class) (?:alignas\(\d+\) )?(\w+)[^;:\n]*(?: : [^;\n]*)?\{",
            text,
            re.MULTILINE,
        ):
            homes.setdefault(f"{namespace}::{name}", set()).add(file.name)
    assert len(homes) > 100
    assert {name: files for name, files in homes.items() if len(files) > 1 and "TARUCA_ISA" not in name} == {}


def test_links_between_documents_lead_somewhere():
    documents = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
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
