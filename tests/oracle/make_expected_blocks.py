"""Writes tests/data/blocks with the gguf package: for each type, random blocks and then their values.

For q8_0 and q4_0, TYPE.quantized holds random floats and then the blocks that the package makes of them.
"""

from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, quants

FOLDER = Path(__file__).resolve().parents[1] / "data" / "blocks"
VALUES = 512
TYPES = (
    "f16 bf16 q8_0 q4_0 q4_1 q5_0 q5_1 q2_k q3_k q4_k q5_k q6_k iq1_s iq1_m iq2_xxs iq2_xs iq2_s "
    "iq3_xxs iq3_s iq4_nl iq4_xs tq1_0 tq2_0 mxfp4 nvfp4"
)


def finite_block(generator, kind):
    while True:
        block = generator.integers(0, 256, GGML_QUANT_SIZES[kind][1], dtype=np.uint8)
        with np.errstate(all="ignore"):
            if np.isfinite(quants.dequantize(block, kind)).all():
                return block


def main():
    generator = np.random.default_rng(0)
    FOLDER.mkdir(exist_ok=True)
    for name in TYPES.split():
        kind = GGMLQuantizationType[name.upper()]
        blocks = np.concatenate(
            [finite_block(generator, kind) for _ in range(VALUES // GGML_QUANT_SIZES[kind][0])]
        )
        values = quants.dequantize(blocks, kind).astype("<f4")
        (FOLDER / f"{name}.unpacked").write_bytes(blocks.tobytes() + values.tobytes())
        if name in ("q8_0", "q4_0"):
            values = generator.normal(size=VALUES).astype("<f4")
            values[:32] = 0
            (FOLDER / f"{name}.quantized").write_bytes(
                values.tobytes() + quants.quantize(values, kind).tobytes()
            )


if __name__ == "__main__":
    main()
