#include "cli/run_output.h"

#include "base/npy.h"
#include "base/shape.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// ---- What may be replaced ----

static bool holds_an_input(const bz_output_folder *folder, const char *path) {
    DIR *frames = opendir(path);
    bool found = bz_has_file(&folder->inputs, path);
    for (const struct dirent *entry; frames && !found && (entry = readdir(frames));) {
        char frame[PATH_MAX];
        snprintf(frame, sizeof frame, "%s/%s", path, entry->d_name);
        found = bz_names_frame(entry->d_name) && bz_has_file(&folder->inputs, frame);
    }
    if (frames) closedir(frames);
    return found;
}

brazen_status bz_check_replaceable(const bz_output_folder *folder, const char *name,
                                   const char *origin, brazen_error *err) {
    char path[PATH_MAX];
    struct stat info;
    snprintf(path, sizeof path, "%s/%s", folder->path, name);
    if (lstat(path, &info) != 0) return BRAZEN_OK;
    if (holds_an_input(folder, path))
        return bz_fail(err, BRAZEN_BAD_FILE,
                       "a result would overwrite the input '%s'; choose another folder with -o",
                       path);
    if (folder->overwrites || (origin && bz_is_own_result(&folder->provenance, name, origin)))
        return BRAZEN_OK;
    const char *what = "Brazen did not make, or which has changed since";
    if (bz_is_own_result(&folder->provenance, name, NULL))
        what = origin ? "is the result of another input" : "is the result of an earlier run";
    return bz_fail(err, BRAZEN_BAD_FILE,
                   "a result would replace '%s', which %s; choose another folder with -o, or give "
                   "--overwrite",
                   path, what);
}

brazen_status bz_open_output(const bz_output_folder *folder, const char *name, const char *origin,
                             bz_arena *arena, bz_output *out, brazen_error *err) {
    char *path = bz_format(arena, "%s/%s", folder->path, name);
    *out = (bz_output){folder, .origin = origin, .path = path};
    if (!path) return bz_out_of_memory(err);
    out->name = path + strlen(folder->path) + 1;
    BZ_TRY(bz_check_replaceable(folder, name, origin, err));
    if (!strchr(name, '/')) return BRAZEN_OK;
    char *slash = strrchr(path, '/');
    *slash = 0;
    const brazen_status status = bz_make_folders(path, err);
    *slash = '/';
    return status;
}

// ---- Movies and arrays ----

brazen_status bz_add_movie_frame_to(bz_output *output, const brazen_tensor *rgb,
                                    double frames_per_second, double seconds, brazen_error *err) {
    if (!output->movie) {
        const bz_video_info info = {(int)rgb->shape.dims[1], (int)rgb->shape.dims[0],
                                    frames_per_second};
        BZ_TRY(bz_load_video_codecs(&output->codecs, err));
        BZ_TRY(output->codecs->create_movie(output->path, &info, &output->movie, err));
    }
    return output->codecs->add_frame(output->movie, rgb->data, seconds, err);
}

static brazen_status start_array(bz_output *output, const brazen_tensor *row, brazen_error *err) {
    const brazen_shape shape = row->shape;
    if (shape.rank == BRAZEN_MAX_RANK)
        return bz_fail(err, BRAZEN_UNSUPPORTED, "'%s' has no room for an axis of frames",
                       row->name);
    output->layout = (brazen_tensor){.dtype = row->dtype, .shape = {shape.rank + 1}};
    memcpy(&output->layout.shape.dims[1], shape.dims, (size_t)shape.rank * sizeof *shape.dims);
    output->array = calloc(1, sizeof *output->array);
    if (!output->array) return bz_out_of_memory(err);
    BZ_TRY(bz_create_file(output->path, output->array, err));
    bz_write_npy_header(output->array->stream, output->layout.dtype, output->layout.shape);
    return BRAZEN_OK;
}

brazen_status bz_add_row(bz_output *output, const brazen_tensor *row, brazen_error *err) {
    if (!output->array) BZ_TRY(start_array(output, row, err));
    brazen_shape *shape = &output->layout.shape;
    if (memcmp(&shape->dims[1], row->shape.dims, (size_t)(shape->rank - 1) * sizeof *shape->dims) !=
        0)
        return bz_fail(err, BRAZEN_UNSUPPORTED, "'%s' changes its shape, so '%s' cannot hold it",
                       row->name, output->path);
    shape->dims[0]++;
    bz_write_npy_data(output->array->stream, row);
    return ferror(output->array->stream) ? bz_fail_on_file(err, "write", output->path) : BRAZEN_OK;
}

brazen_status bz_keep_rows(bz_output *output, int64_t count, brazen_error *err) {
    if (!output->array) return BRAZEN_OK;
    brazen_tensor dropped = output->layout;
    dropped.shape.dims[0] -= count;
    output->layout.shape.dims[0] = count;
    FILE *stream = output->array->stream;
    if (fseeko(stream, -(off_t)brazen_tensor_bytes(&dropped), SEEK_CUR) == 0 &&
        ftruncate(fileno(stream), ftello(stream)) == 0)
        return BRAZEN_OK;
    return bz_fail_on_file(err, "write", output->path);
}

static brazen_status commit_array(const bz_output *output, brazen_error *err) {
    if (fseek(output->array->stream, 0, SEEK_SET) == 0) // a failure stays for the commit to see
        bz_write_npy_header(output->array->stream, output->layout.dtype, output->layout.shape);
    return bz_commit_file(output->array, err);
}

// ---- Folders of frames ----

// Moves each frame in the folder `from` to the folder `to`, or for NULL removes it.
static brazen_status move_frames(const char *from, const char *to, brazen_error *err) {
    DIR *frames = opendir(from);
    if (!frames) return bz_fail_on_file(err, "read", from);
    brazen_status status = BRAZEN_OK;
    for (const struct dirent *entry; status == BRAZEN_OK && (entry = readdir(frames));) {
        if (!bz_names_frame(entry->d_name)) continue;
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", to ? to : from, entry->d_name);
        if (to ? renameat(dirfd(frames), entry->d_name, AT_FDCWD, path) : unlink(path))
            status = bz_fail_on_file(err, "replace", path);
    }
    closedir(frames);
    return status;
}

static brazen_status clear_old_frames(const bz_output *output, brazen_error *err) {
    BZ_TRY(bz_make_folders(output->path, err));
    return move_frames(output->path, NULL, err);
}

static brazen_status start_frames(bz_output *output, bool in_place, brazen_error *err) {
    char partial[BZ_PARTIAL_PATH_SIZE], resolved[PATH_MAX];
    // A link may lead to another disk, which renaming cannot reach.
    bz_name_partial(realpath(output->path, resolved) ? resolved : output->path, partial);
    output->frames = strdup(in_place ? output->path : partial);
    output->frames_descriptor = -1;
    if (!output->frames) return bz_out_of_memory(err);
    if (in_place) return clear_old_frames(output, err);
    BZ_TRY(bz_make_folders(partial, err));
    output->frames_descriptor = open(partial, O_RDONLY | O_CLOEXEC);
    if (output->frames_descriptor < 0) return bz_fail_on_file(err, "read", partial);
    bz_hold_partial(output->frames_descriptor);
    return BRAZEN_OK;
}

brazen_status bz_frames_folder(bz_output *output, bool in_place, const char **out,
                               brazen_error *err) {
    if (!output->frames) BZ_TRY(start_frames(output, in_place, err));
    *out = output->frames;
    return BRAZEN_OK;
}

static bool has_frames_aside(const bz_output *output) {
    return output->frames && strcmp(output->frames, output->path) != 0;
}

// ---- Ending ----

brazen_status bz_commit_output(bz_output *output, brazen_error *err) {
    if (output->movie) BZ_TRY(output->codecs->finish_movie(output->movie, err));
    if (output->array) BZ_TRY(commit_array(output, err));
    if (has_frames_aside(output)) {
        BZ_TRY(clear_old_frames(output, err));
        BZ_TRY(move_frames(output->frames, output->path, err));
    }
    return bz_record_result(&output->folder->provenance, output->name,
                            output->origin ? output->origin : "", err);
}

void bz_close_output(bz_output *output) {
    if (output->movie) output->codecs->close_movie(output->movie);
    if (output->array) bz_abandon_file(output->array);
    if (has_frames_aside(output)) bz_remove_partial(output->frames);
    if (output->frames && output->frames_descriptor >= 0) close(output->frames_descriptor);
    free(output->array);
    free(output->frames);
    *output = (bz_output){0};
}
