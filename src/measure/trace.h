// Comparing two plans value by value.
#pragma once

#include "measure/measure.h"
#include "measure/probe.h"

// A value that the plan under test stores. Reshaping and transposing give it several names.
typedef struct {
    const bz_plan_mark *mark; // the name that it is compared under, or else its first
    // What it should equal: a value of the reference plan, or a tensor, or neither.
    const bz_plan_mark *partner;
    const brazen_tensor *expected;
    bz_measure measure; // with neither, against itself
    float *held;        // the partner's elements, from its step until this one's
} bz_layer;

typedef struct {
    bz_layer *items; // in the order of their steps
    int count;
    bz_dict by_name;  // to a bz_layer, under each of its names
    bz_dict own_mark; // to the bz_plan_mark of that name
} bz_layers;

// These are false when memory runs out.
bool bz_list_layers(const bz_plan *plan, bz_arena *arena, bz_layers *out);
bool bz_index_marks(const bz_plan *plan, bz_arena *arena, bz_dict *out);
// Pairs the value `name` with `partner`, if it is stored, has no partner yet and has that shape.
void bz_pair_layer(bz_layers *layers, const char *name, const bz_plan_mark *partner);

static inline bool bz_is_paired(const bz_layer *layer) { return layer->partner || layer->expected; }

// Takes probes that have just been started, and finishes them. They advance in turn, so few values
// are held at once. `reference` may be NULL if no layer has a partner.
brazen_status bz_trace(bz_probe *subject, bz_probe *reference, bz_layers *layers,
                       bool excuses_reference, const brazen_reporter *reporter, brazen_error *err);
