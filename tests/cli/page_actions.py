"""What a user does on the chat page, for its tests."""

import json
import time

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


def saved_file(title="Saved", content="Hello", version=1, parent=""):
    messages = [{"id": "m", "parent": parent, "role": "user", "content": content}]
    fields = {"id": title, "title": title, "updated": 1.7e12, "selected": "m", "messages": messages}
    return {"format": "taruca-conversations", "conversations": [{"version": version, **fields}]}


def expect_stored(page, text):
    """Waits until the browser's database holds `text`."""
    read = """async () => {
        const result = (request) => new Promise((done) => request.onsuccess = () => done(request.result));
        const database = await result(indexedDB.open("taruca"));
        const table = database.transaction("conversations").objectStore("conversations");
        return JSON.stringify(await result(table.getAll()));
    }"""
    deadline = time.monotonic() + TIMEOUT / 1000
    while text not in page.evaluate(read):
        assert time.monotonic() < deadline
