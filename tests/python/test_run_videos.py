"""Videos in and out, written and read back by PyAV."""

import json
import os
import signal
import subprocess
import time
from fractions import Fraction

import av
import numpy as np
import photos
import pytest
from harness import BUILD, brazen, error
from photos import read_video
from PIL import Image
from small_models import CASES


@pytest.mark.parametrize(
    ("name", "codec", "size"),
    [("a.mp4", "libx264", (40, 62)), ("a: b.MKV", "ffv1", (41, 63)), ("a.avi", "mpeg4", (40, 62))],
)
def test_a_video_gives_a_depth_video_frame_for_frame(name, codec, size, tmp_path):
    source = photos.write_video(
        tmp_path / name, photos.clip(13, *size), codec, Fraction(24000, 1001)
    )
    model = photos.brightness_model(tmp_path, *size, gain=255.0)
    done = brazen("run", *model, name, "--save", "picture,npy,png16", "--json", cwd=tmp_path)
    report, (frames, times) = json.loads(done.stdout), read_video(source)
    files = {kind: tmp_path / path for kind, path in report["files"].items()}
    assert report["frames"] == len(os.listdir(files["depth16.png.frames"])) == 13
    assert np.abs(np.load(files["depth.npy"]) - frames[..., 1]).mean() < 1

    shown, shown_times = read_video(files["depth.mp4"])
    assert shown_times == pytest.approx(times, abs=1e-3)
    Image.fromarray(frames[7]).save(tmp_path / "still.png")
    brazen("run", *model, "still.png", cwd=tmp_path)
    still = np.asarray(Image.open(tmp_path / "out/still_depth.png")).astype(int)
    assert np.abs(shown - still).mean((1, 2, 3)).argmin() == 7


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_phone_s_video_is_turned_upright(turns, tmp_path):
    source = photos.write_video(tmp_path / "a.mov", photos.clip(3), rotation=90 * turns)
    upright = np.rot90(read_video(source)[0], turns, (1, 2))
    model = photos.brightness_model(tmp_path, *upright.shape[1:3], gain=255.0)
    brazen("run", *model, source, "--save", "npy", cwd=tmp_path)
    assert np.abs(np.load(tmp_path / "out/a_depth.npy") - upright[..., 1]).mean() < 1


def pixels_seen(folder, source, height, width):
    brazen("run", *photos.echo_model(folder, height, width), source, cwd=folder)
    return np.load(folder / "out/a/pixels.npy")[:, 0].transpose(0, 2, 3, 1) * 255


@pytest.mark.parametrize("turns", [0, 1])
def test_an_anamorphic_video_is_seen_at_its_display_shape(turns, tmp_path):
    source = photos.write_video(
        tmp_path / "a.mp4", photos.clip(2, 40, 48), rotation=90 * turns, pixel_ratio=Fraction(4, 3)
    )
    wide = [Image.fromarray(frame).resize((64, 40)) for frame in read_video(source)[0]]
    shown = np.rot90(wide, turns, (1, 2))
    model = photos.brightness_model(tmp_path, *shown.shape[1:3], gain=255.0)
    brazen("run", *model, source, "--save", "npy,picture", cwd=tmp_path)
    assert np.abs(np.load(tmp_path / "out/a_depth.npy") - shown[..., 1]).mean() < 2
    assert read_video(tmp_path / "out/a_depth.mp4")[0].shape == shown.shape


@pytest.mark.parametrize(("curve", "number"), [("pq", 16), ("hlg", 18)])
def test_hdr_video_is_tone_mapped(curve, number, tmp_path):
    """Mid-tones stay as they are, and highlights far above white stay apart."""
    pixels = photos.photo(40, 64) * 0.8
    pixels[:8] = np.repeat([255, 300, 400, 500], 16)[:, None]
    red, green, blue = photos.to_hdr(pixels, curve).transpose(2, 0, 1)
    luma = 0.2627 * red + 0.6780 * green + 0.0593 * blue
    planes = [
        64 + 876 * luma,
        512 + 896 * (blue - luma) / 1.8814,
        512 + 896 * (red - luma) / 1.4746,
    ]
    with av.open(tmp_path / "a.mkv", "w") as file:
        stream = file.add_stream("ffv1", rate=30, width=64, height=40, pix_fmt="yuv444p10le")
        frame = av.VideoFrame(64, 40, "yuv444p10le")
        for plane, levels in zip(frame.planes, planes, strict=True):
            plane.update(np.rint(levels).astype("<u2").tobytes())
        for tagged in (stream.codec_context, frame):
            tagged.color_primaries, tagged.color_trc, tagged.colorspace = 9, number, 9
        file.mux([*stream.encode(frame), *stream.encode()])
    (seen,) = pixels_seen(tmp_path, "a.mkv", 40, 64)
    assert np.abs(seen - pixels)[8:].mean() < (1 if curve == "pq" else 3)
    assert seen[4, 8, 1] > 230 and (np.diff(seen[4, 8::16, 1]) > 0).all()


@pytest.mark.parametrize(
    ("name", "codec", "layout"), [("a.mov", "qtrle", "argb"), ("a.webm", "libvpx-vp9", "yuva420p")]
)
def test_a_transparent_video_is_seen_over_white(name, codec, layout, tmp_path):
    ink = np.zeros((32, 32, 4), np.uint8)
    ink[:, 16:, 3] = 255
    with av.open(tmp_path / name, "w") as file:
        stream = file.add_stream(codec, rate=30, width=32, height=32, pix_fmt=layout)
        file.mux([*stream.encode(av.VideoFrame.from_ndarray(ink, "rgba")), *stream.encode()])
    assert np.abs(pixels_seen(tmp_path, name, 32, 32) - (255 - ink[..., 3:])).mean() < 2


def test_a_video_model_picks_its_frames_by_the_video_s_rate(tmp_path):
    model, _ = CASES["timesformer"].write(tmp_path)
    frames = photos.clip(80)
    photos.write_video(tmp_path / "slow.mkv", frames, "ffv1", rate=15)
    # 4 frames 32 apart at 30 a second span 64 of these, and 128 of an array's.
    picked = np.zeros((128, *frames.shape[1:]), np.uint8)
    picked[[0, 42, 84, 127]] = frames[[0, 21, 42, 63]]
    np.save(tmp_path / "picked.npy", picked)
    brazen("run", model, "slow.mkv", "picked.npy", "-o", "out", cwd=tmp_path)
    logits = [np.load(tmp_path / f"out/{name}_logits.npy") for name in ("slow", "picked")]
    assert error(*logits) == 0
    Image.fromarray(frames[0]).save(tmp_path / "a.png")
    assert "takes a video" in brazen("run", model, tmp_path / "a.png", status=2).stderr


def test_a_video_s_depth_has_one_scale(tmp_path):
    frames = np.tile(np.linspace(60, 120, 32).astype(np.uint8)[:, None], (4, 32, 1, 3))
    frames[2, :4, :4] = 255  # something passes close by
    np.save(tmp_path / "a.npy", frames)
    model = photos.brightness_model(tmp_path, 32, 32)
    brazen("run", *model, "a.npy", "--save", "png16,picture", cwd=tmp_path)
    files = sorted(tmp_path.glob("out/a_depth16.png.frames/*"))
    levels = np.stack([np.asarray(Image.open(file)) for file in files])
    assert np.abs(levels - (frames[..., 1] - 60) / 195 * 65535).max() < 0.51
    colours = read_video(tmp_path / "out/a_depth.mp4")[0][:, 16:].astype(int)
    assert np.abs(colours - colours[0]).mean((1, 2, 3)).max() < 1
    assert len(os.listdir(tmp_path / "out")) == 3  # with the record of results


def test_a_classifier_reports_each_frame(tmp_path):
    frames = np.eye(3, dtype=np.uint8)[[2, 0, 1], None, None] * np.full((16, 16, 1), 255, np.uint8)
    photos.write_video(tmp_path / "a.mkv", frames, "ffv1", rate=10)
    done = brazen("run", *photos.colour_model(tmp_path), tmp_path / "a.mkv", "--json")
    reports = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(r["seconds"], r["top"][0]["index"]) for r in reports] == [(0, 2), (0.1, 0), (0.2, 1)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_video_that_is_cut_short_leaves_no_result(name, tmp_path):
    source = photos.write_video(tmp_path / name, photos.clip(60, 128, 128), "mpeg4")
    os.truncate(source, source.stat().st_size * 2 // 3)
    done = brazen("run", *photos.brightness_model(tmp_path, 8, 8), name, status=2, cwd=tmp_path)
    assert "cut short" in done.stderr
    assert not os.listdir(tmp_path / "out")


def test_memory_does_not_grow_with_a_video_s_length(tmp_path):
    """The longer one's pixels and depths would be 200 MB more."""
    model, frames, peaks = photos.brightness_model(tmp_path, 8, 8), photos.clip(100, 240, 240), []
    for repeats in (1, 6):
        source = photos.write_video(tmp_path / "a.avi", [*frames] * repeats, "mpeg4")
        arguments = [BUILD / "brazen", "run", *model, source]
        # A child of this process would start out with its peak.
        timed = ["/usr/bin/time", "--format=%M", *arguments]
        done = subprocess.run(timed, cwd=tmp_path, capture_output=True, text=True, check=True)
        peaks.append(int(done.stderr.split()[-1]))
    assert peaks[1] - peaks[0] < 20_000  # kB


def test_ctrl_c_leaves_no_partial_video(tmp_path):
    source = photos.write_video(tmp_path / "a.avi", [*photos.clip(100)] * 30, "mpeg4")
    arguments = [BUILD / "brazen", "run", *photos.brightness_model(tmp_path, 512, 512), source]
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not list(tmp_path.glob("out/*")):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
    assert process.returncode != 0
    assert not os.listdir(tmp_path / "out")
