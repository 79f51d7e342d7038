// From the source graph to the core graph: infers shapes, lowers each op and folds constants.
#pragma once

#include "base/true_shape.h"
#include "graph/core/graph.h"
#include "graph/source.h"

struct bz_lowering;

// For one who translates the model node by node. The core graph is then only its scratch paper,
// and keeps everything that was ever put in it.
typedef struct bz_translator {
    // Called once the graph has its inputs, and again whenever specialising starts over.
    void (*begin)(struct bz_translator *self, bz_graph *graph);
    void (*lower)(struct bz_translator *self, struct bz_lowering *op); // in bz_lower_node's place
} bz_translator;

typedef struct {
    // Names, shapes and optionally types. An input of the model that is left out takes its declared
    // shape. An inner value may be named (with its type): it becomes an input, and what made it is
    // skipped. `data` is read only for an input whose value turns out to decide shapes.
    const brazen_tensor *inputs;
    int input_count;
    // Names of outputs or inner values, with `*` as a wildcard. None means the model's outputs.
    const char *const *outputs;
    int output_count;
    brazen_dtype io_type; // 0, or the type of every floating-point input and output
    const brazen_reporter *reporter;
    // Large position tables are resized in each run, in place of being stored for these shapes.
    bool keeps_resized_tables;
    bz_translator *translator; // or NULL
    bool narrows_doubles;      // F64 values are computed as all other floats are
    int growth; // how often the bounds that are only guessed have been found too small
} bz_specialization;

// `*` in the pattern stands for any text.
bool bz_name_matches(const char *pattern, const char *name);

// Every unsupported op at once, with its nodes' names.
brazen_status bz_check_ops(const brazen_graph *source, brazen_error *err);

// Only what the outputs need is lowered, though every input of the model stays a port unless an
// inner value replaced it. The result borrows the source's constants and names.
brazen_status bz_specialize(const brazen_graph *source, const bz_specialization *request,
                            bz_graph **out, brazen_error *err);
