// Choices: the ops that pick places by their scores, and how good a pick is.
#pragma once

#include "measure/measure.h"
#include "measure/probe.h"

#define BZ_ALL_AXES INT_MAX

typedef struct {
    brazen_tensor scores; // a subject's
    brazen_tensor places; // I64: those that the reference takes
    // An unsorted TopK's values, which follow the order of its places. Others have no name here.
    brazen_tensor values;
    int axis; // or BZ_ALL_AXES, where places count through the whole tensor
    bool is_sorted;
    bool reads_input;  // its scores are an input of the plan
    bool is_selection; // it has only scores, which a selection reads (measure/selection.h)

    bz_probe chooser;              // the op alone, on the CPU
    brazen_tensor *chooser_inputs; // the plan's inputs, and then the scores
    int sample_input_count;
    double *row; // room for two lines of chosen scores

    // Where the subject last stored its scores. Without a mark they are integers or inputs, which
    // are not rounded, and the reference makes its own choice.
    const bz_plan_mark *subject_mark;
    bz_measure measure; // of the subject's scores; its error is the regret, if that is larger
} bz_choice;
typedef BZ_LIST(bz_choice) bz_choices;

// Those whose places the request's outputs need, in the source's order. Close them whatever
// happens.
brazen_status bz_find_choices(const brazen_graph *source, const bz_specialization *request,
                              int threads, bz_arena *arena, bz_choices *out, brazen_error *err);
void bz_close_choices(bz_choices *choices);

// The places that the op gives for `scores`. They hold until its next use.
brazen_status bz_choose(bz_choice *choice, const brazen_tensor *sample, const brazen_tensor *scores,
                        const brazen_tensor **places, brazen_error *err);

// Sets its `values` to the scores at its places, and returns whether they have changed.
bool bz_take_values(bz_choice *choice, const brazen_tensor *scores);

// What taking `places` for `best` loses: the norm of the differences between their scores, over the
// norm of the best scores' lead on their lines' means. Ties lose nothing, in any order. It is
// infinite when `places` is no tensor of valid places. Unless `in_order`, only each line's set
// counts.
double bz_regret(const bz_choice *choice, const brazen_tensor *scores, const brazen_tensor *places,
                 const brazen_tensor *best, bool in_order);
