// Reading files in place, although another program may change them meanwhile.
//
// A small file is copied, and so never changes. A large one is mapped: it shows what is written to
// it later, and reads as zeros once it has been cut short. So whoever has read from one checks it
// before trusting or keeping the result.
#pragma once

#include "base/error.h"

typedef struct {
    const uint8_t *data;
    size_t size;
} bz_bytes;

brazen_status bz_map_file(const char *path, bz_bytes *out, brazen_error *err);
// The same for many files in turn, on many threads, where mapping would take longer than reading. A
// small file is copied to `*heap`, which the caller frees in place of unmapping it; else that is
// NULL.
brazen_status bz_read_or_map_file(const char *path, bz_bytes *out, void **heap, brazen_error *err);
// Takes over the descriptor. `path` names it in messages.
brazen_status bz_map_descriptor(int descriptor, const char *path, bz_bytes *out, brazen_error *err);
void bz_unmap_file(bz_bytes *file); // also for anonymous mappings; does nothing to a zeroed one

// `status` is the outcome of work that read `file`. This returns it, unless the file has changed
// since it was opened. Memory that is no mapped file never has.
brazen_status bz_unless_changed(bz_bytes file, brazen_status status, brazen_error *err);
// The same, and then unmaps the file.
brazen_status bz_finish_reading(bz_bytes *file, brazen_status status, brazen_error *err);
// A file's status cannot tell a rename or a chmod from a copy that kept the size and the date. One
// that has checksums gives a function to settle that. For others a rename alone is let pass.
void bz_settle_doubts_with(bz_bytes file, bool (*is_intact)(const void *user), const void *user);

// Takes part of a mapped file out of this process until it is next read. Other memory stays.
void bz_drop_pages(bz_bytes part);
// For memory that is about to be filled: it then takes far fewer page faults.
void bz_ask_for_huge_pages(void *data, size_t size);
