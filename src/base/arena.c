#include "base/arena.h"

#include "base/hash.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// One allocation each, so that sanitizers see every overrun.
struct bz_arena_block {
    struct bz_arena_block *next;
    max_align_t data[];
};

void *bz_alloc(bz_arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2) return NULL;
    struct bz_arena_block *block = calloc(1, sizeof *block + bytes);
    if (!block) return NULL;
    block->next = arena->blocks;
    arena->blocks = block;
    return block->data;
}

void *bz_copy(bz_arena *arena, const void *data, size_t size) {
    void *copy = size < SIZE_MAX ? bz_alloc(arena, size + 1, 1) : NULL;
    return copy && size ? memcpy(copy, data, size) : copy;
}

char *bz_strdup(bz_arena *arena, const char *text) { return bz_copy(arena, text, strlen(text)); }

char *bz_format_list(bz_arena *arena, const char *format, va_list arguments) {
    char *text;
    if (vasprintf(&text, format, arguments) < 0) return NULL;
    char *copy = bz_strdup(arena, text);
    free(text);
    return copy;
}

char *bz_format(bz_arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = bz_format_list(arena, format, arguments);
    va_end(arguments);
    return text;
}

void bz_arena_free(bz_arena *arena) {
    while (arena->blocks) {
        struct bz_arena_block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
}

// The capacity is implied: a list is full when its count is zero or a power of two.
void *bz_push(bz_arena *arena, void *items, int *count, size_t size) {
    char *data;
    memcpy(&data, items, sizeof data);
    const size_t used = (size_t)*count;
    if (*count == INT_MAX) return NULL;
    if ((used & (used - 1)) == 0) {
        char *larger = bz_alloc(arena, used ? 2 * used : 1, size);
        if (!larger) return NULL;
        if (used) memcpy(larger, data, used * size);
        data = larger;
        memcpy(items, &data, sizeof data);
    }
    ++*count;
    return memset(data + used * size, 0, size);
}

struct bz_dict_slot {
    const char *key;
    void *value;
};

static struct bz_dict_slot *find_slot(const bz_dict *dict, const char *key) {
    for (size_t i = bz_hash_bytes(key, strlen(key)).low;; i++) {
        struct bz_dict_slot *slot = &dict->slots[i & (dict->capacity - 1)];
        if (!slot->key || strcmp(slot->key, key) == 0) return slot;
    }
}

void *bz_dict_get(const bz_dict *dict, const char *key) {
    return dict->count ? find_slot(dict, key)->value : NULL;
}

bool bz_dict_set(bz_arena *arena, bz_dict *dict, const char *key, void *value) {
    if (2 * dict->count >= dict->capacity) {
        bz_dict larger = {.capacity = dict->capacity ? 2 * dict->capacity : 16,
                          .count = dict->count};
        larger.slots = BZ_NEW(arena, struct bz_dict_slot, larger.capacity);
        if (!larger.slots) return false;
        for (size_t i = 0; i < dict->capacity; i++)
            if (dict->slots[i].key) *find_slot(&larger, dict->slots[i].key) = dict->slots[i];
        *dict = larger;
    }
    struct bz_dict_slot *slot = find_slot(dict, key);
    dict->count += !slot->key;
    *slot = (struct bz_dict_slot){key, value};
    return true;
}
