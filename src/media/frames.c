#include "media/frames.h"

#include "base/npy.h"
#include "base/shape.h"

#include <string.h>

static void take_pixels(bz_frames *frames, const brazen_tensor *array) {
    const brazen_shape shape = array->shape;
    frames->is_video = shape.rank == 4;
    frames->pixels = array->data;
    frames->info = (bz_video_info){.width = (int)shape.dims[shape.rank - 2],
                                   .height = (int)shape.dims[shape.rank - 3],
                                   .frames_per_second = 30,
                                   .length = frames->is_video ? shape.dims[0] : 1};
}

static brazen_status open_npy(bz_frames *frames, brazen_error *err) {
    brazen_tensor array;
    BZ_TRY(bz_parse_npy(frames->file, &frames->arena, &array, err));
    const brazen_shape shape = array.shape;
    if (array.dtype != BRAZEN_U8 || shape.rank < 3 || shape.rank > 4 ||
        shape.dims[shape.rank - 1] != 3 || !bz_elements(shape))
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "it holds %s %s, but a photo is u8 HxWx3 and a clip is u8 TxHxWx3; give "
                       "a raw tensor with `inputs`",
                       brazen_dtype_name(array.dtype), bz_shape_text(shape).text);
    if (bz_elements_between(shape, shape.rank - 3, shape.rank - 1) > BZ_MAX_PHOTO_PIXELS)
        return bz_fail(err, BRAZEN_BAD_FILE, "it has too many pixels");
    take_pixels(frames, &array);
    return BRAZEN_OK;
}

brazen_status bz_open_frames(const char *path, bz_frames *out, brazen_error *err) {
    *out = (bz_frames){.path = path};
    BZ_TRY(bz_map_file(path, &out->file, err));
    if (!out->file.size) return bz_fail(err, BRAZEN_BAD_FILE, "the file is empty");
    if (bz_is_npy(out->file)) return open_npy(out, err);
    BZ_TRY(bz_load_codecs(&out->codecs, err));
    if (out->codecs->is_photo(out->file)) {
        brazen_tensor photo;
        BZ_TRY(out->codecs->decode_photo(out->file, &out->arena, &photo, err));
        take_pixels(out, &photo);
        return BRAZEN_OK;
    }
    // libvips has no BMP reader of its own, so FFmpeg reads that as a video of one frame.
    out->is_video = out->file.size < 2 || memcmp(out->file.data, "BM", 2) != 0;
    return out->codecs->open_video(path, &out->video, &out->info, err);
}

void bz_close_frames(bz_frames *frames) {
    if (frames->video) frames->codecs->close_video(frames->video);
    bz_unmap_file(&frames->file);
    bz_arena_free(&frames->arena);
    *frames = (bz_frames){0};
}

// The true length, which for a video takes a pass over the file.
static brazen_status count_frames(const bz_frames *frames, int64_t *count, brazen_error *err) {
    *count = frames->info.length;
    if (!frames->video) return BRAZEN_OK;
    bz_video *video = NULL;
    bz_video_info info;
    brazen_status status = frames->codecs->open_video(frames->path, &video, &info, err);
    if (status == BRAZEN_OK) status = frames->codecs->count_frames(video, count, err);
    frames->codecs->close_video(video);
    return status;
}

brazen_status bz_next_frame(bz_frames *frames, bool *found, brazen_error *err) {
    if (frames->video) {
        BZ_TRY(frames->codecs->next_frame(frames->video, found, &frames->seconds, err));
    } else {
        *found = frames->position < frames->info.length;
        frames->seconds = (double)frames->position / frames->info.frames_per_second;
    }
    frames->position += *found;
    return frames->position ? BRAZEN_OK : bz_fail(err, BRAZEN_BAD_FILE, "it has no frames");
}

brazen_tensor bz_new_frame(const bz_frames *frames, bz_arena *arena) {
    brazen_tensor frame = {.dtype = BRAZEN_U8,
                           .shape = BZ_SHAPE(frames->info.height, frames->info.width, 3)};
    frame.data = bz_alloc(arena, brazen_tensor_bytes(&frame), 1);
    return frame;
}

brazen_status bz_copy_frame(bz_frames *frames, const brazen_tensor *to, brazen_error *err) {
    if (frames->video) return frames->codecs->frame_pixels(frames->video, to->data, err);
    const size_t bytes = brazen_tensor_bytes(to);
    memcpy(to->data, frames->pixels + (size_t)(frames->position - 1) * bytes, bytes);
    return BRAZEN_OK;
}

brazen_status bz_read_clip(bz_frames *frames, const brazen_predictor *predictor,
                           const brazen_reporter *reporter, brazen_tensor **out,
                           brazen_error *err) {
    const int count = brazen_predictor_frame_count(predictor);
    brazen_tensor *clip = *out = BZ_NEW(&frames->arena, brazen_tensor, count);
    if (!clip) return bz_out_of_memory(err);
    int64_t length = 1;
    if (count > 1 && !frames->is_video)
        return bz_fail(err, BRAZEN_BAD_FILE, "it is a photo, but the model takes a video");
    if (count > 1) BZ_TRY(count_frames(frames, &length, err));
    for (int i = 0; i < count; i++) {
        const int64_t wanted =
            brazen_predictor_pick_frame(predictor, i, length, frames->info.frames_per_second);
        for (bool found = true; found && frames->position <= wanted;) {
            BZ_TRY(bz_next_frame(frames, &found, err));
            if (count > 1) BZ_TRY(bz_progress(reporter, "reading frames", i, count, err));
        }
        clip[i] = bz_new_frame(frames, &frames->arena);
        if (!clip[i].data) return bz_out_of_memory(err);
        BZ_TRY(bz_copy_frame(frames, &clip[i], err));
    }
    return BRAZEN_OK;
}

bool bz_has_media_extension(const char *name) {
    static const char *const known[] = {
        "jpg", "jpeg", "jpe", "jfif", "png",  "webp", "heic", "heif", "avif", "tif",  "tiff",
        "gif", "bmp",  "ppm", "pgm",  "npy",  "mp4",  "m4v",  "mov",  "mkv",  "webm", "avi",
        "mpg", "mpeg", "ts",  "mts",  "m2ts", "3gp",  "wmv",  "flv",  "ogv"};
    const char *dot = strrchr(name, '.');
    for (int i = 0; dot && i < BZ_COUNT(known); i++)
        if (strcasecmp(dot + 1, known[i]) == 0) return true;
    return false;
}
