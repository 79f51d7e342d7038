#include "media/provenance.h"

#include "base/file.h"
#include "base/hash.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define RECORD_NAME ".brazen-results"
// A line is three hashes, each followed by a space or the line's end.
enum { HASH_LENGTH = 16, ORIGIN_AT = 17, STAMP_AT = 34, LINE_LENGTH = 51 };

typedef struct {
    char text[PATH_MAX + NAME_MAX + 2];
} long_path;

typedef struct {
    char text[LINE_LENGTH + 1];
} record_line;

static long_path path_in(const bz_provenance *provenance, const char *name) {
    long_path path;
    snprintf(path.text, sizeof path.text, "%s/%s", provenance->folder, name);
    return path;
}

static uint64_t hash_text(const char *text) { return bz_hash_bytes(text, strlen(text)).low; }

bool bz_names_frame(const char *file_name) {
    const size_t digits = strspn(file_name, "0123456789");
    return digits >= 6 && file_name[digits] == '.' && !strchr(file_name + digits + 1, '.');
}

static uint64_t stamp_of_file(const struct stat *info) {
    const int64_t facts[] = {info->st_size, info->st_mtim.tv_sec, info->st_mtim.tv_nsec};
    return bz_hash_bytes(facts, sizeof facts).low;
}

// 0 where there is nothing.
static uint64_t stamp_of(const char *path) {
    struct stat info;
    if (stat(path, &info) != 0) return 0;
    DIR *folder = S_ISDIR(info.st_mode) ? opendir(path) : NULL;
    if (!folder) return stamp_of_file(&info);
    uint64_t sum = 1;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (bz_names_frame(entry->d_name) && fstatat(dirfd(folder), entry->d_name, &info, 0) == 0)
            sum += hash_text(entry->d_name) ^ stamp_of_file(&info);
    closedir(folder);
    return sum;
}

static record_line line_for(const bz_provenance *provenance, const char *name, const char *origin) {
    record_line line;
    snprintf(line.text, sizeof line.text, "%016" PRIx64 " %016" PRIx64 " %016" PRIx64 "\n",
             hash_text(name), hash_text(origin), stamp_of(path_in(provenance, name).text));
    return line;
}

// Runs only append, so that several may share a folder. Lines that later ones outdate are dropped
// once they are most of the file. A line lost to a race only makes its file count as the user's.
static void drop_old_lines(const bz_provenance *provenance, const char *text, size_t size) {
    enum { FEW_LINES = 1000 };
    bz_new_file file;
    if (size / LINE_LENGTH < 2 * provenance->lines.count + FEW_LINES ||
        bz_create_file(path_in(provenance, RECORD_NAME).text, &file, NULL) != BRAZEN_OK)
        return;
    for (const char *line = text; line < text + size; line += strlen(line) + 1)
        if (bz_dict_get(&provenance->lines, line) == line)
            fprintf(file.stream, "%s %s\n", line, line + ORIGIN_AT);
    bz_commit_file(&file, NULL);
}

brazen_status bz_open_provenance(const char *folder, bz_provenance *out, brazen_error *err) {
    *out = (bz_provenance){folder};
    const long_path path = path_in(out, RECORD_NAME);
    if (access(path.text, F_OK) != 0) return BRAZEN_OK;
    bz_bytes file;
    BZ_TRY(bz_map_file(path.text, &file, err));
    const size_t size = file.size;
    char *text = bz_copy(&out->arena, file.data, size), *rest = text;
    bz_unmap_file(&file);
    if (!text) return bz_out_of_memory(err);
    for (char *line; (line = strsep(&rest, "\n"));) {
        if (strlen(line) != LINE_LENGTH - 1) continue;
        line[HASH_LENGTH] = 0;
        if (!bz_dict_set(&out->arena, &out->lines, line, line)) return bz_out_of_memory(err);
    }
    drop_old_lines(out, text, size);
    return BRAZEN_OK;
}

void bz_close_provenance(bz_provenance *provenance) { bz_arena_free(&provenance->arena); }

// A file's own name stays as it is: a link that is pointed elsewhere is still the same path.
const char *bz_origin_of(bz_arena *arena, const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    struct stat info;
    const bool is_folder = stat(path, &info) == 0 && S_ISDIR(info.st_mode);
    char folder[PATH_MAX], resolved[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", (int)(name - path), path);
    if (!realpath(is_folder ? path : folder, resolved)) return bz_strdup(arena, path);
    return is_folder ? bz_strdup(arena, resolved) : bz_format(arena, "%s/%s", resolved, name);
}

bool bz_is_own_result(const bz_provenance *provenance, const char *name, const char *origin) {
    if (!provenance->lines.count) return false;
    record_line now = line_for(provenance, name, origin ? origin : "");
    now.text[HASH_LENGTH] = 0;
    const char *then = bz_dict_get(&provenance->lines, now.text);
    return then && memcmp(then + STAMP_AT, now.text + STAMP_AT, HASH_LENGTH) == 0 &&
           (!origin || memcmp(then + ORIGIN_AT, now.text + ORIGIN_AT, HASH_LENGTH) == 0);
}

brazen_status bz_record_result(const bz_provenance *provenance, const char *name,
                               const char *origin, brazen_error *err) {
    const long_path path = path_in(provenance, RECORD_NAME);
    const record_line line = line_for(provenance, name, origin);
    const int descriptor = open(path.text, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    const bool is_written =
        descriptor >= 0 && write(descriptor, line.text, LINE_LENGTH) == LINE_LENGTH;
    const brazen_status status = is_written ? BRAZEN_OK : bz_fail_on_file(err, "write", path.text);
    if (descriptor >= 0) close(descriptor);
    return status;
}
