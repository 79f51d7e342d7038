"""Photos, clips and tiny models for the tests of `brazen run`."""

import json

import numpy as np
import skimage.data
from PIL import Image


def photo(height=61, width=83):
    """Part of scikit-image's public-domain portrait, reduced."""
    step = 512 // max(height, width)
    return np.ascontiguousarray(skimage.data.astronaut()[::step, ::step][:height, :width])


def clip(length, height=40, width=62):
    """A pan, so that no two frames are alike."""
    whole = skimage.data.astronaut()
    return np.stack([whole[i % 400 :, i // 2 % 400 :][:height, :width] for i in range(length)])


def on_white(image):
    paper = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(paper, image.convert("RGBA")).convert("RGB"))


def to_light(pixels):
    """By sRGB's curve, from 0 to 1."""
    level = pixels / 255
    return np.where(level <= 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)


def from_light(light):
    level = np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(level * 255).astype(np.uint8)


def to_hdr(pixels, curve):
    """sRGB as BT.2100's signal from 0 to 1, with white at 203 cd/m2 as BT.2408 has it."""
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    nits = 203 * to_light(pixels) @ np.transpose(to_bt2020)
    if curve == "pq":
        power = (nits / 10000) ** (2610 / 16384)
        return ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    luminance = np.maximum(nits @ [0.2627, 0.6780, 0.0593], 1e-6)[..., None] / 1000
    scene = nits / 1000 * luminance ** (-0.2 / 1.2)
    high = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), high)


def write_video(path, frames, codec="libx264", rate=30, rotation=0, pixel_ratio=None):
    import av  # here, since the GPU tests use this module and need no FFmpeg

    with av.open(path, "w") as file:
        stream = file.add_stream(codec, rate=rate)
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = "bgr0" if codec == "ffv1" else "yuv420p"
        if rotation:
            stream.set_display_rotation(rotation)
        if pixel_ratio:
            stream.codec_context.sample_aspect_ratio = pixel_ratio
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        file.mux(stream.encode())
    return path


def read_video(path):
    import av

    with av.open(path) as file:
        frames = list(file.decode(video=0))
    return np.stack([f.to_ndarray(format="rgb24") for f in frames]), [f.time for f in frames]


def tensor_text(array):
    sizes, numbers = ",".join(map(str, array.shape)), ",".join(map(repr, array.ravel().tolist()))
    return f"f32[{sizes}] {{{numbers}}}"


def write_model(folder, body, recipe):
    """Graph text whose input is `x`. Gives the arguments of `brazen run` that use it."""
    (folder / "model.txt").write_text(f"brazen-graph 1\nx = input f32[1,3,?,?]\n{body}\n")
    (folder / "recipe.json").write_text(json.dumps({"input": "x"} | recipe))
    return [folder / "model.txt", "--recipe", folder / "recipe.json"]


def exactly(height, width):
    return {"resize": {"rule": "exact", "width": width, "height": height}}


def echo_model(folder, height, width):
    """Gives the pixels of a photo of this size, from 0 to 1."""
    return write_model(folder, "pixels = Identity(x)\noutput pixels", exactly(height, width))


def brightness_model(folder, height, width, gain=1.0, **result):
    """A depth model whose depth is the green channel."""
    body = f"depth = Mul(Slice(x, [1], [2], [1]), {gain})\noutput depth"
    recipe = {"result": {"kind": "depth", "output": "depth", **result}}
    return write_model(folder, body, exactly(height, width) | recipe)


def colour_model(folder):
    """A classifier of red, green and blue."""
    body = "logits = Mul(ReduceMean(x, [2,3], keepdims=0), 4.0)\noutput logits"
    recipe = {"result": {"kind": "classes", "output": "logits"}}
    return write_model(folder, body, exactly(8, 8) | recipe)


SCENE_SIZE, SCENE_FOV, SCENE_SCALE = (48, 64), 60, 2.5


def scene():
    """What MoGe-2's heads would give for a slope with a box before it and sky above.

    Also its true depth. The heads know z only up to a shift, here of 1.5.
    """
    height, width = SCENE_SIZE
    down, right = (np.mgrid[:height, :width] + 0.5 - [[[height / 2]], [[width / 2]]]) / width
    depth = 5 + right - 2 * down
    depth[24:36, 20:40] = 3
    spread, z = 2 * np.tan(np.radians(SCENE_FOV / 2)), depth - 1.5
    heads = {
        "points": np.stack([right * spread * depth / z, down * spread * depth / z, np.log(z)]),
        "normal": np.stack([right, down, -np.ones_like(down)]) * 3,
        "mask": np.where(down < -0.25, -3.0, 4.0)[None],
    }
    return {
        name: head[None].astype(np.float32) for name, head in heads.items()
    }, depth * SCENE_SCALE


def scene_model(folder):
    lines = ["zero = Mul(ReduceMean(x), 0.0)", f"scale = Add(Reshape(zero, [1]), {SCENE_SCALE})"]
    lines += [f"{name} = Add(zero, {tensor_text(head)})" for name, head in scene()[0].items()]
    lines += [f"output {name}" for name in ("points", "normal", "mask", "scale")]
    result = {"kind": "geometry", "remap": "exp", "metric_scale": "scale"}
    result |= {name: name for name in ("points", "normal", "mask")}
    return write_model(folder, "\n".join(lines), exactly(8, 8) | {"result": result})
