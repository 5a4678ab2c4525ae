"""The server under --ssl-key-file and --ssl-cert-file."""

import http.client
import json
import ssl
import subprocess

import pytest
from served_models import write_random_model
from serving import CHAT, PATIENCE, Server, joined, read_events, user

HELLO = {"messages": [user("Hello")], "max_tokens": 200, "temperature": 0, "ignore_eos": True}


def make_certificate(folder):
    request = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return key, certificate


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_random_model(tmp_path_factory.mktemp("models") / "tiny", max_position_embeddings=4096)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def trust(files):
    return ssl.create_default_context(cafile=files[1])


@pytest.fixture(scope="module")
def server(program, model, files):
    flags = ["--ssl-key-file", files[0], "--body-limit", "2M"]
    with Server(program, model, *flags, env={"LLAMA_ARG_SSL_CERT_FILE": str(files[1])}) as running:
        yield running


@pytest.fixture
def client(server, trust):
    connection = http.client.HTTPSConnection("127.0.0.1", server.port, timeout=PATIENCE, context=trust)
    yield connection
    connection.close()


def post(client, path, body):
    client.request("POST", path, json.dumps(body))
    return client.getresponse()


def test_one_connection_carries_replies_streams_and_large_bodies(server, client):
    assert f"ready at https://127.0.0.1:{server.port}" in server.log
    whole = json.load(post(client, CHAT, HELLO))["choices"][0]["message"]["content"]
    first = client.sock
    assert joined(read_events(post(client, CHAT, HELLO | {"stream": True}))) == whole
    assert json.load(post(client, "/tokenize", {"content": "ab" * 200_000}))["tokens"] == [97, 98] * 200_000
    assert client.sock is first


def test_a_refusal_reaches_a_client_that_is_still_sending(client):
    assert post(client, "/tokenize", {"content": "a" * (8 << 20)}).status == 413


def test_the_end_of_a_connection_is_announced(server, trust):
    with trust.wrap_socket(server.connect(), server_hostname="127.0.0.1", suppress_ragged_eofs=False) as tls:
        tls.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        with tls.makefile("rb") as reply:
            assert reply.read().endswith(b'{"status":"ok"}')


def test_a_disconnect_ends_a_reply(server, client):
    response = post(
        client, CHAT, HELLO | {"stream": True, "max_tokens": 4000, "logprobs": True, "top_logprobs": 100}
    )
    response.readline()
    response.close()
    client.close()
    server.wait_for_log(" 499 ")


def test_slow_and_failed_handshakes_hold_up_no_one(server, client):
    with server.connect() as _silent, server.connect() as slow, server.connect() as wrong:
        slow.sendall(b"\x16\x03\x01\x02\x00\x01")
        wrong.sendall(b"\x16\x03\x01\x00\x04" + bytes(4))
        with pytest.raises(ssl.SSLCertVerificationError):
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(server.connect(), server_hostname="127.0.0.1")
        while wrong.recv(100):
            pass
        assert post(client, CHAT, HELLO).status == 200
    assert "use https://" in server.error(CHAT, HELLO)["message"]


def test_a_handshake_has_the_time_of_a_head(program, model, files):
    flags = ["--ssl-key-file", files[0], "--ssl-cert-file", files[1], "--timeout", 1]
    with Server(program, model, *flags) as server, server.connect() as slow:
        slow.sendall(b"\x16\x03\x01\x02\x00\x01")
        assert slow.recv(100) == b""


def test_ps(taruca, server, files):
    url = f"https://127.0.0.1:{server.port}"
    assert "tiny" in taruca("ps", url, env={"SSL_CERT_FILE": str(files[1])}).stdout
    assert "SSL_CERT_FILE" in taruca("ps", url, status=1).stderr
    assert "https://" in taruca("ps", server.url, status=1).stderr


def test_launch(taruca, server, model, files, tmp_path):
    (tmp_path / "aider").write_text('#!/bin/sh\necho "$@"')
    (tmp_path / "aider").chmod(0o755)
    url, env = f"https://127.0.0.1:{server.port}", {"PATH": str(tmp_path)}
    assert url in taruca("launch", "aider", "--url", url, env=env | {"SSL_CERT_FILE": str(files[1])}).stdout
    env |= {"LLAMA_ARG_SSL_KEY_FILE": str(files[0]), "LLAMA_ARG_SSL_CERT_FILE": str(files[1])}
    assert "http://127.0.0.1" in taruca("launch", "aider", model, "-t", 1, env=env).stdout


def test_bad_files_stop_the_start(taruca, model, files, tmp_path):
    key, certificate = files
    other, locked = make_certificate(tmp_path)[0], tmp_path / "locked.pem"
    subprocess.run(
        ["openssl", "pkey", "-in", key, "-aes128", "-passout", "pass:word", "-out", locked], check=True
    )
    for given, words in [
        ((other, certificate), "is not the key"),
        ((locked, certificate), "passphrase"),
        ((key, key), "no usable certificate"),
        ((key, tmp_path / "absent.pem"), "absent.pem"),
    ]:
        flags = ["--ssl-key-file", given[0], "--ssl-cert-file", given[1], "--port", 0]
        assert words in taruca("serve", model, *flags, status=1).stderr
