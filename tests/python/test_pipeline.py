"""Many photos at once, and live input, through the command and `predict_many`."""

import http.server
import itertools
import json
import logging
import os
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager
from functools import partial

import brazen as library
import numpy as np
import photos
import pytest
from harness import BUILD, brazen, error
from PIL import Image

GREEN = "Slice(x, [1], [2], [1])"
DEPTH = {"input": "x", "result": {"kind": "depth", "output": "y"}}
SIZES = [(32, 48), (48, 32), (32, 48), (16, 24), (32, 48), (48, 32), (32, 48)]
PHOTOS = [photos.clip(9 * i + 1, *size)[-1] for i, size in enumerate(SIZES)]


def build(folder, body, device="cpu", batch="?"):
    text = f"brazen-graph 1\nx = input f32[{batch},3,?,?]\n{body}\noutput y\n"
    (folder / "m.txt").write_text(text)
    return library.build(folder / "m.txt", device=device, precision="fp32", on_demand=True)


@pytest.mark.parametrize("batch", [None, 3])
@pytest.mark.parametrize("declared", ["?", 1, 2])
def test_a_batch_gives_each_photo_its_own_result_in_order(batch, declared, device, tmp_path):
    engine = build(tmp_path, f"y = {GREEN}", device, declared)
    recipe = DEPTH | {"resize": {"rule": "native"}}
    Image.fromarray(PHOTOS[2]).save(tmp_path / "a.png")
    given = [*PHOTOS[:2], tmp_path / "a.png" if device == "cpu" else PHOTOS[2], *PHOTOS[3:]] * 12
    results = engine.predict_many(iter(given), recipe=recipe, batch=batch)
    for result, photo in zip(results, PHOTOS * 12, strict=True):
        assert error(result, photo[..., 1] / 255) < 1e-6


MIXERS = {
    "scaled by the largest of all": f"g = {GREEN}\ny = Div(g, ReduceMax(g))",
    "reshaped to one item": f"y = Reshape({GREEN}, [1, 1, -1, 8])",
    "with one item baked in": f"y = Reshape({GREEN}, [1, 1, 8, 8])",
}


@pytest.mark.parametrize("name", ["keeps them apart", *MIXERS])
def test_a_model_that_mixes_a_batch_runs_one_photo_at_a_time(name, device, tmp_path, caplog):
    engine = build(tmp_path, MIXERS.get(name, f"y = {GREEN}"), device)
    recipe = DEPTH | photos.exactly(8, 8)
    given = [photo // (i + 1) for i, photo in enumerate(PHOTOS)]
    with caplog.at_level(logging.WARNING, "brazen"):
        results = list(engine.predict_many(given, recipe=recipe, batch=4))
    assert ("batch" in caplog.text) == (name in MIXERS)
    for result, photo in zip(results, given, strict=True):
        assert error(result, engine.predict(photo, recipe=recipe)) < 1e-6


def test_a_bad_photo_fails_alone(tmp_path):
    engine, recipe = build(tmp_path, f"y = {GREEN}"), DEPTH | photos.exactly(8, 8)
    given = [PHOTOS[0], tmp_path / "missing.jpg", np.zeros((4, 4)), object(), PHOTOS[1]]
    results = list(engine.predict_many(given, recipe=recipe, batch=4, return_errors=True))
    assert [result.shape for result in results[::4]] == SIZES[:2]
    for result, name in zip(results[1:4], ["missing.jpg", "photo 2", "photo 3"], strict=True):
        assert isinstance(result, library.InputError) and name in str(result)

    def then_broken():
        yield from given[1::3]
        raise OSError("the camera is gone")

    results = engine.predict_many(then_broken(), recipe=recipe)
    with pytest.raises(library.InputError):
        next(results)
    assert next(results).shape == SIZES[1] and results.position == 1
    with pytest.raises(OSError):
        next(results)


def test_an_endless_iterable_that_refills_one_array_is_read_only_a_little_ahead(tmp_path):
    engine, recipe = build(tmp_path, f"y = {GREEN}"), DEPTH | photos.exactly(8, 8)
    frame, counter = np.zeros((8, 8, 3), np.uint8), itertools.count()
    camera = ((frame.fill(level % 256), frame)[1] for level in counter)
    threads = len(os.listdir("/proc/self/task"))
    results = engine.predict_many(camera, recipe=recipe, batch=4)
    levels = [round(float(depth.mean()) * 255) for depth in itertools.islice(results, 200)]
    assert levels == list(range(200)) and next(counter) < 400
    del results
    assert len(os.listdir("/proc/self/task")) <= threads


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_call_is_unaffected_by_how_the_last_one_ended_and_leaves_no_threads(device, tmp_path):
    path, _, recipe_file = photos.brightness_model(tmp_path, 8, 8)
    engine = library.build(path, device=device, precision="fp32", on_demand=True)
    recipe = json.loads(recipe_file.read_text())
    given = [np.full((9, 7, 3), level, np.uint8) for level in range(120)]

    def levels(results):
        return [round(255 * float(depth[0, 0])) for depth in results]

    def run_all():
        return levels(engine.predict_many(given, recipe=recipe)) == list(range(120))

    assert run_all()
    threads = len(os.listdir("/proc/self/task"))
    for count in 0, 1, 50:
        one, other = (engine.predict_many(given[first:], recipe=recipe) for first in (3, 7))
        assert levels(itertools.islice(one, count)) == list(range(3, 3 + count))
        assert levels([next(other)]) == [7]
        one.close()
        del other
        assert run_all()
    assert len(os.listdir("/proc/self/task")) <= threads + 2  # the last may be still ending
    if device == "cpu":
        if not (child := os.fork()):
            os._exit(not run_all())
        assert os.waitpid(child, 0)[1] == 0


def test_photos_and_videos_come_back_in_their_order(tmp_path):
    names, levels = [], iter(range(256))
    for i, length in enumerate([0, 0, 5, 0, 9, 2, 0, 0, 0, 0, 0, 3]):
        frames = [np.full((8, 8, 3), next(levels), np.uint8) for _ in range(length or 1)]
        np.save(tmp_path / f"{i}.npy", frames if length else frames[0])
        names.append(tmp_path / f"{i}.npy")
    engine, recipe = build(tmp_path, f"y = {GREEN}"), DEPTH | photos.exactly(8, 8)
    expected = pytest.approx(np.arange(next(levels)) / 255)
    assert [d.mean() for d in engine.predict_many(names, recipe=recipe, batch=4)] == expected
    (tmp_path / "recipe.json").write_text(json.dumps(recipe))
    options = ["--recipe", "recipe.json", "--batch=4", "--threads=3", "--save=npy", "--json"]
    lines = brazen("run", "m.txt", *names, *options, cwd=tmp_path).stdout.splitlines()
    arrays = [np.load(tmp_path / json.loads(line)["files"]["depth.npy"]) for line in lines]
    assert [depth.mean() for array in arrays for depth in array.reshape(-1, 8, 8)] == expected


def test_a_model_of_two_photos_takes_each_with_the_next(device, tmp_path):
    inputs = "".join(f"{name} = input f32[?,3,8,8]\n" for name in "ab")
    (tmp_path / "m.txt").write_text(f"brazen-graph 1\n{inputs}y = Sub(b, a)\noutput y\n")
    frames = photos.clip(4, 8, 8)
    steps = np.diff(frames.astype(int), axis=0).transpose(0, 3, 1, 2)[:, None]
    paths = [tmp_path / f"{i}.npy" for i in range(4)]
    for path, pixels in [*zip(paths, frames, strict=True), (tmp_path / "v.npy", frames)]:
        np.save(path, pixels)
    engine = library.build(tmp_path / "m.txt", device=device, precision="fp32", on_demand=True)
    for pair in frames[:2], paths[:2]:
        assert error(engine.predict(pair, recipe="raw"), steps[0]) < 1e-5
    for given in itertools.pairwise(frames), itertools.pairwise(paths), tmp_path / "v.npy":
        assert error(list(engine.predict_many(given, recipe="raw", batch=2)), steps) < 1e-5

    run = partial(brazen, "run", "m.txt", "--recipe=raw", "--device=cpu", cwd=tmp_path)
    run(*paths)
    assert error([np.load(tmp_path / f"out/{i}/y.npy") for i in range(3)], steps) < 1e-5
    assert "--overwrite" in run(*paths[::2], status=2).stderr
    assert "takes two" in run(paths[0], status=2).stderr


@pytest.mark.gpu
def test_frames_on_the_gpu_may_be_refilled(tmp_path):
    import torch

    engine, recipe = build(tmp_path, f"y = {GREEN}", "cuda"), DEPTH | photos.exactly(8, 8)
    frame = torch.zeros(720, 1280, 3, dtype=torch.uint8, device="cuda")
    results = engine.predict_many((frame.fill_(i) for i in range(200)), recipe=recipe)
    assert [round(float(depth.mean()) * 255) for depth in results] == list(range(200))


# ---- Live input ----

Y4M_HEADER = b"YUV4MPEG2 W16 H16 F30:1 Ip A1:1 Cmono XCOLORRANGE=FULL\n"


def y4m_frame(level):
    return b"FRAME\n" + np.linspace(level, level + 50, 256).astype(np.uint8).tobytes()


@contextmanager
def running(folder, model, *arguments):
    command = [BUILD / "brazen", "run", *model, *arguments, "--json"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, cwd=folder, bufsize=0, **pipes) as process:
        watchdog = threading.Timer(120, process.kill)  # only so that a fault does not hang
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def test_a_pipe_s_results_come_frame_by_frame_and_ctrl_c_keeps_them(tmp_path):
    model = photos.brightness_model(tmp_path, 16, 16, gain=255.0)
    with running(tmp_path, model, "-", "--save=npy,picture,exr", "--batch=4") as process:
        process.stdin.write(Y4M_HEADER + b"".join(map(y4m_frame, range(8))))  # for FFmpeg's probe
        for index in range(12):
            if index >= 8:
                process.stdin.write(y4m_frame(index))
            assert json.loads(process.stdout.readline())["frame"] == index
            assert (tmp_path / f"out/stdin_depth.exr.frames/{index:06}.exr").exists()
        process.send_signal(signal.SIGINT)
        assert json.loads(process.stdout.readline())["frames"] == 12 and process.wait() == 130
    assert np.load(tmp_path / "out/stdin_depth.npy")[:, 0, 0] == pytest.approx(range(12), abs=1e-3)
    assert len(photos.read_video(tmp_path / "out/stdin_depth.mp4")[0]) == 12

    with running(tmp_path, model, "-") as process:  # another pipe is another input
        _, message = process.communicate(Y4M_HEADER + y4m_frame(0))
    assert process.returncode == 2 and b"--overwrite" in message


@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "a.h264"])
def test_a_pipe_gives_what_its_file_does(name, tmp_path):
    source = photos.write_video(tmp_path / name, photos.clip(40))
    model = photos.brightness_model(tmp_path, 8, 8)
    brazen("run", *model, source, "--save=npy", cwd=tmp_path)
    with running(tmp_path, model, "-", "--save=npy") as process:
        process.communicate(source.read_bytes())
    piped, whole = (np.load(tmp_path / f"out/{stem}_depth.npy") for stem in ("stdin", "a"))
    assert process.returncode == 0 and len(piped) == 40 and error(piped, whole) == 0


def test_photos_from_a_pipe_are_read_as_their_files_are(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # turned by a quarter
    Image.fromarray(PHOTOS[0]).save(tmp_path / "a.jpg", exif=exif)
    model = photos.brightness_model(tmp_path, 8, 8)
    brazen("run", *model, "a.jpg", "--save=npy", cwd=tmp_path)
    with running(tmp_path, model, "-", "--save=npy") as process:
        process.communicate((tmp_path / "a.jpg").read_bytes() * 2)
    second = np.load(tmp_path / "out/stdin_depth.npy.frames/000001.npy")
    assert error(second, np.load(tmp_path / "out/a_depth.npy")) == 0


def test_a_stream_drops_late_frames_and_says_how_many(tmp_path):
    """Its reader is held up by a full pipe, which nobody empties until the stream is over."""
    model, count = photos.brightness_model(tmp_path, 16, 16), 3000
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(120)
        with running(tmp_path, model, f"tcp://127.0.0.1:{server.getsockname()[1]}") as process:
            with server.accept()[0] as camera:
                camera.sendall(Y4M_HEADER + b"".join(y4m_frame(i % 2 * 200) for i in range(count)))
                camera.shutdown(socket.SHUT_WR)
                camera.recv(1)
            lines, message = process.communicate()
    *frames, summary = map(json.loads, lines.splitlines())
    assert process.returncode == 0 and frames[-1]["frame"] == count - 1
    assert summary["frames"] == len(frames) == count - summary["dropped"] < count
    assert f"dropped {summary['dropped']} frames" in message.decode()


def test_a_file_on_a_server_drops_nothing_and_its_playlist_is_not_followed(tmp_path):
    photos.write_video(tmp_path / "a.ts", photos.clip(200))
    asked = []

    class Files(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    model = photos.brightness_model(tmp_path, 8, 8)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=tmp_path)) as s:
        threading.Thread(target=s.serve_forever, args=[0.01], daemon=True).start()
        host = f"127.0.0.1:{s.server_port}"
        lines = ["#EXTM3U", "#EXT-X-TARGETDURATION:7", "#EXTINF:7,", f"http://{host}/a.ts"]
        (tmp_path / "a.m3u8").write_text("\n".join([*lines, "#EXT-X-ENDLIST", ""]))
        direct = {"no_proxy": "127.0.0.1"}
        for playlist in ("a.m3u8", f"http://{host}/a.m3u8"):
            brazen("run", *model, playlist, status=2, cwd=tmp_path, env=direct)
        assert asked == ["/a.m3u8"]
        url = f"http://me:secret@{host}/a.ts"
        done = brazen("run", *model, url, "--json", cwd=tmp_path, env=direct)
        s.shutdown()
    summary = json.loads(done.stdout.splitlines()[-1])
    assert summary["frames"] == 200 and summary["files"] == {"depth.mp4": "out/a_depth.mp4"}
    assert "secret" not in done.stdout + done.stderr


def test_a_stream_s_colours_do_not_flicker(tmp_path):
    """Photos from a pipe are coloured as they come, as a camera's frames are."""
    frames = np.tile(np.linspace(60, 120, 32).astype(np.uint8)[:, None], (6, 32, 1, 3))
    frames[1::2, :4, :4] = 255
    with running(tmp_path, photos.brightness_model(tmp_path, 32, 32), "-") as process:
        for frame in frames:
            Image.fromarray(frame).save(tmp_path / "a.png")
            process.stdin.write((tmp_path / "a.png").read_bytes())
        process.communicate()
    files = sorted(tmp_path.glob("out/stdin_depth.png.frames/*"))
    colours = np.stack([np.asarray(Image.open(file), int)[16:] for file in files])
    assert len(files) == 6 and np.abs(np.diff(colours, axis=0)).mean((1, 2, 3)).max() < 2


def test_a_device_that_is_no_camera_is_refused(tmp_path):
    done = brazen("run", *photos.colour_model(tmp_path), "/dev/null", status=2, cwd=tmp_path)
    assert "as a camera" in done.stderr
