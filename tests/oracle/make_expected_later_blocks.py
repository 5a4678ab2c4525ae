"""Writes tests/data/blocks/later_types.gguf, for the types that the gguf package lacks.

Each type has a tensor of random bytes, and NAME.values holds what its makers' code reads there. Give the
paths of ik_llama.cpp's libggml.so, of llama.cpp's libggml-base.so, and of a library with the dequantize_row
functions of PrismML's fork.
"""

import ctypes
import sys
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import gguf
import numpy as np

PATH = Path(__file__).resolve().parents[1] / "data" / "blocks" / "later_types.gguf"
WIDTH = 512
IK_IDS = {"q6_0": 133, "iq2_k": 137, "iq3_k": 138, "iq4_k": 139, "iq5_k": 140, "iq6_k": 141, "iq4_ks": 144}
IK_IDS |= {"iq2_ks": 145, "iq4_kss": 146, "iq5_ks": 152, "iq3_ks": 156, "iq2_kl": 157}
IK_IDS |= {"iq1_kt": 158, "iq2_kt": 153, "iq3_kt": 154, "iq4_kt": 155}
IK_IDS |= {
    "iq2_k_r4": 337,
    "iq3_k_r4": 338,
    "iq4_k_r4": 339,
    "iq5_k_r4": 340,
    "iq4_ks_r4": 344,
    "iq5_ks_r4": 352,
}
# Their dequantizing is not what runs: it has a cubic for IQ6_K's table, and lacks the KT types' factors.
BY_MATMUL = {"iq6_k", "iq2_kt", "iq3_kt"}


class Arena(ctypes.Structure):
    _fields_ = (("bytes", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


def call(library, name, result, *arguments):
    function = getattr(library, name)
    function.restype = result
    returned = function(*arguments)
    return c_void_p(returned) if result is c_void_p else returned


def dequantize(library, name, rows):
    values = np.zeros((len(rows), WIDTH), np.float32)
    step = 4 if name.endswith("_r4") else 1
    for row in range(0, len(rows), step):
        arguments = rows[row:].ctypes, values[row:].ctypes, c_int64(step * WIDTH)
        call(library, "dequantize_row_" + name, None, *arguments)
    return values


def multiply(ik, kind, rows):
    """The matrix, from its products with inputs that are 0 but for one 127, which rounding leaves alone."""
    tall = np.tile(rows, (32 // len(rows), 1))
    context = call(ik, "ggml_init", c_void_p, Arena(256 << 20, None, False))
    matrix = call(ik, "ggml_new_tensor_2d", c_void_p, context, c_int(kind), c_int64(WIDTH), c_int64(32))
    inputs = call(ik, "ggml_new_tensor_2d", c_void_p, context, c_int(0), c_int64(WIDTH), c_int64(1))
    product = call(ik, "ggml_mul_mat", c_void_p, context, matrix, inputs)
    graph = call(ik, "ggml_new_graph", c_void_p, context)
    call(ik, "ggml_build_forward_expand", None, graph, product)
    ctypes.memmove(call(ik, "ggml_get_data", c_void_p, matrix), tall.ctypes, tall.nbytes)
    columns = np.zeros((WIDTH, 32), np.float32)
    for row, column in zip(127 * np.eye(WIDTH, dtype=np.float32), columns, strict=True):
        ctypes.memmove(call(ik, "ggml_get_data", c_void_p, inputs), row.ctypes, row.nbytes)
        call(ik, "ggml_graph_compute_with_ctx", c_int, context, graph, c_int(1))
        ctypes.memmove(column.ctypes, call(ik, "ggml_get_data", c_void_p, product), column.nbytes)
    call(ik, "ggml_free", None, context)
    return np.ascontiguousarray(columns.T[: len(rows)] / 127)


def random_rows(generator, library, name, row_bytes):
    while True:
        rows = generator.integers(0, 256, (4 if name.endswith("_r4") else 2, row_bytes), dtype=np.uint8)
        values = dequantize(library, name, rows)
        largest = np.abs(values).max(axis=1)
        if ((largest > 1e-2) & (largest < 1e9)).all():
            return rows, values


def main():
    ik, llama, prism = (ctypes.CDLL(path) for path in sys.argv[1:])
    call(ik, "ggml_init", c_void_p, Arena(1 << 10, None, False))  # fills its table of halves
    types = [
        (llama, "q1_0", 41, 72),
        (llama, "q2_0", 42, 144),
        (prism, "pq2_0", 142, 136),
        (prism, "ptq1_0", 143, 112),
    ]
    types += [
        (ik, name, kind, call(ik, "ggml_row_size", c_size_t, c_int(kind), c_int64(WIDTH)))
        for name, kind in IK_IDS.items()
    ]
    generator, writer = np.random.default_rng(0), gguf.GGUFWriter(PATH, "blocks")
    for library, name, kind, row_bytes in types:
        rows, values = random_rows(generator, library, name, row_bytes)
        if library is ik:
            multiplied = multiply(ik, kind, rows)
            difference = np.abs(multiplied - values).max() / np.abs(values).max()
            print(f"{name}: its matmul differs from its dequantizing by {difference:.1e}")
            values = multiplied if name in BY_MATMUL else values
        writer.add_tensor(name, rows.view(np.int8), raw_shape=values.shape, raw_dtype=kind)
        writer.add_tensor(name + ".values", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
