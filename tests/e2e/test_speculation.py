"""Speculation through `run` and `serve`, on real arithmetic. tests/engine has the schedules."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from families import VARIANTS
from mtp_models import HEADS
from random_models import DATA, TOKENS
from serving import COMPLETIONS, Server

COUNTING = DATA / "mtp" / "counting"


def with_tokenizer(folder):
    """A token is a byte, and the random models know the first few."""
    shutil.copy(COUNTING / "tokenizer.json", folder)
    return folder


def drafts_in(result):
    found = re.search(r"drafted (\d+), accepted (\d+)", result.stderr)
    return tuple(map(int, found.groups())) if found else (0, 0)


def replies(program, model, *flags):
    """Six requests at once, greedy and sampled, which share parts of their prompts. Also the acceptance."""

    def ask(seed):
        body = {"prompt": TOKENS[: 10 + 12 * seed], "max_tokens": 60, "logprobs": 3, "seed": seed}
        # With few tokens in play, any drafter is right now and then.
        sampling = {"temperature": seed % 3 * 2, "logit_bias": dict.fromkeys("567", 30), "ignore_eos": True}
        return server.call(COMPLETIONS, body | sampling)

    with Server(program, model, "-c", 256, *flags) as server, ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(ask, range(6)))
        drafted, accepted = (
            sum(answer["timings"].get(key, 0) for answer in answers)
            for key in ("draft_n", "draft_n_accepted")
        )
        metrics = server.metrics()
        assert metrics["taruca_draft_tokens_total"] == drafted
        assert metrics["taruca_draft_tokens_accepted_total"] == accepted
    return [answer["choices"] for answer in answers], drafted, accepted


# Full pages; windows; states alone; states with full pages; latent pages; windows in a head of three blocks;
# every kind at once, with a compressed cache in the head too.
@pytest.mark.parametrize("name", ["llama", "gemma3", "mamba2", "qwen35", "deepseek-v3", "step35", "qwen4exp"])
def test_no_drafter_changes_a_token_or_a_log_probability(program, tmp_path, name):
    model = with_tokenizer(HEADS.get(name, VARIANTS[name]).write(tmp_path / "model"))
    other = with_tokenizer(VARIANTS["lfm2"].write(tmp_path / "other"))
    plain, drafted, _ = replies(program, model, "--spec", "off")
    assert drafted == 0
    assert replies(program, model)[0] == plain

    drafters = [["--spec", "ngram"], ["-md", other]] + [["--spec", "mtp"]] * (name in HEADS)
    for flags in drafters:
        choices, drafted, accepted = replies(program, model, "--draft", 3, *flags)
        assert choices == plain, flags
        assert drafted > accepted > 0, flags
    choices, drafted, accepted = replies(program, model, "--draft", 5, "-md", model)
    assert choices == plain
    assert drafted == accepted > 200


@pytest.mark.parametrize("name", HEADS)
def test_the_engine_drafts_with_the_logits_that_match_pytorch(taruca, tmp_path, name):
    """test_mtp.py holds `logits --drafts` to PyTorch."""
    model = with_tokenizer(HEADS[name].write(tmp_path / "model"))
    log = tmp_path / "drafts.jsonl"
    flags = ["--raw", "-p", "!#%$" * 7, "--temp", 0, "-n", 70, "--spec", "mtp", "--draft", 4, "-t", 1]
    taruca("run", model, *flags, "--draft-log", log)
    drafts = [json.loads(line) for line in log.read_text().splitlines()]
    text = [draft["tokens"] for draft in drafts if draft["drafted"] == 0][-1]
    tokens = ",".join(map(str, text))
    taruca(
        "logits", model, "--tokens", tokens, "--chunk", 1, "--drafts", 4, "-t", 1, "-o", tmp_path / "out.npy"
    )
    expected = np.load(tmp_path / "out.npy").reshape(len(text) - 1, 4, -1)
    assert len(drafts) > 60
    for draft in drafts:
        known = len(draft["tokens"]) - draft["drafted"]
        assert np.array_equal(np.float32(draft["logits"]), expected[known - 2, draft["drafted"]])


def test_a_trained_head_is_used_unasked_and_mostly_right(taruca):
    flags = ["run", COUNTING, "--raw", "-p", "three four", "--temp", 0, "-n", 200, "-t", 1]
    plain, drafting = taruca(*flags, "--spec", "off"), taruca(*flags, "--draft", 4)
    assert "five six seven eight" in plain.stdout
    assert drafting.stdout == plain.stdout
    assert "MTP head" in drafting.stderr and "MTP head" not in plain.stderr
    drafted, accepted = drafts_in(drafting)
    assert accepted > 0.9 * drafted > 100


def test_stop_strings_and_grammars_cut_a_draft_short(taruca):
    flags = ["run", COUNTING, "--raw", "-p", "three four", "--temp", 0, "-n", 200, "-t", 1, "--draft", 7]
    assert taruca(*flags, "--stop", "ven").stdout == " five six se\n"
    constrained = [*flags, "--regex", " five six [A-Z]{3}[a-z ]*"]
    result = taruca(*constrained)
    assert result.stdout == taruca(*constrained, "--spec", "off").stdout
    assert re.fullmatch(" five six [A-Z]{3}[a-z ]+\n", result.stdout)
    assert drafts_in(result)[1] > 0


def test_what_a_grammar_forces_is_drafted(taruca, chat_model):
    flags = ["run", chat_model, "-p", "Hi", "--temp", 0, "-t", 1, "--spec", "ngram", "--draft", 7]
    text = "Seven quiet herons wait beside the frozen mill pond until morning comes"
    result = taruca(*flags, "--regex", text)
    assert result.stdout == text + "\n"
    assert drafts_in(result)[1] >= 8


def test_a_drafter_that_is_missing_or_unfit_is_named(taruca, chat_model, tmp_path):
    model = with_tokenizer(VARIANTS["llama"].write(tmp_path / "model"))

    def error(*flags, status=1):
        return taruca("run", model, "--raw", "-p", "!", *flags, status=status).stderr

    assert "--spec mtp needs an MTP head" in error("--spec", "mtp")
    assert "the draft model has none" in error("--spec", "mtp", "-md", model)
    assert "another vocabulary" in error("-md", chat_model)
    assert "auto, off, ngram, mtp, eagle3, dflash" in error("--spec", "on", status=2)
    assert "--draft is 64" in error("--draft", 64, status=2)
    assert "-md" in error("--spec", "ngram", "-md", model, status=2)
    assert "--cache-dir" in error("--cache-disk", "1G", status=2)


def test_run_resumes_from_its_cache_folder(taruca, tmp_path):
    flags = ["run", COUNTING, "--raw", "--temp", 0, "-n", 20, "-t", 1, "--cache-dir", tmp_path / "cache"]
    prompt = ["-p", "one two three four five six seven eight nine ten eleven twelve"]
    first, second = taruca(*flags, *prompt), taruca(*flags, *prompt)
    assert "(0 reused)" in first.stderr and "62 tokens (61 reused)" in second.stderr
    assert second.stdout == first.stdout
    assert "(0 reused)" in taruca(*flags, *prompt, "--kv", "f32").stderr
