#include "api/cache.h"

#include "base/custom_ops.h"
#include "base/size.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define USUAL_CACHE_BYTES ((size_t)16 << 30)
#define ABANDONED_SECONDS 3600 // a half-written file that is this old has lost its writer

bz_hash bz_hash_text_more(bz_hash so_far, const char *text) {
    return bz_hash_more(so_far, text ? text : "", text ? strlen(text) + 1 : 1);
}

bz_hash bz_hash_file_status(bz_hash so_far, const char *path) {
    struct stat info = {0};
    if (path) stat(path, &info);
    const int64_t facts[] = {(int64_t)info.st_ino, info.st_size,        info.st_mtim.tv_sec,
                             info.st_mtim.tv_nsec, info.st_ctim.tv_sec, info.st_ctim.tv_nsec};
    return bz_hash_more(so_far, facts, sizeof facts);
}

bz_hash bz_library_key(void) {
    static const char version[] = BRAZEN_VERSION;
    Dl_info library = {0};
    dladdr(version, &library);
    bz_hash key = bz_hash_file_status(bz_hash_bytes(version, sizeof version), library.dli_fname);
    // A plan holds a plugin's kernels, and what its ops made of constants.
    const brazen_custom_op *op;
    for (int i = 0; (op = bz_custom_op_at(i)); i++) {
        key = bz_hash_text_more(bz_hash_text_more(key, op->name), op->cuda);
        if (dladdr(op->run, &library)) key = bz_hash_file_status(key, library.dli_fname);
    }
    return key;
}

void bz_find_cached(const char *kind, bz_hash key, brazen_engine *parent, bz_cached *entry) {
    entry->engine = NULL;
    char name[48];
    snprintf(name, sizeof name, "%s.brz", bz_hash_hex(key).text);
    if (bz_cache_path(kind, name, entry->path, NULL) != BRAZEN_OK) *entry->path = 0;
    // The time of access marks its use, since a new time of change would alarm its other readers.
    utimensat(AT_FDCWD, entry->path,
              (struct timespec[]){{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}}, 0);
    bz_bytes file;
    if (bz_map_file(entry->path, &file, NULL) == BRAZEN_OK)
        bz_engine_adopt(file, entry->path, parent, &entry->engine, NULL);
}

typedef struct {
    const char *path;
    struct stat info;
} listed_file;

static int latest_first(const void *a, const void *b) {
    const struct timespec left = ((const listed_file *)a)->info.st_atim;
    const struct timespec right = ((const listed_file *)b)->info.st_atim;
    if (left.tv_sec != right.tv_sec) return left.tv_sec > right.tv_sec ? -1 : 1;
    return (left.tv_nsec < right.tv_nsec) - (left.tv_nsec > right.tv_nsec);
}

// Listing a cache of many entries takes longer than making a plan, so a file keeps their total.
#define MANY_ENTRIES 64
typedef struct {
    size_t bytes;
    size_t additions_left; // until they are listed again, in case something else changed them
} tally;

static size_t cache_limit(void) {
    const char *setting = getenv("BRAZEN_CACHE_SIZE");
    size_t limit;
    return setting && bz_parse_size(setting, 1, &limit) ? limit : USUAL_CACHE_BYTES;
}

// Returns the bytes that are kept. A full cache of many entries makes room for several more.
static size_t trim(listed_file *entries, size_t count, const char *newest) {
    size_t limit = cache_limit(), total = 0, used = 0, kept = 0;
    for (size_t i = 0; i < count; i++) total += (size_t)entries[i].info.st_size;
    if (count >= MANY_ENTRIES && total > limit) limit -= limit / 8;
    qsort(entries, count, sizeof *entries, latest_first);
    for (size_t i = 0; i < count; i++) {
        const listed_file *file = &entries[i];
        const bool is_whole = strcmp(strrchr(file->path, '.'), ".brz") == 0;
        if (is_whole) used += (size_t)file->info.st_size;
        if (is_whole ? used > limit && strcmp(strrchr(file->path, '/'), strrchr(newest, '/')) != 0
                     : time(NULL) - file->info.st_mtime > ABANDONED_SECONDS)
            unlink(file->path);
        else if (is_whole) kept += (size_t)file->info.st_size;
    }
    return kept;
}

// The folder's name is text, not a pattern.
static void add_entries(const char *kind, glob_t *found) {
    char folder[PATH_MAX], pattern[2 * PATH_MAX + 8], *end = pattern;
    if (bz_cache_path(kind, "", folder, NULL) != BRAZEN_OK) return;
    for (const char *c = folder; *c; c++) {
        if (strchr("*?[\\", *c)) *end++ = '\\';
        *end++ = *c;
    }
    memcpy(end, "*.brz*", sizeof "*.brz*");
    glob(pattern, found->gl_pathv ? GLOB_APPEND : 0, NULL, found);
}

// Removes the entries that were used longest ago, down to the cache's size, but never `newest`.
static tally trim_cache(const char *newest) {
    glob_t found = {0};
    add_entries("engines", &found);
    add_entries("plans", &found);
    listed_file *entries = calloc(found.gl_pathc + 1, sizeof *entries);
    size_t count = 0;
    for (size_t i = 0; entries && i < found.gl_pathc; i++) {
        entries[count].path = found.gl_pathv[i];
        count += stat(found.gl_pathv[i], &entries[count].info) == 0;
    }
    const tally found_now = {entries ? trim(entries, count, newest) : 0,
                             count < MANY_ENTRIES ? 0 : count / 8};
    free(entries);
    globfree(&found);
    return found_now;
}

static void count_new_entry(const char *newest) {
    char path[PATH_MAX];
    if (bz_cache_path("plans", "tally", path, NULL) != BRAZEN_OK) *path = 0;
    const int file = open(path, O_RDWR | O_CLOEXEC);
    tally now;
    struct stat info;
    if (file >= 0 && flock(file, LOCK_EX) == 0 && read(file, &now, sizeof now) == sizeof now &&
        stat(newest, &info) == 0 && now.additions_left > 0 &&
        now.bytes + (size_t)info.st_size <= cache_limit())
        now = (tally){now.bytes + (size_t)info.st_size, now.additions_left - 1};
    else now = trim_cache(newest);
    const int to =
        file < 0 && now.additions_left ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666) : file;
    if (to < 0) return;
    if (pwrite(to, &now, sizeof now, 0) != sizeof now) unlink(path);
    flock(to, LOCK_UN); // closing would not, if the host has forked meanwhile
    close(to);
}

static bool can_write_beside(const bz_cached *entry) {
    bz_cached folder = *entry;
    return *entry->path && access(dirname(folder.path), W_OK) == 0;
}

brazen_status bz_make_cached(bz_cached *entry, bz_entry_maker *make, void *user,
                             const brazen_reporter *reporter, brazen_error *err) {
    brazen_error cause = {"its folder is missing or read-only"};
    if (can_write_beside(entry)) {
        const brazen_status status = make(user, entry->path, &entry->engine, &cause);
        if (status == BRAZEN_OK) count_new_entry(entry->path);
        else if (err && status != BRAZEN_SYSTEM_ERROR) *err = cause;
        if (status != BRAZEN_SYSTEM_ERROR) return status;
    }
    // A failure that was not the disk's comes again.
    BZ_TRY(make(user, NULL, &entry->engine, err));
    bz_note(reporter,
            "the cache cannot be written, so what was built will not be kept (%s): make room, or "
            "set XDG_CACHE_HOME to another folder",
            cause.message);
    return BRAZEN_OK;
}
