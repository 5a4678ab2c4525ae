"""Fixtures for the tests that run the built program. TARUCA names another build of it."""

import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest
from machines import Loopback
from vulkan_drivers import small_card, validated  # noqa: F401

ROOT = Path(__file__).resolve().parents[2]
os.environ["OLLAMA_MODELS"] = os.devnull  # the tests must not see the user's own models
os.environ["TARUCA_NO_HISTORY"] = "1"  # nor touch their history


@pytest.fixture(scope="session", autouse=True)
def quantized_copies(tmp_path_factory):
    """Not the user's own folder. Fixtures that outlast a test share this one."""
    folder = tmp_path_factory.mktemp("quantized")
    os.environ["TARUCA_QUANT_DIR"] = str(folder / "shared")
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(autouse=True)
def copy_store(quantized_copies, monkeypatch):
    """The test's own folder of quantized copies, which does not exist yet."""
    folder = quantized_copies / uuid.uuid4().hex
    monkeypatch.setenv("TARUCA_QUANT_DIR", str(folder))
    return folder


@pytest.fixture(scope="session")
def program():
    return Path(os.environ.get("TARUCA", ROOT / "build" / "taruca"))


@pytest.fixture(scope="session")
def taruca(program):
    """Runs the program and checks its exit status. The result's stdout and stderr are text, untranslated."""

    def run(*arguments, stdin="", status=0, env=None):
        result = subprocess.run(
            [program, *map(str, arguments)],
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            env=os.environ | (env or {}),
            capture_output=True,
            timeout=900,
        )
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
        assert result.returncode == status, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def loopback(program):
    if not shutil.which("mpirun") or not (program.parent / "libtaruca-mpi.so").exists():
        assert "CI" not in os.environ
        pytest.skip("this build has no MPI")
    return Loopback()


@pytest.fixture(scope="session")
def data():
    return ROOT / "tests" / "data"


@pytest.fixture(scope="session")
def public_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"the public test data is not at {folder}")
    return folder


@pytest.fixture(scope="session")
def pulled(program):
    """Brings a trained model into the cache, and gives its name back."""

    def pull(name):
        result = subprocess.run([program, "pull", name], capture_output=True, text=True)
        if result.returncode != 0 and "CI" not in os.environ:
            pytest.skip(f"cannot download {name}: {result.stderr}")
        assert result.returncode == 0, result.stderr
        return name

    return pull


@pytest.fixture(scope="session")
def chat_model(pulled):
    return pulled("HuggingFaceTB/SmolLM2-135M-Instruct")
