"""The page with `taruca serve`: picking, loading and downloading models, and a trained one."""

import json
import re
from threading import Event

import pytest
from embedding_models import ENCODERS
from mock_hub import REPOSITORY, MockHub
from playwright.sync_api import expect
from served_models import write_random_model
from serving import Server

from .actions import (
    button,
    finished,
    pick_model,
    send,
)


@pytest.fixture
def real_server(program, chat_model):
    with Server(program, chat_model, "-c", 512, "--temp", 0, "-n", 24, "--api-key", "secret") as server:
        yield server.url + "/"


def test_a_trained_model_answers_through_the_real_server(real_server, open_page):
    page = open_page(real_server)
    page.get_by_role("dialog", name="This server needs a key").get_by_label("API key").fill("secret")
    page.keyboard.press("Enter")
    expect(page.locator("#context")).to_have_text("Context: 512 tokens")
    expect(page.locator("#model-name")).to_have_text("SmolLM2-135M-Instruct")

    send(page, "What is the capital of France?")
    expect(finished(page)).to_contain_text("Paris")
    first_turn = int(re.search(r"(\d+) of", page.locator("#context").inner_text())[1])
    send(page, "And of Italy?")
    expect(finished(page)).to_contain_text("Rome")
    figures = page.locator(".figures").last.inner_text()
    cached = re.search(r"\((\d+) cached\) at [\d.,]+/s · Reply: \d+ tokens at [\d.,]+/s", figures)
    assert int(cached[1]) >= first_turn - 1, figures

    button(page, "Edit reply").last.click()
    page.get_by_label("Edited message").fill("The capital of Italy is")
    page.keyboard.press("Enter")
    button(page, "Continue").click()
    expect(finished(page)).to_contain_text("The capital of Italy is Rome")

    send(page, "word " * 600)
    expect(page.locator("#failure")).to_contain_text("maximum context length")


def test_models_are_downloaded_picked_and_unloaded(program, taruca, open_page, tmp_path):
    def states():
        return {model["id"]: model["status"]["value"] for model in server.call("/models")["data"]}

    def download(name):
        page.get_by_label("Download from").fill(name)
        page.keyboard.press("Enter")

    folder = tmp_path / "models"
    ENCODERS["bert"].write(folder / "bert")
    taruca("convert", write_random_model(tmp_path / "tiny"), tmp_path / "tiny.gguf")
    with MockHub() as hub:
        hub.files = {"tiny-Q8_0.gguf": (tmp_path / "tiny.gguf").read_bytes()}
        env = {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_ENDPOINT": hub.url}
        env |= {"HF_HUB_OFFLINE": "0", "HF_TOKEN": "", "no_proxy": "*"}
        with Server(program, "--models-dir", folder, "-c", 512, "-n", 4, env=env) as server:
            page = open_page(server.url + "/")
            button(page, "Download a model").click()
            expect(page.get_by_text("no model for chat")).to_be_visible()
            download("owner/other")
            expect(page.locator("#download .problem")).to_contain_text("cannot find owner/other")
            download(REPOSITORY)
            expect(page.locator("#download .note")).to_have_text(f"{REPOSITORY} is ready.")

            (tmp_path / "tiny.gguf").rename(folder / "local.gguf")
            (folder / "broken.gguf").write_text("no model")
            page.keyboard.press("Escape")
            page.locator("#model").click()
            expect(page.locator("#model-list strong")).to_have_text(["repo:Q8_0", "broken", "local"])
            button(page, "Load broken").click()
            expect(page.locator("#model-problem")).to_contain_text("broken")
            pick_model(page, "local")
            send(page, "Hello")
            finished(page)
            assert [name for name, state in states().items() if state == "loaded"] == ["local"]

            page.locator("#model").click()
            expect(page.locator("#model-list [aria-current] small")).to_have_text(re.compile("KiB · Loaded"))
            button(page, "Unload local").click()
            expect(button(page, "Load local")).to_be_enabled()
            assert set(states().values()) == {"unloaded"}


def test_a_download_shows_its_progress_and_stops(page, server):
    def progress(digest, completed, total):
        return json.dumps({"digest": digest, "completed": completed, "total": total}).encode() + b"\n"

    stopped, failing = Event(), Event()
    start = [progress("a", 9, 9), progress("b", 512 << 20, 2 << 30)]
    server.replies += [[*start, stopped.wait], [*start, failing.wait, b'{"error": "the disk is full"}\n']]
    page.locator("#model").click()
    page.get_by_label("Download from").fill(" owner/repo ")
    button(page, "Download").dblclick()
    expect(page.locator("#download .note")).to_have_text("File 2: 512 MiB of 2 GiB")
    expect(page.get_by_role("progressbar")).to_have_js_property("value", 0.25)
    with page.expect_event("requestfailed"):
        button(page.get_by_role("dialog"), "Stop").click()
    expect(page.locator("#download .note")).to_contain_text("Stopped")
    stopped.set()

    button(page, "Download").click()
    button(page, "Close").click()
    failing.set()
    expect(page.locator("#notices")).to_have_text("owner/repo was not downloaded: the disk is full")
    assert server.requests == [{"model": "owner/repo"}] * 2
