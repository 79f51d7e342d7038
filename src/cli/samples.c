// --samples: photos, videos and files of tensors, or folders of them.
#include "base/number.h"
#include "cli/describe.h"
#include "media/frames.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MOST_FROM_A_FOLDER 16
#define MOST_FROM_A_VIDEO 256

typedef BZ_LIST(brazen_sample) sample_list;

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

static brazen_status copy_photo(bz_frames *frames, bz_arena *arena, brazen_sample *sample,
                                brazen_error *err) {
    brazen_tensor photo = bz_new_frame(frames, arena);
    photo.name = NULL;
    sample->inputs = bz_copy(arena, &photo, sizeof photo);
    sample->input_count = 1;
    return photo.data && sample->inputs ? bz_copy_frame(frames, &photo, err)
                                        : bz_out_of_memory(err);
}

// ---- For checks and comparisons: a few, in memory ----

// A video gives its first frame.
static brazen_status read_photo(bz_cli *cli, bz_frames *frames, brazen_sample *sample,
                                brazen_error *err) {
    bool found;
    BZ_TRY(bz_open_frames(sample->name, frames, err));
    BZ_TRY(bz_next_frame(frames, &found, err));
    return copy_photo(frames, &cli->arena, sample, err);
}

static brazen_status add_file(bz_cli *cli, const char *path, sample_list *list, brazen_error *err) {
    brazen_sample *sample = BZ_PUSH(&cli->arena, list);
    if (!sample) return bz_out_of_memory(err);
    sample->name = path;
    if (names_tensors(path)) {
        sample->path = path;
        return BRAZEN_OK;
    }
    bz_frames frames;
    const brazen_status status = read_photo(cli, &frames, sample, err);
    bz_close_frames(&frames);
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "the sample '%s'", path);
}

// ---- For calibration: all of them, read one at a time ----

typedef struct {
    const char *path;
    int64_t frame;
    bool is_of_video;
} sample_place;

struct bz_sample_files {
    BZ_LIST(sample_place) places;
    brazen_sample_reader reader;
    const char *open_path; // of `frames`, which stays open so that a video is decoded once
    bz_frames frames;
    bz_arena arena; // holds the last sample
};

static void close_file(bz_sample_files *files) {
    if (files->open_path) bz_close_frames(&files->frames);
    files->open_path = NULL;
}

static brazen_status read_frame(bz_sample_files *files, sample_place place, brazen_sample *out,
                                brazen_error *err) {
    bz_frames *frames = &files->frames;
    if (files->open_path != place.path || frames->position > place.frame) {
        close_file(files);
        files->open_path = place.path;
        BZ_TRY(bz_open_frames(place.path, frames, err));
    }
    for (bool found = true; found && frames->position <= place.frame;)
        BZ_TRY(bz_next_frame(frames, &found, err));
    return copy_photo(frames, &files->arena, out, err);
}

static brazen_status read_place(void *user, int index, brazen_sample *out, brazen_error *err) {
    bz_sample_files *files = user;
    const sample_place place = files->places.items[index];
    bz_arena_free(&files->arena);
    *out = (brazen_sample){place.path, .path = names_tensors(place.path) ? place.path : NULL};
    if (out->path) return BRAZEN_OK;
    if (place.is_of_video)
        out->name = bz_format(&files->arena, "%s[%lld]", place.path, (long long)place.frame);
    const brazen_status status = read_frame(files, place, out, err);
    if (status != BRAZEN_OK || !place.is_of_video) close_file(files);
    return status == BRAZEN_OK ? status : bz_prefix(err, status, "the sample '%s'", place.path);
}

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

static brazen_status add_places(bz_cli *cli, const char *path, brazen_error *err) {
    int64_t length = 1;
    if (!names_tensors(path)) BZ_TRY(count_frames(path, &length, err));
    const int64_t taken = bz_min(length, MOST_FROM_A_VIDEO);
    for (int64_t i = 0; i < taken; i++) {
        sample_place *place = BZ_PUSH(&cli->arena, &cli->sample_files->places);
        if (!place) return bz_out_of_memory(err);
        *place = (sample_place){path, i * length / taken, length > 1};
    }
    return BRAZEN_OK;
}

void bz_close_sample_files(bz_sample_files *files) {
    if (!files) return;
    close_file(files);
    bz_arena_free(&files->arena);
}

// ---- Both ----

static brazen_status add_path(bz_cli *cli, const char *path, sample_list *list, brazen_error *err) {
    if (!path) return bz_out_of_memory(err);
    return list ? add_file(cli, path, list, err) : add_places(cli, path, err);
}

static brazen_status add_folder(bz_cli *cli, const char *folder, sample_list *list,
                                brazen_error *err) {
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, is_sample, alphasort);
    const int taken = (int)bz_min(count, list ? MOST_FROM_A_FOLDER : count);
    brazen_status status = BRAZEN_OK;
    if (count <= 0)
        status = bz_fail(err, BRAZEN_BAD_FILE, "the folder '%s' has no photos or tensors", folder);
    if (taken < count)
        bz_note(&cli->build.reporter, "taking %d of the %d samples in '%s'", taken, count, folder);
    for (int i = 0; i < taken && status == BRAZEN_OK; i++) {
        const char *name = entries[(int64_t)i * count / taken]->d_name;
        status = add_path(cli, bz_format(&cli->arena, "%s/%s", folder, name), list, err);
    }
    for (int i = 0; i < count; i++) free(entries[i]);
    free(entries);
    return status;
}

static brazen_status add_paths(bz_cli *cli, sample_list *list, brazen_error *err) {
    for (int i = 0; i < cli->samples.count; i++) {
        const char *path = cli->samples.items[i];
        struct stat info;
        const bool is_folder = stat(path, &info) == 0 && S_ISDIR(info.st_mode);
        BZ_TRY((is_folder ? add_folder : add_path)(cli, path, list, err));
    }
    return BRAZEN_OK;
}

brazen_status bz_list_samples(bz_cli *cli, const brazen_sample **out, int *count,
                              brazen_error *err) {
    sample_list list = {0};
    BZ_TRY(add_paths(cli, &list, err));
    *out = list.items;
    *count = list.count;
    return BRAZEN_OK;
}

static bool is_calibrated_engine(const char *path) {
    brazen_engine *engine = NULL;
    json_t *json = NULL;
    if (brazen_engine_open(path, &engine, NULL) == BRAZEN_OK)
        bz_describe_engine(engine, &json, NULL);
    const bool is_calibrated = json_object_get(json, "calibration");
    json_decref(json);
    brazen_engine_destroy(engine);
    return is_calibrated;
}

static bool asks_for_eight_bits(const char *precision) {
    return (strncmp(precision, "int8", 4) == 0 || strncmp(precision, "fp8", 3) == 0);
}

brazen_status bz_read_samples(bz_cli *cli, brazen_error *err) {
    brazen_build_options *build = &cli->build;
    if (!cli->samples.count) return BRAZEN_OK;
    if (build->precision ? !asks_for_eight_bits(build->precision)
                         : !is_calibrated_engine(cli->model))
        return bz_list_samples(cli, &build->samples, &build->sample_count, err);
    bz_sample_files *files = cli->sample_files = BZ_NEW(&cli->arena, bz_sample_files, 1);
    if (!files) return bz_out_of_memory(err);
    BZ_TRY(add_paths(cli, NULL, err));
    files->reader = (brazen_sample_reader){files->places.count, read_place, files};
    build->sample_reader = &files->reader;
    return BRAZEN_OK;
}
