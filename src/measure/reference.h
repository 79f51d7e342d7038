// The FP32 run that a plan is judged against.
//
// A choice (such as TopK or ArgMax) turns the least rounding into other places, after which rows no
// longer line up. So the reference takes each choice's places as an input. It follows the choices
// of the side that it judges, and the choices themselves are judged by their scores.
#pragma once

#include "measure/choices.h"

typedef struct {
    bz_probe probe; // its outputs include the choices' scores, so find them by name
    bz_choices choices;
    brazen_tensor *inputs; // of the last run: the sample's, and then what the choices give
    int input_count, sample_input_count;
    bz_probe tail; // the part from the selections on, if that is apart (measure/selection.h)
    brazen_tensor *tail_inputs; // the sample's, and then the scores of those choices
    const brazen_graph *source;
    bz_arena arena;
} bz_reference;

// As bz_probe_reference; `request` names every input, and has the reporter.
// Close it whatever happens; a zeroed one may be closed too.
brazen_status bz_open_reference(const brazen_graph *source, const bz_specialization *request,
                                bool unfused, const bz_device *device, int threads,
                                bz_reference *out, brazen_error *err);
void bz_close_reference(bz_reference *reference);

// Runs the sample with the reference's own choices, except where a valid one is among `known`:
// integer tensors of any names, such as another program's results. They may lose `tolerance`.
brazen_status bz_run_reference(bz_reference *reference, const brazen_tensor *sample,
                               const brazen_tensor *known, int known_count, double tolerance,
                               brazen_error *err);
// Runs `subject` on the sample, then the reference with the subject's choices, and measures those.
brazen_status bz_follow_subject(bz_reference *reference, bz_probe *subject,
                                const brazen_tensor *sample, brazen_error *err);
// Starts both for a trace, the reference with the subject's choices.
brazen_status bz_start_together(bz_reference *reference, bz_probe *subject,
                                const brazen_tensor *sample, brazen_error *err);

// The probe that has the model's outputs.
static inline const bz_probe *bz_last_part(const bz_reference *reference) {
    return reference->tail.plan ? &reference->tail : &reference->probe;
}
// Of the last run. NULL when there is no such output.
const brazen_tensor *bz_reference_output(const bz_reference *reference, const char *name);
