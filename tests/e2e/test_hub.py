"""The commands pull, list and rm, and hub names as MODEL, against a hub on loopback."""

import fcntl
import hashlib
import json
import os
import pty
import random
import shutil
import ssl
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from image_models import picture_flags, write_model
from mock_hub import REPOSITORY, MockHub, git_hash
from random_models import LLAMA, LLAMA3, finish_gguf, write_folder

WEIGHTS = random.Random(0).randbytes(300_000)
CHECKSUM = hashlib.sha256(WEIGHTS).hexdigest()
GGUF = "m-Q4_K_M.gguf"
FOLDER = {
    "config.json": b"{}",
    "tokenizer.json": b"tokens",
    "chat_template.jinja": b"template",
    "model.safetensors.index.json": json.dumps(
        {"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}
    ).encode(),
    "one.safetensors": b"one",
    "two.safetensors": b"two",
}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with MockHub() as server:
        server.files = {GGUF: WEIGHTS}
        monkeypatch.setenv("HF_ENDPOINT", server.url + "/")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub hôme"))
        yield server


@pytest.fixture
def cache(hub):
    return Path(os.environ["HF_HOME"], "hub", "models--owner--repo")


@pytest.fixture
def pull(taruca, hub):
    return lambda name=REPOSITORY, **options: Path(taruca("pull", name, **options).stdout.strip())


@pytest.fixture
def pull_error(taruca, hub):
    return lambda name=REPOSITORY, **options: taruca("pull", name, status=1, **options).stderr


@pytest.fixture
def listed(taruca, hub):
    return lambda: [" ".join(line.split()) for line in taruca("list").stdout.splitlines()]


def cut_after(count):
    return lambda handler, data: handler.send_file(data, cut_after=count)


def answer(status, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda handler, data: handler.reply(status, b"not the file", headers)


def leave_partial(cache, data):
    (cache / "blobs").mkdir(parents=True)
    (cache / "blobs" / f"{CHECKSUM}.incomplete").write_bytes(data)


def test_the_cache_has_the_shared_layout_and_nothing_downloads_twice(hub, cache, pull):
    path = pull()
    assert path == cache / "snapshots" / hub.commit / GGUF
    assert path.readlink() == Path("../../blobs", CHECKSUM)
    assert path.read_bytes() == WEIGHTS
    assert (cache / "refs" / "main").read_text() == hub.commit
    tree = json.loads((cache / "trees" / f"{hub.commit}.json").read_text())
    assert tree["files"][GGUF]["lfs_sha256"] == CHECKSUM

    assert pull() == path
    hub.commit = "b" * 40
    assert pull() == cache / "snapshots" / hub.commit / GGUF
    assert hub.downloads() == [(GGUF, None)]


def test_a_quant_brings_all_its_shards_a_projector_and_nothing_else(hub, pull, pull_error):
    shards = [f"Q8_0/m ñ#?-0000{number}-of-00002.gguf" for number in (1, 2)]
    hub.files |= {shards[0]: b"1", shards[1]: b"2", "README.md": b"4"}
    hub.files |= {"mmproj-BF16.gguf": b"5", "mmproj-F16.gguf": b"6", "mmproj-Q8_0.gguf": b"7"}
    assert pull(f"{REPOSITORY}:q8_0").read_bytes() == b"1"
    assert [name for name, _ in hub.downloads()] == [*shards, "mmproj-F16.gguf"]
    assert "no quant 'Q9'; it has Q4_K_M, Q8_0" in pull_error(f"{REPOSITORY}:Q9")


def test_a_projector_is_fetched_when_needed_and_goes_with_the_last_quant(hub, taruca, tmp_path):
    taruca("convert", write_model("gemma3", tmp_path / "model"), tmp_path / "tiny.gguf")
    names = {"Q8_0/tiny-Q8_0.gguf": "tiny.gguf", GGUF: "tiny.gguf", "mmproj-F16.gguf": "mmproj-tiny.gguf"}
    hub.files = {name: (tmp_path / source).read_bytes() for name, source in names.items()}
    for quant, flags in [("q4_k_m", []), ("q8_0", picture_flags(tmp_path))]:
        assert "mmproj-F16.gguf" not in dict(hub.downloads())
        taruca("run", f"{REPOSITORY}:{quant}", "-p", "Hi", "-n", 1, *flags)
    taruca("rm", f"{REPOSITORY}:q8_0")
    taruca("run", REPOSITORY, "-p", "Hi", "-n", 1, *picture_flags(tmp_path), env={"HF_HUB_OFFLINE": "1"})
    taruca("rm", f"{REPOSITORY}:q4_k_m")
    assert not list(tmp_path.rglob("blobs/*"))


def test_safetensors_bring_only_what_is_needed(hub, pull):
    unneeded = ["consolidated.safetensors", "pytorch_model.bin", "onnx/config.json", "vocab.json"]
    hub.files = FOLDER | dict.fromkeys(unneeded, b"no") | {"added_tokens.json": b""}
    folder = pull()
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == FOLDER | {"added_tokens.json": b""}
    assert (folder / "config.json").readlink().name == git_hash(b"{}")


def test_a_hub_name_downloads_once_and_then_needs_no_network(hub, taruca, public_data):
    vocabulary = public_data / "tokenizers" / "ggml-vocab-llama-spm.gguf"
    hub.files = {GGUF: vocabulary.read_bytes()}
    expected = taruca("tokenize", vocabulary, stdin="Hello").stdout
    assert taruca("tokenize", REPOSITORY, stdin="Hello").stdout == expected
    hub.requests.clear()
    assert taruca("tokenize", REPOSITORY, stdin="Hello").stdout == expected
    assert hub.requests == []


@pytest.fixture
def small_files(data):
    files = {path.name: path.read_bytes() for path in (data / "tokenizers" / "llama2").glob("tokenizer*")}
    return files | {"config.json": b'{"model_type": "llama"}', "chat_template.jinja": b"{{ eos_token }}"}


@pytest.mark.parametrize(
    ("command", "change", "words"),
    [
        ("run -p a", {"config.json": b'{"model_type": "rwkv7"}'}, "rwkv7"),
        ("run -p a", {"config.json": json.dumps(LLAMA | {"hidden_act": "relu"}).encode()}, "hidden_act"),
        ("bench", {"config.json": b'{"model_type": "llama", "quantization_config": {"bits": 4}}'}, "--quant"),
        ("run -p a", {"tokenizer.json": None, "tokenizer.model": b"x"}, "tokenizer.json"),
    ],
)
def test_a_model_is_refused_before_its_weights_download(hub, taruca, small_files, command, change, words):
    files = small_files | {"model.safetensors": WEIGHTS} | change
    hub.files = {name: contents for name, contents in files.items() if contents}
    assert words in taruca(*command.split(), REPOSITORY, status=1).stderr
    assert {name for name, _ in hub.downloads()} <= set(small_files) | {"tokenizer.model"}


def unsupported_gguf(folder, architecture):
    """Of 5 MB, with a header of 300 kB."""
    writer = gguf.GGUFWriter(folder / "unsupported.gguf", architecture)
    writer.add_string("general.description", "a" * 300_000)
    writer.add_bool("clip.has_vision_encoder", True)
    writer.add_string("clip.projector_type", "unheard_of")
    writer.add_tensor("weight", np.zeros(1_200_000, np.float32))
    finish_gguf(writer)
    return (folder / "unsupported.gguf").read_bytes()


HEADER_RANGES = ["bytes=0-262143", "bytes=262144-1048575"]


def test_a_gguf_is_refused_by_its_header(hub, cache, taruca, tmp_path):
    hub.files = {GGUF: unsupported_gguf(tmp_path, "rwkv7")}
    assert "'rwkv7', which Taruca does not support" in taruca("run", REPOSITORY, "-p", "a", status=1).stderr
    assert hub.downloads() == [(GGUF, part) for part in HEADER_RANGES]
    assert not cache.exists()


def test_a_header_is_judged_without_the_values_of_its_tensors(hub, taruca, tmp_path):
    rope = LLAMA3 | {"original_max_position_embeddings": 64}
    folder = write_folder(tmp_path / "model", LLAMA | {"vocab_size": 20_000, "rope_scaling": rope})
    taruca("convert", folder, tmp_path / GGUF)
    factors = next(tensor for tensor in gguf.GGUFReader(tmp_path / GGUF).tensors if "rope" in tensor.name)
    assert factors.data_offset > 1 << 20  # beyond what is fetched with the header
    hub.files = {GGUF: (tmp_path / GGUF).read_bytes()}
    assert json.loads(taruca("inspect", REPOSITORY, "--json").stdout)["problem"] is None
    taruca("logits", REPOSITORY, "--tokens", "1,2", "-o", tmp_path / "logits.npy")


def test_a_projector_is_refused_by_its_header(hub, taruca, tmp_path):
    taruca("convert", write_model("gemma3", tmp_path / "model"), tmp_path / "tiny.gguf")
    hub.files = {
        GGUF: (tmp_path / "tiny.gguf").read_bytes(),
        "mmproj.gguf": unsupported_gguf(tmp_path, "clip"),
    }
    assert "unheard_of" in taruca("run", REPOSITORY, "-p", "Hi", *picture_flags(tmp_path), status=1).stderr
    assert [part for name, part in hub.downloads() if name != GGUF] == HEADER_RANGES


def test_tokenize_and_template_download_no_weights(hub, taruca, pull, small_files):
    hub.files = FOLDER | small_files
    assert taruca("tokenize", REPOSITORY, stdin="</s>").stdout == "[1, 2]\n"
    assert {name for name, _ in hub.downloads()} == set(small_files)
    hub.requests.clear()
    assert taruca("template", REPOSITORY, stdin="{}").stdout == "</s>"
    assert hub.requests == []
    assert (pull() / "two.safetensors").read_bytes() == b"two"


def test_offline_uses_only_the_cache(hub, pull, pull_error):
    offline = {"HF_HUB_OFFLINE": "True"}
    assert "HF_HUB_OFFLINE" in pull_error(env=offline)
    assert hub.requests == []
    path = pull()
    hub.requests.clear()
    assert pull(env=offline) == path
    assert hub.requests == []


@pytest.mark.parametrize("missing", FOLDER)
def test_a_partial_snapshot_is_not_taken_for_whole(hub, pull, pull_error, listed, missing):
    hub.files = FOLDER
    folder = pull()
    (folder / missing).resolve().unlink()
    assert "no whole copy" in pull_error(env={"HF_HUB_OFFLINE": "1"})
    assert listed() == []
    assert (pull() / missing).read_bytes() == FOLDER[missing]


def test_a_snapshot_with_no_listing_is_completed_before_use(hub, cache, pull, taruca):
    hub.files = FOLDER
    template = pull() / "chat_template.jinja"
    template.unlink()
    shutil.rmtree(cache / "trees")
    taruca("tokenize", REPOSITORY, status=1)  # the files are no real model
    assert template.read_bytes() == b"template"


def test_dropped_connections_and_busy_servers_are_retried(hub, pull):
    hub.faults = [cut_after(1000), answer(503, Retry_After=0), answer(429), *[cut_after(1000)] * 5]
    assert pull().read_bytes() == WEIGHTS
    ranges = [None, *(f"bytes={start}000-299999" for start in (1, 1, 1, 2, 3, 4, 5, 6))]
    assert hub.downloads() == [(GGUF, start) for start in ranges]


@pytest.mark.parametrize(
    ("faults", "seconds"),
    [
        ([answer(429, RateLimit='"resolvers";r=0;t=240')], 241),
        ([answer(429, RateLimit='"resolvers";r=12;t=240', Retry_After=90)], 90),
        ([answer(503, Retry_After="Wed, 21 Oct 2037 07:28:00 GMT")], 1),
        ([*[answer(503, Retry_After=0)] * 5, answer(503, RateLimit='"resolvers";r=12;t=240')], 32),
    ],
)
def test_a_retry_waits_as_long_as_the_hub_says_or_ever_longer(hub, program, faults, seconds):
    hub.faults = list(faults)
    with subprocess.Popen([program, "pull", REPOSITORY], stderr=subprocess.PIPE, text=True) as process:
        retries = (line for line in process.stderr if "trying again" in line)
        said = [next(retries, "") for _ in faults]
        process.kill()
    assert said[-1].endswith(f"trying again in {seconds} s\n")


def test_a_large_file_is_asked_for_in_bounded_ranges(hub, pull_error):
    hub.edit_entry = lambda entry: entry | {"size": 2**30 + 1}
    hub.faults = [answer(400)]
    assert "status 400" in pull_error()
    assert hub.downloads() == [(GGUF, f"bytes=0-{2**30 - 1}")]


def with_wrong_checksum(entry):
    return entry | {"lfs": {"oid": "f" * 64}}


@pytest.mark.parametrize("mistake", [with_wrong_checksum, lambda entry: entry | {"size": 7}])
def test_a_bad_listing_harms_neither_the_next_pull_nor_the_cache(hub, pull, pull_error, mistake):
    for _ in range(2):
        hub.edit_entry = mistake
        pull_error()
        hub.edit_entry = lambda entry: entry
        assert pull().read_bytes() == WEIGHTS
    hub.edit_entry = mistake
    pull_error()
    assert pull(env={"HF_HUB_OFFLINE": "1"}).read_bytes() == WEIGHTS


@pytest.mark.parametrize(
    "files", [{GGUF: WEIGHTS, "mmproj-F16.gguf": b"projector"}, FOLDER], ids=["GGUF", "folder"]
)
def test_pull_mends_a_damaged_file_of_the_right_size(hub, cache, pull, files):
    hub.files = files
    pull()
    for name, contents in files.items():
        path = cache / "snapshots" / hub.commit / name
        path.write_bytes(bytes(len(contents)))
        hub.requests.clear()
        pull()
        assert path.read_bytes() == contents
        assert hub.downloads() == [(name, None)]


def test_latest_is_the_default_quant(hub, pull, taruca, listed):
    hub.files |= {"m-Q8_0.gguf": b"eight"}
    pull(f"{REPOSITORY}:Q8_0")
    assert pull(f"{REPOSITORY}:latest").name == GGUF
    taruca("rm", f"{REPOSITORY}:latest")
    assert listed() == ["owner/repo:Q8_0 5 B"]


def test_a_failed_pull_keeps_its_bytes_for_the_next(hub, pull, pull_error, listed):
    hub.faults = [cut_after(2048), *[answer(500, Retry_After=0)] * 7]
    assert "status 500" in pull_error()
    assert listed() == [f"{REPOSITORY} 2.00 KiB unfinished"]
    assert pull().read_bytes() == WEIGHTS
    assert hub.downloads()[-1] == (GGUF, "bytes=2048-299999")


def test_resuming_works_when_the_server_ignores_ranges(hub, cache, pull):
    leave_partial(cache, WEIGHTS[:200_001])
    hub.faults = [lambda handler, data: handler.reply(200, data)]
    assert pull().read_bytes() == WEIGHTS
    assert len(hub.downloads()) == 1


@pytest.mark.parametrize(
    ("partial", "ranges"),
    [(b"junk", ["bytes=4-299999", None]), (WEIGHTS + b"more", [None]), (WEIGHTS, [])],
    ids=["wrong", "too long", "whole"],
)
def test_whatever_was_left_gives_the_right_file(hub, cache, pull, partial, ranges):
    leave_partial(cache, partial)
    assert pull().read_bytes() == WEIGHTS
    assert [start for _, start in hub.downloads()] == ranges


@pytest.mark.parametrize("files", [{GGUF: WEIGHTS}, FOLDER], ids=["SHA-256", "Git hash"])
def test_a_bad_checksum_leaves_nothing(hub, cache, pull_error, files):
    hub.files = files
    hub.faults = [lambda handler, data: handler.send_file(data[::-1])]
    assert "checksum" in pull_error()
    assert list((cache / "blobs").iterdir()) == []


def test_a_server_cannot_send_too_much_or_redirect_for_ever(hub, pull_error):
    hub.faults = [answer(302, Location=f"/{REPOSITORY}/resolve/{hub.commit}/{GGUF}")] * 11
    assert "redirected more than" in pull_error()
    hub.faults = [lambda handler, data: handler.reply(200, data + b"more")]
    assert "more than the 300000 bytes" in pull_error()


def test_a_file_that_cannot_fit_is_refused_at_once(hub, pull_error):
    hub.edit_entry = lambda entry: entry | {"size": 2**60}
    assert "make room" in pull_error()
    assert hub.downloads() == []


def test_only_the_endpoint_gets_the_token(hub, pull):
    path = f"/{REPOSITORY}/resolve/{hub.commit}/{GGUF}"
    with MockHub() as other:
        hub.files = other.files = {"a": b"", "b": b"", GGUF: WEIGHTS}
        hub.next_page_url = other.url
        hub.faults = [answer(307, Location=path), answer(302, Location=other.url + path)]
        assert pull(env={"HF_TOKEN": "secret"}).read_bytes() == WEIGHTS
    assert hub.tokens() == {"Bearer secret"}
    assert len(other.requests) == 2
    assert other.tokens() == {None}


def test_the_token_file_is_read_and_cannot_add_headers(hub, pull, pull_error):
    home = Path(os.environ["HF_HOME"])
    home.mkdir()
    (home / "token").write_bytes(b"stored\r\n")
    pull()
    assert hub.tokens() == {"Bearer stored"}
    message = pull_error(env={"HF_TOKEN": "secret\r\nX-Other: 1"})
    assert "one word" in message
    assert "secret" not in message


def test_a_stale_token_still_reads_a_public_repository(hub, pull, pull_error):
    stale = {"HF_TOKEN": hub.stale_token}
    assert pull(env=stale).read_bytes() == WEIGHTS
    assert "that your token is valid" in pull_error("owner/private", env=stale)


def test_the_token_can_be_withheld(hub, pull, pull_error):
    withheld = {"HF_TOKEN": "secret", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    pull(env=withheld)
    assert "unset HF_HUB_DISABLE_IMPLICIT_TOKEN" in pull_error("owner/private", env=withheld)
    assert hub.tokens() == {None}


def test_the_proxy_variable_is_honoured(hub, pull):
    with MockHub() as proxy:
        proxy.files = hub.files
        assert pull(env={"http_proxy": proxy.url}).read_bytes() == WEIGHTS
    assert hub.requests == []


def test_certificates_are_checked_and_https_is_never_left(hub, pull, pull_error, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with MockHub(tls) as secure:
        secure.files = hub.files
        assert "SSL_CERT_FILE" in pull_error(env={"HF_ENDPOINT": secure.url})
        trusting = {"HF_ENDPOINT": secure.url, "SSL_CERT_FILE": str(certificate)}
        secure.faults = [answer(302, Location=hub.url)]
        assert "http" in pull_error(env=trusting)
        assert pull(env=trusting).read_bytes() == WEIGHTS
    assert hub.requests == []


def test_missing_gated_and_empty_repositories_are_explained(hub, cache, pull_error):
    assert "cannot find owner/other on the hub: check the spelling" in pull_error("owner/other")
    hub.files = {"pytorch_model.bin": b"PK", "config.json": b"{}"}
    assert "holds no model" in pull_error()
    hub.files = {"m-00001-of-00002.gguf": b"1"}
    assert "lacks its shard m-00002-of-00002.gguf" in pull_error()
    hub.files = {GGUF: WEIGHTS}
    hub.edit_entry = lambda entry: entry | {"lfs": {"oid": "*" * 64}}
    assert "is gated" in pull_error()
    assert not cache.parent.exists()

    hub.edit_entry = lambda entry: entry
    hub.faults = [answer(403, X_Error_Code="GatedRepo")]
    assert f"accept its terms at https://huggingface.co/{REPOSITORY} and set HF_TOKEN" in pull_error()


def test_names_from_the_server_stay_inside_the_cache(hub, cache, pull_error, tmp_path):
    for name in ("../../../../out.gguf", f"{tmp_path}/out.gguf", "a/../../out.gguf", "out\0.gguf"):
        hub.files = {name: b"x"}
        assert "outside its folder" in pull_error()
    hub.files = {GGUF: WEIGHTS}
    hub.edit_entry = lambda entry: entry | {"lfs": {"oid": "../../../out".ljust(64, "0")}}
    assert "no valid size and checksum" in pull_error()
    hub.commit = "../../../out".ljust(40, "0")
    assert "no valid commit" in pull_error()
    assert list(tmp_path.iterdir()) == []

    hub.commit, hub.edit_entry = "a" * 40, lambda entry: entry
    hub.files = FOLDER | {"model.safetensors.index.json": b'{"weight_map": {"a": "../out"}}'}
    assert "inside the folder" in pull_error()


@pytest.mark.parametrize("name", ["repo", "../repo", "a/..", "a/b/c", "a--b/c", "a/b?c", "a/b:", "a/é", ""])
def test_bad_names_are_wrong_usage(hub, taruca, name):
    for command in ("pull", "rm"):
        assert "owner/repo[:quant]" in taruca(command, name, status=2).stderr
    assert hub.requests == []


def test_a_pull_waits_for_another_client_and_uses_its_file(hub, cache, program):
    lock = cache.parent / ".locks" / cache.name / f"{CHECKSUM}.lock"
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        process = subprocess.Popen(
            [program, "pull", REPOSITORY], stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
        assert b"waiting" in process.stderr.readline()
        (cache / "blobs").mkdir()
        (cache / "blobs" / CHECKSUM).write_bytes(WEIGHTS)
    assert Path(process.communicate()[0].decode().strip()).read_bytes() == WEIGHTS
    assert hub.downloads() == []


def test_list_and_rm(hub, cache, pull, listed, taruca):
    assert listed() == []
    hub.files |= {"m-Q8_0.gguf": b"eight", "m-Q4_K.gguf": WEIGHTS, "m-Q2_K.gguf": b"two"}
    paths = {quant: pull(f"{REPOSITORY}:{quant}") for quant in ("Q4_K", "Q4_K_M", "Q8_0")}
    assert listed() == ["owner/repo:Q4_K 293 KiB", "owner/repo:Q4_K_M 293 KiB", "owner/repo:Q8_0 5 B"]

    assert "not in the cache" in taruca("rm", f"{REPOSITORY}:Q2_K", status=1).stderr
    assert "freeing 0 B" in taruca("rm", f"{REPOSITORY}:q4_k").stderr  # its blob has another user
    assert paths["Q4_K_M"].read_bytes() == WEIGHTS
    assert "freeing 293 KiB" in taruca("rm", f"{REPOSITORY}:Q4_K_M").stderr
    assert listed() == ["owner/repo:Q8_0 5 B"]
    taruca("rm", REPOSITORY)
    assert not cache.exists()
    assert "not in the cache" in taruca("rm", REPOSITORY, status=1).stderr


def test_only_a_terminal_gets_a_progress_bar(hub, program, taruca):
    assert "\r" not in taruca("pull", REPOSITORY).stderr
    taruca("rm", REPOSITORY)
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as output, open(terminal, "wb") as errors:
        environment = os.environ | {"TERM": "xterm"}
        subprocess.run([program, "pull", REPOSITORY], stderr=errors, env=environment, check=True)
        errors.write(b"end")
        errors.flush()
        shown = b""
        while not shown.endswith(b"end"):
            shown += output.read(4096)
    assert b"0% [" in shown
    assert b"of 293 KiB" in shown
