#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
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

brazen_status bz_create_file(const char *path, bz_new_file *file, brazen_error *err) {
    static atomic_uint serial;
    file->stream = NULL;
    file->is_disposable = false;
    if (snprintf(file->path, sizeof file->path, "%s", path) >= (int)sizeof file->path)
        return bz_fail(err, BRAZEN_BAD_FILE, "the path '%.80s...' is too long", path);
    struct stat existing;
    if (stat(path, &existing) == 0 && !S_ISREG(existing.st_mode))
        return bz_fail(err, BRAZEN_BAD_FILE, "cannot write '%s': it is not a plain file", path);
    snprintf(file->temporary, sizeof file->temporary, "%s.%d-%u.part", path, (int)getpid(),
             atomic_fetch_add(&serial, 1));
    file->stream = fopen(file->temporary, "w+be");
    return file->stream ? BRAZEN_OK : bz_fail_on_file(err, "write", path);
}

brazen_status bz_commit_file(bz_new_file *file, brazen_error *err) {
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
