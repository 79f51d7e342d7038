#include "base/partial.h"

#include "base/clock.h"
#include "base/hash.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define MARK ".brazen-"
enum { MAX_KEPT_NAME = 220 }; // file systems allow 255 bytes
enum { IDLE_SECONDS = 600 };

void bz_hold_partial(int descriptor) { flock(descriptor, LOCK_EX | LOCK_NB); }

void bz_remove_partial(const char *path) {
    if (unlink(path) == 0) return;
    DIR *folder = opendir(path);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
    rmdir(path);
}

// The lock alone would not do, since a writer takes it just after creating the file. Nor would the
// process id, which may be another machine's or have been used again.
static bool is_left_over(const char *path, pid_t writer) {
    const int descriptor = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) return false;
    struct stat info;
    const bool is_free = flock(descriptor, LOCK_SH | LOCK_NB) == 0 && fstat(descriptor, &info) == 0;
    close(descriptor);
    return is_free &&
           ((kill(writer, 0) != 0 && errno == ESRCH) || time(NULL) - info.st_mtime > IDLE_SECONDS);
}

static void clear_left_overs(const char *path) {
    DIR *folder = opendir(path);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const char *mark = strstr(entry->d_name, MARK);
        if (!mark || fnmatch(MARK "[1-9]*-[0-9]*.part", mark, 0) != 0) continue;
        char partial[BZ_PARTIAL_PATH_SIZE + NAME_MAX];
        snprintf(partial, sizeof partial, "%s/%s", path, entry->d_name);
        if (is_left_over(partial, (pid_t)strtol(mark + strlen(MARK), NULL, 10)))
            bz_remove_partial(partial);
    }
    closedir(folder);
}

// Searching a folder for each of its thousands of files would take quadratic time, so after each
// search the folder rests for 100 times as long.
static void clear_now_and_then(const char *folder) {
    enum { SLOTS = 256 };
    static _Atomic double rests_until[SLOTS];
    _Atomic double *slot = &rests_until[bz_hash_bytes(folder, strlen(folder)).low % SLOTS];
    const double start = bz_seconds();
    if (start < *slot) return;
    clear_left_overs(folder);
    *slot = start + 101 * (bz_seconds() - start);
}

void bz_name_partial(const char *path, char out[BZ_PARTIAL_PATH_SIZE]) {
    static atomic_uint serial;
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    const int folder_length = (int)(name - path);
    snprintf(out, BZ_PARTIAL_PATH_SIZE, "%.*s.", folder_length, path);
    clear_now_and_then(out);
    const char *kept = strlen(name) <= MAX_KEPT_NAME ? name : "file";
    snprintf(out, BZ_PARTIAL_PATH_SIZE, "%.*s%s" MARK "%d-%u.part", folder_length, path, kept,
             (int)getpid(), atomic_fetch_add(&serial, 1));
}
