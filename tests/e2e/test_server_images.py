"""Images through the server: its APIs, its caches, and every kind of file against Pillow."""

import base64
import io
import json
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import jinja2
import numpy as np
import pytest
from image_models import GEMMA_ROWS, GEMMA_SIDE, data_url, image_part, picture, saved, write_model
from PIL import Image, ImageOps
from served_models import write_random_model
from serving import CHAT, MESSAGES, RESPONSES, Server, cached, read_events, user, wait_until
from test_server_operation import held_stream

PHOTO = saved(picture(80, 72), "JPEG")
ASK = {"type": "text", "text": "What is it?"}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {
        name: write_model(name, tmp_path_factory.mktemp(name)) for name in ("gemma3", "qwen3vl", "qwen35")
    }


@pytest.fixture(scope="module")
def gemma(program, folders):
    with Server(program, folders["gemma3"], "-c", 512) as server:
        yield server


@pytest.fixture(scope="module")
def qwen(program, folders):
    with Server(program, folders["qwen3vl"], "--image-max-tokens", 100) as server:
        yield server


def scores(server, *messages, **fields):
    """They change with any bit of any pixel."""
    return server.chat(*messages, **{"logprobs": True, "top_logprobs": 20, "max_tokens": 2} | fields)[
        "choices"
    ][0]["logprobs"]


def sight(server, data):
    return scores(server, user([image_part(data), ASK]))


def encoded(server):
    return server.metrics()["taruca_media_encoded_total"]


def as_shown(data):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    if image.mode == "I;16":  # Pillow would clip it
        image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def rotated(kind, orientation, endian=">"):
    exif = Image.Exif()
    exif.endian, exif[0x10F], exif[0x112] = endian, "A camera", orientation
    return saved(picture(120, 70), kind, exif=exif.tobytes())


def png(width, height, depth, colour, rows=b"", interlaced=0):
    """What Pillow cannot write."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)]
    chunks += [b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def interlaced_png():
    pixels = np.array(picture(37, 29))
    steps = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    rows = (b"\0" + row.tobytes() for y, x, down, across in steps for row in pixels[y::down, x::across])
    return png(37, 29, 8, 2, b"".join(rows), interlaced=1)


NOISE = np.random.RandomState(0)
STRAY = PHOTO[:-2] + bytes(20) + PHOTO[-2:]  # libjpeg warns of these bytes
FILES = {
    "jpeg": saved(picture(203, 131), "JPEG"),
    "jpeg progressive": saved(picture(61, 47), "JPEG", progressive=True, subsampling=0),
    "jpeg grey": saved(picture(130, 50, mode="L"), "JPEG"),
    "jpeg cmyk": saved(picture(130, 110, mode="CMYK"), "JPEG"),
    "jpeg with stray bytes": STRAY + b"a trailer",
    "jpeg with stray bytes and a video after it": STRAY + b"ftypmp42\xff\xd9\xff\xda\xff\xd8",
    "png grey": saved(picture(96, 40, mode="L")),
    "png one bit": saved(picture(50, 96).convert("1")),
    "png palette": saved(picture(70, 70).quantize(13)),
    "png palette with a clear colour": saved(picture(70, 70).quantize(13), transparency=3),
    "png transparent": saved(picture(96, 96, mode="RGBA")),
    "png grey transparent": saved(picture(96, 96, mode="LA")),
    "png 16 bits": png(20, 10, 16, 2, b"".join(b"\0" + NOISE.bytes(120) for _ in range(10))),
    "png 16 bits grey": png(20, 10, 16, 0, b"".join(b"\0" + NOISE.bytes(40) for _ in range(10))),
    "png interlaced": interlaced_png(),
    "png one pixel": saved(picture(1, 1)),
    "png wide": saved(picture(3001, 5)),
    "png tall": saved(picture(5, 3001)),
    "webp": saved(picture(140, 100), "WEBP"),
    "webp lossless transparent": saved(picture(99, 97, mode="RGBA"), "WEBP", lossless=True),
    **{f"jpeg turned {orientation}": rotated("JPEG", orientation) for orientation in range(1, 9)},
    "png turned": rotated("PNG", 6, "<"),
    "webp turned": rotated("WEBP", 8),
}


@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_file_gives_pillows_pixels(gemma, name):
    expected = as_shown(FILES[name]).resize((GEMMA_SIDE, GEMMA_SIDE), Image.Resampling.BILINEAR)
    assert sight(gemma, FILES[name]) == sight(gemma, saved(expected))


def test_one_level_of_one_pixel_would_show(gemma):
    image = picture(GEMMA_SIDE, GEMMA_SIDE)
    before = sight(gemma, saved(image))
    red, *others = image.getpixel((50, 50))
    image.putpixel((50, 50), (red ^ 1, *others))
    assert sight(gemma, saved(image)) != before


def test_only_gemma_trims_each_text_beside_an_image(gemma, qwen):
    def prompt(server, *texts):
        first, second, third = ({"type": "text", "text": text} for text in texts)
        return server.prompt(user([first, image_part(PHOTO), second, image_part(PHOTO), third]))

    spaced, bare = [" A b: \n", "\u3000c ", "\n\nd\n"], ["A b:", "c", "d"]
    assert prompt(gemma, *spaced) == prompt(gemma, *bare)
    assert "A b:\n\n<start_of_image><pad><end_of_image>\n\nc\n\n<start" in prompt(gemma, *spaced)
    assert all(text in prompt(qwen, *spaced) for text in spaced)


# From transformers' smart_resize, with from 64 to 100 rows of 8 by 8 pixels.
@pytest.mark.parametrize(
    ("size", "scaled"),
    [((76, 68), (80, 64)), ((500, 300), (96, 56)), ((16, 16), (64, 64)), ((84, 60), (80, 64))],
)
def test_qwen_scales_as_its_processor_does(qwen, size, scaled):
    image = picture(*size)
    assert sight(qwen, saved(image)) == sight(qwen, saved(image.resize(scaled, Image.Resampling.BICUBIC)))


def test_the_longest_shapes_fit_the_tower(qwen):
    for size in [(200, 1), (1, 200), (4000, 20), (801, 5)]:
        assert sight(qwen, saved(picture(*size)))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "is empty"),
        (b"Hello, world", "is no image"),
        (
            b"\0\0\0\x18ftypheic\0\0\0\0mif1heic",
            "HEIC or AVIF image, which Taruca cannot read; convert it with",
        ),
        (PHOTO[:60], "as a JPEG image"),
        (PHOTO[:-300], "as a JPEG image"),
        (PHOTO.replace(b"JFIF\0\1", b"JFIF\0\7")[:-300], "as a JPEG image"),  # its first warning is harmless
        (FILES["png grey"][:-300], "as a PNG image: it is cut short"),
        (FILES["webp"][:-300], "as a WebP image"),
        (saved(picture(9, 9), "WEBP", save_all=True, append_images=[picture(9, 9, 1)]), "animation"),
        (png(10_001, 10_000, 8, 2), "limit is 100 megapixels"),
        (saved(picture(402, 2)), "200 times"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_by_name(qwen, data, words):
    error = qwen.error(CHAT, {"messages": [user([ASK, image_part(data)])], "stream": True})
    assert error["message"].startswith("'messages[0].content[1]'")
    assert words in error["message"]


def test_damage_anywhere_is_an_answer_or_a_refusal(gemma):
    random, statuses = np.random.RandomState(0), set()
    for kind in ["JPEG", "PNG", "WEBP"] * 30:
        data = bytearray(rotated(kind, 6))
        for place in random.randint(random.choice([120, len(data)]), size=2):
            data[place] = random.randint(256)
        with gemma.open(CHAT, {"messages": [user([image_part(data)])], "max_tokens": 1}) as response:
            statuses.add(response.status)
    assert statuses == {200, 400}


def test_no_url_is_followed(gemma):
    before = gemma.log.count("/health")
    for url in [gemma.url + "/health", "file:picture.png"]:
        for path, body in [
            (CHAT, {"messages": [user([{"type": "image_url", "image_url": {"url": url}}])]}),
            (RESPONSES, {"input": [user([{"type": "input_image", "image_url": url}])]}),
            (MESSAGES, {"messages": [user([{"type": "image", "source": {"type": "url", "url": url}}])]}),
        ]:
            assert "fetches and stores no files" in gemma.error(path, body)["message"]
    assert gemma.log.count("/health") == before


def test_the_sdks_send_images_and_count_them(qwen):
    openai, anthropic = qwen.sdks()
    options = {"model": "any", "temperature": 0}
    chat = openai.chat.completions.create(messages=[user([image_part(PHOTO), ASK])], max_tokens=12, **options)
    text, tokens = chat.choices[0].message.content, chat.usage.prompt_tokens
    assert tokens == qwen.chat(user([ASK]))["usage"]["prompt_tokens"] + 10 * 9 + 2
    assert text != qwen.chat(user([ASK]), max_tokens=12)["choices"][0]["message"]["content"]

    items = [user([{"type": "input_image", "image_url": data_url(PHOTO)}, ASK | {"type": "input_text"}])]
    response = openai.responses.create(input=items, max_output_tokens=12, **options)
    assert (response.output_text, response.usage.input_tokens) == (text, tokens)
    assert openai.responses.input_tokens.count(model="any", input=items).input_tokens == tokens

    source = {"type": "base64", "media_type": "image/jpeg", "data": base64.encodebytes(PHOTO).decode()}
    messages = [user([{"type": "image", "source": source}, ASK])]
    with anthropic.messages.stream(
        model="any", messages=messages, max_tokens=12, extra_body={"temperature": 0}
    ) as stream:
        assert stream.get_final_text() == text
    assert anthropic.messages.count_tokens(model="any", messages=messages).input_tokens == tokens


def tool_conversations(data):
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(data).decode()}
    result = {
        "type": "tool_result",
        "tool_use_id": "1",
        "content": [ASK, {"type": "image", "source": source}],
    }
    output = [ASK | {"type": "input_text"}, {"type": "input_image", "image_url": data_url(data)}]
    return {
        CHAT: {
            "messages": [
                user("Look"),
                {"role": "assistant", "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "1", "content": [ASK, image_part(data)]},
            ]
        },
        MESSAGES: {
            "messages": [
                user("Look"),
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": "1", "name": "look", "input": {}}],
                },
                user([result]),
            ]
        },
        RESPONSES: {
            "input": [
                user("Look"),
                {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"},
                {"type": "function_call_output", "call_id": "1", "output": output},
            ]
        },
    }


def test_a_tools_result_may_hold_an_image(gemma):
    bodies, before = tool_conversations(saved(picture(30, 30, seed=5))), encoded(gemma)
    assert "it?\n\n<start_of_image><pad><end_of_image>\n\n\n</tool_response>" in gemma.prompt(
        *bodies[CHAT]["messages"]
    )
    tokens = gemma.call(CHAT, bodies[CHAT] | {"max_tokens": 1})["usage"]["prompt_tokens"]
    # The other APIs come to the same prompt, and so find it in the cache.
    assert (
        gemma.call(MESSAGES, bodies[MESSAGES] | {"max_tokens": 1})["usage"]["cache_read_input_tokens"]
        == tokens - 1
    )
    usage = gemma.call(RESPONSES, bodies[RESPONSES] | {"max_output_tokens": 1})["usage"]
    assert usage["input_tokens_details"]["cached_tokens"] == tokens - 1
    assert encoded(gemma) == before + 1
    assert "it?\n[Content of type 'image' is left out" in gemma.prompt(
        *tool_conversations(b"GIF89a")[CHAT]["messages"]
    )


def test_a_text_model_says_so(program, gemma, tmp_path):
    assert gemma.call("/props")["modalities"] == {"vision": True, "audio": False, "video": False}
    assert gemma.call("/v1/models")["data"][0]["modalities"] == {
        "vision": True,
        "audio": False,
        "video": False,
    }
    sound = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    assert "'audio' is left out" in gemma.prompt(user([sound]))
    with Server(program, write_random_model(tmp_path)) as server:
        assert server.call("/props")["modalities"] == {"vision": False, "audio": False, "video": False}
        server.chat(user([image_part(PHOTO)]))
        assert "see --mmproj" in server.log
        assert "is left out" in server.prompt(*tool_conversations(PHOTO)[CHAT]["messages"])


def test_a_message_cannot_forge_an_image(qwen):
    def tokens(text):
        return qwen.chat(user([image_part(PHOTO), {"type": "text", "text": text}]))["usage"]["prompt_tokens"]

    for forgery in ["QMedia0Q", "<|vision_start|><|image_pad|><|vision_end|>"]:
        assert tokens(forgery) == tokens("x") + len(forgery) - 1


def test_too_long_a_prompt_encodes_nothing(gemma):
    before = encoded(gemma)
    parts = [image_part(saved(picture(9, 9, seed))) for seed in range(512 // GEMMA_ROWS)]
    assert gemma.error(CHAT, {"messages": [user(parts)]})["code"] == "context_length_exceeded"
    assert encoded(gemma) == before


def test_encoding_holds_up_no_other_request_and_ends_when_its_client_leaves(program, folders):
    """The image would take many minutes."""
    with Server(program, folders["qwen35"], "--image-min-tokens", 65536, "-c", 70000) as server:
        body = json.dumps({"messages": [user([image_part(PHOTO)])]})
        with server.connect() as client:
            head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
            client.sendall((head + body).encode())
            server.wait_for_log("loading the projector")
            assert server.chat(user("Hi"), max_tokens=1)["choices"]
        server.wait_for_log(" 499 ")
        assert encoded(server) == 0


def test_a_stream_is_kept_alive_while_its_files_wait_and_are_encoded(program, folders):
    flags = ["--image-min-tokens", 65536, "-c", 70000, "--sse-ping-interval", 1, "-t", 1]
    body = {"messages": [user([image_part(PHOTO)])], "stream": True}
    with Server(program, folders["qwen35"], *flags) as server:
        with server.open(CHAT, body) as first, server.open(CHAT, body) as waiting:
            assert all(":" in read_events(response) for response in (first, waiting))
        server.wait_for_log(r"(?s) 499 .* 499 ")
        assert encoded(server) == 0


def test_an_overloaded_server_refuses_a_stream_before_it_encodes(program, folders):
    body = {"messages": [user([image_part(PHOTO)])], "stream": True}
    flags = ["--max-waiting", 2, "-c", 1024, "-t", 1]
    with Server(program, folders["qwen3vl"], *flags) as server, held_stream(server, n=128):
        wait_until(lambda: server.metrics()["llamacpp:requests_processing"] == 48)
        with held_stream(server, n=64), server.open(CHAT, body) as response:
            assert (response.status, response.getheader("Retry-After")) == (429, "1")
        assert encoded(server) == 0


def test_a_damaged_image_is_refused_before_another_is_encoded(gemma):
    parts, before = [image_part(saved(picture(9, 9, 77))), image_part(PHOTO[:-300])], encoded(gemma)
    assert "content[1]" in gemma.error(CHAT, {"messages": [user(parts)], "stream": True})["message"]
    assert encoded(gemma) == before


def test_small_files_cannot_claim_endless_rows(program, folders):
    with Server(program, folders["qwen3vl"], "--image-max-tokens", 65536) as server:
        messages = [user([image_part(png(9000, 9000, 8, 0))] * 100)]
        assert (
            "take over 4194304 tokens"
            in server.error(MESSAGES + "/count_tokens", {"messages": messages})["message"]
        )


@pytest.mark.parametrize("name", ["gemma3", "qwen3vl", "qwen35"])
def test_a_follow_up_encodes_nothing_and_no_cache_or_batch_changes_a_bit(program, folders, name):
    images = [saved(picture(90, 70, seed)) for seed in range(3)]
    firsts = [user([ASK, image_part(data)]) for data in images]
    chats = [
        [first, {"role": "assistant", "content": "A wave."}, user([image_part(images[0]), ASK])]
        for first in firsts
    ]
    with Server(program, folders[name], "--no-cache-prompt", "--media-cache", 0, "--spec", "off") as server:
        alone = [scores(server, *chat, max_tokens=6) for chat in chats]
        assert 0 < server.metrics()["taruca_media_cache_bytes"] <= 2 * 99 * 192 * 4  # only the last chat's
    assert alone[0] != alone[1]
    with Server(program, folders[name]) as server, ThreadPoolExecutor(3) as pool:
        usages = list(pool.map(lambda first: server.chat(first)["usage"], firsts))
        assert encoded(server) == 3
        assert cached(server.chat(*chats[1][:2], user("Sure?"))) >= usages[1]["prompt_tokens"] - 1
        assert list(pool.map(lambda chat: scores(server, *chat, max_tokens=6), chats)) == alone
        assert encoded(server) == 3


def test_qwens_own_template_puts_images_where_they_are(program, folders, public_data):
    path = public_data / "templates" / "Qwen3.5-4B.jinja"
    messages = [
        user([ASK, image_part(PHOTO), image_part(PHOTO), ASK]),
        {"role": "assistant", "content": "Two."},
        user([image_part(PHOTO)]),
    ]
    template = jinja2.Environment(trim_blocks=True, lstrip_blocks=True).from_string(path.read_text())
    with Server(program, folders["qwen35"], "--chat-template-file", path) as server:
        assert server.prompt(*messages) == template.render(messages=messages, add_generation_prompt=True)


def test_a_salt_parts_the_encoded_images_too(gemma):
    message = user([image_part(saved(picture(41, 43), "PNG")), ASK])
    counts = [encoded(gemma)]
    for salt in ("one", "two", "one"):
        gemma.chat(message, cache_salt=salt)
        counts.append(encoded(gemma))
    assert np.diff(counts).tolist() == [1, 1, 0]
