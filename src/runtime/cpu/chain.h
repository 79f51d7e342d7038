// Epilogues that run as chains (links.h).
#pragma once

#include "runtime/cpu/step.h"

// What a place stands for in a run.
typedef struct {
    enum { BZ_AT_VIEW, BZ_AT_RESULT, BZ_AT_SCALES, BZ_AT_BIAS, BZ_AT_NUMBER, BZ_AT_SLOT } kind;
    const bz_cpu_view *view;
    brazen_dtype dtype; // as the links see it
    bool is_output;
    float number;
} bz_cpu_site;

struct bz_cpu_chain {
    int link_count, site_count;
    bz_cpu_link links[BZ_MAX_LINKS + 3]; // with room for the range's and the end
    bz_cpu_site sites[BZ_MAX_PLACES];
    bool notes_range;
};

// Sets the step's `chain`, if its epilogue can be one. False when memory runs out.
bool bz_cpu_compile_chain(bz_cpu_step *step, bz_arena *arena);
// Does the work of bz_cpu_finish.
void bz_cpu_run_chain(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block,
                      bz_cpu_matrix result);
