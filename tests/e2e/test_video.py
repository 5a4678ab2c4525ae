"""What ffmpeg decodes: videos, and GIF, BMP and TIFF files."""

import base64
import json
import struct
import subprocess

import numpy as np
import pytest
from image_models import image_part, picture, saved, write_model
from PIL import Image
from serving import CHAT, Server, user
from test_server_images import as_shown, encoded, rotated, scores, sight
from vision_families import FAMILIES, video_frames, write_video


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return FAMILIES["smolvlm"].write(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def server(program, folder):
    with Server(program, folder, "-t", 1) as running:
        yield running


def video_part(data):
    return {
        "type": "video_url",
        "video_url": {"url": "data:video/mp4;base64," + base64.b64encode(data).decode()},
    }


def remux(source, target, before=(), after=()):
    subprocess.run(["ffmpeg", "-v", "error", *before, "-i", source, "-c", "copy", *after, target], check=True)
    return target.read_bytes()


STILLS = {
    "gif": saved(picture(50, 37).quantize(40), "GIF", transparency=3),
    "gif of two frames": saved(picture(31, 37), "GIF", save_all=True, append_images=[picture(31, 37, 1)]),
    "bmp": saved(picture(51, 37), "BMP"),
    "bmp palette": saved(picture(51, 37).quantize(13), "BMP"),
    "tiff lzw transparent": saved(picture(50, 37, mode="RGBA"), "TIFF", compression="tiff_lzw"),
    "tiff turned": rotated("TIFF", 6),
}


@pytest.mark.parametrize("name", STILLS)
def test_each_kind_of_still_gives_pillows_pixels(server, name):
    assert sight(server, STILLS[name]) == sight(server, saved(as_shown(STILLS[name])))


@pytest.mark.parametrize("name", ["gif", "bmp", "tiff lzw transparent"])
def test_a_still_that_is_cut_short_is_refused(server, name):
    error = server.error(CHAT, {"messages": [user([image_part(STILLS[name][:-900])])], "stream": True})
    assert "cannot be read as a" in error["message"]


def test_a_video_is_encoded_once_and_its_frames_are_timed(server, tmp_path):
    message = user(
        [video_part(write_video(tmp_path / "a.mp4", video_frames()[:46], 2, ["-c:v", "mpeg4"]).read_bytes())]
    )
    prompt, before = server.prompt(message), encoded(server)
    assert "series of twenty-three frames from a 0:00:23 [H:MM:SS] video" in prompt
    assert prompt.count("Frame from 00:") == 23
    assert scores(server, message) == scores(server, message)
    assert encoded(server) == before + 1


def test_the_server_says_that_it_takes_video(server):
    assert server.call("/props")["modalities"] == {"vision": True, "audio": False, "video": True}
    assert server.call("/v1/models")["data"][0]["modalities"]["video"]


def test_frames_that_a_cut_hides_do_not_count(server, tmp_path):
    whole = write_video(tmp_path / "a.mp4", video_frames(), 5, ["-c:v", "mpeg4", "-g", "100"])
    message = user([video_part(remux(whole, tmp_path / "b.mp4", ["-ss", "4"]))])
    assert "series of five frames from a 0:00:05" in server.prompt(message)
    assert scores(server, message)


def test_a_bad_video_is_refused_before_any_encoding(server, tmp_path):
    frames, before = np.zeros((40, 8, 8, 3), np.uint8), encoded(server)
    for data, words in [
        (saved(picture(9, 9)), "is no video"),
        (write_video(tmp_path / "a.mkv", video_frames()).read_bytes()[:-9000], "is damaged"),
        (
            write_video(tmp_path / "b.mkv", frames, "1/60").read_bytes(),
            "lasts 40.0 minutes, but the limit is 30",
        ),
    ]:
        assert (
            words in server.error(CHAT, {"messages": [user([video_part(data)])], "stream": True})["message"]
        )
    assert encoded(server) == before


def still_gif(width, height, frames):
    """Each frame draws one pixel, and lasts 20 ms."""
    frame = bytes.fromhex("21f9040002000000 2c000000000100010000 0202440100")
    return b"GIF89a" + struct.pack("<HHB", width, height, 0x80) + bytes(8) + frame * frames + b";"


def test_too_many_pixels_or_videos_are_refused(server, tmp_path):
    def error(*videos):
        return server.error(CHAT, {"messages": [user([video_part(data) for data in videos])]})["message"]

    assert "6000 by 6000 pixels, but the limit is 8K" in error(still_gif(6000, 6000, 1))
    assert "20000 frames of 7680 by 4320 pixels, but the limit" in error(still_gif(7680, 4320, 20000))
    assert "17 videos, but the limit is 16" in error(*[b"GIF8 and so never measured"] * 17)


def test_a_video_that_changes_size_keeps_its_frames(server, tmp_path):
    def joined(name, second_size):
        for half, (width, height) in enumerate([(64, 48), second_size]):
            frames = np.zeros((300, height, width, 3), np.uint8)
            frames[:] = (np.arange(300) // 20 * 8 + half * 128)[:, None, None, None]
            write_video(tmp_path / f"{name}{half}.mkv", frames, 70)
        listing = tmp_path / f"{name}.txt"
        listing.write_text(f"file {name}0.mkv\nfile {name}1.mkv\n")
        return user([video_part(remux(listing, tmp_path / f"{name}.mkv", ["-f", "concat"]))])

    assert scores(server, joined("changing", (32, 24))) == scores(server, joined("steady", (64, 48)))


def test_a_chat_keeps_all_its_files_however_small_the_cache(program, folder, tmp_path):
    video = write_video(tmp_path / "a.mkv", video_frames()[:4]).read_bytes()
    message = user([video_part(video), image_part(saved(picture(9, 9)))])
    with Server(program, folder, "-t", 1, "--media-cache", 0) as server:
        assert scores(server, message) == scores(server, message)
        assert encoded(server) == 2


def test_the_budget_has_room_for_a_videos_rows(taruca, tmp_path):
    model = write_model("qwen3vl", tmp_path)
    report = taruca("inspect", model, "--json", "-t", 1, "--media-cache", 0, "--image-max-tokens", 192).stdout
    assert json.loads(report)["placement"]["projector_bytes"] > 12_000 * 192 * 4


def test_a_family_without_video_and_a_system_without_ffmpeg_say_so(taruca, folder, tmp_path):
    def error(model, *flags, **options):
        return taruca("run", model, "-p", "Hi", *flags, status=1, **options).stderr

    video, still = write_video(tmp_path / "a.mkv", video_frames()[:2]), tmp_path / "a.bmp"
    Image.new("RGB", (9, 9)).save(still)
    assert "projector is not for video" in error(
        FAMILIES["pixtral"].write(tmp_path / "model"), "--video", video
    )
    for flags in (["--video", video], ["--image", still]):
        assert "needs ffmpeg" in error(folder, *flags, env={"PATH": str(tmp_path)})
