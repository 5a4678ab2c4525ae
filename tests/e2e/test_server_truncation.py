"""Chats that outgrow the context, under --truncate or a request's own wish."""

import itertools

import pytest
from served_models import write_random_model
from serving import CHAT, MESSAGES, RESPONSES, Server, cached, user

CONTEXT = 1024
RULES = {"role": "system", "content": "Rules"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_random_model(tmp_path_factory.mktemp("models") / "tiny", max_position_embeddings=CONTEXT)


@pytest.fixture(scope="module")
def server(program, model):
    with Server(program, model, "--truncate") as running:
        yield running


def turns(count):
    exchanges = [
        (user(f"ask {turn}"), {"role": "assistant", "content": f"say {turn}"}) for turn in range(count)
    ]
    return [message for exchange in exchanges for message in exchange]


def step(number):
    calls = [{"id": f"{number}{name}", "function": {"name": name, "arguments": "{}"}} for name in "ab"]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": call["id"]} for call in calls]
    return [{"role": "assistant", "tool_calls": calls}, *results]


def fingerprint(server, messages):
    reply = server.chat(*messages, max_tokens=1, logprobs=True, top_logprobs=1)
    return reply["usage"]["prompt_tokens"], reply["choices"][0]["logprobs"]


def test_the_system_message_and_the_latest_turns_stay(server):
    history = [*turns(60), user("last")]
    found = fingerprint(server, [RULES, *history])
    assert found in [fingerprint(server, [RULES, *history[-count:]]) for count in range(33, 63, 2)]
    assert server.log.count("dropping the oldest turns") == 1


def test_an_agent_keeps_its_task_and_whole_steps(server):
    steps = [message for number in range(20) for message in step(number)]
    found = fingerprint(server, [RULES, *turns(2), user("task"), *steps])
    assert found in [fingerprint(server, [RULES, user("task"), *steps[-3 * count :]]) for count in (2, 3, 4)]


def test_a_reminder_after_a_result_is_not_the_task(server):
    steps = [message for number in range(20) for message in [*step(number), user("psst")]]
    found = fingerprint(server, [RULES, *turns(2), user("task"), *steps])
    assert found in [
        fingerprint(server, [RULES, user("task"), *steps[-4 * count - 1 :]]) for count in (2, 3, 4)
    ]


def test_history_stays_when_no_cut_would_make_the_usual_room(server):
    rules = RULES | {"content": "x" * (CONTEXT * 3 // 4)}
    messages = [rules, user("a"), {"role": "assistant", "content": "b"}, user("c")]
    lengths = [
        server.call(CHAT, {"messages": messages, "max_tokens": most})["usage"]["prompt_tokens"]
        for most in (1, CONTEXT // 4)
    ]
    assert lengths[0] == lengths[1]


def test_a_user_who_speaks_between_a_call_and_its_result_is_no_place_to_cut(server):
    call, *results = step(0)
    body = {"messages": [user("task"), call | {"content": "x" * CONTEXT}, user("hurry"), *results]}
    assert server.error(CHAT, body)["code"] == "context_length_exceeded"


def test_cuts_come_in_steps_so_that_the_cache_serves(server):
    usages = [server.chat(RULES, *turns(count), user("next"), cache_salt="steps") for count in range(20, 100)]
    lengths = [reply["usage"]["prompt_tokens"] for reply in usages]
    assert min(lengths) > CONTEXT // 2 - 8 and max(lengths) <= CONTEXT - 8
    cuts = sum(later <= earlier for earlier, later in itertools.pairwise(lengths))
    assert 3 <= cuts <= 10
    assert sum(map(cached, usages)) > 0.8 * sum(lengths)


def test_each_api(server, program, model):
    history = [*turns(60), user("last")]
    body = {"messages": history, "input": history, "max_tokens": 1}
    assert server.call(MESSAGES, body)["usage"]["output_tokens"] == 1
    assert server.call(MESSAGES + "/count_tokens", body)["input_tokens"] > CONTEXT
    assert server.error(RESPONSES, body | {"truncation": "disabled"})["code"] == "context_length_exceeded"
    with Server(program, model) as plain:
        plain.error(CHAT, body)
        reply = plain.call(RESPONSES, body | {"truncation": "auto"})
        assert reply["truncation"] == "auto" and reply["usage"]["input_tokens"] < CONTEXT
