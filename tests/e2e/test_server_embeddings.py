"""The server's routes for embeddings and reranking, and the library's calls."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
from embedding_models import ENCODERS, QUERY, TEXTS, as_lines, expected, parse
from served_models import write_random_model
from serving import CHAT, COMPLETIONS, Server, user, wait_until

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "python"))
import taruca as package

EMBED, RERANK = "/v1/embeddings", "/v1/rerank"
RANKING = {"query": QUERY, "documents": TEXTS}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    names = ["bert", "bert-dense", "bert-reranker"]
    return {"chat": write_random_model(root / "chat", max_position_embeddings=256)} | {
        name: ENCODERS[name].write(root / name) for name in names
    }


@pytest.fixture(scope="module")
def server(program, folders):
    with Server(program, *folders.values()) as started:
        yield started


@pytest.fixture(scope="module")
def vectors(taruca, folders):
    return parse(taruca("embed", folders["bert"], stdin=as_lines(TEXTS)).stdout)


def vectors_in(reply):
    assert [item["index"] for item in reply["data"]] == list(range(len(reply["data"])))
    return np.array([item["embedding"] for item in reply["data"]], np.float32)


def metric(server, name, model="bert"):
    with server.open("/metrics") as response:
        return float(
            re.search(rf'^llamacpp:{name}{{model="{model}"}} (\S+)', response.read().decode(), re.M)[1]
        )


def test_the_openai_sdk(server, vectors):
    client = openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0)
    tokens = [
        server.call("/tokenize", {"model": "bert", "content": t, "add_special": True})["tokens"]
        for t in TEXTS
    ]
    for options in ({}, {"encoding_format": "float"}):  # the first is base64
        for texts in (TEXTS, tokens):
            reply = client.embeddings.create(model="bert", input=texts, **options)
            assert np.array_equal(vectors_in(reply.model_dump()), vectors)
            assert (reply.model, reply.usage.prompt_tokens) == ("bert", sum(map(len, tokens)))
    for one in (TEXTS[0], tokens[0]):
        short = client.embeddings.create(model="bert", input=one, dimensions=7).data[0].embedding
        assert np.allclose(short, vectors[0, :7] / np.linalg.norm(vectors[0, :7]), atol=1e-6)
    with pytest.raises(openai.BadRequestError) as caught:
        client.embeddings.create(model="bert", input=["a", "a " * 200])
    assert (caught.value.code, caught.value.param) == ("context_length_exceeded", "input[1]")
    cut = client.embeddings.create(model="bert", input="a " * 200, extra_body={"truncate": True})
    assert cut.usage.total_tokens == 160


def test_llama_servers_forms_and_prompts(server, vectors):
    for path in ("/embedding", "/embeddings"):
        assert np.array_equal(
            np.float32(server.call(path, {"content": TEXTS[1]})[0]["embedding"]), vectors[1:2]
        )
    raw = vectors_in(server.call(EMBED, {"input": TEXTS[0], "embd_normalize": -1}))
    assert np.allclose(raw, expected("bert-tokens").mean(0), atol=3e-5)
    for field in ({"prompt_name": "query"}, {"input_type": "search_query"}):
        reply = server.call(EMBED, {"model": "bert-dense", "input": TEXTS} | field)
        assert np.allclose(vectors_in(reply), expected("bert-dense-query"), atol=3e-5)


def test_reranking(server):
    scores = expected("bert-reranker")
    order = np.argsort(-scores).tolist()
    for path in (RERANK, "/rerank", "/reranking", "/v1/reranking", "/v2/rerank"):
        results = server.call(path, RANKING)["results"]
        assert [item["index"] for item in results] == order
        assert np.allclose([item["relevance_score"] for item in results], scores[order], atol=3e-5)
    objects = {"documents": [{"text": text} for text in TEXTS], "top_n": 2, "return_documents": True}
    results = server.call(RERANK, RANKING | objects)["results"]
    assert [item["document"]["text"] for item in results] == [TEXTS[index] for index in order[:2]]
    best = server.call("/rerank", {"query": QUERY, "texts": TEXTS, "raw_scores": False, "return_text": True})[
        0
    ]
    assert best == {
        "index": order[0],
        "text": TEXTS[order[0]],
        "score": pytest.approx(1 / (1 + np.exp(-scores.max())), abs=3e-5),
    }


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        (EMBED, {}, "'input'"),
        (EMBED, {"input": []}, "no tokens"),
        (EMBED, {"input": [[1], []]}, "'input[1]'"),
        (EMBED, {"input": ["a", None]}, "'input[1]'"),
        (EMBED, {"input": [1, 460]}, "459"),
        (EMBED, {"input": "a", "dimensions": 65}, "'dimensions'"),
        (EMBED, {"input": "a", "encoding_format": "int8"}, "'encoding_format'"),
        (EMBED, {"input": "a", "prompt_name": "query"}, "no prompt called"),
        (EMBED, {"input": "a", "truncate": "START"}, "'truncate'"),
        (EMBED, {"input": "a", "model": "chat"}, "--embeddings"),
        (EMBED, {"input": "a", "model": "bert-reranker"}, "use /v1/rerank"),
        (RERANK, RANKING | {"model": "bert"}, "cannot rerank"),
        (RERANK, RANKING | {"documents": []}, "at least one"),
        (RERANK, RANKING | {"documents": [{"image": "x"}]}, "only text"),
        (RERANK, RANKING | {"documents": ["a " * 200]}, "'documents[0]' is too long"),
        (RERANK, RANKING | {"instruction": "x"}, "no instruction"),
        (RERANK, RANKING | {"query": "a" * 99_000, "documents": [""] * 999, "truncate": True}, "64 MiB"),
        (EMBED, {"input": "a" * 5_000_000}, "5000000 bytes"),
        (RERANK, RANKING | {"top_n": 0}, "'top_n'"),
        (RERANK, {"documents": TEXTS}, "'query'"),
        (CHAT, {"model": "bert", "messages": [user("a")]}, "use /v1/embeddings"),
        (COMPLETIONS, {"model": "bert-reranker", "prompt": "a"}, "use /v1/rerank"),
    ],
)
def test_bad_requests(server, path, body, words):
    assert words in server.error(path, body)["message"]


def test_requests_share_batches_and_a_large_one_holds_up_no_other(server, vectors):
    server.call(EMBED, {"input": "a"})
    tokens = metric(server, "prompt_tokens_total")
    with server.connect() as connection:
        body = json.dumps({"input": ["." * 150] * 20_000}).encode()
        connection.sendall(b"POST /v1/embeddings HTTP/1.1\r\nHost: localhost\r\n")
        connection.sendall(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        wait_until(lambda: metric(server, "prompt_tokens_total") > tokens)
        with ThreadPoolExecutor(8) as pool:
            replies = list(pool.map(lambda text: server.call(EMBED, {"input": text}), TEXTS * 4))
        assert metric(server, "requests_processing") == 1
    assert np.array_equal(np.concatenate([vectors_in(reply) for reply in replies]), np.tile(vectors, (4, 1)))
    server.wait_for_log("/v1/embeddings 499")
    assert metric(server, "prompt_tokens_total") < tokens + 150 * 20_000


def test_llama_servers_flags(program, folders, taruca):
    wanted = parse(taruca("embed", folders["chat"], stdin=TEXTS[0]).stdout)
    with Server(program, "-m", folders["chat"], "--embedding", "-ub", 8192) as server:
        assert np.array_equal(vectors_in(server.call(EMBED, {"input": TEXTS[0]})), wanted)
        assert "served for embeddings" in server.error(CHAT, {"messages": [user("a")]})["message"]
    with Server(program, folders["bert"], "--embeddings", "--pooling", "none") as server:
        assert "use /embeddings" in server.error(EMBED, {"input": "a"})["message"]
        found = server.call("/embeddings", {"input": TEXTS[:1]})[0]["embedding"]
        assert np.allclose(found, expected("bert-tokens"), atol=3e-5)
    with Server(program, folders["bert-reranker"], "--reranking") as server:
        assert len(server.call(RERANK, RANKING)["results"]) == len(TEXTS)


def test_the_python_package(program, folders, vectors, monkeypatch):
    monkeypatch.setenv("TARUCA_LIBRARY", str(program.with_name("libtaruca.so")))
    with package.Model(folders["bert"], threads=1) as model, ThreadPoolExecutor(8) as pool:
        for found in pool.map(model.embed, [TEXTS] * 24):
            assert np.array_equal(found, vectors)
        assert np.array_equal(model.embed([model.tokenize(TEXTS[0])]), vectors[:1])
        assert np.shape(model.embed("a " * 200, truncate=True, dimensions=5)) == (1, 5)
        assert model.embed([]) == []
        with pytest.raises(package.PromptTooLong):
            model.embed("a " * 200)
        for call in (lambda: model.chat("a"), lambda: model.logits([1]), lambda: model.rerank("a", ["b"])):
            with pytest.raises(package.Error, match="/v1/embeddings"):
                call()
    with package.Model(folders["bert-reranker"], threads=1) as model:
        assert np.allclose(model.rerank(QUERY, TEXTS), expected("bert-reranker"), atol=3e-5)
        with pytest.raises(package.Error, match="'top_n'"):
            model.rerank(QUERY, TEXTS, top_n=1)
    with (
        package.Model(folders["chat"], threads=1) as model,
        pytest.raises(package.Error, match="generates text"),
    ):
        model.embed("a")
