"""Text, code and PDFs as attachments."""

import base64
import codecs

from playwright.sync_api import expect
from served_models import write_random_model
from serving import Server
from test_server_agents import pdf

from .actions import (
    act_on_conversation,
    attach,
    button,
    chat,
    expect_stored,
    finished,
    import_file,
    last_sent,
    send,
    user_file,
)

TEXT = "<b>día</b> 🦌\n\tline two\n"


def text_in(part):
    start, data = part["file"]["file_data"].split(",")
    assert (part["type"], start) == ("file", "data:text/plain;base64")
    return base64.b64decode(data).decode()


def test_a_text_is_the_same_however_it_was_saved(page, server):
    windows = TEXT.replace("\n", "\r\n")
    forms = [
        ("plain.txt", "text/plain", TEXT.encode()),
        ("code.ts", "video/mp2t", windows.encode("utf-8-sig")),
        ("Makefile", "application/octet-stream", TEXT.replace("\n", "\r").encode()),
        ("drawing.svg", "image/svg+xml", codecs.BOM_UTF16_LE + windows.encode("utf-16-le")),
        ("big-end.txt", "text/plain", codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be")),
        ("unmarked.csv", "application/vnd.ms-excel", windows.encode("utf-16-le")),
        ("unmarked.log", "text/plain", TEXT.encode("utf-16-be")),
    ]
    attach(page, *(user_file(*form) for form in forms))
    chat(page, server, "Compare", "Alike")
    *parts, _ = sent = last_sent(server)[0]
    assert [(part["file"]["filename"], text_in(part)) for part in parts] == [
        (form[0], TEXT) for form in forms
    ]
    page.get_by_role("button", name="drawing.svg").and_(page.locator(".document")).click()
    assert page.get_by_role("dialog").locator("pre").text_content() == TEXT
    page.keyboard.press("Escape")

    with page.expect_download() as download:
        act_on_conversation(page, "Compare", "Export")
    act_on_conversation(page, "Compare", "Delete")
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.locator("#welcome")).to_be_visible()
    import_file(page, download.value.path().read_text())
    expect_stored(page, "Alike")
    page.reload()
    expect(page.locator(".user .document")).to_have_count(len(forms))
    chat(page, server, "Again", "Yes")
    assert last_sent(server)[0] == sent


def test_binary_and_huge_files_are_refused_with_the_reason(page, tmp_path):
    refusals = [
        (
            "program",
            b"\x7fELF\2\1\1" + bytes(57),
            "it holds binary data, and is not a PDF, a picture or a sound",
        ),
        ("late.log", b"a" * 5000 + b"\0", "it holds binary data"),
        ("old.csv", "café;".encode("cp1252"), "it is not text in UTF-8 or UTF-16"),
        ("wide.txt", TEXT.encode("utf-32"), "it holds binary data"),
        ("empty.txt", b"", "it is empty"),
        ("long.txt", b"a" * 5000, "it is larger than 4 MiB"),
        ("long.pdf", b"%PDF-1.4", "it is larger than 32 MiB"),
    ]
    for name, contents, _ in refusals:
        with (tmp_path / name).open("wb") as file:
            file.write(contents)
            file.truncate((32 << 20) + 1 if name.startswith("long") else len(contents))
    attach(page, *(tmp_path / name for name, *_ in refusals))
    for name, _, reason in refusals:
        expect(page.locator("#notices")).to_contain_text(f"{name} cannot be attached: {reason}")
    expect(page.locator("#tray")).to_be_hidden()


def test_the_real_server_reads_them_and_the_user_hears_of_a_scan(program, open_page, tmp_path):
    with Server(program, write_random_model(tmp_path), "-c", 1024, "-n", 4) as server:
        page = open_page(server.url + "/")
        expect(page.locator("#context")).to_contain_text("1,024")
        attach(
            page,
            user_file("scan.pdf", "application/pdf", pdf("")),
            user_file("paper.pdf", "application/pdf", b"\r\n" + pdf("Ice is cold")),
            user_file("notes.txt", "text/plain", TEXT.encode("utf-16")),
        )
        expect(page.locator("#notices")).to_have_text(
            "scan.pdf cannot be attached: it holds no text, and may be a scan."
        )
        with page.expect_request("**/v1/chat/completions") as request:
            send(page, "Sum up")
        finished(page)
        prompt = server.call("/apply-template", request.value.post_data_json)["prompt"]
        assert "'paper.pdf', without its pictures:]\nIce is cold" in prompt
        assert f"'notes.txt':]\n{TEXT}" in prompt
