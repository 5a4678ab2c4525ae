"""The Python package's checks of keywords, its asyncio classes, and transcription."""

import asyncio
import json
import threading

import pytest
from served_models import write_random_model
from test_library import package

ENDLESS = {"ignore_eos": True, "max_tokens": 60_000}


@pytest.fixture(scope="module", autouse=True)
def library(program):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TARUCA_LIBRARY", str(program.with_name("libtaruca.so")))
        yield


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_random_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="module")
def model(tiny):
    with package.Model(tiny, threads=1) as loaded:
        yield loaded


def test_an_unknown_keyword_raises(model, tiny):
    for start in [model.chat, model.complete]:
        with pytest.raises(package.Error, match=r"'max_token'.*did you mean max_tokens\?"):
            start("Hi", max_token=3)
        assert (
            start("Hi", max_tokens=3, ignore_eos=True, model="any").result()["usage"]["completion_tokens"]
            == 3
        )
    with pytest.raises(package.Error, match="'tools'"):
        model.complete("Hi", tools=[])
    with pytest.raises(package.Error, match="did you mean --context"):
        package.Model(tiny, contxt=64)
    for options, words in [({"mmap": False}, "no option --mmap"), ({"reasoning": False}, "not a switch")]:
        with pytest.raises(package.Error, match=words):
            package.Model(tiny, **options)
    assert (
        package.Model(tiny, embeddings=False, lora=None, context=64).complete("Hi", max_tokens=0).text() == ""
    )
    with package.Model(tiny, pooling="mean", context=64, threads=1) as embedder:
        assert len(embedder.embed("Hi", dimensions=4)[0]) == 4
        with pytest.raises(package.Error, match="did you mean dimensions"):
            embedder.embed("Hi", dimension=4)
        with pytest.raises(TypeError, match="twice"):
            embedder.embed("Hi", input="Ho")
    assert model.chat("Hi", max_token=3, max_tokens=0, strict_fields=False).text() == ""


def test_a_field_that_is_none_is_absent(model):
    assert model.complete("Hi", max_tokens=0, tools=None, no_such_field=None).text() == ""


def test_async_calls_give_what_plain_ones_do(model, tiny):
    fields = {"max_tokens": 8, "regex": "[a-z]+", "ignore_eos": True}

    async def ask(own, seed):
        reply = await own.complete("Hi", seed=seed, **fields)
        return "".join([text async for text in reply]), await reply.text()

    async def main():
        async with await package.AsyncModel.load(tiny, threads=1, context=64) as own:
            with pytest.raises(package.Error, match="max_token"):
                await own.chat("Hi", max_token=3)
            assert await own.detokenize(await own.tokenize("é", add_special=False)) == "é"
            assert await own.logits([1, 2]) == model.logits([1, 2])
            return await asyncio.gather(*(ask(own, seed) for seed in range(40)))

    texts = [model.complete("Hi", seed=seed, **fields).text() for seed in range(40)]
    assert asyncio.run(main()) == [(text, text) for text in texts]
    assert len(set(texts)) > 30


def test_no_call_that_waits_runs_on_the_loops_thread(tiny, monkeypatch):
    call, on_the_loop = package._native.call, set()

    def watched(name, *arguments):
        if threading.current_thread() is threading.main_thread():
            on_the_loop.add((name, arguments[1] if name == "stream_next" else None))
        call(name, *arguments)

    async def main():
        async with await package.AsyncModel.load(tiny, threads=1, context=256) as own:
            await (await own.chat("Hi", max_tokens=4)).result()
            await own.logits(await own.tokenize("Hi"))

    monkeypatch.setattr(package._native, "call", watched)
    asyncio.run(main())
    assert on_the_loop == {("stream_next", 0)}


@pytest.mark.parametrize("where", ["waiting", "in the loop's body"])
def test_cancelling_a_task_stops_its_reply(model, where):
    async def main():
        reply = await package.AsyncModel(model).complete("Hi", **ENDLESS)
        started = asyncio.Event()

        async def read():
            async for _ in reply:
                started.set()
                if where != "waiting":
                    await asyncio.Event().wait()

        task = asyncio.create_task(read())
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return await reply.result()

    assert 0 < asyncio.run(main())["usage"]["completion_tokens"] < ENDLESS["max_tokens"]


def test_a_transcript_is_that_of_transformers(pulled, public_data, data, model):
    path = public_data / "audio" / "jfk.wav"
    expected = json.loads((data / "whisper-tiny.json").read_text())["wav"]["text"].strip()
    whisper = package.Model(pulled("openai/whisper-tiny"), threads=1, kv="f32")

    async def main():
        reply = await package.AsyncModel(whisper).transcribe(path, language="en", fallback=False)
        return [text async for text in reply], await reply.result(), await reply.text()

    pieces, result, text = asyncio.run(main())
    assert "".join(pieces) == text == expected
    assert (result["language"], len(result["segments"])) == ("english", len(pieces))

    cancelled = whisper.transcribe(path.read_bytes())
    cancelled.cancel()
    assert cancelled.text() == "" and cancelled.result()["duration"] == result["duration"]
    for action, words in [
        (lambda: whisper.transcribe(b"no sound"), "the recording"),
        (lambda: whisper.transcribe(path, language="elvish"), "elvish"),
        (lambda: whisper.transcribe(path, langauge="en"), "did you mean language"),
        (lambda: model.transcribe(path), "needs a Whisper model"),
    ]:
        with pytest.raises(package.Error, match=words):
            action()
