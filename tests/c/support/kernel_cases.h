// Small graphs that between them reach every GPU tactic, at ragged sizes too.
#pragma once

#include "compile/cuda/tactic.h"
#include "support/test_graph.h"

typedef struct {
    const char *name;
    // The tactic that must offer a candidate, then words that must each be in one's name.
    const char *variants;
    const char *text;
    brazen_dtype precision; // 0 is FP16
    int sm;                 // 0 is 90
    int multiprocessors;    // 0 is 132; with a few, a small problem takes many turns
    brazen_dtype levels;    // I8, U8 or F8: every Linear and Conv takes its input so
    bool is_tf32;           // with FP32
    bool by_rows;           // and a Linear's has a scale for each row
} kernel_case;

extern const kernel_case kernel_cases[];
extern const int kernel_case_count;

typedef struct {
    brazen_graph *source;
    bz_graph *graph; // as the GPU back end leaves it
    bz_target gpu;
    bz_arena arena;
    bz_kernel_steps steps;
} prepared_case;

// A bit for each word of the case's `variants` that the candidate meets, and all of those bits.
unsigned variants_met(const kernel_case *given, const bz_candidate *candidate);
unsigned all_variants(const kernel_case *given);

prepared_case prepare_kernel_case(const kernel_case *given);
bz_candidates list_candidates(const prepared_case *prepared, const bz_kernel_step *step);
void free_prepared_case(prepared_case *prepared);

// Runs `test` on each case as a cmocka test, whose state is the case. The arguments name the cases
// to run, or are `--list`.
int run_kernel_cases(void (*test)(void **state), int argc, char **argv);
