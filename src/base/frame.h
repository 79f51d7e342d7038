// The layout of a frame's bytes.
#pragma once

#include "base/error.h"

#include <brazen/vision.h>

typedef struct {
    const uint8_t *data;
    int64_t pitch, row_bytes;
    int rows;
} bz_plane;

// The rest of these take a frame or a photo that has passed.
brazen_status bz_check_frame(const brazen_frame *frame, brazen_error *err);
brazen_status bz_check_photo(const brazen_tensor *photo, brazen_error *err); // u8 [H,W,3]

brazen_frame bz_rgb_frame(const brazen_tensor *photo);
bz_plane bz_pixel_plane(const brazen_frame *frame);  // of NV12, its luma
bz_plane bz_chroma_plane(const brazen_frame *frame); // zeroed except for NV12

// A frame on the host, with no gaps between its rows: its size, and a copy.
size_t bz_packed_bytes(const brazen_frame *frame);
brazen_frame bz_pack_frame(const brazen_frame *frame, void *to, int threads);
