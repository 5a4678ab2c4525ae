"""The Vulkan shaders must suit Metal: on a Mac, MoltenVK translates them with SPIRV-Cross."""

import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest

SOURCES = Path(__file__).parents[2] / "src/backends/vulkan/shaders"
# A Mac's build leaves that one out, as Metal has no integer matrices.
SHADERS = sorted({path.stem for path in SOURCES.glob("*.comp")} - {"matmul_matrices"})
LARGEST_KERNEL_SIZE = {"attend": 16, "matmul_few": 4, "matmul_many": 64}  # where it sizes shared memory
BYTES = {"float": 4, "int": 4, "uint": 4, "float2": 8, "float3": 16, "float4": 16, "uint4": 16}


def translate(program, name, folder):
    words = program.parent / "shaders" / f"{name}.inc"
    if not (words.exists() and shutil.which("spirv-cross")):
        assert "CI" not in os.environ
        pytest.skip("needs the Vulkan module and spirv-cross")
    code = [int(word, 16) for word in re.findall(r"0x\w+", words.read_text())]
    (folder / "shader.spv").write_bytes(struct.pack(f"<{len(code)}I", *code))
    # Metal 3.0 is the first with the buffer addresses that every kernel uses.
    command = ["spirv-cross", "--msl", "--msl-version", "30000", folder / "shader.spv"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def length_of(expression, metal, kernel_size):
    """An array's length may rest on a macro, but Metal refuses one that rests on a function constant."""
    constants = dict(re.findall(r"^constant u?int (_\d+) = (.*);", metal, re.MULTILINE))
    while re.search(r"\b_\d+\b", expression):
        expression = re.sub(r"\b_\d+\b", lambda name: f"({constants[name[0]]})", expression)
    expression = expression.replace("SPIRV_CROSS_CONSTANT_ID_0", str(kernel_size))
    assert re.fullmatch(r"[\d\s()*/+-]+", expression), expression
    return eval(expression.replace("/", "//"))


def bytes_of(kind, metal):
    fields = re.search(rf"^struct {kind}\n{{(.*?)}}", metal, re.MULTILINE | re.DOTALL)
    return 16 * fields[1].count(";") if fields else BYTES[kind]  # at most


@pytest.mark.parametrize("name", SHADERS)
def test_a_shader_translates_within_metals_limits(program, tmp_path, name):
    metal = translate(program, name, tmp_path)
    size = LARGEST_KERNEL_SIZE.get(name, 256)
    assert "kernel void main0" in metal and not re.search(r"\bdouble\b|unimplemented op", metal)
    assert all(int(slot) < 31 for slot in re.findall(r"\[\[buffer\((\d+)\)\]\]", metal))
    for length in re.findall(r"spvUnsafeArray<\w+, (_\d+)>", metal):
        assert length_of(length, metal, size) > 0

    arrays = re.findall(r"^ +threadgroup (\w+) \w+\[(\w+)\];", metal, re.MULTILINE)
    assert len(arrays) == len(re.findall(r"^ +threadgroup .*;", metal, re.MULTILINE))
    assert sum(bytes_of(kind, metal) * length_of(length, metal, size) for kind, length in arrays) <= 32 << 10
