// Choosing a kernel for every step. Steps whose candidates are the same form a class, which is
// compiled and timed once.
#pragma once

#include "compile/backend.h"
#include "compile/cuda/joins.h"
#include "compile/cuda/nvrtc.h"
#include "compile/cuda/tactic.h"
#include "runtime/cuda/launch.h"

typedef struct bz_kernel_class {
    const bz_node *node; // of the first of them
    int first_step, members;
    bz_candidates candidates;
    bz_hash_text key;                     // covers the candidates, the compiler and the GPU
    bz_hash_text family;                  // see contenders.h
    const bz_candidate *inherited;        // the choice of an earlier build for that family, or NULL
    const struct bz_kernel_class *leader; // that is tuned in this one's place, or NULL
    int choice;
    bool is_settled; // there is one candidate, or the cache of timings names the best
    double
        *microseconds; // of each candidate alone once timed; infinite for one that was passed over
    bool is_used, is_open; // for fusions: they replace their parts; that is still to be decided
} bz_kernel_class;

static inline const bz_candidate *bz_chosen(const bz_kernel_class *class) {
    return &class->candidates.list.items[class->choice];
}

typedef struct {
    bz_arena arena;
    bz_graph *graph;
    const bz_backend_options *options;
    bz_target target;
    const bz_cuda_gpu *gpu;   // to time on, or NULL
    const char *wanted_later; // as in bz_nvrtc_options
    bz_kernel_steps steps;
    bz_placements placements;
    bz_kernel_class **class_of; // by step
    BZ_LIST(bz_kernel_class *) classes;
} bz_selection;

// Fills in the members from `steps` on. The caller frees each class's candidates, on failure too.
brazen_status bz_select_kernels(bz_selection *selection, brazen_error *err);
// What a step's body says of the launch.
json_t *bz_launch_json(const bz_candidate *candidate);
// Times the classes that are not settled, and makes their choices.
brazen_status bz_cuda_tune(bz_selection *selection, brazen_error *err);

// `words` are from bz_launch_words, and must outlive the launch.
brazen_status bz_candidate_launch(const bz_candidate *candidate, const bz_kernel *kernel,
                                  bool overlaps, uint64_t *words, bz_launch *out,
                                  brazen_error *err);
// The time of one launch in a chain of its like. Stops early once it clearly exceeds `to_beat`.
brazen_status bz_time_launch(const bz_launch *launch, double estimate, double to_beat, void *stream,
                             double *microseconds, brazen_error *err);

// The cache of timings. A missing or damaged file, or one that cannot be written, costs only time.
void bz_recall_choices(bz_selection *selection);
void bz_remember_choices(const bz_selection *selection);
// Builds that time kernels on one GPU take turns, or each would spoil the other's choices. The lock
// is for bz_unlock_file.
brazen_status bz_await_timing_turn(const bz_selection *selection, int *lock, brazen_error *err);
