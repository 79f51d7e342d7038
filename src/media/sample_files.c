#include "media/sample_files.h"

#include "base/number.h"

#include <dirent.h>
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

static brazen_status read_frame(bz_sample_files *files, bz_sample_place place, bz_arena *arena,
                                brazen_sample *out, brazen_error *err) {
    bz_frames *frames = &files->frames;
    if (files->open_path != place.path || frames->position > place.frame) {
        close_file(files);
        files->open_path = place.path;
        BZ_TRY(bz_open_frames(place.path, frames, err));
    }
    for (bool found = true; found && frames->position <= place.frame;)
        BZ_TRY(bz_next_frame(frames, &found, err));
    brazen_tensor photo = bz_new_frame(frames, arena);
    photo.name = NULL;
    out->inputs = bz_copy(arena, &photo, sizeof photo);
    out->input_count = 1;
    return photo.data && out->inputs ? bz_copy_frame(frames, &photo, err) : bz_out_of_memory(err);
}

brazen_status bz_read_sample_file(bz_sample_files *files, int index, bz_arena *arena,
                                  brazen_sample *out, brazen_error *err) {
    const bz_sample_place place = files->places.items[index];
    *out = (brazen_sample){place.path, .path = names_tensors(place.path) ? place.path : NULL};
    if (out->path) return BRAZEN_OK;
    if (place.is_of_video)
        out->name = bz_format(arena, "%s[%lld]", place.path, (long long)place.frame);
    const brazen_status status = read_frame(files, place, arena, out, err);
    if (status != BRAZEN_OK || !place.is_of_video) close_file(files);
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "the sample '%s'", place.path);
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

// ---- Listing ----

// A header's length may be absent or too long.
static brazen_status count_frames(const char *path, int64_t *count, brazen_error *err) {
    bz_frames frames;
    brazen_status status = bz_open_frames(path, &frames, err);
    for (bool found = frames.is_video; found && status == BRAZEN_OK;)
        status = bz_next_frame(&frames, &found, err);
    *count = bz_max(frames.position, 1);
    bz_close_frames(&frames);
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "the sample '%s'", path);
}

static brazen_status add_file(bz_sample_files *files, const char *path, brazen_error *err) {
    if (!path) return bz_out_of_memory(err);
    int64_t length = 1;
    if (files->most_frames > 1 && !names_tensors(path)) BZ_TRY(count_frames(path, &length, err));
    const int64_t taken = bz_min(length, bz_max(files->most_frames, 1));
    for (int64_t i = 0; i < taken; i++) {
        bz_sample_place *place = BZ_PUSH(&files->arena, &files->places);
        if (!place) return bz_out_of_memory(err);
        *place = (bz_sample_place){path, i * length / taken, length > 1};
    }
    files->reader = (brazen_sample_reader){files->places.count, read_in_turn, files};
    return BRAZEN_OK;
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
