"""Writes the small model files here with other projects' writers, for the tests of Taruca's readers.

Needs the gguf, safetensors, torch and huggingface_hub packages, and llama-gguf-split on the PATH.
Every float tensor counts up from 0.
"""

import subprocess
from pathlib import Path

import gguf
import numpy as np
import torch
from huggingface_hub import save_torch_state_dict

HERE = Path(__file__).parent


def write_gguf(path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_uint8("u8", 200)
    writer.add_int8("i8", -100)
    writer.add_uint16("u16", 60_000)
    writer.add_int16("i16", -30_000)
    writer.add_uint32("u32", 4_000_000_000)
    writer.add_int32("i32", -2_000_000_000)
    writer.add_uint64("u64", 2**40)
    writer.add_int64("i64", -(2**40))
    writer.add_float32("f32", 0.25)
    writer.add_float64("f64", 0.1)
    writer.add_bool("flag", True)
    writer.add_string("text", "ñandú")
    writer.add_array("integers", [1, -2, 3])
    writer.add_array("numbers", [0.5, 1.5])
    writer.add_array("flags", [True, False])
    writer.add_array("texts", ["a", "", "b c"])
    writer.add_tensor("vector", np.arange(5, dtype=np.float32))
    writer.add_tensor("cube", np.arange(24, dtype=np.float16).reshape(2, 3, 4))
    blocks = np.arange(3 * 68, dtype=np.uint8).reshape(3, 68)
    writer.add_tensor("blocks", blocks, raw_dtype=gguf.GGMLQuantizationType.Q8_0)
    writer.add_tensor("ids", np.arange(3, dtype=np.int32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_safetensors(folder: Path) -> None:
    tensors = {
        "vector": torch.arange(5, dtype=torch.float32),
        "cube": torch.arange(24, dtype=torch.float16).reshape(2, 3, 4),
        "matrix": torch.arange(6, dtype=torch.bfloat16).reshape(2, 3),
        "scalar": torch.tensor(0.0),
        "ids": torch.arange(3, dtype=torch.int64),
    }
    folder.mkdir(exist_ok=True)
    save_torch_state_dict(tensors, folder, max_shard_size=64)
    (folder / "config.json").write_text('{"model_type": "llama"}\n')


def main() -> None:
    write_gguf(HERE / "whole.gguf")
    split = ["llama-gguf-split", "--split-max-tensors", "2", "--no-tensor-first-split"]
    subprocess.run([*split, HERE / "whole.gguf", HERE / "split"], check=True)
    write_safetensors(HERE / "sharded")


if __name__ == "__main__":
    main()
