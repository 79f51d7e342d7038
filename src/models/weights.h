// A checkpoint's tensors as a family asks for them: by key, each with the shape it must have.
// Errors stick to the graph. After one, sizes read as 1 and values as NULL.
#pragma once

#include "import/checkpoint/checkpoint.h"

#include <brazen/builder.h>

// A network in the making.
typedef struct {
    brazen_graph *graph;
    const brazen_model_options *options;
    const char *title;      // the file's name, or its folder's where that is what names the model
    bool transformers;      // whether the keys are those of transformers, or else the original ones
    json_t *config;         // config.json, or NULL
    json_t *processor;      // the settings of its image processor, or NULL
    const char *model_type; // in that config, or NULL
    bool has_no_recipe;     // see bz_withhold_recipe

    bz_checkpoint *checkpoint;
    bz_arena arena;
    const char *prefix; // what the file has before each key
    BZ_LIST(struct bz_weight *) weights;
    bz_dict by_key;
} bz_net;

// Frees what it holds, but for the graph and the checkpoint.
void bz_close_net(bz_net *net);
// Takes over `value`, which is NULL when memory has run out.
void bz_annotate(bz_net *net, const char *key, json_t *value);

#define bz_refuse(net, ...) brazen_graph_fail((net)->graph, BRAZEN_BAD_MODEL, __VA_ARGS__)
// The engine keeps the warning, as the annotation `warnings`.
void bz_warn(bz_net *net, const char *format, ...) BZ_PRINTF(2);
bool bz_net_failed(const bz_net *net);

// Text that lives as long as `net`. It is empty when memory has run out.
const char *bz_key(bz_net *net, const char *format, ...) BZ_PRINTF(2);
void *bz_net_checked(bz_net *net, void *memory); // passes it on, and records the lack of it

// torch.compile puts "_orig_mod." into the keys of whichever modules it wraps.
const char *bz_without_compile_marks(bz_net *net, const char *key);
// Takes as the model's the tensors of `group` whose keys start with `prefix`.
void bz_choose_weights(bz_net *net, const char *group, const char *prefix);

bool bz_has_weight(const bz_net *net, const char *key);
int64_t bz_weight_size(bz_net *net, const char *key, int axis); // the last axis is -1
// One more than the highest N of the keys that start with "`list`.N.", so that a gap is noticed.
int bz_count_modules(const bz_net *net, const char *list);

brazen_value *bz_weight(bz_net *net, const char *key, brazen_shape shape); // as FP32
void bz_read_weight(bz_net *net, const char *key, brazen_shape shape, double *numbers);
// For tensors that upstream stores and does not use: all whose keys start with `prefix`.
void bz_skip_weights(bz_net *net, const char *prefix);

// The modules under the prefix, where the file lists them, by their names there; the network itself
// is "". `*index` starts at 0, and NULL ends the list.
const bz_stored_module *bz_next_module(bz_net *net, int *index, const char **name);

// Whether the file lists its modules, and all their names match the fnmatch pattern. One must be
// `landmark`, which has no tensors, so that the list says more than the keys do.
bool bz_lists_modules_as(bz_net *net, const char *pattern, const char *landmark);

// Refuses tensors inside the network that nothing asked for, and warns of those outside it. Returns
// the number of parameters.
int64_t bz_account_for_weights(bz_net *net);
