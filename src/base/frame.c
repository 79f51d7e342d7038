#include "base/frame.h"

#include "base/copy.h"
#include "base/number.h"
#include "base/shape.h"

#include <string.h>

#define MAX_PIXELS ((int64_t)1 << 28)
#define MAX_PITCH ((int64_t)1 << 32)

static brazen_status refuse_size(brazen_error *err) {
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the photo has more than %d million pixels",
                   (int)(MAX_PIXELS / 1000000));
}

brazen_status bz_check_photo(const brazen_tensor *photo, brazen_error *err) {
    const brazen_shape shape = photo->shape;
    BZ_TRY(bz_check_shape(shape, err));
    if (photo->dtype != BRAZEN_U8 || shape.rank != 3 || shape.dims[2] != 3 || !bz_elements(shape) ||
        !photo->data)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "a photo is a u8 tensor HxWx3, and this is %s %s%s",
                       brazen_dtype_name(photo->dtype), bz_shape_text(shape).text,
                       photo->data ? "" : " without data");
    return bz_elements(shape) / 3 > MAX_PIXELS ? refuse_size(err) : BRAZEN_OK;
}

static brazen_status check_pitch(const char *name, int64_t pitch, int64_t row_bytes,
                                 brazen_error *err) {
    if (!pitch || (pitch >= row_bytes && pitch <= MAX_PITCH)) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the frame's %s is %lld, but a row has %lld bytes",
                   name, (long long)pitch, (long long)row_bytes);
}

brazen_status bz_check_frame(const brazen_frame *frame, brazen_error *err) {
    const char *problem = NULL;
    if (!frame->data) problem = "has no data";
    else if (frame->width < 1 || frame->height < 1) problem = "has no pixels";
    else if ((unsigned)frame->format > BRAZEN_NV12) problem = "has an unknown format";
    else if ((unsigned)frame->matrix > BRAZEN_BT2020) problem = "has an unknown matrix";
    else if ((unsigned)frame->memory > BRAZEN_CUDA) problem = "is in an unknown kind of memory";
    else if (frame->format != BRAZEN_NV12 && frame->chroma) problem = "has chroma, but is not NV12";
    if (problem) return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the frame %s", problem);
    if ((int64_t)frame->width * frame->height > MAX_PIXELS) return refuse_size(err);
    BZ_TRY(check_pitch("pitch", frame->pitch, bz_pixel_plane(frame).row_bytes, err));
    return check_pitch("chroma_pitch", frame->chroma_pitch, bz_chroma_plane(frame).row_bytes, err);
}

brazen_frame bz_rgb_frame(const brazen_tensor *photo) {
    return (brazen_frame){photo->data, (int)photo->shape.dims[1], (int)photo->shape.dims[0],
                          BRAZEN_RGB, photo->memory};
}

bz_plane bz_pixel_plane(const brazen_frame *frame) {
    static const int64_t pixel_bytes[] = {[BRAZEN_RGB] = 3,
                                          [BRAZEN_BGR] = 3,
                                          [BRAZEN_RGBA] = 4,
                                          [BRAZEN_BGRA] = 4,
                                          [BRAZEN_NV12] = 1};
    const int64_t row_bytes = frame->width * pixel_bytes[frame->format];
    return (bz_plane){frame->data, frame->pitch ? frame->pitch : row_bytes, row_bytes,
                      frame->height};
}

bz_plane bz_chroma_plane(const brazen_frame *frame) {
    if (frame->format != BRAZEN_NV12) return (bz_plane){0};
    const bz_plane luma = bz_pixel_plane(frame);
    const int64_t row_bytes = bz_round_up(frame->width, 2);
    return (bz_plane){frame->chroma ? frame->chroma : luma.data + luma.rows * luma.pitch,
                      frame->chroma_pitch ? frame->chroma_pitch : bz_max(luma.pitch, row_bytes),
                      row_bytes, (frame->height + 1) / 2};
}

size_t bz_packed_bytes(const brazen_frame *frame) {
    const bz_plane pixels = bz_pixel_plane(frame), chroma = bz_chroma_plane(frame);
    return (size_t)(pixels.rows * pixels.row_bytes + chroma.rows * chroma.row_bytes);
}

// Gives the end of the copy.
static uint8_t *pack_plane(bz_plane plane, uint8_t *to, int threads) {
    const size_t row_bytes = (size_t)plane.row_bytes;
    if (plane.pitch == plane.row_bytes) {
        bz_copy_past_caches(threads, to, plane.data, row_bytes * (size_t)plane.rows);
    } else {
        for (int64_t row = 0; row < plane.rows; row++)
            memcpy(to + row * plane.row_bytes, plane.data + row * plane.pitch, row_bytes);
    }
    return to + plane.rows * plane.row_bytes;
}

brazen_frame bz_pack_frame(const brazen_frame *frame, void *to, int threads) {
    pack_plane(bz_chroma_plane(frame), pack_plane(bz_pixel_plane(frame), to, threads), threads);
    brazen_frame packed = *frame;
    packed.data = to;
    packed.chroma = NULL;
    packed.pitch = packed.chroma_pitch = 0;
    return packed;
}
