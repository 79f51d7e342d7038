// --samples: photos, videos and files of tensors, or folders of them.
#include "base/number.h"
#include "cli/cli.h"
#include "media/frames.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MOST_FROM_A_FOLDER 16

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

// A video gives its first frame.
static brazen_status read_photo(bz_cli *cli, bz_frames *frames, brazen_sample *sample,
                                brazen_error *err) {
    bool found;
    BZ_TRY(bz_open_frames(sample->name, frames, err));
    BZ_TRY(bz_next_frame(frames, &found, err));
    brazen_tensor photo = bz_new_frame(frames, &cli->arena);
    photo.name = NULL;
    sample->inputs = bz_copy(&cli->arena, &photo, sizeof photo);
    sample->input_count = 1;
    return photo.data && sample->inputs ? bz_copy_frame(frames, &photo, err)
                                        : bz_out_of_memory(err);
}

static brazen_status add_file(bz_cli *cli, const char *path, sample_list *list, brazen_error *err) {
    brazen_sample *sample = path ? BZ_PUSH(&cli->arena, list) : NULL;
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

static brazen_status add_folder(bz_cli *cli, const char *folder, sample_list *list,
                                brazen_error *err) {
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, is_sample, alphasort);
    const int taken = (int)bz_min(count, MOST_FROM_A_FOLDER);
    brazen_status status = BRAZEN_OK;
    if (count <= 0)
        status = bz_fail(err, BRAZEN_BAD_FILE, "the folder '%s' has no photos or tensors", folder);
    if (taken < count)
        bz_note(&cli->build.reporter, "taking %d of the %d samples in '%s'", taken, count, folder);
    for (int i = 0; i < taken && status == BRAZEN_OK; i++) {
        const char *name = entries[(int64_t)i * count / taken]->d_name;
        status = add_file(cli, bz_format(&cli->arena, "%s/%s", folder, name), list, err);
    }
    for (int i = 0; i < count; i++) free(entries[i]);
    free(entries);
    return status;
}

brazen_status bz_read_samples(bz_cli *cli, const brazen_sample **out, int *count,
                              brazen_error *err) {
    sample_list list = {0};
    for (int i = 0; i < cli->samples.count; i++) {
        const char *path = cli->samples.items[i];
        struct stat info;
        const bool is_folder = stat(path, &info) == 0 && S_ISDIR(info.st_mode);
        BZ_TRY((is_folder ? add_folder : add_file)(cli, path, &list, err));
    }
    *out = list.items;
    *count = list.count;
    return BRAZEN_OK;
}
