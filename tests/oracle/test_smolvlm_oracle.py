"""SmolVLM's trained weights on drawn pictures, against transformers' greedy text and its tower's rows.

It downloads 500 MB, and needs playwright, Chromium and the target bench_image_rows.
"""

import io
import os
import subprocess
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from make_expected_logits import TESTS
from PIL import Image, ImageDraw, ImageFont, ImageOps

# isort: split
from image_models import data_url, image_part, saved
from page.actions import attach, button, finished, send, user_file
from page.conftest import browser  # noqa: F401
from playwright.sync_api import expect
from serving import CHAT, MESSAGES, RESPONSES, Server, user

TARUCA = os.environ.get("TARUCA", TESTS.parent / "build" / "taruca")
NAME = "HuggingFaceTB/SmolVLM-256M-Instruct"
LENGTH = 24
ONE_VIEW = ["--image-max-tokens", "64"]  # a seventeenth of the work


def writing(text, size):
    image = Image.new("RGB", size, "white")
    ImageDraw.Draw(image).text((size[0] / 2, size[1] / 2), text, "black", ImageFont.load_default(100), "mm")
    return image


def shapes():
    image = Image.new("RGB", (480, 320), "white")
    ImageDraw.Draw(image).ellipse((30, 70, 210, 250), "red")
    ImageDraw.Draw(image).rectangle((270, 70, 450, 250), "blue")
    return image


def lying_jpeg():
    exif = Image.Exif()
    exif[0x112] = 6
    return saved(writing("WINTER", (500, 340)).rotate(90, expand=True), "JPEG", exif=exif.tobytes())


# A file, a question, whether it is cut into tiles, and a word of the right answer.
CASES = {
    "word": (saved(writing("HARBOUR", (800, 190))), "What word is written here?", True, "harbour"),
    "shapes": (saved(shapes()), "What shapes do you see, and what are their colours?", False, "red"),
    "turned": (lying_jpeg(), "What word is written here?", False, "winter"),
}


@pytest.fixture(scope="module")
def model():
    return transformers.AutoModelForImageTextToText.from_pretrained(NAME, dtype=torch.float32)


@pytest.fixture(scope="module")
def answers(model):
    processor, found = transformers.AutoProcessor.from_pretrained(NAME), {}
    for name, (data, question, tiled, _) in CASES.items():
        content = [{"type": "image"}, {"type": "text", "text": question}]
        text = processor.apply_chat_template([user(content)], add_generation_prompt=True)
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
        options = {} if tiled else {"size": {"longest_edge": 512}}
        inputs = processor(text=text, images=[image], return_tensors="pt", **options)
        count = inputs["input_ids"].numel()
        reply = model.generate(**inputs, max_new_tokens=LENGTH, do_sample=False)[0, count:]
        found[name] = processor.decode(reply, skip_special_tokens=True).strip(), count
    print(found)
    return found


@pytest.mark.parametrize("name", CASES)
def test_the_terminal(answers, tmp_path, name):
    data, question, tiled, word = CASES[name]
    (tmp_path / "picture").write_bytes(data)
    command = [TARUCA, "run", NAME, "--image", tmp_path / "picture", "-p", question, "--temp", "0", "-t", "1"]
    text = subprocess.check_output([*command, "-n", str(LENGTH), *([] if tiled else ONE_VIEW)], text=True)
    assert text.strip() == answers[name][0]
    assert word in text.lower()


def test_the_three_apis(answers):
    (data, question, _, _), (text, tokens) = CASES["shapes"], answers["shapes"]
    ask, url = {"type": "text", "text": question}, data_url(data)
    source = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": url.split(",")[1]},
    }
    items = [{"type": "input_image", "image_url": url}, ask | {"type": "input_text"}]
    with Server(TARUCA, NAME, *ONE_VIEW, "--temp", 0, "-n", LENGTH, "-t", 1) as server:
        chat = server.call(CHAT, {"messages": [user([image_part(data), ask])]})
        assert (chat["choices"][0]["message"]["content"].strip(), chat["usage"]["prompt_tokens"]) == (
            text,
            tokens,
        )
        reply = server.call(MESSAGES, {"messages": [user([source, ask])], "max_tokens": LENGTH})
        assert reply["content"][0]["text"].strip() == text
        assert (
            server.call(RESPONSES, {"input": [user(items)]})["output"][0]["content"][0]["text"].strip()
            == text
        )
        assert server.metrics()["taruca_media_encoded_total"] == 1


def test_the_page(answers, browser):  # noqa: F811
    data, question, _, _ = CASES["turned"]
    with Server(TARUCA, NAME, *ONE_VIEW, "--temp", 0, "-n", LENGTH, "-t", 1) as server:
        page = browser.new_page()
        page.goto(server.url)
        expect(button(page, "Attach text, code, PDFs, pictures or video")).to_be_visible()
        attach(page, user_file("photo.jpg", "image/jpeg", data))
        send(page, question)
        finished(page)
        expect(page.locator(".assistant")).to_contain_text(answers["turned"][0])


@torch.no_grad()
def test_the_rows_are_those_of_float32(model, tmp_path):
    """A tile's size, so that nothing is scaled. The folder has bf16 weights, and `convert` can round them."""
    noise = np.random.RandomState(0).randint(256, size=(64, 64, 3), dtype=np.uint8)
    images = [
        shapes().resize((512, 512)),
        writing("HARBOUR", (512, 512)),
        Image.fromarray(noise).resize((512, 512)),
    ]
    folder = Path(huggingface_hub.hf_hub_download(NAME, "config.json")).parent
    program, expected = Path(TARUCA).with_name("bench_image_rows"), []
    for index, image in enumerate(images):
        image.save(tmp_path / f"{index}.png")
        pixels = torch.tensor(np.array(image) / 127.5 - 1).float().permute(2, 0, 1)
        expected.append(
            model.model.connector(model.model.vision_model(pixels[None]).last_hidden_state)[0].numpy()
        )
    for kind, least in {"bf16": 0.999, "f16": 0.999, "q8_0": 0.995}.items():
        subprocess.run([TARUCA, "convert", folder, tmp_path / f"{kind}.gguf", "--type", kind], check=True)
        cosines = []
        for index, rows in enumerate(expected):
            files = [tmp_path / f"mmproj-{kind}.gguf", tmp_path / f"{index}.png", tmp_path / "rows"]
            subprocess.run([program, folder, *files, "64"], check=True)
            found = np.fromfile(tmp_path / "rows", np.float32).reshape(rows.shape).astype(np.float64)
            cosines += list(
                (found * rows).sum(1)
                / np.linalg.norm(found, axis=1)
                / np.linalg.norm(rows.astype(np.float64), axis=1)
            )
        print(f"{kind}: the least cosine is {min(cosines):.7f}, and the mean {np.mean(cosines):.7f}")
        assert min(cosines) > least
