"""The same bits however a request is run, and the prompt cache, for each kind of state."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from families import VARIANTS
from random_adapters import random_lora, write_peft
from random_models import LLAMA, llama_shapes, random_tensor
from served_models import SIZE, write_random_model
from serving import COMPLETIONS, Server, cached, user

KINDS = {"llama": "full", "gemma3": "windowed", "qwen35": "recurrent", "deepseek-v4-saved": "compressed"}


@pytest.fixture(scope="module", params=KINDS)
def model(request, tmp_path_factory):
    return write_random_model(tmp_path_factory.mktemp("models") / request.param, VARIANTS[request.param])


def words(seed, count):
    return "".join(random.Random(seed).choices("abcdefg ", k=count))


def test_a_reply_is_the_same_alone_among_others_cached_and_preempted(program, model):
    def ask(seed, **fields):
        body = {
            "prompt": words(seed, 40 + seed),
            "seed": seed,
            "max_tokens": 150,
            "ignore_eos": True,
            "logprobs": 1,
        }
        reply = server.call(COMPLETIONS, body | fields)
        return reply["choices"], cached(reply)

    with Server(program, model, "-c", 256) as server, ThreadPoolExecutor(17) as pool:
        alone = [ask(seed, cache_prompt=False)[0] for seed in range(17)]
        assert [choices for choices, _ in pool.map(ask, range(17))] == alone
        again, reused = ask(16)
        assert (again, reused > 0) == (alone[16], True)
    # One request's choices arrive together, and this pool holds only one of them whole.
    with Server(program, model, "-c", 256, "--cache-ram", 0) as server, ThreadPoolExecutor(17) as pool:
        assert ask(0, n=4)[0][:1] == alone[0]
        assert [choices for choices, _ in pool.map(ask, range(17))] == alone
        assert server.metrics()["taruca_pauses_total"] > 0 or KINDS[model.name] != "full"


def take_turn(server, model, messages, earlier=None):
    """Checks the reuse of the `earlier` turn's prompt. Returns this turn's."""
    tokens = server.tokens(server.prompt(*messages))
    options = {"logprobs": True, "top_logprobs": 2, "ignore_eos": True}
    reply = server.chat(*messages, **options)
    assert reply["choices"] == server.chat(*messages, cache_prompt=False, **options)["choices"]
    if earlier:
        common = next(
            (index for index, (a, b) in enumerate(zip(tokens, earlier, strict=False)) if a != b), len(earlier)
        )
        starts = [index for index, token in enumerate(tokens[:common]) if token == tokens[1]]
        assert (common if KINDS[model.name] == "full" else starts[-1]) <= cached(reply) <= common + 8
    return tokens


def test_a_turn_reads_only_what_is_new_even_after_a_restart(program, model, tmp_path):
    def answered(messages, text):
        return [*messages, {"role": "assistant", "content": "Yes."}, user(text)]

    first = [{"role": "system", "content": words(1, 300)}, user(words(2, 100))]
    second = answered(first, words(3, 100))
    edited = answered(first, words(3, 100)[:60] + "changed")
    with Server(program, model, "-c", 2048, "--cache-dir", tmp_path) as server:
        prompt = take_turn(server, model, first)
        prompt = take_turn(server, model, second, prompt)
        prompt = take_turn(server, model, edited, prompt)
    with Server(program, model, "-c", 2048, "--cache-dir", tmp_path) as server:
        take_turn(server, model, answered(edited, "More"), prompt)


def test_side_requests_do_not_evict_a_conversation(program, model):
    with Server(program, model, "-c", 2048) as server:
        conversation = [user(words(1, 1900))]
        length = server.chat(*conversation)["usage"]["prompt_tokens"]
        for seed in range(2, 12):
            server.chat(user("Write a title: " + words(seed, 200)))
        assert (
            cached(server.chat(*conversation, {"role": "assistant", "content": "Yes."}, user("More")))
            >= length - 12
        )


def test_keys_and_salts_share_nothing_even_on_disk(program, tmp_path):
    flags = [
        write_random_model(tmp_path / "model"),
        "-c",
        256,
        "--api-key",
        "one,two,six",
        "--cache-dir",
        tmp_path / "cache",
    ]

    def reused(key, **fields):
        body = {"prompt": words(1, 99), "max_tokens": 1} | fields
        return cached(server.call(COMPLETIONS, body, headers={"x-api-key": key}))

    with Server(program, *flags) as server:
        assert [reused("one"), reused("two"), reused("one"), reused("two")] == [0, 0, 99, 99]
        assert [reused(key, cache_salt="salt") for key in ("one", "two", "one")] == [0, 0, 99]
    with Server(program, *flags) as server:
        assert [reused("six"), reused("one", cache_salt="other"), reused("one")] == [0, 0, 99]
    with Server(program, *flags, "--no-cache-prompt") as server:
        assert [reused("one", cache_prompt=True) for _ in range(2)] == [0, 0]


def test_each_request_chooses_its_adapters(program, tmp_path):
    model = write_random_model(tmp_path / "model")
    weights = {
        name: random_tensor(name, shape) for name, shape in llama_shapes(LLAMA | {"vocab_size": SIZE}).items()
    }
    loras = [write_peft(tmp_path / name, *random_lora(LLAMA, weights, name)[:2]) for name in ("attn", "mlp")]

    def ask(lora=None):
        return server.chat(user("Hello"), lora=lora, logprobs=True)["choices"]

    expected = []
    for flags in [[], ["--lora", loras[0]], ["--lora", f"{loras[1]}:0.5"]]:
        with Server(program, model, "-c", 256, *flags) as server:
            expected.append(ask())
    assert expected[0] != expected[1] != expected[2] != expected[0]

    choices = [[], [{"id": 0, "scale": 1}], [{"id": 1, "scale": 0.5}]]
    flags = ["--lora", loras[0], "--lora", loras[1], "--lora-init-without-apply"]
    with Server(program, model, "-c", 256, *flags) as server, ThreadPoolExecutor(6) as pool:
        assert list(pool.map(ask, choices * 2)) == expected * 2
        assert ask() == expected[0]
        server.call("/lora-adapters", choices[2])
        assert [(each["id"], each["scale"]) for each in server.call("/lora-adapters")] == [(0, 0), (1, 0.5)]
        assert ask() == expected[2]
