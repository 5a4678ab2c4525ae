"""Pictures and sounds as attachments."""

import base64
import io
import re
import struct
import subprocess
import wave

import numpy as np
import pytest
from image_models import image_part, picture, saved, write_model
from playwright.sync_api import expect
from serving import Server, cached, user
from test_video import video_part
from vision_families import FAMILIES, video_frames, write_video

from .actions import (
    act_on_conversation,
    attach,
    bitmap_file,
    button,
    chat,
    drop,
    expect_stored,
    expect_texts,
    finished,
    import_file,
    last_sent,
    pick_model,
    picture_in,
    send,
    stored,
    tone_file,
    user_file,
)


@pytest.fixture
def media_page(server, open_page):
    server.modalities = {server.models[0]: {"vision": True, "audio": True}}
    page = open_page(server.url, permissions=["clipboard-read", "clipboard-write"])
    expect(button(page, "Attach text, code, PDFs, pictures or audio")).to_be_visible()
    return page


def test_attachments_come_three_ways_and_go_as_openai_parts(media_page, server):
    page = media_page
    shot = page.screenshot(clip={"x": 0, "y": 0, "width": 60, "height": 40})
    with page.expect_file_chooser() as chooser:
        page.locator("#attach").click()
    chooser.value.set_files([user_file("<b>shot.png", "image/png", shot), bitmap_file(4096, 10)])
    expect(page.locator("#tray img")).to_have_count(2)
    drop(page, tone_file())
    page.evaluate("""async () => {
        const canvas = new OffscreenCanvas(7, 5);
        canvas.getContext("2d");
        await navigator.clipboard.write([new ClipboardItem({"image/png": await canvas.convertToBlob()})]);
    }""")
    page.keyboard.press("Control+V")
    expect(page.locator("#tray img")).to_have_count(3)
    chat(page, server, "What are these?", "Four files")

    first, second, sound, pasted, text = last_sent(server)[0]
    assert picture_in(first) == ("image/png", shot)
    for part, size in [(second, (2048, 5)), (pasted, (7, 5))]:
        kind, data = picture_in(part)
        assert (kind, data[1:4], struct.unpack_from(">II", data, 16)) == ("image/png", b"PNG", size)
    assert text == {"type": "text", "text": "What are these?"}
    assert (sound["type"], sound["input_audio"]["format"]) == ("input_audio", "wav")
    with wave.open(io.BytesIO(base64.b64decode(sound["input_audio"]["data"]))) as heard:
        assert heard.getparams()[:4] == (1, 2, 16000, 16000)
        spectrum = np.abs(np.fft.rfft(np.frombuffer(heard.readframes(16000), "<i2"))) / 8000
    assert np.allclose(spectrum[[440, 1000]], 8192, rtol=0.02)

    expect(page.locator("#tray")).to_be_hidden()
    expect(page.locator(".user audio")).to_have_js_property("duration", 1)
    button(page, "<b>shot.png").click()
    expect(page.get_by_role("dialog").get_by_role("img")).to_have_js_property("naturalWidth", 60)


def test_attachments_are_edited_saved_exported_and_deleted(media_page, server):
    page = media_page
    attach(page, bitmap_file(8, 8), tone_file())
    chat(page, server, "", "No words")
    both = last_sent(server)[0]
    assert [part["type"] for part in both] == ["image_url", "input_audio"]
    page.keyboard.press("ArrowUp")
    button(page, "Remove tone.wav").click()
    server.replies.append("Only noise")
    page.keyboard.type("And this?\n")
    expect_texts(page, "And this?", "Only noise")
    edited = [both[0], {"type": "text", "text": "And this?"}]
    assert last_sent(server) == [edited]
    expect_stored(page, "Only noise")
    assert len(stored(page, "files")) == 2

    page.reload()
    expect(page.locator(".user img")).to_have_js_property("naturalWidth", 8)
    with page.expect_download() as download:
        act_on_conversation(page, "noise.bmp", "Export")
    exported = download.value.path().read_text()
    act_on_conversation(page, "noise.bmp", "Delete")
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.locator("#welcome")).to_be_visible()
    assert stored(page, "files") == []

    for start in ["data:image/svg+xml;base64,", "data:image/png;base64,?", "elsewhere.png?"]:
        import_file(page, exported.replace("data:image/png;base64,", start))
        expect(page.locator("#notices")).to_contain_text('an attachment of message 1 of "noise.bmp"')
        button(page, "Dismiss").click()
    import_file(page, exported)
    expect_stored(page, "Only noise")
    page.reload()
    button(page, "Previous version").click()
    chat(page, server, "Again", "Yes")
    assert last_sent(server) == [both, "No words", "Again"]


def test_attachments_are_offered_as_the_model_takes_them(server, open_page):
    server.models, server.modalities = ["text", "seeing"], {"seeing": {"vision": True, "audio": False}}
    page = open_page(server.url)
    expect(page.locator("#context")).to_contain_text("8,192")
    expect(button(page, "Attach text, code or PDFs")).to_be_visible()
    drop(page, bitmap_file(8, 8))
    expect(page.locator("#notices")).to_have_text(re.compile("noise.bmp .* does not take pictures"))

    pick_model(page, "seeing")
    expect(button(page, "Attach text, code, PDFs or pictures")).to_be_visible()
    attach(page, user_file("a.png", "image/png", b"\x89PNG" + bytes(8)), bitmap_file(8, 8), tone_file())
    reasons = "a.png .* cannot read .* tone.wav .* does not take audio"
    expect(page.locator("#notices")).to_have_text(re.compile(reasons))

    # They stay with an unanswered message, and with the draft of their own conversation.
    chat(page, server, "First", (503, {"error": {"message": "Busy"}}))
    expect(page.locator("#failure")).to_contain_text("Busy")
    attach(page, bitmap_file(4, 4))
    page.keyboard.press("Control+Shift+O")
    expect(page.locator("#tray")).to_be_hidden()
    page.locator("#conversations a").click()
    expect(page.locator("#tray img")).to_have_count(1)
    chat(page, server, "Second", "Both")
    assert [part.get("text") for part in last_sent(server)[0]] == [None, None, "First\n\nSecond"]


def test_a_picture_reaches_the_real_server(program, open_page, tmp_path):
    photo = saved(picture(64, 64), "JPEG")
    with Server(program, write_model("gemma3", tmp_path), "-c", 512, "--temp", 0, "-n", 8) as server:
        page = open_page(server.url + "/")
        expect(button(page, "Attach text, code, PDFs or pictures")).to_be_visible()
        attach(page, user_file("photo.jpg", "image/jpeg", photo))
        send(page, "What is it?")
        finished(page)
        expect(page.locator(".figures")).to_contain_text("Reply")
        # Only the same pixels would be found in the prompt cache.
        reply = server.chat(user([image_part(photo), {"type": "text", "text": "What is it?"}]))
        assert cached(reply) == reply["usage"]["prompt_tokens"] - 1


def test_a_video_reaches_the_real_server(program, open_page, tmp_path):
    film = write_video(tmp_path / "a.webm", video_frames()[:3], coding=["-c:v", "libvpx"]).read_bytes()
    subprocess.run(
        ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", "sine=d=0.2", tmp_path / "b.webm"], check=True
    )
    with Server(program, FAMILIES["gemma4-small"].write(tmp_path / "model"), "--temp", 0, "-n", 4) as server:
        page = open_page(server.url + "/")
        expect(button(page, "Attach text, code, PDFs, pictures, audio or video")).to_be_visible()
        attach(page, user_file("cut.webm", "video/webm", film[:-200]))
        expect(page.locator("#notices")).to_have_text(re.compile("cut.webm cannot be attached: .* damaged"))
        attach(page, user_file("a.webm", "video/webm", film))
        send(page, "What is it?")
        finished(page)
        expect(page.locator(".user video")).to_have_js_property("videoWidth", 60)
        reply = server.chat(user([video_part(film), {"type": "text", "text": "What is it?"}]))
        assert cached(reply) == reply["usage"]["prompt_tokens"] - 1

        attach(page, user_file("b.webm", "video/webm", (tmp_path / "b.webm").read_bytes()))
        expect(page.locator("#tray audio")).to_have_count(1)
