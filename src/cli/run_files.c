#include "cli/run_files.h"
#include "media/formats.h"

#include <ctype.h>
#include <errno.h>
#include <fts.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

// File systems allow 255 bytes. The rest is room for a number and a temporary file's suffix.
enum { MAX_NAME = 200 };

static void shorten(char *name, size_t limit) {
    if (strlen(name) <= limit) return;
    while (limit && (name[limit] & 0xC0) == 0x80) limit--; // not inside a UTF-8 character
    name[limit] = 0;
}

char *bz_safe_file_name(bz_arena *arena, const char *name) {
    char *safe = bz_strdup(arena, *name ? name : "_");
    if (!safe) return NULL;
    for (char *c = safe; *c; c++)
        if (*c == '/' || *c == '\\' || iscntrl((unsigned char)*c)) *c = '_';
    if (*safe == '.') *safe = '_';
    shorten(safe, MAX_NAME);
    return safe;
}

static char *name_key(bz_arena *arena, const char *name, bool ignore_case) {
    char *key = name ? bz_strdup(arena, name) : NULL;
    for (char *c = key; ignore_case && c && *c; c++) *c = (char)tolower((unsigned char)*c);
    return key;
}

const char *bz_claim_name(bz_arena *arena, bz_dict *taken, const char *wanted, bool ignore_case) {
    for (int number = 1; wanted; number++) {
        const char *name = number == 1 ? wanted : bz_format(arena, "%s-%d", wanted, number);
        char *key = name_key(arena, name, ignore_case);
        if (!key) break;
        if (!bz_dict_get(taken, key)) return bz_dict_set(arena, taken, key, key) ? name : NULL;
    }
    return NULL;
}

typedef struct {
    char text[40];
} identity;

static bool identify(const char *path, identity *out) {
    struct stat info;
    if (stat(path, &info) != 0) return false;
    snprintf(out->text, sizeof out->text, "%jx:%jx", (uintmax_t)info.st_dev,
             (uintmax_t)info.st_ino);
    return true;
}

bool bz_add_file(bz_arena *arena, bz_file_set *set, const char *path) {
    identity file;
    if (!identify(path, &file)) return true;
    char *key = bz_strdup(arena, file.text);
    return key && bz_dict_set(arena, &set->identities, key, key);
}

bool bz_has_file(const bz_file_set *set, const char *path) {
    identity file;
    return identify(path, &file) && bz_dict_get(&set->identities, file.text);
}

// ---- Listing ----

// `relative` is the input's place under the folder that was named, which its results mirror.
static bool add_input(bz_arena *arena, bz_run_inputs *list, const char *path,
                      const char *relative) {
    bz_run_input *input = BZ_PUSH(arena, list);
    char *stem = bz_strdup(arena, relative);
    if (!input || !stem) return false;
    char *slash = strrchr(stem, '/'), *name = slash ? slash + 1 : stem, *dot = strrchr(name, '.');
    if (dot && dot != name) *dot = 0;
    shorten(name, MAX_NAME);
    path = bz_strdup(arena, path);
    *input = (bz_run_input){path, path, stem};
    return path;
}

// A URL's results are named after the last part of its path, or else its host.
static bool add_stream(bz_arena *arena, bz_run_inputs *list, const char *url) {
    const char *host = strstr(url, "://") + strlen("://");
    const int scheme_length = (int)(host - url);
    const char *at = memrchr(host, '@', strcspn(host, "/?"));
    if (at) host = at + 1;
    int length = (int)strcspn(host, "?#");
    while (length && host[length - 1] == '/') length--;
    const char *slash = memrchr(host, '/', (size_t)length), *part = slash ? slash + 1 : host;
    char *stem =
        bz_format(arena, "%.*s%s", (int)(host + length - part), part, slash ? "" : ".host");
    if (stem) stem = bz_safe_file_name(arena, stem);
    for (char *colon; stem && (colon = strchr(stem, ':'));) *colon = '_';
    if (!stem || !add_input(arena, list, url, stem)) return false;
    bz_run_input *input = &list->items[list->count - 1];
    input->name = bz_format(arena, "%.*s%s", scheme_length, url, host);
    return input->name;
}

static bool add_named_input(bz_arena *arena, bz_run_inputs *list, const char *path) {
    const bz_source_kind kind = bz_source_kind_of(path);
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const bool is_standard_input = strcmp(path, "-") == 0;
    if (!(kind == BZ_STREAM ? add_stream(arena, list, path)
                            : add_input(arena, list, path, is_standard_input ? "stdin" : name)))
        return false;
    bz_run_input *input = &list->items[list->count - 1];
    input->is_live = kind != BZ_FILE;
    input->is_nameless = input->is_live || is_standard_input || strcmp(path, "/dev/stdin") == 0;
    return true;
}

static int by_name(const FTSENT **a, const FTSENT **b) {
    return strverscmp((*a)->fts_name, (*b)->fts_name);
}

static brazen_status add_folder(bz_cli *cli, const char *folder, const bz_provenance *results,
                                bz_run_inputs *list, brazen_error *err) {
    bz_file_set output = {0};
    if (!bz_add_file(&cli->arena, &output, results->folder)) return bz_out_of_memory(err);
    const bool holds_results = bz_has_file(&output, folder);
    FTS *walk = fts_open((char *[]){(char *)folder, NULL}, FTS_LOGICAL, by_name);
    if (!walk)
        return bz_fail(err, BRAZEN_BAD_FILE, "cannot read '%s': %s", folder, strerror(errno));
    const int count_before = list->count;
    int others = 0;
    bool has_memory = true;
    for (FTSENT *entry; has_memory && (entry = fts_read(walk));) {
        const int kind = entry->fts_info;
        if (entry->fts_level == 0 || kind == FTS_DP || kind == FTS_DC) continue;
        const char *relative = entry->fts_path + strlen(folder);
        relative += strspn(relative, "/");
        if (entry->fts_name[0] == '.' || (kind == FTS_D && bz_has_file(&output, entry->fts_path)) ||
            (holds_results && bz_is_own_result(results, relative, NULL)))
            fts_set(walk, entry, FTS_SKIP);
        else if (kind == FTS_D) continue;
        else if (kind == FTS_DNR ||
                 bz_has_media_extension(entry->fts_name)) // the first is reported
            has_memory = add_input(&cli->arena, list, entry->fts_path, relative);
        else others++;
    }
    fts_close(walk);
    if (!has_memory) return bz_out_of_memory(err);
    if (list->count == count_before)
        return bz_fail(err, BRAZEN_BAD_FILE, "found no photos or videos in the folder '%s'",
                       folder);
    if (others)
        bz_note(&cli->build.reporter, "skipping %d file%s in '%s' not named as a photo or a video",
                others, others == 1 ? "" : "s", folder);
    return BRAZEN_OK;
}

// Case is ignored because memory cards and shared drives ignore it. Inputs whose stem is their own
// keep it, so a.jpg, a.png and a-2.jpg give a, a-3 and a-2.
static brazen_status make_stems_unique(bz_arena *arena, bz_run_inputs *list, brazen_error *err) {
    bz_dict taken = {0};
    char **keys = BZ_NEW(arena, char *, list->count);
    if (!keys) return bz_out_of_memory(err);
    for (int i = 0; i < list->count; i++) {
        keys[i] = name_key(arena, list->items[i].stem, true);
        if (!keys[i]) return bz_out_of_memory(err);
        if (!bz_dict_get(&taken, keys[i]) && !bz_dict_set(arena, &taken, keys[i], keys[i]))
            return bz_out_of_memory(err);
    }
    for (int i = 0; i < list->count; i++) {
        if (bz_dict_get(&taken, keys[i]) == keys[i]) continue;
        list->items[i].stem = bz_claim_name(arena, &taken, list->items[i].stem, true);
        if (!list->items[i].stem) return bz_out_of_memory(err);
    }
    return BRAZEN_OK;
}

brazen_status bz_list_inputs(bz_cli *cli, const bz_provenance *results, bz_run_inputs *out,
                             brazen_error *err) {
    for (int i = 0; i < cli->paths.count; i++) {
        const char *path = cli->paths.items[i];
        struct stat info;
        const bool exists = stat(path, &info) == 0;
        const int cause = errno;
        const bool is_missing =
            !exists && strcmp(path, "-") != 0 && bz_source_kind_of(path) == BZ_FILE;
        if (is_missing && cli->paths.count == 1) // before the model is built for nothing
            return bz_fail(err, BRAZEN_BAD_FILE, "cannot read '%s': %s", path, strerror(cause));
        if (exists && S_ISDIR(info.st_mode)) BZ_TRY(add_folder(cli, path, results, out, err));
        else if (!add_named_input(&cli->arena, out, path)) return bz_out_of_memory(err);
    }
    return make_stems_unique(&cli->arena, out, err);
}

void bz_pair_inputs(bz_run_inputs *inputs) {
    if (inputs->count == 1) return;
    inputs->count--;
    for (int i = 0; i < inputs->count; i++) inputs->items[i].second = inputs->items[i + 1].path;
}
