// What the compiler asks of a back end, and what it offers one.
#pragma once

#include "passes/pass.h"
#include "runtime/executor.h"

typedef struct {
    const bz_target *target;
    // For the CPU: the GPU whose back end first rewrites the graph, as it would for itself.
    const bz_target *emulated;
    const bz_device *device;   // to time candidates on; NULL means choosing by heuristics
    const char *timing_cache;  // NULL for the user's cache
    int threads;               // for compiling; 0 is all
    bool precedes_vision_code; // which is then compiled beside the plan's kernels
    const bz_pass_options *passes;
    const brazen_reporter *reporter;
} bz_backend_options;

// Collects a plan. Errors are sticky here too: a function that returns an index then returns -1.
typedef struct bz_plan_writer bz_plan_writer;

// The buffer that holds a value: a port, a blob for a constant, or else a place in the arena that
// is its own from its producer's step to its last reader's.
int bz_value_buffer(bz_plan_writer *writer, const bz_value *value);
// A blob with these bytes, such as machine code. They are copied, and equal blobs are shared.
int bz_blob_buffer(bz_plan_writer *writer, const void *data, size_t size);
// Adds the node's step, taking over `body` (NULL counts as out of memory). Nodes come in order.
void bz_add_step(bz_plan_writer *writer, const bz_node *node, const char *tactic, json_t *body);
// Keeps an earlier node's operands in memory through the step that is added next.
void bz_keep_operands(bz_plan_writer *writer, const bz_node *node);
// Gives the outputs of the step that was added last their memory from an earlier step on.
void bz_reserve_outputs(bz_plan_writer *writer, const bz_node *node, int step);
// Says that from `step` on, position i of `value` is position `layout(i)` of `host`. No step names
// such a value, but its marks still hold. `layout` is borrowed.
void bz_place_value(bz_plan_writer *writer, const bz_value *value, const bz_value *host,
                    const bz_layout *layout, int step);
// The CUDA version of the compiler that made the steps' code.
void bz_record_cuda_version(bz_plan_writer *writer, int version);

typedef struct {
    int plan_version;
    // Takes an optimised graph. It may first rewrite it further, for its own kernels.
    brazen_status (*write_plan)(bz_graph *graph, const bz_backend_options *options,
                                bz_plan_writer *writer, brazen_error *err);
} bz_backend;

extern const bz_backend bz_cpu_backend, bz_cuda_backend;

static inline const bz_backend *bz_backend_for(const bz_target *target) {
    return bz_is_gpu(target) ? &bz_cuda_backend : &bz_cpu_backend;
}
