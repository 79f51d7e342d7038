"""Writing over a file loses nothing: no permissions, link or graph, and nobody else's file."""

import fcntl
import json
import os
import subprocess

import numpy as np
import photos
import pytest
from harness import brazen
from PIL import Image


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "m.txt").write_text("brazen-graph 1\nx = input f32[2,3]\ny = Relu(x)\noutput y\n")
    brazen("build", "m.txt", "--device=cpu", "-o", "store.brz", cwd=tmp_path)
    return tmp_path


def is_stripped(engine):
    return json.loads(brazen("inspect", engine, "--json").stdout)["stripped"]


@pytest.mark.parametrize("arguments", [["m.brz"], ["m.txt", "-o", "m.brz"], ["m.txt"]])
def test_an_engine_keeps_its_mode_and_its_links(arguments, folder):
    (folder / "links").mkdir()
    (folder / "links/current").symlink_to("../store.brz")
    (folder / "m.brz").symlink_to("links/current")
    (engine := folder / "store.brz").chmod(0o640)
    before = engine.read_bytes()
    brazen("build", *arguments, "--device=cpu", "--precision=bf16", cwd=folder)
    assert (folder / "m.brz").is_symlink() and (folder / "links/current").is_symlink()
    assert engine.stat().st_mode & 0o777 == 0o640 and engine.read_bytes() != before
    assert sorted(os.listdir(folder)) == ["links", "m.brz", "m.txt", "store.brz"]


def test_stripping_drops_a_graph_only_from_a_named_file(folder):
    engine = (folder / "store.brz").rename(folder / "m.brz")
    for model in ("m.brz", "m.txt"):
        done = brazen("build", model, "--strip", "--device=cpu", status=2, cwd=folder)
        assert "-o" in done.stderr and not is_stripped(engine)
    brazen("build", engine, "--strip", "-o", engine)
    assert is_stripped(engine)


def test_only_dead_writers_partial_files_are_cleared(folder):
    with subprocess.Popen("true") as dead:
        pass
    left = [folder / f"a.brz.brazen-{dead.pid}-0.part", folder / f"b.brazen-{dead.pid}-1.part"]
    left[0].touch(), left[1].mkdir(), (left[1] / "000000.png").touch()
    names = [
        f"elsewhere.brazen-{dead.pid}-2.part",
        f"new.brazen-{os.getpid()}-0.part",
        "a.1-2.part",
    ]
    kept = [folder / name for name in names]
    for path in kept:
        path.touch()
    with open(kept[0]) as in_use:  # as by a writer in another container
        fcntl.flock(in_use, fcntl.LOCK_EX)
        brazen("build", "store.brz", "--device=cpu", "-o", "other.brz", cwd=folder)
    assert not any(map(os.path.exists, left)) and all(map(os.path.exists, kept))


# ---- Results of photos and videos ----


def noise(path, *shape):
    pixels = np.random.default_rng(len(str(path))).integers(0, 256, (*shape, 8, 8, 3), np.uint8)
    path.parent.mkdir(exist_ok=True)
    np.save(path, pixels) if path.suffix == ".npy" else Image.fromarray(pixels).save(path)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def run(tmp_path):
    model = photos.brightness_model(tmp_path, 8, 8)
    return lambda *words, status=0: brazen("run", *model, *words, status=status, cwd=tmp_path)


def test_a_file_that_brazen_did_not_make_stops_the_run_before_anything_is_written(run, tmp_path):
    for name in ("in/1.png", "in/2.png", "in/3.png", "out/3_depth16.png"):
        noise(tmp_path / name)
    before = contents(tmp_path / "out")
    message = run("in", status=2).stderr
    assert "out/3_depth16.png" in message and "--overwrite" in message
    assert contents(tmp_path / "out") == before
    run("in", "--overwrite")
    assert Image.open(tmp_path / "out/3_depth16.png").mode == "I;16"


def test_a_result_is_replaced_only_from_its_own_input_and_while_it_is_unchanged(run, tmp_path):
    for name in ("one/a.png", "two/a.png"):
        noise(tmp_path / name)
    run("one")
    (tmp_path / "out").rename(tmp_path / "moved")
    run(tmp_path / "two/../one/a.png", "-o", "moved")
    before = contents(tmp_path / "moved")
    assert "another input" in run("two", "-o", "moved", status=2).stderr
    assert contents(tmp_path / "moved") == before
    noise(tmp_path / "moved/a_depth.png")
    assert "has changed" in run("one", "-o", "moved", status=2).stderr


def test_results_beside_their_photos_are_not_taken_for_photos(run, tmp_path):
    noise(tmp_path / "in/a.png")
    run("in", "-o", "in")
    before = contents(tmp_path / "in").keys()
    run("in", "-o", "in")
    assert contents(tmp_path / "in").keys() == before


def test_a_folder_of_frames_is_replaced_wholly_or_not_at_all(run, tmp_path):
    noise(tmp_path / "a.npy", 5)
    run("a.npy", "--save", "exr")
    (frames := tmp_path / "out/a_depth.exr.frames").joinpath("notes.txt").write_text("mine")
    noise(tmp_path / "a.npy", 2)
    run("a.npy", "--save", "exr")
    assert sorted(os.listdir(frames)) == ["000000.exr", "000001.exr", "notes.txt"]

    video = photos.write_video(tmp_path / "b.mkv", photos.clip(60, 64, 64), "mpeg4")
    run(video, "--save", "exr")
    before = contents(tmp_path / "out")
    os.truncate(video, video.stat().st_size // 2)
    run(video, "--save", "exr", status=2)
    assert contents(tmp_path / "out") == before
