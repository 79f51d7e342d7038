#include "precision/jitter.h"

#include "measure/scores.h"

#include <math.h>
#include <string.h>

#define NUDGE 0x1p-20F // about the error of a long sum in FP32

// A nudge of a small input may carry no number over to another level. Then another is drawn.
#define UNMOVED 1e-4
enum { DRAWS = 6 };

static bool quantizes(const brazen_graph *source) {
    for (int n = 0; n < source->nodes.count; n++) {
        const char *op = source->nodes.items[n]->op;
        if (strstr(op, "Quantize") || strstr(op, "QLinear")) return true;
    }
    return false;
}

static void nudge(brazen_tensor *input, int draw) {
    float *const numbers = input->data;
    uint32_t random = (uint32_t)draw;
    for (int64_t i = 0; input->dtype == BRAZEN_F32 && i < bz_elements(input->shape); i++) {
        random = random * 1664525U + 1013904223U;
        numbers[i] *= random >> 31 ? 1 + NUDGE : 1 - NUDGE;
    }
}

static brazen_status measure_sample(bz_judge *judge, int sample, int draw, double *jitter,
                                    brazen_error *err) {
    const bz_plan *plan = judge->reference.probe.plan;
    brazen_tensor *outputs,
        *inputs = bz_copy_tensors(&judge->arena, judge->samples.items[sample].inputs,
                                  judge->request.input_count);
    if (!inputs) return bz_out_of_memory(err);
    for (int i = 0; i < judge->request.input_count; i++)
        if (!judge->request.inputs[i].data) nudge(&inputs[i], draw);
    BZ_TRY(bz_expect(judge, inputs, &outputs, err));
    for (int i = 0; i < plan->output_count; i++) {
        bz_measure measure;
        if (!bz_measure_result(judge->table->source, &outputs[i], &judge->expected[sample][i], true,
                               &measure))
            return bz_out_of_memory(err);
        if (isfinite(bz_worst_error(&measure))) *jitter = fmax(*jitter, bz_worst_error(&measure));
    }
    return BRAZEN_OK;
}

// With choices no outputs are kept to compare with.
brazen_status bz_measure_jitter(bz_judge *judge, double *jitter, brazen_error *err) {
    *jitter = 0;
    if (!quantizes(judge->table->source) || judge->reference.choices.count) return BRAZEN_OK;
    for (int draw = 1; draw <= DRAWS && *jitter < UNMOVED; draw++)
        for (int i = 0; i < judge->samples.count; i++)
            if (!judge->samples.items[i].is_extreme && !judge->is_void[i])
                BZ_TRY(measure_sample(judge, i, draw, jitter, err));
    return BRAZEN_OK;
}
