"""What a user does on the chat page, for its tests."""

import base64
import io
import json
import struct
import time
import wave

import numpy as np
from playwright.sync_api import expect

TIMEOUT = 120_000  # milliseconds
expect.set_options(timeout=TIMEOUT)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def finished(page):
    expect(page.locator("#send")).to_be_visible()
    return page.locator(".assistant > .markdown").last


def chat(page, server, text, reply):
    server.replies.append(reply)
    send(page, text)
    return finished(page)


def expect_texts(page, *texts):
    expect(page.locator(".bubble, .assistant > .markdown")).to_have_text(list(texts))


def last_sent(server):
    return [message["content"] for message in server.requests[-1]["messages"]]


def paste(page):
    page.locator("#prompt").fill("")
    page.keyboard.press("Control+V")
    return page.locator("#prompt").input_value()


def act_on_conversation(page, title, action):
    row = page.locator("#conversations > div", has_text=title)
    row.hover()
    button(row, action).click()


def import_file(page, contents):
    text = contents if isinstance(contents, str) else json.dumps(contents)
    file = {"name": "chats.json", "mimeType": "application/json", "buffer": text.encode()}
    page.locator("#import-file").set_input_files(file)


def saved_file(title="Saved", content="Hello", version=1, parent="", **more):
    messages = [{"id": "m", "parent": parent, "role": "user", "content": content, **more}]
    fields = {"id": title, "title": title, "updated": 1.7e12, "selected": "m", "messages": messages}
    return {"format": "taruca-conversations", "conversations": [{"version": version, **fields}]}


def stored(page, table):
    """The rows of a table of the browser's database."""
    read = """async (name) => {
        const result = (request) => new Promise((done) => request.onsuccess = () => done(request.result));
        const database = await result(indexedDB.open("taruca"));
        return await result(database.transaction(name).objectStore(name).getAll());
    }"""
    return page.evaluate(read, table)


def expect_stored(page, text):
    """Waits until the browser's database holds `text`."""
    deadline = time.monotonic() + TIMEOUT / 1000
    while text not in json.dumps(stored(page, "conversations")):
        assert time.monotonic() < deadline


def user_file(name, kind, contents):
    return {"name": name, "mimeType": kind, "buffer": contents}


def bitmap_file(width, height):
    """Of noise, in a format that servers do not read. The width is a multiple of 4."""
    pixels = np.random.default_rng(1).bytes(3 * width * height)
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + len(pixels), 54, 40, width, height, 1, 24)
    return user_file("noise.bmp", "image/bmp", header + pixels)


def tone_file():
    """A second of stereo at 44.1 kHz: 440 Hz on the left and 1,000 Hz on the right, each at half scale."""
    samples = 16384 * np.sin(2 * np.pi * np.outer(np.arange(44100) / 44100, [440, 1000]))
    with wave.open(contents := io.BytesIO(), "wb") as sound:
        sound.setparams((2, 2, 44100, 0, "NONE", ""))
        sound.writeframes(samples.astype("<i2").tobytes())
    return user_file("tone.wav", "audio/wav", contents.getvalue())


def attach(page, *files):
    page.locator("#attach-file").set_input_files(files)
    expect(page.locator("#send")).to_be_enabled()


def drop(page, file):
    script = """([name, type, data]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt())], name, {type}));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
    }"""
    page.evaluate(script, [file["name"], file["mimeType"], base64.b64encode(file["buffer"]).decode()])
    expect(page.locator("#send")).to_be_enabled()


def picture_in(part):
    """The type and the bytes."""
    assert part["type"] == "image_url"
    start, data = part["image_url"]["url"].split(";base64,")
    return start.removeprefix("data:"), base64.b64decode(data)


def pick_model(page, name):
    if not page.locator("#models").is_visible():
        page.locator("#model").click()
    page.locator("#model-list .choice", has_text=name).click()


def add_mcp_server(page, mcp, token="", note=""):
    button(page, "Tools").click()
    page.get_by_label("The server's address").fill(mcp.url)
    page.get_by_label("Its token").fill(token)
    page.keyboard.press("Enter")
    row = page.locator("#tool-servers li", has_text=mcp.url)
    expect(row.locator(".note")).to_have_text(note)
    button(page, "Close").click()
