"""Taruca and the huggingface_hub package must each find what the other downloaded. Uses the real hub."""

import os
import subprocess
from pathlib import Path

import huggingface_hub

PROGRAM = os.environ.get("TARUCA", Path(__file__).resolve().parents[2] / "build" / "taruca")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def pull(cache, **variables):
    environment = os.environ | {"HF_HUB_CACHE": str(cache)} | variables
    result = subprocess.run([PROGRAM, "pull", MODEL], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.strip()), result.stderr


def test_the_package_finds_what_taruca_downloaded(tmp_path):
    folder, _ = pull(tmp_path)
    names = [path.name for path in folder.iterdir()]
    assert "model.safetensors" in names
    options = {"cache_dir": tmp_path, "local_files_only": True}
    assert Path(huggingface_hub.snapshot_download(MODEL, allow_patterns=names, **options)) == folder
    for name in names:
        assert Path(huggingface_hub.hf_hub_download(MODEL, name, **options)) == folder / name
    assert huggingface_hub.get_cached_repo_tree(MODEL, cache_dir=tmp_path)

    scan = huggingface_hub.scan_cache_dir(tmp_path)
    assert scan.warnings == []
    assert [(repo.repo_id, repo.nb_files) for repo in scan.repos] == [(MODEL, len(names))]


def test_taruca_finds_what_the_package_downloaded(tmp_path):
    patterns = ["*.json", "model.safetensors"]
    folder = Path(huggingface_hub.snapshot_download(MODEL, allow_patterns=patterns, cache_dir=tmp_path))
    assert pull(tmp_path, HF_HUB_OFFLINE="1") == (folder, "")
    assert pull(tmp_path) == (folder, "")
