// The pieces of an engine's manifest, to and from JSON.
#pragma once

#include "base/arena.h"
#include "base/file.h"
#include "base/json.h"

#define bz_damaged(err, ...)                                                                       \
    (bz_write_error(err, __VA_ARGS__), bz_prefix(err, BRAZEN_BAD_FILE, "the engine is damaged"))

// Names of outputs or inner values, perhaps with wildcards.
typedef struct {
    const char *const *items;
    int count;
} bz_names;

json_t *bz_json_shape(brazen_shape shape);
json_t *bz_json_names(bz_names names);
// A manifest's form of a tensor, with its elements if it has data.
json_t *bz_json_port(const brazen_tensor *tensor);
// Parses text of an engine, which `part` names for the message.
brazen_status bz_parse_stored_json(bz_bytes text, const char *part, json_t **out,
                                   brazen_error *err);
// Reads a list of at most `capacity` integers. Returns their count, or -1.
int bz_parse_integers(const json_t *list, int64_t *out, int capacity);

// Reads a manifest's list of tensors, in which a size may be -1 only if `sizes_may_vary`.
brazen_status bz_parse_ports(const json_t *list, bool sizes_may_vary, bz_arena *arena,
                             const brazen_tensor **out, int *count, brazen_error *err);
brazen_status bz_parse_names(const json_t *list, bz_arena *arena, bz_names *out, brazen_error *err);
