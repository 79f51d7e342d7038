#include "media/sample_files.h"

#include "base/number.h"
#include "base/shape.h"

#include <dirent.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool ends_in(const char *path, const char *suffixes) {
    const char *dot = strrchr(path, '.'), *found = dot ? strcasestr(suffixes, dot) : NULL;
    return found && found[strlen(dot)] == ' ';
}

static bool names_tensors(const char *path) {
    return ends_in(path, ".npy .npz .safetensors .pt .pth .pkl .pickle ");
}

static int is_sample(const struct dirent *entry) {
    return *entry->d_name != '.' &&
           (names_tensors(entry->d_name) || bz_has_media_extension(entry->d_name));
}

// ---- Reading ----

static void close_file(bz_sample_files *files) {
    if (files->open_path) bz_close_frames(&files->frames);
    files->open_path = NULL;
}

static brazen_status seek(bz_sample_files *files, const char *path, int64_t frame,
                          brazen_error *err) {
    bz_frames *frames = &files->frames;
    if (files->open_path != path || frames->position > frame) {
        close_file(files);
        files->open_path = path;
        BZ_TRY(bz_open_frames(path, frames, err));
    }
    for (bool found = true; found && frames->position <= frame;)
        BZ_TRY(bz_next_frame(frames, &found, err));
    return BRAZEN_OK;
}

static brazen_status read_photo(bz_sample_files *files, bz_sample_place place, bz_arena *arena,
                                brazen_tensor *out, brazen_error *err) {
    BZ_TRY(seek(files, place.file->path, place.first, err));
    *out = bz_new_frame(&files->frames, arena);
    out->name = NULL;
    return out->data ? bz_copy_frame(&files->frames, out, err) : bz_out_of_memory(err);
}

// In a video that is shorter than the clip, or that changes its size, frames are repeated.
static brazen_status read_clip(bz_sample_files *files, bz_sample_place place, bz_arena *arena,
                               brazen_tensor *out, brazen_error *err) {
    const int count = files->clip_frames;
    brazen_tensor photo;
    BZ_TRY(read_photo(files, place, arena, &photo, err));
    const size_t bytes = brazen_tensor_bytes(&photo);
    *out = (brazen_tensor){NULL, BRAZEN_U8,
                           BZ_SHAPE(count, photo.shape.dims[0], photo.shape.dims[1], 3),
                           bz_alloc(arena, (size_t)count, bytes)};
    if (!out->data) return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) {
        const int64_t frame = place.first + i * (place.last - place.first) / (count - 1);
        if (frame >= files->frames.position) {
            bz_sample_place one = {place.file, frame, frame};
            brazen_tensor next;
            BZ_TRY(read_photo(files, one, arena, &next, err));
            if (bz_same_shape(next.shape, photo.shape)) photo = next;
        }
        memcpy((char *)out->data + (size_t)i * bytes, photo.data, bytes);
    }
    return BRAZEN_OK;
}

brazen_status bz_read_sample_file(bz_sample_files *files, int index, bz_arena *arena,
                                  brazen_sample *out, brazen_error *err) {
    const bz_sample_place place = files->places.items[index];
    const char *path = place.file->path;
    *out = (brazen_sample){path, .path = names_tensors(path) ? path : NULL};
    if (out->path) return BRAZEN_OK;
    const bool is_of_video = place.file->length > 1;
    if (is_of_video) out->name = bz_format(arena, "%s[%lld]", path, (long long)place.first);
    brazen_tensor *pixels = BZ_NEW(arena, brazen_tensor, 1);
    if (!pixels) return bz_out_of_memory(err);
    out->inputs = pixels;
    out->input_count = 1;
    const brazen_status status =
        (place.last > place.first ? read_clip : read_photo)(files, place, arena, pixels, err);
    if (status != BRAZEN_OK || !is_of_video) close_file(files);
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "the sample '%s'", path);
}

static brazen_status read_in_turn(void *user, int index, brazen_sample *out, brazen_error *err) {
    bz_sample_files *files = user;
    bz_arena_free(&files->last_sample);
    return bz_read_sample_file(files, index, &files->last_sample, out, err);
}

void bz_close_sample_files(bz_sample_files *files) {
    close_file(files);
    bz_arena_free(&files->last_sample);
    bz_arena_free(&files->arena);
}

// ---- Choosing frames ----

// How many frames of the video one sample reaches over. A short one leaves room for a few clips.
static int64_t span_in(const bz_sample_files *files, const bz_sample_file *file) {
    if (!files->clip_frames) return 1;
    const double rate = file->frames_per_second > 0 ? file->frames_per_second : 30;
    const double wanted = fmax(files->clip_frames, rint(files->clip_seconds * rate) + 1);
    const int64_t most = file->length - file->length / 8;
    return (int64_t)fmin(wanted, (double)most);
}

// A video is decoded from its start for each clip that overlaps the last one, so they are listed in
// a few passes that have no overlaps.
static bool add_places(bz_sample_files *files, const bz_sample_file *file, int64_t most) {
    enum { MOST_OVERLAPS = 8 };
    const int64_t span = span_in(files, file), starts = file->length - span + 1;
    const int64_t count = bz_min(bz_min(most, starts), MOST_OVERLAPS * (file->length / span));
    const int64_t passes = bz_min(count, bz_ceil_div(span * count, starts));
    for (int64_t pass = 0; pass < passes; pass++) {
        for (int64_t i = pass; i < count; i += passes) {
            bz_sample_place *place = BZ_PUSH(&files->arena, &files->places);
            if (!place) return false;
            const int64_t first = (2 * i + 1) * starts / (2 * count);
            *place = (bz_sample_place){file, first, first + span - 1};
        }
    }
    return true;
}

static brazen_status take_clips(void *user, int frames, double seconds, brazen_error *err) {
    bz_sample_files *files = user;
    files->clip_frames = frames;
    files->clip_seconds = seconds;
    return bz_list_sample_places(files, err);
}

brazen_status bz_list_sample_places(bz_sample_files *files, brazen_error *err) {
    const bz_sample_file *end = files->all.items + files->all.count;
    int videos = 0;
    for (const bz_sample_file *file = files->all.items; file < end; file++)
        videos += file->length > 1;
    const int64_t share = bz_max(files->most_frames / bz_max(videos, 1), 1);
    files->places.items = NULL;
    files->places.count = 0;
    for (const bz_sample_file *file = files->all.items; file < end; file++)
        if (!add_places(files, file, share)) return bz_out_of_memory(err);
    files->reader = (brazen_sample_reader){files->places.count, read_in_turn, files, take_clips};
    return BRAZEN_OK;
}

// ---- Listing files ----

// A header's length may be absent or too long.
static brazen_status count_frames(bz_sample_file *file, brazen_error *err) {
    bz_frames frames;
    brazen_status status = bz_open_frames(file->path, &frames, err);
    for (bool found = frames.is_video; found && status == BRAZEN_OK;)
        status = bz_next_frame(&frames, &found, err);
    file->length = bz_max(frames.position, 1);
    file->frames_per_second = frames.info.frames_per_second;
    bz_close_frames(&frames);
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "the sample '%s'", file->path);
}

static brazen_status add_file(bz_sample_files *files, const char *path, brazen_error *err) {
    bz_sample_file *file = path ? BZ_PUSH(&files->arena, &files->all) : NULL;
    if (!file) return bz_out_of_memory(err);
    *file = (bz_sample_file){path, 1};
    return files->most_frames > 1 && !names_tensors(path) ? count_frames(file, err) : BRAZEN_OK;
}

static brazen_status add_folder(bz_sample_files *files, const char *folder, brazen_error *err) {
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, is_sample, alphasort);
    const int taken = files->most_files ? (int)bz_min(count, files->most_files) : count;
    brazen_status status = BRAZEN_OK;
    if (count <= 0)
        status = bz_fail(err, BRAZEN_BAD_FILE, "the folder '%s' has no photos or tensors", folder);
    if (taken < count)
        bz_note(files->reporter, "taking %d of the %d samples in '%s'", taken, count, folder);
    for (int i = 0; i < taken && status == BRAZEN_OK; i++) {
        const char *name = entries[(int64_t)i * count / taken]->d_name;
        status = add_file(files, bz_format(&files->arena, "%s/%s", folder, name), err);
    }
    for (int i = 0; i < count; i++) free(entries[i]);
    free(entries);
    return status;
}

brazen_status bz_add_sample_files(bz_sample_files *files, const char *path, brazen_error *err) {
    struct stat info;
    const bool is_folder = stat(path, &info) == 0 && S_ISDIR(info.st_mode);
    return (is_folder ? add_folder : add_file)(files, path, err);
}
