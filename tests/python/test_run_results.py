"""The files that `brazen run` writes, read back by other programs' libraries."""

import json
import os

import av
import numpy as np
import photos
import pytest
import trimesh
from harness import brazen, error
from matplotlib import colormaps
from PIL import Image

PIXELS = photos.photo(*photos.SCENE_SIZE)


def run(folder, model, *options, **settings):
    Image.fromarray(PIXELS).save(folder / "a.png")
    return brazen("run", *model, "a.png", *options, cwd=folder, **settings)


def picture(path):
    return np.asarray(Image.open(path)).astype(int)


def exr(path):
    with av.open(path) as file:
        return next(file.decode()).to_ndarray()


@pytest.mark.parametrize(("colours", "name"), [("spectral", "Spectral_r"), ("inferno", "inferno")])
def test_depth_in_every_format(colours, name, tmp_path):
    model = photos.brightness_model(tmp_path, 20, 30, colours=colours)
    run(tmp_path, model, "--save", "all")
    depth = np.load(tmp_path / "out/a_depth.npy")
    assert depth.shape == photos.SCENE_SIZE
    np.testing.assert_array_equal(exr(tmp_path / "out/a_depth.exr"), depth)
    share = (depth - depth.min()) / (depth.max() - depth.min())
    assert np.abs(picture(tmp_path / "out/a_depth16.png") - share * 65535).max() < 0.51
    expected = colormaps[name]((share * 255).astype(np.uint8))[..., :3] * 255
    assert np.abs(picture(tmp_path / "out/a_depth.png") - expected).max() <= 1.001


def test_metric_depth_is_in_millimetres_and_what_does_not_fit_is_kept_as_exr(tmp_path):
    model = photos.brightness_model(tmp_path, *photos.SCENE_SIZE, gain=76.5, metric=True)
    notes = run(tmp_path, model).stderr
    millimetres = PIXELS[..., 1].astype(int) * 300
    too_far = millimetres > 65535
    assert too_far.any() and f"{too_far.sum()} pixels lie outside" in notes
    np.testing.assert_array_equal(picture(tmp_path / "out/a_depth16.png"), millimetres * ~too_far)
    assert error(exr(tmp_path / "out/a_depth.exr"), millimetres / 1000) < 1e-6
    near = photos.brightness_model(tmp_path, *photos.SCENE_SIZE, gain=65.0, metric=True)
    assert "exr" not in run(tmp_path, near, "-o", "near").stdout
    run(tmp_path, near)  # the earlier EXR must not outlive the levels that it went with
    assert error(exr(tmp_path / "out/a_depth.exr"), PIXELS[..., 1] / 255 * 65) < 1e-6


@pytest.fixture(scope="module")
def geometry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("geometry")
    run(folder, photos.scene_model(folder), "--save", "all")
    return folder / "out"


def test_geometry_pictures_and_camera(geometry):
    names = ("depth", "points", "normal", "mask")
    depth, points, normal, mask = (np.load(geometry / f"a_{name}.npy") for name in names)
    np.testing.assert_array_equal(picture(geometry / "a_mask.png"), mask * 255)
    np.testing.assert_array_equal(exr(geometry / "a_points.exr"), points)
    assert (
        np.abs(picture(geometry / "a_normal.png") - (normal * [1, -1, -1] + 1) * 127.5).max() <= 1
    )
    least, most = np.quantile(1 / depth, [0.001, 0.99])
    expected = colormaps["Spectral"](1 - (1 / depth - least) / (most - least))[..., :3] * 255
    assert np.abs(picture(geometry / "a_depth.png") - expected).mean() < 1
    camera = json.loads((geometry / "a_camera.json").read_text())
    assert camera["fov_x"] == photos.SCENE_FOV
    assert camera["focal_pixels"] == pytest.approx(32 / np.tan(np.radians(30)), rel=1e-3)


def pixels_of(vertices):
    """Where each vertex is seen by the scene's camera, which looks along -z with y up."""
    focal = 32 / np.tan(np.radians(photos.SCENE_FOV / 2))
    x, y, z = vertices.T
    return np.floor([24 + focal * y / z, 32 - focal * x / z]).astype(int)


def test_point_cloud_has_the_scene_s_points_and_the_photo_s_colours(geometry):
    cloud = trimesh.load(geometry / "a_points.ply")
    rows, columns = pixels_of(cloud.vertices)
    assert len(rows) > 2000
    assert error(-cloud.vertices[:, 2], photos.scene()[1][rows, columns]) < 1e-4
    np.testing.assert_array_equal(cloud.colors[:, :3], PIXELS[rows, columns])


def test_mesh_is_textured_faces_the_camera_and_does_not_bridge_edges(geometry):
    mesh = trimesh.load(geometry / "a_mesh.glb", force="mesh", process=False)
    rows, columns = pixels_of(mesh.vertices)
    colours = mesh.visual.to_color().vertex_colors[:, :3].astype(int)
    assert np.abs(colours - PIXELS[rows, columns]).mean() < 10  # a JPEG, sampled between pixels
    assert ((mesh.face_normals * mesh.triangles_center).sum(1) < 0).all()
    assert len(mesh.faces) > 3500 and np.ptp(mesh.triangles[..., 2], axis=1).max() < 0.5


LABELS = {
    "lines.txt": "rouge é\nvert\nbleu\n".encode(),
    "notepad.txt": "rouge é\r\nvert\r\nbleu".encode("utf-16"),
    "marked.txt": "rouge é\r\nvert \r\nbleu\r\n\r\n".encode("utf-8-sig"),
    "old.txt": "rouge é\nvert\nbleu\n".encode("cp1252"),
    "list.json": json.dumps(["rouge é", "vert", "bleu"]).encode(),
    "config.json": json.dumps({"id2label": {"2": "bleu", "0": "rouge é", "1": "vert"}}).encode(),
}


@pytest.mark.parametrize("name", LABELS)
def test_top_classes_take_their_labels_from_a_file(name, tmp_path):
    (tmp_path / name).write_bytes(LABELS[name])
    Image.new("RGB", (9, 9), (255, 0, 102)).save(tmp_path / "a.png")
    done = brazen(
        "run", *photos.colour_model(tmp_path), "a.png", "--labels", name, "--json", cwd=tmp_path
    )
    top, shares = json.loads(done.stdout)["top"], np.exp([4, 1.6, 0]) / np.exp([4, 1.6, 0]).sum()
    assert [(c["index"], c["label"]) for c in top] == [(0, "rouge é"), (2, "bleu"), (1, "vert")]
    assert [c["probability"] for c in top] == pytest.approx(shares, rel=1e-5)
    assert not os.path.exists(tmp_path / "out")


def test_labels_for_another_number_of_classes_are_refused(tmp_path):
    (tmp_path / "labels.txt").write_text("background\nred\ngreen\nblue\n")
    done = run(tmp_path, photos.colour_model(tmp_path), "--labels", "labels.txt", status=2)
    assert "has 3 classes, but 'labels.txt' names 4" in done.stderr


@pytest.mark.parametrize(
    ("name", "start", "cause"), [("a.txt", "```json", "fence"), ("a.json", "// names", "not JSON")]
)
def test_json_with_lines_around_it_is_not_taken_for_three_names(name, start, cause, tmp_path):
    (tmp_path / name).write_text(f'{start}\n["red", "green", "blue"]\n```\n')
    assert cause in run(tmp_path, photos.colour_model(tmp_path), "--labels", name, status=2).stderr


def test_a_format_that_the_model_lacks_is_refused(tmp_path):
    done = run(tmp_path, photos.brightness_model(tmp_path, 8, 8), "--save", "glb", status=2)
    assert "offers png16, npy, picture, exr, all" in done.stderr
