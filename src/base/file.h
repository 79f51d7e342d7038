// Files, written atomically. base/mapping.h reads them.
#pragma once

#include "base/mapping.h"
#include "base/partial.h"

#include <limits.h>
#include <stdio.h>

// "cannot ACTION 'PATH'", with the cause that errno gives.
brazen_status bz_fail_on_file(brazen_error *err, const char *action, const char *path);

// A file that takes its name only once it is whole. Write to `stream` without checking each call,
// then commit or abandon it; either one closes it. It replaces the file that a link leads to,
// and keeps that file's permissions.
typedef struct {
    FILE *stream;
    bool is_disposable; // it need not outlive a power cut, so committing does not wait for the disk
    char path[PATH_MAX], temporary[BZ_PARTIAL_PATH_SIZE];
} bz_new_file;
brazen_status bz_create_file(const char *path, bz_new_file *file, brazen_error *err);
brazen_status bz_commit_file(bz_new_file *file, brazen_error *err);
void bz_abandon_file(bz_new_file *file);
brazen_status bz_write_file(const char *path, const void *data, size_t size, brazen_error *err);

brazen_status bz_make_folders(const char *path, brazen_error *err);
// The path of `name` in the folder `kind` of Brazen's cache, which this creates.
brazen_status bz_cache_path(const char *kind, const char *name, char path[PATH_MAX],
                            brazen_error *err);

// Waits for the file's lock, and reports `stage` meanwhile. Where the file cannot be opened, `*out`
// is -1 and errno says why.
brazen_status bz_lock_file(const char *path, const char *stage, const brazen_reporter *reporter,
                           int *out, brazen_error *err);
void bz_unlock_file(int file);
