// Epilogues that run as chains (links.h).
#pragma once

#include "runtime/cpu/step.h"

// What a place stands for in a run.
typedef struct {
    enum {
        BZ_AT_VIEW,
        BZ_AT_RESULT,
        BZ_AT_SCALES,
        BZ_AT_BIAS,
        BZ_AT_NUMBER,
        BZ_AT_SLOT,
        BZ_AT_NOTHING
    } kind;
    const bz_cpu_view *view;
    brazen_dtype dtype; // as the links see it
    bool is_output;
    float number;
} bz_cpu_site;

#define BZ_MAX_COLUMN_LINKS 6

struct bz_cpu_chain {
    int link_count, site_count;
    bz_cpu_link links[BZ_MAX_LINKS + 1]; // with room for the end
    bz_cpu_site sites[BZ_MAX_PLACES];
    bool notes_range;
    // Links that change only the scale and the bias of a column. They run before the step does.
    int column_link_count;
    bz_cpu_link column_links[BZ_MAX_COLUMN_LINKS];
    int64_t columns_at; // in shared memory: those scales, that bias, and a spare row
};

// Sets the step's `chain`, if its epilogue can be one. False when memory runs out.
bool bz_cpu_compile_chain(bz_cpu_step *step, bz_arena *arena);
// Makes column links of those that can be, and runs them.
void bz_cpu_find_column_links(bz_cpu_step *step, bz_cpu_chain *chain);
void bz_cpu_run_column_links(const bz_cpu_call *call);
// What BZ_LINK_LOAD_SUMS reads: the scales, and then the bias.
static inline const float *bz_cpu_chain_scales(const bz_cpu_call *call) {
    const bz_cpu_chain *chain = call->step->chain;
    return chain->column_link_count ? call->shared + chain->columns_at : bz_cpu_scales(call);
}
// Does the work of bz_cpu_finish.
void bz_cpu_run_chain(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block,
                      bz_cpu_matrix result);
