// Timing an 8-bit plan against its float twin, as a whole and layer by layer.
#pragma once

#include "base/arena.h"
#include "measure/probe.h"

// The milliseconds of a run of each on `inputs`, taken in turns.
brazen_status bz_time_plans(bz_probe *const *probes, int count, const brazen_tensor *inputs,
                            const brazen_reporter *reporter, double *milliseconds,
                            brazen_error *err);

// Which of the passes' level rules each module's products follow. Set the first two members.
typedef struct {
    const bz_pass_options *passes;
    bz_arena *arena;
    bz_dict rules;        // by module
    const char **modules; // by rule: the one that names it, or NULL
} bz_layer_names;

// An instrument that fills in the bz_layer_names at `user` while the 8-bit plan is compiled.
void bz_note_layer_names(void *user, bz_graph *graph, const bz_activations *activations);

typedef struct {
    BZ_LIST(const char *) modules;
    BZ_LIST(bz_level_rule) other_rules;
} bz_slow_layers;

// The layers whose steps take longer in `narrow` than in `wide`, in the names' arena. There are
// none if they lose too little to matter, or if no other layer is left.
brazen_status bz_find_slow_layers(const bz_probe *narrow, const bz_probe *wide,
                                  const bz_layer_names *names, bz_slow_layers *out,
                                  brazen_error *err);
