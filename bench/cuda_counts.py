#!/usr/bin/env python3
"""Count what the CUDA kernels compile to. It needs no card, only cuobjdump and nvdisasm on the PATH.

A kernel's row describes its innermost loop with tensor-core instructions, in which one warp takes a chunk of
16 outputs: 4,096 quantized weights, or 1,024 floats. Every instruction in the loop counts, taken or not.
A wgmma counts as one mma, though it does the work of eight.

    pip install nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm
    cuda_counts.py build/libtaruca-cuda.so --arch sm_89 --only 'q4_k|q6_k'
"""

import argparse
import re
from pathlib import Path

from programs import output_of

TYPES = Path(__file__).resolve().parents[1] / "src" / "tensor" / "tensor_type.h"
Code = list[tuple[int, str]]  # addresses and instructions


def type_names() -> dict[str, str]:
    """By number."""
    listed = TYPES.read_text().partition("enum class TensorType")[2].partition("};")[0]
    names, number = {}, -1
    for name, given, shift in re.findall(r"^ +(\w+)(?: = (\d+)(?: << (\d+))?)?,", listed, re.MULTILINE):
        number = int(given) << int(shift or 0) if given else number + 1
        names[str(number)] = name
    return names


def readable(symbol: str) -> str:
    names = type_names()
    kernel = output_of("c++filt", symbol).stdout.partition("entry<taruca::cuda::")[2].partition(">(")[0]
    return re.sub(
        r"\(taruca::TensorType\)(\d+)", lambda match: str(names.get(match[1], match[1])), kernel
    ).strip()


def multiplies(code: Code) -> int:
    return sum("MMA." in text for _, text in code)


def matmul_loop(code: Code) -> Code:
    jumps = ((re.search(r"BRA.* 0x(\w+)", text), end) for end, text in code)
    spans = [(int(jump[1], 16), end) for jump, end in jumps if jump]
    loops = [[line for line in code if start <= line[0] <= end] for start, end in spans]
    return min((loop for loop in loops if multiplies(loop)), key=len, default=[])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("module", type=Path, help="or any file that holds the kernels")
    parser.add_argument("--arch", default="sm_90a")
    parser.add_argument("--only", default="", help="a regular expression, sought in the kernels' names")
    options = parser.parse_args()

    dump = ["cuobjdump", "-arch", options.arch, options.module]
    usage = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+)", output_of(*dump, "-res-usage").stdout)
    print("| Kernel | Registers | Stack bytes | Loop | `mma` | For each |\n|---|--:|--:|--:|--:|--:|")
    for name, symbol, registers, stack in sorted((readable(row[0]), *row) for row in usage):
        if not re.search(options.only, name):
            continue
        listing = output_of(*dump, "-sass", "-fun", symbol).stdout
        loop = matmul_loop([(int(at, 16), text) for at, text in re.findall(r"/\*(\w+)\*/ +(.*?);", listing)])
        counts = f"{len(loop)} | {multiplies(loop)} | {len(loop) / multiplies(loop):.1f}" if loop else "| |"
        print(f"| {name} | {registers} | {stack} | {counts} |")


if __name__ == "__main__":
    main()
