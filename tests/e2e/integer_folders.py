"""Folders as GPTQ, AWQ, compressed-tensors and MLX write them, with random codes.

tests/oracle/test_integer_folders_oracle.py checks that each library unpacks these to the same weights.
"""

import json
import re
import zlib
from dataclasses import dataclass

import numpy as np
from random_models import write_folder

TYPE_NAMES = {"float32": "F32", "float16": "F16", "uint16": "BF16", "int8": "I8", "int32": "I32"}
TYPE_NAMES |= {"uint32": "U32", "int64": "I64"}


def words(codes, bits):
    """Each row as a stream of bits, from the lowest."""
    stream = (codes[..., None] >> np.arange(bits) & 1).astype(np.uint8).reshape(*codes.shape[:-1], -1)
    stream = np.pad(stream, [(0, 0)] * (codes.ndim - 1) + [(0, -stream.shape[-1] % 32)])
    return np.ascontiguousarray(np.packbits(stream, axis=-1, bitorder="little")).view(np.int32)


@dataclass(frozen=True)
class Form:
    method: str  # gptq, gptq_v2, awq, pack-quantized, int-quantized or mlx
    bits: int
    group: int  # -1 for a whole row
    held_as: str
    symmetric: bool = False
    ordered: bool = False
    bfloat: bool = False

    @property
    def config(self):
        sizes = {"bits": self.bits, "group_size": self.group}
        if self.method == "mlx":
            return {"quantization": sizes, "quantization_config": sizes}
        if self.method == "awq":
            return {"quantization_config": sizes | {"quant_method": "awq", "version": "gemm"}}
        if self.method.startswith("gptq"):
            own = {"quant_method": "gptq", "checkpoint_format": self.method, "desc_act": self.ordered}
            return {"quantization_config": sizes | own}
        weights = {
            "type": "int",
            "num_bits": self.bits,
            "symmetric": self.symmetric,
            "group_size": self.group,
        }
        own = {"format": self.method, "config_groups": {"group_0": {"weights": weights}}}
        return {"quantization_config": own | {"quant_method": "compressed-tensors", "version": "0.21.0"}}

    def narrow(self, values):
        """Returns them as stored, and as float32."""
        if not self.bfloat:
            return np.float16(values), np.float32(np.float16(values))
        bits = np.float32(values).view(np.uint32) >> 16
        return bits.astype(np.uint16), (bits << 16).view(np.float32)

    def pack(self, name, shape, size=1.0):
        """Returns a layer's tensors by their suffixes, and the weight that they stand for."""
        random = np.random.RandomState(zlib.crc32(name.encode()))
        inputs, middle = shape[-1], 1 << (self.bits - 1)
        groups = np.arange(inputs) // (self.group if self.group > 0 else inputs)
        groups = np.int32(random.permutation(groups) if self.ordered else groups)
        grid = (*shape[:-1], groups.max() + 1)
        codes = random.randint(2 * middle, size=shape)
        zeros = np.full(grid, middle) - random.randint(2, size=grid) * (not self.symmetric)
        if not self.symmetric:
            zeros[..., 0, 0], zeros[..., 1 % grid[-2], 0] = 2 * middle - 1, int(self.method == "gptq")
        stored_scales, scales = self.narrow(
            size * random.uniform(0.5, 2, grid) / middle * random.choice([-1, 1], grid)
        )
        if self.method == "mlx":
            stored_biases, biases = self.narrow(-scales * (zeros + random.uniform(-0.5, 0.5, grid)))
            stored = {
                "weight": words(codes, self.bits).view(np.uint32),
                "scales": stored_scales,
                "biases": stored_biases,
            }
            return stored, np.float32(scales[..., groups] * codes + biases[..., groups])
        return self.arrange(codes, zeros, stored_scales, groups), np.float32(
            scales[..., groups] * (codes - zeros[..., groups])
        )

    def arrange(self, codes, zeros, scales, groups):
        if self.method.startswith("gptq"):
            zeros = words(zeros.T - (self.method == "gptq"), self.bits)
            return {
                "qweight": words(codes, self.bits).T,
                "qzeros": zeros,
                "scales": scales.T,
                "g_idx": groups,
            }
        if self.method == "awq":
            order = np.arange(len(codes)).reshape(-1, 4, 2).transpose(0, 2, 1).ravel()
            return {
                "qweight": words(codes[order].T, 4),
                "qzeros": words(zeros[order].T, 4),
                "scales": scales.T,
            }
        if self.method == "int-quantized":
            stored = {"weight": np.int8(codes - 128), "weight_zero_point": np.int8(zeros - 128)}
            stored |= {"input_scale": np.float32([1]), "input_zero_point": np.int8([3])}
        else:
            stored = {"weight_packed": words(codes, self.bits), "weight_shape": np.int64(codes.shape)}
            stored["weight_zero_point"] = words(zeros.T, self.bits).T
        if self.symmetric:
            del stored["weight_zero_point"]
        return stored | {"weight_scale": scales} | ({"weight_g_idx": groups} if self.ordered else {})


FORMS = {
    "gptq": Form("gptq", 4, 128, "int4_128"),
    "gptq-ordered": Form("gptq", 4, 32, "int4_32", ordered=True),
    "gptq-2": Form("gptq", 2, 64, "int2_64"),
    "gptq-3-ordered": Form("gptq", 3, 128, "int3_64", ordered=True),
    "gptq-3-widened": Form("gptq", 3, 32, "int4_32"),
    "gptq-8-rows": Form("gptq", 8, -1, "int8_128"),
    "gptq-v2": Form("gptq_v2", 4, 64, "int4_64"),
    "gptq-short-group": Form("gptq", 4, 256, "int4_128", ordered=True),
    "awq": Form("awq", 4, 128, "int4_128"),
    "awq-32": Form("awq", 4, 32, "int4_32"),
    "packed": Form("pack-quantized", 4, 32, "sym4_32", symmetric=True, bfloat=True),
    "packed-zeros": Form("pack-quantized", 4, 128, "int4_128", bfloat=True),
    "packed-ordered": Form("pack-quantized", 4, 128, "int4_128", symmetric=True, ordered=True),
    "packed-6": Form("pack-quantized", 6, 64, "int6_64"),
    "packed-8": Form("pack-quantized", 8, 32, "int8_32", symmetric=True),
    "bytes": Form("int-quantized", 8, -1, "int8_128", symmetric=True, bfloat=True),
    "bytes-zeros": Form("int-quantized", 8, -1, "int8_128"),
    **{f"mlx-{bits}": Form("mlx", bits, 64, f"int{bits}_64", bfloat=bits > 3) for bits in (2, 3, 4, 5, 6, 8)},
    "mlx-5-widened": Form("mlx", 5, 32, "int8_32"),
}


def pack_weights(weights, form):
    """Returns the tensors to store, and the weights that they stand for."""
    stored, plain = {}, dict(weights)
    kinds = (
        r"(_proj(_qkv|_z)?|\.w[123]"
        + ("|embed_tokens|lm_head" if form.method == "mlx" else "")
        + r")\.weight$"
    )
    for name, weight in weights.items():
        if re.search(kinds, name) and weight.shape[-1] % 32 == 0:
            tensors, plain[name] = form.pack(name, weight.shape, weight.std())
            stored |= {name.removesuffix("weight") + suffix: tensor for suffix, tensor in tensors.items()}
        else:
            stored[name] = weight
    return stored, plain


def write_stored(folder, config, stored):
    header, data = {}, bytearray()
    for name, array in stored.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": TYPE_NAMES[array.dtype.name], "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    write_folder(folder, config, {})
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    return folder
