"""`transcribe` and /v1/audio/transcriptions, with openai/whisper-tiny."""

import concurrent.futures
import json
import os
import re
import subprocess

import numpy as np
import openai
import pytest
from recordings import CASES, RATE, locate, read_wav, write_wav
from served_models import write_random_model
from serving import CHAT, COMPLETIONS, Server, user

ROUTE = "/v1/audio/transcriptions"
WORDS = (
    "and so my fellow americans ask not what your country can do for you ask what you can do for your country"
)


def words(text):
    return " ".join(re.findall(r"\w+", text.lower()))


@pytest.fixture(scope="module")
def whisper(pulled):
    return pulled("openai/whisper-tiny")


@pytest.fixture(scope="module")
def jfk(public_data):
    return public_data / "audio" / "jfk.wav"


@pytest.fixture(scope="module")
def long(jfk, tmp_path_factory):
    return locate("long.wav", jfk.parent, tmp_path_factory.mktemp("long"))


@pytest.fixture(scope="module")
def expected(data):
    return json.loads((data / "whisper-tiny.json").read_text())


@pytest.fixture(scope="module")
def transcribe(taruca, whisper):
    return lambda *arguments, **options: taruca("transcribe", whisper, *arguments, "-t", 1, **options)


@pytest.mark.parametrize("case", CASES)
def test_segments_match_transformers(transcribe, jfk, expected, tmp_path, case):
    name, flags = CASES[case]
    path, wanted = locate(name, jfk.parent, tmp_path), expected[case]
    found = json.loads(
        transcribe(path, *flags, "--no-fallback", "--kv", "f32", "--format", "verbose_json").stdout
    )
    assert found["text"] == wanted["text"].strip()
    assert found["language"] == {"german": "german", "translated": "french"}.get(case, "english")
    if "segments" in wanted:
        assert [[each["start"], each["end"], each["text"]] for each in found["segments"]] == wanted[
            "segments"
        ]
    if "avg_logprob" in wanted:
        # Logits of about 20, after eight layers of float32.
        assert found["segments"][0]["avg_logprob"] == pytest.approx(wanted["avg_logprob"], abs=2e-3)
        assert found["segments"][0]["no_speech_prob"] == pytest.approx(wanted["no_speech_prob"], rel=2e-3)


def test_text_and_subtitles(transcribe, jfk, expected):
    text = expected["wav"]["text"].strip()
    assert transcribe("-", stdin=jfk.read_bytes()).stdout == f"{text}\n"
    assert transcribe(jfk, "--format", "srt").stdout == f"1\n00:00:00,000 --> 00:00:10,500\n{text}\n\n"
    assert transcribe(jfk, "--format", "vtt").stdout == f"WEBVTT\n\n00:00:00.000 --> 00:00:10.500\n{text}\n\n"


def test_silence_has_no_words(transcribe, jfk, tmp_path):
    silence = write_wav(tmp_path / "silence.wav", np.zeros(5 * RATE))
    assert transcribe(silence).stdout == ""
    assert transcribe(silence, "--format", "vtt").stdout == "WEBVTT\n\n"
    late = write_wav(tmp_path / "late.wav", np.concatenate([np.zeros(90 * RATE), read_wav(jfk)]))
    assert transcribe(late, "--format", "srt").stdout.startswith("1\n00:01:30,000 --> 00:01:4")


def test_gguf_files_and_quantizing(taruca, transcribe, whisper, jfk, tmp_path):
    taruca("convert", whisper, tmp_path / "f32.gguf", "--type", "f32")
    flags = [jfk, "--format", "verbose_json"]
    assert taruca("transcribe", tmp_path / "f32.gguf", *flags, "-t", 2).stdout == transcribe(*flags).stdout
    taruca("quantize", tmp_path / "f32.gguf", tmp_path / "q8.gguf", "q8_0")
    quantized = taruca("transcribe", tmp_path / "q8.gguf", *flags, "-t", 1).stdout
    assert words(json.loads(quantized)["text"]) == WORDS
    assert transcribe(*flags, "--quant", "q8_0").stdout == quantized


@pytest.mark.parametrize("kind", ["m4a", "webm"])
def test_ffmpeg_reads_other_containers(transcribe, jfk, tmp_path, kind):
    path = tmp_path / f"a b é.{kind}"
    subprocess.run(["ffmpeg", "-v", "error", "-i", jfk, "-ac", "2", "-ar", "48000", path], check=True)
    assert words(transcribe(path).stdout) == WORDS
    assert words(transcribe("-", stdin=path.read_bytes()).stdout) == WORDS
    assert "needs ffmpeg" in transcribe(path, status=1, env={"PATH": str(tmp_path)}).stderr
    os.truncate(path, path.stat().st_size // 2)
    assert f"{path} is damaged" in transcribe(path, status=1).stderr


def test_errors_name_their_cause(taruca, transcribe, whisper, jfk, tmp_path):
    assert "no language 'xx'" in transcribe(jfk, "-l", "xx", status=1).stderr
    assert "srt, vtt" in transcribe(jfk, "--format", "doc", status=2).stderr
    assert "from 0 to 1" in transcribe(jfk, "--temp", 2, status=1).stderr
    assert "drop -c" in transcribe(jfk, "-c", 1600, status=1).stderr
    assert "is cut short" in transcribe("-", stdin=jfk.read_bytes()[:9999], status=1).stderr
    assert "needs a Whisper model" in taruca("transcribe", write_random_model(tmp_path), jfk, status=1).stderr
    text = tmp_path / "text"
    text.write_text("many words " * 3000)
    assert "'taruca transcribe'" in taruca("run", whisper, "--raw", "-p", "Hello", status=1).stderr
    for command, *flags in [
        ["logits", "--tokens", "1,2", "-o", tmp_path / "logits.npy"],
        ["perplexity", "-f", text],
        ["imatrix", "-f", text, "-o", tmp_path / "imatrix.gguf"],
        ["bench", "p8"],
    ]:
        assert "encoder" in taruca(command, whisper, *flags, status=1).stderr


@pytest.fixture(scope="module")
def server(program, whisper):
    with Server(program, whisper) as running:
        yield running


@pytest.fixture(scope="module")
def audio(server):
    # The client's strict mode would have every reply be JSON.
    return openai.OpenAI(base_url=server.url + "/v1", api_key="any", max_retries=0).audio


def test_the_openai_client(audio, transcribe, jfk, expected):
    ask = {"model": "whisper-1", "file": jfk}
    text = expected["wav"]["text"].strip()
    assert audio.transcriptions.create(**ask).text == text
    assert audio.transcriptions.create(**ask, response_format="text") == f"{text}\n"
    for kind in ["srt", "vtt"]:
        assert (
            audio.transcriptions.create(**ask, response_format=kind)
            == transcribe(jfk, "--format", kind).stdout
        )
    verbose = audio.transcriptions.create(
        **ask, response_format="verbose_json", timestamp_granularities=["segment"], temperature=0
    )
    openai.types.audio.TranscriptionVerbose.model_validate(verbose.to_dict())
    assert (verbose.language, verbose.duration, verbose.segments[0].end) == ("english", 11, 10.5)
    assert audio.transcriptions.create(**ask, prompt=CASES["prompt"][1][1]).text.startswith("and so")
    assert audio.transcriptions.create(**ask, language="de").text.startswith("Und so")
    translated = audio.translations.create(**ask, response_format="verbose_json")
    assert (translated.task, words(translated.text)) == ("translate", WORDS)


def test_streaming(audio, long):
    *deltas, done = audio.transcriptions.create(model="any", file=long, stream=True)
    assert len(deltas) > 1
    assert {event.type for event in deltas} == {"transcript.text.delta"}
    assert (done.type, done.text) == ("transcript.text.done", "".join(event.delta for event in deltas))


def test_results_have_the_same_bits_in_company(audio, transcribe, jfk):
    files = [jfk, jfk.with_suffix(".mp3")]
    alone = [json.loads(transcribe(file, "--format", "verbose_json").stdout) for file in files]

    def ask(file):
        return audio.transcriptions.create(model="any", file=file, response_format="verbose_json").to_dict()

    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert list(pool.map(ask, files * 3)) == alone * 3


def form(**fields):
    parts = [
        b'--edge\r\ncontent-disposition: form-data; filename="a;b"; name=%b\r\n\r\n%b\r\n'
        % (name.encode(), value)
        for name, value in fields.items()
    ]
    return b"".join(parts) + b"--edge--"


FORM = {"Content-Type": 'multipart/form-data; charset=utf-8; boundary="edge"'}


def test_bad_requests(server, jfk):
    sound = jfk.read_bytes()
    assert (
        words(server.call(ROUTE, b"a preamble\r\n" + form(file=sound, prompt=b""), headers=FORM)["text"])
        == WORDS
    )
    for body, message in [
        (form(model=b"x"), "'file'"),
        (form(file=b""), "is empty"),
        (form(file=b"no sound at all"), "'a;b' is damaged"),
        (form(file=sound)[:-20], "ends before its last boundary"),
        (b"--edge\r\nContent-Type: text/plain\r\n\r\nx\r\n--edge--", "Content-Disposition"),
        (form(file=sound, language=b"klingon"), "no language 'klingon'"),
        (form(file=sound, temperature=b"warm"), "'temperature'"),
        (form(file=sound, temperature=b"nan"), "from 0 to 1"),
        (form(file=sound, cache_salt=b"s" * 4097), "'cache_salt'"),
        (form(file=sound, response_format=b"diarized_json"), "'response_format'"),
        (form(file=sound, **{"timestamp_granularities[]": b"word"}), "not for each word"),
    ]:
        assert message in server.error(ROUTE, body, headers=FORM)["message"]
    assert "multipart/form-data" in server.error(ROUTE, {"file": "x"})["message"]
    assert ROUTE in server.error(CHAT, {"messages": [user("Hello")]})["message"]
    assert "transcribe" in server.error(COMPLETIONS, {"prompt": "Hello"})["message"]


def test_a_client_that_leaves_ends_its_work(server, long):
    with server.open(ROUTE, form(file=long.read_bytes(), stream=b"true"), FORM) as response:
        assert response.status == 200
    server.wait_for_log(f"{ROUTE} 499")
    server.wait_until_idle()


def test_a_model_loads_on_demand_beside_a_text_model(program, whisper, jfk, tmp_path):
    with Server(program, write_random_model(tmp_path), whisper) as both:
        sound = jfk.read_bytes()
        wrong = form(file=sound, model=tmp_path.name.encode())
        assert "needs a Whisper model" in both.error(ROUTE, wrong, headers=FORM)["message"]
        assert words(both.call(ROUTE, form(file=sound, model=b"whisper-1"), headers=FORM)["text"]) == WORDS
