// Content hashes (XXH3, 128 bits). They find damage and duplicates; they do not resist forgery.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t low, high;
} bz_hash;

typedef struct {
    char text[33];
} bz_hash_text;

static inline bool bz_same_hash(bz_hash a, bz_hash b) { return a.low == b.low && a.high == b.high; }

bz_hash bz_hash_bytes(const void *data, size_t size);
bz_hash bz_hash_more(bz_hash so_far, const void *data, size_t size); // for keys of several parts
bz_hash_text bz_hash_hex(bz_hash hash);
