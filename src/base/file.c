#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

// A wrong path is the user's to mend; anything else is the machine's.
brazen_status bz_fail_on_file(brazen_error *err, const char *action, const char *path) {
    const int cause = errno;
    if (cause == ENOMEM)
        return bz_fail(err, BRAZEN_OUT_OF_MEMORY, "cannot %s '%s': out of memory", action, path);
    const bool wrong_path = cause == ENOENT || cause == ENOTDIR || cause == EISDIR ||
                            cause == EACCES || cause == ENAMETOOLONG || cause == ELOOP;
    return bz_fail(err, wrong_path ? BRAZEN_BAD_FILE : BRAZEN_SYSTEM_ERROR, "cannot %s '%s': %s",
                   action, path, strerror(cause));
}

// Where `path` leads, whether or not a file is there yet. Sets errno on failure.
static bool follow_links(const char *path, char out[PATH_MAX]) {
    enum { MAX_LINKS = 40 }; // as Linux has it
    char target[PATH_MAX];
    size_t start = 0; // of the part of `out` that `path` replaces
    for (int links = 0; links <= MAX_LINKS; links++) {
        errno = ENAMETOOLONG;
        if (start + strlen(path) >= PATH_MAX) return false;
        memcpy(out + start, path, strlen(path) + 1);
        const ssize_t length = readlink(out, target, sizeof target - 1);
        if (length < 0) return true;
        target[length] = 0;
        path = target;
        const char *slash = strrchr(out, '/');
        start = slash && *target != '/' ? (size_t)(slash + 1 - out) : 0;
    }
    errno = ELOOP;
    return false;
}

// Only root may give a file away, but anyone may keep a group of theirs. Where the group is lost,
// its rights do not pass to ours.
static void copy_permissions(int descriptor, const struct stat *old) {
    const bool keeps_group = fchown(descriptor, old->st_uid, old->st_gid) == 0 ||
                             fchown(descriptor, (uid_t)-1, old->st_gid) == 0;
    const mode_t beyond_others = S_IRWXG & ~((old->st_mode & S_IRWXO) << 3);
    fchmod(descriptor, old->st_mode & ACCESSPERMS & ~(keeps_group ? 0 : beyond_others));
}

brazen_status bz_create_file(const char *path, bz_new_file *file, brazen_error *err) {
    file->stream = NULL;
    file->is_disposable = false;
    if (strlen(path) >= PATH_MAX)
        return bz_fail(err, BRAZEN_BAD_FILE, "the path '%.80s...' is too long", path);
    struct stat old;
    const bool replaces = stat(path, &old) == 0;
    if (replaces && !S_ISREG(old.st_mode))
        return bz_fail(err, BRAZEN_BAD_FILE, "cannot write '%s': it is not a plain file", path);
    if (!follow_links(path, file->path)) return bz_fail_on_file(err, "write", path);
    bz_name_partial(file->path, file->temporary);
    const int descriptor =
        open(file->temporary, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC,
             replaces ? 0600 : 0666);
    if (descriptor < 0) return bz_fail_on_file(err, "write", path);
    bz_hold_partial(descriptor);
    file->stream = fdopen(descriptor, "w+b");
    if (file->stream) return BRAZEN_OK;
    close(descriptor);
    unlink(file->temporary);
    return bz_out_of_memory(err);
}

brazen_status bz_commit_file(bz_new_file *file, brazen_error *err) {
    struct stat old;
    if (stat(file->path, &old) == 0) copy_permissions(fileno(file->stream), &old);
    const bool whole = fflush(file->stream) == 0 && !ferror(file->stream) &&
                       (file->is_disposable || fsync(fileno(file->stream)) == 0) &&
                       rename(file->temporary, file->path) == 0;
    const brazen_status status = whole ? BRAZEN_OK : bz_fail_on_file(err, "write", file->path);
    bz_abandon_file(file);
    return status;
}

void bz_abandon_file(bz_new_file *file) {
    if (!file->stream) return;
    fclose(file->stream);
    unlink(file->temporary);
    file->stream = NULL;
}

brazen_status bz_write_file(const char *path, const void *data, size_t size, brazen_error *err) {
    bz_new_file file;
    BZ_TRY(bz_create_file(path, &file, err));
    fwrite(data, 1, size, file.stream);
    return bz_commit_file(&file, err);
}

brazen_status bz_make_folders(const char *path, brazen_error *err) {
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s/", path) >= (int)sizeof folder)
        return bz_fail(err, BRAZEN_BAD_FILE, "the path '%.80s...' is too long", path);
    for (char *slash = strchr(folder + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        if (mkdir(folder, 0777) != 0 && errno != EEXIST)
            return bz_fail_on_file(err, "create the folder", folder);
        *slash = '/';
    }
    struct stat info; // the trailing slash makes this fail for a file of that name
    return stat(folder, &info) == 0 ? BRAZEN_OK : bz_fail_on_file(err, "create the folder", path);
}

brazen_status bz_cache_path(const char *kind, const char *name, char path[PATH_MAX],
                            brazen_error *err) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    const bool has_cache = cache && *cache;
    if (!has_cache && !home)
        return bz_fail(err, BRAZEN_SYSTEM_ERROR, "there is no cache folder: set XDG_CACHE_HOME");
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s/brazen/%s", has_cache ? cache : home,
             has_cache ? "" : "/.cache", kind);
    if (snprintf(path, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
        return bz_fail(err, BRAZEN_SYSTEM_ERROR, "the cache path is too long: set XDG_CACHE_HOME");
    if (bz_make_folders(folder, err) == BRAZEN_OK) return BRAZEN_OK;
    return bz_prefix(err, BRAZEN_SYSTEM_ERROR,
                     "set XDG_CACHE_HOME to a folder that can be written");
}

// Some holders delete the file when they are done, so the one locked must still be there.
brazen_status bz_lock_file(const char *path, const char *stage, const brazen_reporter *reporter,
                           int *out, brazen_error *err) {
    enum { POLL_MICROSECONDS = 20000 };
    while ((*out = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0664)) >= 0) {
        struct stat info;
        const bool busy = flock(*out, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
        if (!busy && fstat(*out, &info) == 0 && info.st_nlink) break;
        close(*out);
        *out = -1;
        BZ_TRY(bz_progress(reporter, stage, 0, 0, err));
        usleep(POLL_MICROSECONDS);
    }
    return BRAZEN_OK;
}

// Closing alone would leave it locked in a child that was forked meanwhile.
void bz_unlock_file(int file) {
    if (file < 0) return;
    flock(file, LOCK_UN);
    close(file);
}
