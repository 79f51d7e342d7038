"""PIL images, taken as their files would be."""

import io
import sys
from typing import Any

import numpy as np

from ._errors import InputError


def shown_pixels(photo: Any) -> Any:
    """A PIL image's current frame as upright 8-bit sRGB over white. Anything else is unchanged."""
    pil = sys.modules.get("PIL.Image")
    if pil is None or not isinstance(photo, pil.Image):
        return photo
    from PIL import ImageOps

    if photo.mode in ("I", "F"):
        raise InputError(f"the range of a PIL image in mode {photo.mode} is unknown; convert it")
    try:
        photo = ImageOps.exif_transpose(photo)  # a copy, and the first read of the pixels
    except OSError as error:
        raise InputError(f"the PIL image is damaged or cut short ({error})") from error
    profile = photo.info.get("icc_profile")
    if photo.mode.startswith("I;16"):
        photo = _narrow(photo)
    elif photo.mode in ("La", "RGBa"):  # premultiplied
        photo = photo.convert(photo.mode.upper())
    alpha = None
    if photo.has_transparency_data:
        photo = photo.convert("RGBA")
        alpha, photo = photo.getchannel("A"), photo.convert("RGB")
    photo = _to_srgb(photo, profile)
    if alpha is not None:
        photo = pil.composite(photo, pil.new("RGB", photo.size, "white"), alpha)
    return np.asarray(photo)


def _narrow(photo: Any) -> Any:
    """16-bit grey as 8 bits. PIL's own conversion would clip it."""
    from PIL import Image

    levels = np.asarray(photo)
    grey = Image.fromarray((levels >> 8).astype(np.uint8))
    if "transparency" in photo.info:
        grey.putalpha(Image.fromarray(levels != photo.info["transparency"]).convert("L"))
    return grey


def _to_srgb(photo: Any, profile: bytes | None) -> Any:
    if not profile:
        return photo.convert("RGB")
    from PIL import ImageCms

    if photo.mode not in ("L", "CMYK", "LAB"):
        photo = photo.convert("RGB")
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if source.profile.xcolor_space.strip() == "GRAY":  # it outlasts a conversion to RGB
            is_grey = photo.convert("L").convert(photo.mode).tobytes() == photo.tobytes()
            photo = photo.convert("L") if is_grey else photo
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.profileToProfile(photo, source, srgb, outputMode="RGB")
    except (OSError, ImageCms.PyCMSError):
        # Viewers ignore a profile that is broken, or that is for another number of channels.
        return photo.convert("RGB")
