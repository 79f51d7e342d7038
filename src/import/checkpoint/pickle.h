// Python's pickle format, protocols 2 to 5, read as data. A call is only recorded, never made.
#pragma once

#include "base/arena.h"
#include "base/file.h"

typedef enum {
    BZ_PICKLED_NONE, // also an integer of more than 64 bits
    BZ_PICKLED_BOOL,
    BZ_PICKLED_INT,
    BZ_PICKLED_FLOAT,
    BZ_PICKLED_STRING, // text or bytes
    BZ_PICKLED_LIST,   // or a tuple or a set
    BZ_PICKLED_DICT,
    BZ_PICKLED_GLOBAL,
    BZ_PICKLED_CALL,
    BZ_PICKLED_PERSISTENT,
} bz_pickled_kind;

typedef struct bz_pickled bz_pickled;
typedef BZ_LIST(bz_pickled *) bz_pickled_list;

// Objects may be shared, and may contain themselves.
struct bz_pickled {
    bz_pickled_kind kind;
    bool visiting; // for whoever walks the objects
    int64_t integer;
    double real;
    bz_bytes bytes;          // a string's, in the file
    const char *name;        // a global's, as "module.name"
    bz_pickled_list items;   // of a list, or appended to a call's result
    bz_pickled_list entries; // keys and values in turn: of a dict, or set on a call's result
    bz_pickled *callee, *arguments, *state; // a persistent object has its id in `arguments`
};

// Reads one pickle from the front of `*rest`, and leaves what follows there. Its persistent objects
// are appended to `persistent`, unless that is NULL.
brazen_status bz_unpickle(bz_arena *arena, bz_bytes *rest, bz_pickled **out,
                          bz_pickled_list *persistent, brazen_error *err);

// These take NULL for `object`, so that they can be nested.
bool bz_pickled_is(const bz_pickled *object, bz_pickled_kind kind);
bool bz_pickled_equals(const bz_pickled *object, const char *text);
bool bz_pickled_calls(const bz_pickled *object, const char *global);
bz_pickled *bz_pickled_item(const bz_pickled *object, int index);      // NULL when absent
bz_pickled *bz_pickled_get(const bz_pickled *object, const char *key); // likewise

// Moves `size` bytes from the front of `*rest` to `*taken`, unless there are too few.
brazen_status bz_take_bytes(bz_bytes *rest, uint64_t size, bz_bytes *taken, brazen_error *err);
// The same for an unsigned little-endian number of up to 8 bytes.
brazen_status bz_take_number(bz_bytes *rest, int size, uint64_t *number, brazen_error *err);
