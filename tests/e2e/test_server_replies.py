"""Where a reply ends, what it shows, and what its fields say."""

import json
import math
import string

import pytest
from served_models import END, START, ScriptedModel, write_random_model
from serving import CHAT, COMPLETIONS, MESSAGES, RESPONSES, Server, joined, user

HELLO = [user("Hello")]
SCRIPTS = {
    "thought": "<think>\nThe Answer is near.\n\nYes.\n</think>\n\nIt is four. Answer: 4",
    "code": "if ready:\n    start(engine)\n  wait()\nfinish(all of it)",
}
SPECIAL = ["▁<PRE>", "▁<SUF>", "▁<MID>", "▁<EOT>", "<|fim_pad|>", "<|file_sep|>", "<|repo_name|>"]
PIECES = ["<unk>", "<s>", "</s>", *SPECIAL, "▁", "\n", "▁a", *string.ascii_lowercase]


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    return ScriptedModel(tmp_path_factory.mktemp("models") / "scripted", SCRIPTS)


def write_code_llama(folder):
    """With a vocabulary of SentencePiece's kind."""
    write_random_model(folder, bos_token_id=1, eos_token_id=2)
    mark_spaces = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    tokenizer = {
        "added_tokens": [
            {"id": token, "content": text, "special": True, "normalized": False}
            for token, text in enumerate(PIECES[: 3 + len(SPECIAL)])
        ],
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, mark_spaces]},
        "model": {
            "type": "BPE",
            "unk_token": "<unk>",
            "vocab": {text: token for token, text in enumerate(PIECES)},
            "merges": ["▁ a"],
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
    return folder


@pytest.fixture(scope="module")
def random(tmp_path_factory):
    return write_random_model(tmp_path_factory.mktemp("models") / "random")


@pytest.fixture(scope="module")
def server(program, scripted, random, tmp_path_factory):
    coder = write_code_llama(tmp_path_factory.mktemp("models") / "coder")
    with Server(program, scripted.folder, random, coder, "-c", 1024, "--temp", 0) as running:
        yield running


def only(token):
    return {"logit_bias": {str(token): 1000}}


@pytest.mark.parametrize(
    ("stop", "answer"),
    [("Answer", "It is four. "), ("\n\n", "It is four. Answer: 4"), ("<", "It is four. Answer: 4")],
)
def test_stop_strings_spare_the_reasoning(server, scripted, stop, answer):
    body = {"messages": HELLO, "stop": [stop]} | scripted.choose("thought")
    message = server.call(CHAT, body)["choices"][0]["message"]
    assert (message["reasoning_content"], message["content"]) == ("The Answer is near.\n\nYes.", answer)
    assert joined(server.stream(CHAT, body)) == answer
    assert server.call(MESSAGES, body)["content"][1]["text"] == answer


@pytest.mark.parametrize(
    ("stop", "tokens"),
    [("<|im_start|>", 1), ("<|im_start|><|im_start|>", 2), ("<|im_start|>user", 5), ("im", 5)],
)
def test_a_stop_string_may_hold_a_control_token(server, stop, tokens):
    body = {"model": "random", "messages": HELLO, "prompt": "Hi", "max_tokens": 5, "stop": stop} | only(START)
    reply = server.call("/completion", body)
    assert (reply["content"], reply["tokens_predicted"]) == ("", tokens)
    assert reply["stopping_word"] == (stop if tokens < 5 else "")
    assert server.call(CHAT, body)["usage"]["completion_tokens"] == tokens


def test_a_stop_token(server):
    reply = server.call("/completion", {"model": "random", "prompt": "Hi", "stop_token_ids": [97]} | only(97))
    assert (reply["content"], reply["tokens_predicted"]) == ("", 1)


def test_control_tokens_show_if_asked_for(program, taruca, server, random):
    body = {"model": "random", "messages": HELLO, "prompt": "Hi", "max_tokens": 2} | only(START)
    shown = "<|im_start|>" * 2
    assert server.call("/completion", body)["content"] == ""
    assert (
        server.call(CHAT, body | {"skip_special_tokens": False})["choices"][0]["message"]["content"] == shown
    )
    with Server(program, random, "-c", 64, "--special") as special:
        assert special.call("/completion", body)["content"] == shown
        assert special.call("/completion", body | {"skip_special_tokens": True})["content"] == ""
    assert (
        taruca("run", random, "-p", "Hi", "-n", 2, "-l", f"{START}+1000", "--special").stdout == shown + "\n"
    )


@pytest.mark.parametrize("marker", SPECIAL)
def test_a_gap_ends_at_any_marker(server, marker):
    body = {"model": "coder", "prompt": "a", "max_tokens": 5} | only(PIECES.index(marker))
    reply = server.call("/infill", body | {"input_prefix": "", "input_suffix": "b"})
    assert (reply["tokens_predicted"], reply["stop_type"]) == (1, "eos")
    assert server.call(COMPLETIONS, body | {"suffix": "b"})["usage"]["completion_tokens"] == 1


def test_no_space_is_added_around_a_gap(server):
    body = {"model": "coder", "input_prefix": "x\n", "prompt": "y", "input_suffix": "z", "n_predict": 0}
    assert server.call("/infill", body)["prompt"] == "▁<PRE> x\ny▁<SUF>z▁<MID>"
    assert server.call("/infill", body | {"input_suffix": " z"})["prompt"] == "▁<PRE> x\ny▁<SUF> z▁<MID>"


@pytest.mark.parametrize(
    ("limit", "text"),
    [
        ({"n_indent": 4}, "if ready:\n    start(engine)\n  "),
        ({"n_indent": 2}, "if ready:\n    start(engine)\n  wait()\n"),
        ({"t_max_predict_ms": 1e-9}, "if ready:\n"),
        ({"n_indent": 0, "t_max_predict_ms": 1e9}, SCRIPTS["code"]),
    ],
)
def test_an_editor_may_limit_the_lines(server, scripted, limit, text):
    body = {"input_prefix": "a", "input_suffix": "b"} | scripted.choose("code") | limit
    reply = server.call("/infill", body)
    assert (reply["content"], reply["stop_type"]) == (text, "eos" if text == SCRIPTS["code"] else "limit")
    assert "".join(piece["content"] for piece in server.stream("/infill", body)) == text


def test_samplers_that_are_not_listed_are_off(server):
    def text(**fields):
        body = {"model": "random", "prompt": "Hi", "n_predict": 40, "seed": 1, "temperature": 0.5}
        return server.call("/completion", body | {"repeat_penalty": 2, "ignore_eos": True} | fields)[
            "content"
        ]

    expected = text(temperature=1, top_k=0, min_p=0, repeat_penalty=1)
    assert text(samplers=["top-p"]) == text(samplers="p") == expected != text()
    assert text(samplers="etkpm") == text() != text(samplers="ekpmt")
    assert text(samplers="k", temperature=0) == text(temperature=0, repeat_penalty=1)


STEERED = [
    (
        "--mirostat 1 --mirostat-ent 2 --mirostat-lr 0.5",
        {"mirostat": 1, "mirostat_tau": 2, "mirostat_eta": 0.5},
    ),
    (
        "--samplers top_n_sigma;temp;adaptive_p --top-nsigma 1.5 --dynatemp-range 0.5 --dynatemp-exp 2"
        " --adaptive-target 0.25 --adaptive-decay 0.5",
        {"samplers": ["top_n_sigma", "temperature", "adaptive_p"], "top_n_sigma": 1.5, "dynatemp_range": 0.5}
        | {"dynatemp_exponent": 2, "adaptive_target": 0.25, "adaptive_decay": 0.5},
    ),
]


@pytest.mark.parametrize(("flags", "fields"), STEERED, ids=["mirostat", "chain"])
def test_llama_cpps_samplers_as_flags_and_as_fields(server, taruca, random, flags, fields):
    body = {"model": "random", "prompt": "Hi", "n_predict": 30, "seed": 1, "temperature": 0.8}
    body["grammar"] = "root ::= [a-z]{30}"
    reply = server.call("/completion", body | fields)
    assert reply["generation_settings"].items() >= fields.items()
    assert reply["content"] != server.call("/completion", body)["content"]
    same = ["--raw", "-p", "Hi", "-n", 30, "--seed", 1, "--grammar", body["grammar"], "-t", 1]
    assert taruca("run", random, *same, *flags.split()).stdout == reply["content"] + "\n"

    def ollamas(**options):
        request = {"model": "random", "prompt": "Hi", "raw": True, "stream": False}
        return server.call(
            "/api/generate",
            request | {"options": {"seed": 1, "num_predict": 30, "temperature": 0.8} | options},
        )["response"]

    assert (
        ollamas(**fields)
        == server.call("/completion", body | fields | {"grammar": None})["content"]
        != ollamas()
    )


def test_probabilities_after_sampling(server):
    body = {"model": "random", "prompt": "Hi", "n_predict": 1, "n_probs": 5, "top_k": 3, "temperature": 2}
    own = server.call("/completion", body)["completion_probabilities"][0]["top_logprobs"][:3]
    (step,) = server.call("/completion", body | {"post_sampling_probs": True})["completion_probabilities"]
    weights = {entry["id"]: math.exp(entry["logprob"] / 2) for entry in own}
    expected = {token: weight / sum(weights.values()) for token, weight in weights.items()}
    assert {entry["id"]: entry["prob"] for entry in step["top_probs"]} == pytest.approx(expected, 1e-4)
    assert step["prob"] == pytest.approx(expected[step["id"]], 1e-4)


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty"])
def test_openais_penalties_count_only_the_reply(server, penalty):
    body = {"model": "random", "prompt": "a", "messages": [user("a")], "max_tokens": 2, penalty: 900}
    body |= {"logit_bias": {"97": 800, "98": 400, "99": 200}}
    assert server.call(COMPLETIONS, body)["choices"][0]["text"] == "ab"
    assert server.call(CHAT, body)["choices"][0]["message"]["content"] == "ab"
    assert server.call("/completion", body)["content"] == "bc"


def test_a_chats_logprobs_are_those_of_its_content(server, scripted):
    body = {"messages": HELLO, "input": HELLO, "logprobs": True, "include": ["message.output_text.logprobs"]}
    body |= scripted.choose("thought")
    *steps, end = whole = server.call(CHAT, body)["choices"][0]["logprobs"]["content"]
    text = "".join(step["token"] for step in steps)
    # The first token may hold the end of a marker too.
    assert text.endswith("It is four. Answer: 4") and len(text) - len(steps[0]["token"]) < len(
        "It is four. Answer: 4"
    )
    assert end["id"] == END
    chunks = [chunk["choices"][0]["logprobs"] for chunk in server.stream(CHAT, body)[:-1]]
    assert [step for chunk in chunks if chunk for step in chunk["content"]] == whole
    assert server.call(RESPONSES, body)["output"][1]["content"][0]["logprobs"] == steps
    events = server.stream(RESPONSES, body)
    assert [
        step for each in events if each["type"].endswith("output_text.delta") for step in each["logprobs"]
    ] == steps
    assert events[-1]["response"]["output"][1]["content"][0]["logprobs"] == steps


def test_offsets_point_into_the_text(server):
    body = {"model": "coder", "prompt": "a bc de", "echo": True, "logprobs": 1, "max_tokens": 2, "n": 2}
    body |= only(PIECES.index("z"))
    first, second = server.call(COMPLETIONS, body)["choices"]
    assert (first["text"], first["logprobs"]["text_offset"]) == ("a bc dezz", list(range(9)))
    assert first["logprobs"] == second["logprobs"]
    chunks = [chunk["choices"][0] for chunk in server.stream(COMPLETIONS, body)[:-1]]
    for key, column in second["logprobs"].items():
        assert [item for chunk in chunks if chunk["index"] == 1 for item in chunk["logprobs"][key]] == column


def test_each_completion_has_its_own_figures(server):
    body = {"model": "random", "prompt": ["a", "bcd"], "n": 2, "n_predict": 3, "seed": 7, "ignore_eos": True}
    replies = server.call("/completion", body | {"cache_prompt": False})
    assert [(each["timings"]["prompt_n"], each["timings"]["predicted_n"]) for each in replies] == [
        (2, 3)
    ] * 2 + [(4, 3)] * 2
    assert [each["generation_settings"]["seed"] for each in replies] == [7, 8, 7, 8]


def test_a_response_says_what_it_was_made_with(server, scripted):
    reply = server.call(RESPONSES, {"input": "Hello", "top_p": 0.5} | scripted.choose("thought"))
    assert (reply["temperature"], reply["top_p"], reply["text"]) == (0, 0.5, {"format": {"type": "text"}})
    assert reply["completed_at"] >= reply["created_at"]
