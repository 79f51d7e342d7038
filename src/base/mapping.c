#include "base/mapping.h"

#include "base/file.h"
#include "base/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define COPIED_BYTES ((off_t)1 << 20)

// Records are used again but never freed, so a signal handler may walk them without a lock.
typedef struct mapping {
    atomic_bool is_taken, has_changed;
    _Atomic(const uint8_t *) data; // set last and cleared first
    atomic_size_t size;
    int descriptor;
    struct stat opened;
    _Atomic int64_t settled_at; // the last status time, in ns, at which the content was the same
    bool (*is_intact)(const void *user);
    const void *user;
    char path[PATH_MAX];
    struct mapping *next;
} mapping;

static _Atomic(mapping *) mappings;

static mapping *mapping_at(const void *address) {
    for (mapping *m = mappings; m; m = m->next) {
        const uint8_t *data = m->data;
        if (data && (uintptr_t)address - (uintptr_t)data < m->size && data == m->data) return m;
    }
    return NULL;
}

static mapping *take_record(void) {
    for (mapping *m = mappings; m; m = m->next)
        if (!atomic_exchange(&m->is_taken, true)) return m;
    mapping *m = calloc(1, sizeof *m);
    if (!m) return NULL;
    m->is_taken = true;
    m->next = mappings;
    while (!atomic_compare_exchange_weak(&mappings, &m->next, m)) continue;
    return m;
}

// ---- Reading past a file's new end raises SIGBUS ----

// The latest handler that ours displaced, and the first. The latest may hand a signal back to ours.
static struct sigaction latest_action, first_action;

static void on_bus_error(int number, siginfo_t *info, void *context) {
    (void)context;
    const int saved = errno;
    const bool was_sent = info->si_code <= 0;
    mapping *m = was_sent ? NULL : mapping_at(info->si_addr);
    if (m) m->has_changed = true;
    if (!m || mmap((void *)m->data, m->size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                   0) == MAP_FAILED) {
        // It is the host's. We step aside, and the faulting instruction raises it again.
        sigaction(number, &latest_action, NULL);
        latest_action = first_action;
        if (was_sent) raise(number);
    }
    errno = saved;
}

// Before each use of a mapping, since hosts install crash handlers at any time.
static void catch_bus_errors(void) {
    static bz_lock lock;
    static bool has_first;
    const struct sigaction ours = {.sa_sigaction = on_bus_error,
                                   .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
    struct sigaction displaced;
    bz_lock_briefly(&lock);
    if (sigaction(SIGBUS, &ours, &displaced) == 0 && displaced.sa_sigaction != on_bus_error) {
        latest_action = displaced;
        if (!has_first) first_action = displaced;
        has_first = true;
    }
    bz_unlock(&lock);
}

// ---- Opening ----

static int64_t nanoseconds(struct timespec time) {
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool was_written(const struct stat *before, const struct stat *now) {
    return before->st_size != now->st_size ||
           nanoseconds(before->st_mtim) != nanoseconds(now->st_mtim);
}

static brazen_status fail_as_changed(const char *path, brazen_error *err) {
    return bz_fail(err, BRAZEN_BAD_FILE,
                   "'%s' changed while it was open: open it again. To replace a file that is in "
                   "use, write the new one beside it and rename it",
                   path);
}

static brazen_status read_whole(int descriptor, const char *path, const struct stat *info,
                                uint8_t *data, brazen_error *err) {
    const size_t size = (size_t)info->st_size;
    size_t done = 0;
    ssize_t got;
    do {
        got = pread(descriptor, data + done, size - done, (off_t)done);
        if (got > 0) done += (size_t)got;
    } while (done < size && (got > 0 || (got < 0 && errno == EINTR)));
    struct stat now;
    if (got < 0 || fstat(descriptor, &now) != 0) return bz_fail_on_file(err, "read", path);
    return done < size || was_written(info, &now) ? fail_as_changed(path, err) : BRAZEN_OK;
}

// `heap` may be NULL.
static brazen_status copy_file(int descriptor, const char *path, const struct stat *info,
                               bz_bytes *out, void **heap, brazen_error *err) {
    const size_t size = (size_t)info->st_size;
    uint8_t *data = heap ? (*heap = malloc(size))
                         : mmap(NULL, size, PROT_READ | PROT_WRITE,
                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (!data || data == MAP_FAILED) return bz_fail_on_file(err, "read", path);
    const brazen_status status = read_whole(descriptor, path, info, data, err);
    if (status == BRAZEN_OK) *out = (bz_bytes){data, size};
    else if (!heap) munmap(data, size);
    return status;
}

static brazen_status map_and_watch(int descriptor, const char *path, const struct stat *info,
                                   bz_bytes *out, brazen_error *err) {
    catch_bus_errors();
    mapping *m = take_record();
    if (!m) return bz_out_of_memory(err);
    void *data = mmap(NULL, (size_t)info->st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (data == MAP_FAILED) {
        m->is_taken = false;
        return bz_fail_on_file(err, "map", path);
    }
    m->descriptor = descriptor;
    m->opened = *info;
    m->settled_at = nanoseconds(info->st_ctim);
    m->has_changed = false;
    m->is_intact = NULL;
    snprintf(m->path, sizeof m->path, "%s", path);
    m->size = (size_t)info->st_size;
    m->data = data;
    *out = (bz_bytes){data, m->size};
    return BRAZEN_OK;
}

static brazen_status open_descriptor(int descriptor, const char *path, bz_bytes *out, void **heap,
                                     brazen_error *err) {
    *out = (bz_bytes){0};
    brazen_status status = BRAZEN_OK;
    struct stat info;
    if (fstat(descriptor, &info) != 0) {
        status = bz_fail_on_file(err, "read", path);
    } else if (!S_ISREG(info.st_mode)) {
        status = bz_fail(err, BRAZEN_BAD_FILE, "'%s' is %s, expected a file", path,
                         S_ISDIR(info.st_mode) ? "a folder" : "a pipe or a device");
    } else if (info.st_size == 0) {
        out->data = (const uint8_t *)"";
    } else if (info.st_size <= COPIED_BYTES) {
        status = copy_file(descriptor, path, &info, out, heap, err);
    } else {
        status = map_and_watch(descriptor, path, &info, out, err);
        if (status == BRAZEN_OK) return status;
    }
    close(descriptor);
    return status;
}

brazen_status bz_map_descriptor(int descriptor, const char *path, bz_bytes *out,
                                brazen_error *err) {
    return open_descriptor(descriptor, path, out, NULL, err);
}

brazen_status bz_read_or_map_file(const char *path, bz_bytes *out, void **heap, brazen_error *err) {
    *out = (bz_bytes){0};
    if (heap) *heap = NULL;
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return descriptor < 0 ? bz_fail_on_file(err, "read", path)
                          : open_descriptor(descriptor, path, out, heap, err);
}

brazen_status bz_map_file(const char *path, bz_bytes *out, brazen_error *err) {
    return bz_read_or_map_file(path, out, NULL, err);
}

// False where the host has closed the descriptor, as a daemon does with all that it inherits.
static bool read_status(const mapping *m, struct stat *now) {
    return fstat(m->descriptor, now) == 0 && is_same_file(&m->opened, now);
}

void bz_unmap_file(bz_bytes *file) {
    mapping *m = file->size ? mapping_at(file->data) : NULL;
    struct stat now;
    if (m) {
        m->data = NULL;
        if (read_status(m, &now)) close(m->descriptor);
        m->is_taken = false;
    }
    if (file->size) munmap((void *)file->data, file->size);
    *file = (bz_bytes){0};
}

// ---- Checking ----

static bool was_renamed(const mapping *m) {
    struct stat named;
    return stat(m->path, &named) != 0 || !is_same_file(&m->opened, &named);
}

static bool has_changed(mapping *m) {
    struct stat now;
    if (!read_status(m, &now)) return m->is_intact && !m->is_intact(m->user);
    if (was_written(&m->opened, &now)) return true;
    if (nanoseconds(now.st_ctim) == m->settled_at) return false;
    if (!(m->is_intact ? m->is_intact(m->user) : was_renamed(m))) return true;
    m->settled_at = nanoseconds(now.st_ctim);
    return false;
}

brazen_status bz_unless_changed(bz_bytes file, brazen_status status, brazen_error *err) {
    mapping *m = mapping_at(file.data);
    if (!m) return status;
    catch_bus_errors();
    if (!m->has_changed && has_changed(m)) m->has_changed = true;
    return m->has_changed ? fail_as_changed(m->path, err) : status;
}

brazen_status bz_finish_reading(bz_bytes *file, brazen_status status, brazen_error *err) {
    status = bz_unless_changed(*file, status, err);
    bz_unmap_file(file);
    return status;
}

void bz_settle_doubts_with(bz_bytes file, bool (*is_intact)(const void *user), const void *user) {
    mapping *m = mapping_at(file.data);
    if (!m) return;
    m->is_intact = is_intact;
    m->user = user;
}

// ---- Pages ----

void bz_drop_pages(bz_bytes part) {
    const size_t page = (size_t)getpagesize(), skip = -(uintptr_t)part.data % page;
    if (part.size >= skip + page && mapping_at(part.data))
        madvise((void *)(part.data + skip), (part.size - skip) / page * page, MADV_DONTNEED);
}

void bz_ask_for_huge_pages(void *data, size_t size) {
    const size_t huge = (size_t)2 << 20, skip = -(uintptr_t)data % huge;
    if (size >= skip + huge)
        madvise((char *)data + skip, (size - skip) / huge * huge, MADV_HUGEPAGE);
}
