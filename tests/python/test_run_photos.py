"""Photos as people have them, and folders of them."""

import json
import os
import shlex
import struct
import subprocess
import sys

import brazen as library
import cv2
import numpy as np
import photos
import pillow_heif
import pytest
from harness import brazen
from PIL import Image, ImageCms, PngImagePlugin

pillow_heif.register_heif_opener()

SIZE = (60, 84)
PIXELS = photos.photo(*SIZE)
CLEAN = Image.fromarray(PIXELS)
DIM = (PIXELS * 0.8).astype(np.uint8)  # tone mapping leaves all but highlights as they are
ORIENTATION = 0x0112
# What a camera held each way stores.
STORED = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def saved(image, **options):
    """The twin is what PIL reads back, on white paper."""

    def write(path):
        image.save(path, **options)
        return photos.on_white(Image.open(path))

    return write


def turned(orientation, **options):
    def write(path):
        exif = Image.Exif()
        exif[ORIENTATION] = orientation
        CLEAN.transpose(STORED[orientation]).save(path, exif=exif.tobytes(), **options)
        return PIXELS

    return write


def wide(pixels):
    def write(path):
        stored = pixels[..., ::-1] if pixels.ndim == 3 else pixels
        cv2.imwrite(str(path), stored.astype(np.uint16) * 257)
        return np.asarray(Image.fromarray(pixels).convert("RGB"))

    return write


def twelve_bits(path):
    levels = np.rint(PIXELS[..., 1] * (4095 / 255)).astype(">u2")
    path.write_bytes(b"P5 %d %d 4095\n" % SIZE[::-1] + levels.tobytes())
    return PIXELS[..., [1, 1, 1]]


def with_alpha(mode):
    image = CLEAN.convert(mode)
    image.putalpha(Image.fromarray(PIXELS[::-1, :, 0]))
    return image


def swapped_profile():
    """sRGB with the red and blue primaries changed round, so that BGR pixels show as RGB."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


def linear_grey_profile():
    """An ICC header, then a white point and a curve with no points, which is a straight line."""
    white = struct.pack(">3i", 63190, 65536, 54061)
    header = struct.pack(">I4xI12s12x4s28x", 188, 2 << 24, b"mntrGRAYXYZ ", b"acsp") + white
    tags = struct.pack(">I4sII4sII", 2, b"wtpt", 156, 20, b"kTRC", 176, 12)
    return header.ljust(128, b"\0") + tags + b"XYZ \0\0\0\0" + white + b"curv" + bytes(8)


def showing(twin, image, **options):
    return lambda path: (image.save(path, **options), twin)[1]


def with_profile(image=CLEAN, **options):
    red, green, blue, *alpha = image.split()
    stored = Image.merge(image.mode, [blue, green, red, *alpha])
    return showing(photos.on_white(image), stored, icc_profile=swapped_profile(), **options)


def wide_with_alpha(path):
    image = with_alpha("RGBA")
    cv2.imwrite(str(path), np.asarray(image)[..., [2, 1, 0, 3]].astype(np.uint16) * 257)
    return photos.on_white(image)


def hdr_photo(path):
    pixels = np.rint(photos.to_hdr(DIM, "pq") * 65535).astype(np.uint16)
    colours = {"color_primaries": 9, "transfer_characteristics": 16, "matrix_coefficients": 9}
    heif = pillow_heif.from_bytes("RGB;16", SIZE[::-1], pixels.tobytes())
    heif.save(path, quality=-1, chroma=444, **colours)
    return DIM


def display_p3(path):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"cICP", bytes([12, 13, 0, 1]))
    to_p3 = [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]
    stored = photos.from_light(photos.to_light(PIXELS) @ np.transpose(to_p3))
    Image.fromarray(stored).save(path, pnginfo=chunks)
    return PIXELS


def odd_jpeg(path):
    """With padding between its tables, and the scan header that some phones write."""
    twin, data = saved(CLEAN)(path), bytearray(path.read_bytes())
    data[data.index(b"\xff\xda") + 12] = 0
    path.write_bytes(data.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1))
    return twin


def pyramid(path):
    half = CLEAN.reduce(2)
    half.encoderinfo = {"tiffinfo": {254: 1}}  # a reduced copy
    CLEAN.save(path, save_all=True, append_images=[half])
    return PIXELS


def array(pixels):
    return lambda path: (np.save(path, pixels), PIXELS)[1]


# Each has the mean difference from its twin that its codec's rounding allows, in levels of 255.
KINDS = {
    "plain.png": (saved(CLEAN), 0),
    "baseline.jpg": (saved(CLEAN), 0),
    "progressive.jpeg": (saved(CLEAN, progressive=True), 0),
    "CAPITALS.JPG": (saved(CLEAN), 0),
    "Léa's café: 100% 写真.png": (saved(CLEAN), 0),
    "misnamed.jpg": (saved(CLEAN, format="PNG"), 0),
    "grey.jpg": (saved(CLEAN.convert("L")), 0),
    "bilevel.png": (saved(CLEAN.convert("1")), 0),
    "palette.png": (saved(CLEAN.quantize(), transparency=3), 0),
    "still.gif": (saved(CLEAN.quantize()), 0),
    "alpha.png": (saved(with_alpha("RGBA")), 0),
    "grey alpha.png": (saved(with_alpha("LA")), 0),
    "alpha.webp": (saved(with_alpha("RGBA"), lossless=True), 0),
    "alpha.tif": (saved(with_alpha("RGBA")), 0),
    "alpha phone.heic": (saved(with_alpha("RGBA"), quality=-1, chroma=444), 1),
    "sticker.gif": (saved(CLEAN.quantize(8), transparency=3), 0),
    "colour key.png": (saved(CLEAN.convert("L"), transparency=0), 0),
    "wide alpha.png": (wide_with_alpha, 0),
    "infrared.tif": (showing(PIXELS, Image.merge("RGBX", with_alpha("RGBA").split())), 0),
    "profile.png": (with_profile(), 0.5),
    "profile.jpg": (with_profile(quality=100, subsampling=0), 1),
    "profile.webp": (with_profile(lossless=True), 0.5),
    "profile.tif": (with_profile(), 0.5),
    "profile and alpha.png": (with_profile(with_alpha("RGBA")), 0.5),
    "broken profile.png": (saved(CLEAN, icc_profile=b"not a profile" * 20), 0),
    "grey profile.png": (
        showing(
            photos.from_light(PIXELS[..., [1, 1, 1]] / 255),
            Image.fromarray(PIXELS[..., 1]),
            icc_profile=linear_grey_profile(),
        ),
        0.5,
    ),
    "display p3.png": (display_p3, 0.5),
    "hdr.heic": (hdr_photo, 1),
    "odd.jpg": (odd_jpeg, 0),
    "pyramid.tif": (pyramid, 0),
    "wide.png": (wide(PIXELS), 0),
    "wide grey.png": (wide(PIXELS[..., 1]), 0),
    "wide scan.tif": (wide(PIXELS), 0),
    "cmyk.jpg": (saved(CLEAN.convert("CMYK"), quality=95), 0),
    "cmyk scan.tiff": (saved(CLEAN.convert("CMYK")), 0),
    "lossless.webp": (saved(CLEAN, lossless=True), 0),
    "lossy.webp": (saved(CLEAN), 0),
    "bitmap.bmp": (saved(CLEAN), 0),
    "netpbm.ppm": (saved(CLEAN), 0),
    "twelve bits.pgm": (twelve_bits, 0.5),
    "phone.HEIC": (saved(CLEAN, quality=95), 2),
    "upright phone.heic": (turned(6, quality=-1, chroma=444), 1),
    "upright.jpg": (turned(6, quality=100, subsampling=0), 1),
    "upright web.webp": (turned(8, lossless=True), 0),
    "columns first.npy": (array(np.asfortranarray(PIXELS)), 0),
    **{f"turned {number}.png": (turned(number), 0) for number in STORED},
}


def reports(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """For each kind, the pixels that the model was given and those of the twin."""
    folder = tmp_path_factory.mktemp("kinds")
    (folder / "in").mkdir()
    twins = {name: write(folder / "in" / name) for name, (write, _) in KINDS.items()}
    done = brazen("run", *photos.echo_model(folder, *SIZE), "in", "--json", cwd=folder)
    files = {os.path.basename(r["input"]): r["files"]["pixels.npy"] for r in reports(done)}
    return {name: (np.load(folder / files[name]), twins[name]) for name in KINDS}


@pytest.mark.parametrize("name", KINDS)
def test_photo_gives_the_result_of_its_clean_twin(seen, name):
    given, twin = seen[name]
    levels = np.rint(given[0].transpose(1, 2, 0) * 255)
    assert np.abs(levels - twin).mean() <= KINDS[name][1]


# PIL does not open the first, or keep what the others say of their colours.
NOT_THROUGH_PIL = {"columns first.npy", "twelve bits.pgm", "display p3.png", "hdr.heic"}


def test_python_sees_a_path_and_its_pil_image_as_the_command_does(tmp_path):
    model, _, recipe = photos.echo_model(tmp_path, *SIZE)
    engine, recipe = library.build(model, size=SIZE[::-1], device="cpu"), recipe.read_text()
    for name, (write, allowed) in KINDS.items():
        twin = write(path := tmp_path / name)
        for photo in [path] if name in NOT_THROUGH_PIL else [path, Image.open(path)]:
            given = engine.predict(photo, recipe=json.loads(recipe))
            levels = np.rint(given[0].transpose(1, 2, 0) * 255)
            assert np.abs(levels - twin).mean() <= allowed, (name, photo)


def test_a_forked_child_reads_every_kind_that_its_parent_has(tmp_path):
    model, _, recipe = photos.echo_model(tmp_path, *SIZE)
    for name, (write, _) in KINDS.items():
        write(tmp_path / name)
    code = """if True:
        import json, os, signal, sys, brazen
        model, recipe, *paths = sys.argv[1:]
        engine = brazen.build(model, on_demand=True, device="cpu")
        read = lambda: [engine.predict(path, recipe=json.loads(recipe)).tobytes() for path in paths]
        expected = read()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(int(read() != expected))
        sys.exit(os.wait()[1] != 0)"""
    package = {"PYTHONPATH": os.path.dirname(os.path.dirname(library.__file__))}
    words = [sys.executable, "-c", code, model, recipe.read_text(), *KINDS]
    subprocess.run(words, cwd=tmp_path, env=os.environ | package, check=True)


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png", "a.tif"])
def test_every_frame_or_page_gives_a_result(name, tmp_path):
    frames = [with_alpha("RGBA").rotate(angle) for angle in (0, 90, 180)]
    options = {"append_images": frames[1:], "duration": [50, 200, 50], "lossless": True}
    frames[0].save(tmp_path / name, save_all=True, disposal=1 + (name == "a.gif"), **options)
    with Image.open(tmp_path / name) as file:
        twins = [(file.seek(index), photos.on_white(file))[1] for index in range(3)]
    brazen("run", *photos.echo_model(tmp_path, *SIZE), name, cwd=tmp_path)
    given = np.load(tmp_path / "out/a/pixels.npy")[:, 0].transpose(0, 2, 3, 1)
    np.testing.assert_array_equal(np.rint(given * 255), twins)
    done = brazen("run", *photos.colour_model(tmp_path), name, "--json", cwd=tmp_path)
    times = [report["seconds"] for report in reports(done)]
    assert times == pytest.approx([0, 1, 2] if name == "a.tif" else [0, 0.05, 0.25])


def test_pages_of_different_sizes_each_keep_their_own(tmp_path):
    pages = [CLEAN, CLEAN.transpose(Image.Transpose.TRANSPOSE)]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    model = photos.brightness_model(tmp_path, 8, 8)
    brazen("run", *model, "a.tif", "--save", "npy,picture", cwd=tmp_path)
    for index, page in enumerate(pages):
        assert np.load(tmp_path / f"out/a_depth.npy.frames/{index:06}.npy").T.shape == page.size
        assert Image.open(tmp_path / f"out/a_depth.png.frames/{index:06}.png").size == page.size


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_with_a_hole_is_refused(progressive, tmp_path):
    Image.fromarray(photos.photo(256, 256)).save(tmp_path / "a.jpg", progressive=progressive)
    data = (tmp_path / "a.jpg").read_bytes()
    (tmp_path / "a.jpg").write_bytes(data[:4096] + bytes(1024) + data[5120:])
    done = brazen("run", *photos.colour_model(tmp_path), "a.jpg", status=2, cwd=tmp_path)
    assert "damaged" in done.stderr and not done.stdout


def test_a_sound_file_of_another_format_is_not_called_damaged(tmp_path):
    names = {"a.jp2": "JPEG 2000", "a.pdf": "PDF", "a.ico": "ico", "a.qoi": "qoi", "a.tga": "kind"}
    for name in names:
        CLEAN.save(tmp_path / name)
    (tmp_path / "a.svg").write_text('<?xml version="1.0"?>\n<svg width="8" height="8"></svg>')
    (tmp_path / "a.m3u8").write_text("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.ts\n")
    names |= {"a.svg": "svg", "a.m3u8": ""}
    done = brazen("run", *photos.colour_model(tmp_path), *names, "--json", status=2, cwd=tmp_path)
    for report, word in zip(reports(done), names.values(), strict=True):
        assert word in report["error"], report
        assert "damaged" not in report["error"] and "cut short" not in report["error"], report


@pytest.mark.parametrize("name", ["cut.jpg", "cut.png", "cut.webp", "cut.heic", "cut.bmp"])
def test_a_photo_that_is_cut_short_is_refused(name, tmp_path):
    CLEAN.save(tmp_path / name)
    os.truncate(tmp_path / name, (tmp_path / name).stat().st_size * 3 // 4)
    done = brazen("run", *photos.colour_model(tmp_path), name, status=2, cwd=tmp_path)
    assert name in done.stderr and "cut short" in done.stderr
    assert not done.stdout


@pytest.mark.parametrize("name", ["cut.gif", "cut.webp", "cut.png", "cut.tif"])
def test_an_animation_that_is_cut_short_leaves_no_result(name, tmp_path):
    CLEAN.save(tmp_path / name, save_all=True, append_images=[CLEAN.rotate(90), CLEAN.rotate(180)])
    os.truncate(tmp_path / name, (tmp_path / name).stat().st_size * 3 // 4)
    done = brazen("run", *photos.brightness_model(tmp_path, 8, 8), name, status=2, cwd=tmp_path)
    assert "cut short" in done.stderr and not os.listdir(tmp_path / "out")


def test_floating_point_pixels_are_refused(tmp_path):
    Image.fromarray(PIXELS[..., 0] / np.float32(255)).save(tmp_path / "float.tif")
    done = brazen("run", *photos.echo_model(tmp_path, *SIZE), "float.tif", status=2, cwd=tmp_path)
    assert "floating-point" in done.stderr


def test_the_workspace_limits_a_plan_that_is_made_for_a_photo(tmp_path):
    text = "brazen-graph 1\nx = input f32[1,3,?,?]\ny = Softmax(Softmax(x), axis=2)\noutput y\n"
    (tmp_path / "model.txt").write_text(text)
    np.save(tmp_path / "photo.npy", PIXELS)
    done = brazen(
        "run",
        "model.txt",
        "photo.npy",
        "--recipe=imagenet",
        "--workspace=1K",
        status=2,
        cwd=tmp_path,
    )
    assert "raise --workspace" in done.stderr


def test_a_bad_file_in_a_folder_is_reported_and_the_rest_are_finished(tmp_path):
    (tmp_path / "in/trip").mkdir(parents=True)
    for name in ("a.png", "trip/z.png", ".hidden.png"):
        CLEAN.save(tmp_path / "in" / name)
    (tmp_path / "in/empty.jpg").touch()
    (tmp_path / "in/page.jpg").write_text("<html>Not found</html>")
    (tmp_path / "in/notes.txt").write_text("a note")
    (tmp_path / "in/link.png").symlink_to("nowhere")
    model = photos.brightness_model(tmp_path, *SIZE)
    done = brazen("run", *model, "in", "--save", "npy", "--json", status=2, cwd=tmp_path)
    failed = [report["input"] for report in reports(done) if "error" in report]
    assert failed == ["in/empty.jpg", "in/link.png", "in/page.jpg"]
    assert all(name in done.stderr for name in failed) and "3 of 5 files failed" in done.stderr
    written = sorted(str(p.relative_to(tmp_path)) for p in (tmp_path / "out").rglob("?*_*.*"))
    assert written == ["out/a_depth.npy", "out/trip/z_depth.npy"]


def test_inputs_with_one_stem_keep_their_own_results(tmp_path):
    names = ["one/a.png", "one/a.bmp", "two/a.png", "two/A.png", "two/a-2.png"]
    for level, name in enumerate(names):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("L", (4, 4), level).save(tmp_path / name)
    model = photos.brightness_model(tmp_path, 4, 4, gain=255.0)
    done = brazen("run", *model, *names, "--save", "npy", "--json", cwd=tmp_path)
    levels = [np.load(tmp_path / report["files"]["depth.npy"]).mean() for report in reports(done)]
    assert levels == pytest.approx(range(len(names)))


def test_a_result_never_replaces_an_input(tmp_path):
    for name in ("a.png", "a_depth.png"):
        CLEAN.save(tmp_path / name)
    before = (tmp_path / "a_depth.png").read_bytes()
    model = photos.brightness_model(tmp_path, *SIZE)
    done = brazen("run", *model, "a.png", "a_depth.png", "-o", ".", status=2, cwd=tmp_path)
    assert "would overwrite the input" in done.stderr
    assert (tmp_path / "a_depth.png").read_bytes() == before


def test_a_result_that_is_not_finite_comes_with_the_command_that_finds_the_layer(tmp_path):
    steps = ["module 'fine'", "a = Sub(x, 0.5)", "module 'culprit'", "y = Sqrt(a)", "output y"]
    text = "\n".join(["brazen-graph 1", "x = input f32[1,3,8,8]", *steps, ""]).replace("'", '"')
    (tmp_path / "my model.txt").write_text(text)
    CLEAN.save(tmp_path / "it's.png")
    np.save(tmp_path / "x.npy", np.zeros((1, 3, 8, 8), np.float32))
    for inputs in (["it's.png", "--recipe", "imagenet"], ["--input", "x.npy"]):
        notes = brazen("run", "my model.txt", *inputs, "--quiet", cwd=tmp_path).stderr
        assert "'y'" in notes and "is not finite" in notes
        _, *arguments = shlex.split(notes.partition("run: ")[2].splitlines()[0])
        assert "culprit" in brazen(*arguments, status=1, cwd=tmp_path).stdout.splitlines()[-1]
