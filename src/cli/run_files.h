// The files of `brazen run`: finding inputs, and naming results so that nothing is overwritten.
#pragma once

#include "cli/cli.h"
#include "media/provenance.h"

#include <limits.h>

// `name` as one harmless part of a path. NULL when memory runs out, here and below.
char *bz_safe_file_name(bz_arena *arena, const char *name);
// `wanted`, or else the first of `wanted-2`, `wanted-3`, ... that is not `taken`, which it joins.
const char *bz_claim_name(bz_arena *arena, bz_dict *taken, const char *wanted, bool ignore_case);

// A set of files, whatever paths lead to them. Zeroed, it is empty.
typedef struct {
    bz_dict identities;
} bz_file_set;
bool bz_add_file(bz_arena *arena, bz_file_set *set, const char *path); // false when out of memory
bool bz_has_file(const bz_file_set *set, const char *path);

typedef struct {
    const char *path;
    const char *name;   // to show: the path, less any password in a URL
    const char *stem;   // of its results, under the output folder; no two inputs share one
    const char *second; // the photo that a model of pairs takes with it, or NULL
    bool is_live;
    bool is_nameless; // the same path may give something else next time
} bz_run_input;
typedef BZ_LIST(bz_run_input) bz_run_inputs;

// For a model of pairs: gives each input the next one, and drops the last. One alone stays as it
// is.
void bz_pair_inputs(bz_run_inputs *inputs);

// Expands the command's paths, in order. A folder gives its photos and videos at any depth, sorted,
// apart from hidden ones and earlier results.
brazen_status bz_list_inputs(bz_cli *cli, const bz_provenance *results, bz_run_inputs *out,
                             brazen_error *err);
