#include "media/frames.h"

#include "base/npy.h"
#include "base/shape.h"

#include <stdlib.h>
#include <string.h>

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
    frames->is_video = shape.rank == 4;
    frames->array = array.data;
    frames->info = (bz_video_info){.width = (int)shape.dims[shape.rank - 2],
                                   .height = (int)shape.dims[shape.rank - 3],
                                   .frames_per_second = 30,
                                   .length = frames->is_video ? shape.dims[0] : 1};
    return BRAZEN_OK;
}

static brazen_status open_video(bz_frames *frames, brazen_error *err) {
    BZ_TRY(bz_load_video_codecs(&frames->video_codecs, err));
    return frames->video_codecs->open(frames->source, &frames->video, &frames->info, err);
}

static void close_file(bz_frames *frames) {
    if (!frames->heap) bz_unmap_file(&frames->file);
    free(frames->heap);
    frames->heap = NULL;
    frames->file = (bz_bytes){0};
}

static brazen_status open_file(bz_frames *frames, brazen_error *err) {
    if (strcmp(frames->source.path, "-") == 0) frames->source.path = "/dev/stdin";
    BZ_TRY(bz_read_or_map_file(frames->source.path, &frames->file, &frames->heap, err));
    if (!frames->file.size) return bz_fail(err, BRAZEN_BAD_FILE, "the file is empty");
    if (bz_is_npy(frames->file)) return open_npy(frames, err);
    bz_content content = BZ_HOLDS_OTHER;
    bz_photo_format format = BZ_JPEG;
    BZ_TRY(bz_tell_content(frames->file, &content, &format, err));
    if (content != BZ_HOLDS_PHOTO || bz_names_motion_jpeg(frames->source.path)) {
        frames->is_video = content != BZ_HOLDS_BITMAP;
        close_file(frames);
        return open_video(frames, err);
    }
    BZ_TRY(bz_load_photo_codecs(&frames->photo_codecs, err));
    BZ_TRY(frames->photo_codecs->open(frames->file, format, &frames->photo, &frames->info, err));
    frames->is_video = frames->info.length > 1;
    return BRAZEN_OK;
}

brazen_status bz_open_source(bz_source source, bz_frames *out, brazen_error *err) {
    *out = (bz_frames){source, .is_video = source.kind != BZ_FILE};
    return source.kind == BZ_FILE ? open_file(out, err) : open_video(out, err);
}

brazen_status bz_open_frames(const char *path, bz_frames *out, brazen_error *err) {
    return bz_open_source((bz_source){path, BZ_FILE}, out, err);
}

void bz_close_frames(bz_frames *frames) {
    if (frames->photo) frames->photo_codecs->close(frames->photo);
    if (frames->video) frames->video_codecs->close(frames->video);
    close_file(frames);
    bz_arena_free(&frames->arena);
    *frames = (bz_frames){0};
}

// A photo from a pipe is read as its file would be, with its orientation and its profile.
static brazen_status open_piped_photo(bz_frames *frames, bz_bytes file, brazen_error *err) {
    bz_content content = BZ_HOLDS_OTHER;
    bz_photo_format format = BZ_JPEG;
    bz_video_info info;
    double seconds = 0;
    BZ_TRY(bz_tell_content(file, &content, &format, err));
    BZ_TRY(bz_load_photo_codecs(&frames->photo_codecs, err));
    BZ_TRY(frames->photo_codecs->open(file, format, &frames->photo, &info, err));
    if (info.length > 1 || content != BZ_HOLDS_PHOTO)
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "this animation cannot be read from a pipe; name its file");
    frames->info.width = info.width;
    frames->info.height = info.height;
    return frames->photo_codecs->next_frame(frames->photo, &info, &seconds, err);
}

static brazen_status next_video_frame(bz_frames *frames, bool *found, brazen_error *err) {
    if (frames->photo) frames->photo_codecs->close(frames->photo);
    frames->photo = NULL;
    bz_video_frame frame;
    BZ_TRY(frames->video_codecs->next_frame(frames->video, &frame, err));
    *found = frame.found;
    frames->seconds = frame.seconds;
    return frame.photo.size ? open_piped_photo(frames, frame.photo, err) : BRAZEN_OK;
}

brazen_status bz_next_frame(bz_frames *frames, bool *found, brazen_error *err) {
    *found = frames->position < frames->info.length;
    if (frames->video) BZ_TRY(next_video_frame(frames, found, err));
    else if (*found && frames->photo)
        BZ_TRY(
            frames->photo_codecs->next_frame(frames->photo, &frames->info, &frames->seconds, err));
    else if (*found) frames->seconds = (double)frames->position / frames->info.frames_per_second;
    frames->position += *found;
    return frames->position ? BRAZEN_OK : bz_fail(err, BRAZEN_BAD_FILE, "it has no frames");
}

brazen_tensor bz_new_frame(const bz_frames *frames, bz_arena *arena) {
    brazen_tensor frame = {.dtype = BRAZEN_U8,
                           .shape = BZ_SHAPE(frames->info.height, frames->info.width, 3)};
    frame.data = bz_alloc(arena, brazen_tensor_bytes(&frame), 1);
    return frame;
}

static brazen_status map_colours(const brazen_tensor *wide, bz_colour_space space, uint8_t *out,
                                 brazen_error *err) {
    const bz_video_codecs *codecs = NULL;
    BZ_TRY(bz_load_video_codecs(&codecs, err));
    return codecs->map_colours(wide, space, out, err);
}

static brazen_status copy_pixels(bz_frames *frames, const brazen_tensor *to, brazen_error *err) {
    if (frames->photo)
        return frames->photo_codecs->pixels(frames->photo, map_colours, to->data, err);
    if (frames->video) return frames->video_codecs->pixels(frames->video, to->data, err);
    const size_t bytes = brazen_tensor_bytes(to);
    memcpy(to->data, frames->array + (size_t)(frames->position - 1) * bytes, bytes);
    return BRAZEN_OK;
}

brazen_status bz_decode_photo(bz_bytes file, bz_frames *frames, brazen_tensor *out,
                              brazen_error *err) {
    *frames = (bz_frames){0};
    bz_content content = BZ_HOLDS_OTHER;
    bz_photo_format format = BZ_JPEG;
    BZ_TRY(bz_tell_content(file, &content, &format, err));
    if (content != BZ_HOLDS_PHOTO)
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "it is not a JPEG, PNG, WebP, GIF, TIFF, HEIF or PNM file");
    BZ_TRY(bz_load_photo_codecs(&frames->photo_codecs, err));
    BZ_TRY(frames->photo_codecs->open(file, format, &frames->photo, &frames->info, err));
    if (frames->info.length > 1)
        return bz_fail(err, BRAZEN_BAD_FILE, "it has several frames or pages, expected one photo");
    bool found;
    BZ_TRY(bz_next_frame(frames, &found, err));
    *out = bz_new_frame(frames, &frames->arena);
    return out->data ? bz_copy_frame(frames, out, err) : bz_out_of_memory(err);
}

brazen_status bz_copy_frame(bz_frames *frames, const brazen_tensor *to, brazen_error *err) {
    return bz_unless_changed(frames->file, copy_pixels(frames, to, err), err);
}

// The true length, which for a video takes a pass over the file.
static brazen_status count_frames(const bz_frames *frames, int64_t *count, brazen_error *err) {
    *count = frames->info.length;
    if (!frames->is_video)
        return bz_fail(err, BRAZEN_BAD_FILE, "it is a photo, but the model takes a video");
    if (frames->source.kind != BZ_FILE)
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "the model picks its frames from a whole clip, so it needs a file");
    if (!frames->video) return BRAZEN_OK;
    bz_video *video = NULL;
    bz_video_info info;
    brazen_status status = frames->video_codecs->open(frames->source, &video, &info, err);
    if (status == BRAZEN_OK) status = frames->video_codecs->count_frames(video, count, err);
    frames->video_codecs->close(video);
    return status;
}

brazen_status bz_read_clip(bz_frames *frames, const brazen_predictor *predictor,
                           const brazen_reporter *reporter, brazen_tensor **out,
                           brazen_error *err) {
    const int count = brazen_predictor_frame_count(predictor);
    brazen_tensor *clip = *out = BZ_NEW(&frames->arena, brazen_tensor, count);
    if (!clip) return bz_out_of_memory(err);
    int64_t length = 1;
    if (count > 1) BZ_TRY(count_frames(frames, &length, err));
    for (int i = 0; i < count; i++) {
        const int64_t wanted =
            brazen_predictor_pick_frame(predictor, i, length, frames->info.frames_per_second);
        const int64_t position = frames->position;
        for (bool found = true; found && frames->position <= wanted;) {
            BZ_TRY(bz_next_frame(frames, &found, err));
            if (count > 1) BZ_TRY(bz_progress(reporter, "reading frames", i, count, err));
        }
        if (i && frames->position == position) {
            clip[i] = clip[i - 1];
            continue;
        }
        clip[i] = bz_new_frame(frames, &frames->arena);
        if (!clip[i].data) return bz_out_of_memory(err);
        BZ_TRY(bz_copy_frame(frames, &clip[i], err));
    }
    return BRAZEN_OK;
}
