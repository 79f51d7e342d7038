// Memory that is released all at once. A zeroed bz_arena is empty and ready.
#pragma once

#include "base/error.h"

typedef struct {
    struct bz_arena_block *blocks;
} bz_arena;

// All of these return NULL when memory runs out or a size overflows. New memory is zeroed.
void *bz_alloc(bz_arena *arena, size_t count, size_t size);
#define BZ_NEW(arena, type, count) ((type *)bz_alloc(arena, (size_t)(count), sizeof(type)))
// The copy is followed by a zero byte, so this also copies counted strings.
void *bz_copy(bz_arena *arena, const void *data, size_t size);
char *bz_strdup(bz_arena *arena, const char *text);
char *bz_format(bz_arena *arena, const char *format, ...) BZ_PRINTF(2);
char *bz_format_list(bz_arena *arena, const char *format, va_list arguments);
void bz_arena_free(bz_arena *arena);

// A list that grows in an arena. Pushing moves the items, and yields the new zeroed one or NULL.
//     BZ_LIST(int) numbers = {0};
//     int *slot = BZ_PUSH(arena, &numbers);
#define BZ_LIST(type)                                                                              \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses) */                                      \
        int count;                                                                                 \
    }
#define BZ_PUSH(arena, list)                                                                       \
    ((__typeof__((list)->items))bz_push(arena, &(list)->items, &(list)->count,                     \
                                        sizeof(__typeof__(*(list)->items))))
void *bz_push(bz_arena *arena, void *items, int *count, size_t size);

// A hash map from strings to pointers, in an arena. It borrows its keys. Zeroed, it is empty.
typedef struct {
    struct bz_dict_slot *slots;
    size_t capacity, count;
} bz_dict;
void *bz_dict_get(const bz_dict *dict, const char *key); // NULL when absent
bool bz_dict_set(bz_arena *arena, bz_dict *dict, const char *key, void *value);
