#include "precision/input_range.h"

#include "measure/convert.h"

#include <math.h>
#include <stdlib.h>

// Scales are powers of two, by their exponents. Those within `SUREST` of a sample are taken to be
// right, or inputs much like the samples would fault.
enum { SUREST = 4, RUNGS = 3, EVERY_INPUT = -1 };
// At the last faint rung nothing is left of an input. Levels of 8 and 16 bits are the large ones.
static const int faint_rungs[RUNGS] = {-8, -16, -40}, large_rungs[RUNGS] = {7, 14};

// A sample, of which one input or all are scaled further and further.
typedef struct {
    const bz_sample *sample;
    int input;
    int exponents[RUNGS];           // 0 ends them
    brazen_tensor *expected[RUNGS]; // as bz_expect gives it
} ladder;

struct bz_range_search {
    bz_judge *judge;
    brazen_tensor *scaled; // the inputs of the run in hand
    BZ_LIST(ladder) ladders;
};

static bool can_be_scaled(const bz_judge *judge, int input) {
    const brazen_tensor *port = &judge->request.inputs[input];
    return bz_is_float(port->dtype) && !port->data && bz_elements(port->shape);
}

static bool is_scaled_by(const bz_judge *judge, const ladder *l, int input) {
    return l->input == EVERY_INPUT ? can_be_scaled(judge, input) : l->input == input;
}

static double peak_of(const brazen_tensor *tensor) {
    double peak = 0;
    for (int64_t i = 0, count = bz_elements(tensor->shape); i < count; i++) {
        const double size = fabs(bz_load_float(tensor->dtype, tensor->data, i));
        if (size > peak && isfinite(size)) peak = size;
    }
    return peak;
}

static void scale_sample(const bz_range_search *search, const ladder *l, int exponent) {
    for (int i = 0; i < search->judge->request.input_count; i++)
        bz_convert_tensor(&search->scaled[i], &l->sample->inputs[i],
                          is_scaled_by(search->judge, l, i) ? ldexp(1, exponent) : 1);
}

// ---- Setting up the ladders ----

// The ordinary sample in which the input is faintest, or largest. NULL if it is zero in all.
static const bz_sample *outermost_sample(const bz_judge *judge, int input, bool is_faint) {
    const bz_sample *best = NULL;
    double best_peak = is_faint ? INFINITY : 0;
    for (int i = 0; i < judge->samples.count; i++) {
        const bz_sample *sample = &judge->samples.items[i];
        const double peak =
            sample->is_extreme || judge->is_void[i] ? 0 : peak_of(&sample->inputs[input]);
        if (peak == 0 || (peak < best_peak) != is_faint) continue;
        best = sample;
        best_peak = peak;
    }
    return best;
}

// An input that is itself narrow has to stay within its type.
static int exponent_within_type(const brazen_tensor *input, int exponent) {
    if (!bz_has_short_range(input->dtype)) return exponent;
    const bz_number_type *type = bz_type_row(input->dtype);
    const double peak = peak_of(input), least = ldexp(type->least_normal, 3 - type->digits);
    return exponent < 0 ? (int)bz_max(exponent, bz_min(ilogb(least / peak), 0))
                        : (int)bz_min(exponent, ilogb(type->largest / peak));
}

// `typical` is the input that chooses the sample.
static brazen_status add_ladder(bz_range_search *search, int input, int typical, const int *rungs,
                                brazen_error *err) {
    bz_judge *judge = search->judge;
    const bz_sample *sample = outermost_sample(judge, typical, rungs[0] < 0);
    if (!sample) return BRAZEN_OK;
    ladder *l = BZ_PUSH(&judge->arena, &search->ladders);
    if (!l) return bz_out_of_memory(err);
    *l = (ladder){sample, input};
    for (int i = 0; i < RUNGS && rungs[i]; i++) {
        l->exponents[i] = exponent_within_type(&sample->inputs[typical], rungs[i]);
        scale_sample(search, l, l->exponents[i]);
        BZ_TRY(bz_expect(judge, search->scaled, &l->expected[i], err));
    }
    return BRAZEN_OK;
}

// Only pictures are made larger: another input may be a mask, whose huge numbers need no digits.
// Inputs that are added to each other can be faint only together.
brazen_status bz_begin_range_search(bz_judge *judge, bz_range_search **out, brazen_error *err) {
    const int count = judge->request.input_count;
    bz_range_search *search = *out = BZ_NEW(&judge->arena, bz_range_search, 1);
    brazen_tensor *scaled = bz_copy_tensors(&judge->arena, judge->samples.items->inputs, count);
    if (!search || !scaled) return bz_out_of_memory(err);
    *search = (bz_range_search){judge, scaled};
    int floats = 0, last = 0;
    for (int i = 0; i < count; i++) {
        if (!can_be_scaled(judge, i)) continue;
        floats++;
        last = i;
        BZ_TRY(add_ladder(search, i, i, faint_rungs, err));
        if (bz_takes_pictures(judge->options->samples.recipe, &scaled[i]))
            BZ_TRY(add_ladder(search, i, i, large_rungs, err));
    }
    return floats > 1 ? add_ladder(search, EVERY_INPUT, last, faint_rungs, err) : BRAZEN_OK;
}

// ---- Climbing them ----

// A run that faults gives no wrong answer. With no `expected`, FP32 is run too.
static brazen_status is_safe_at(bz_range_search *search, const ladder *l, bz_probe *probe,
                                int exponent, brazen_tensor *expected, bool *is_safe,
                                brazen_error *err) {
    bz_judge *judge = search->judge;
    scale_sample(search, l, exponent);
    if (!expected) BZ_TRY(bz_expect(judge, search->scaled, &expected, err));
    bz_start_probe(probe, search->scaled);
    bz_take_probe_fault(probe);
    BZ_TRY(bz_finish_probe(probe, err));
    double error = 0;
    if (!bz_take_probe_fault(probe).kind)
        BZ_TRY(bz_error_of_run(judge, probe, search->scaled, expected, &error, err));
    *is_safe = error <= judge->options->tolerance;
    return BRAZEN_OK;
}

// Gives the exponent that is furthest out before the first failure, or 0 if none fails.
static brazen_status climb(bz_range_search *search, const ladder *l, bz_probe *probe, int *limit,
                           brazen_error *err) {
    int safe = l->exponents[0] < 0 ? -SUREST : SUREST, unsafe = 0;
    for (int i = 0; i < RUNGS && !unsafe && abs(l->exponents[i]) > abs(safe); i++) {
        bool is_safe;
        BZ_TRY(is_safe_at(search, l, probe, l->exponents[i], l->expected[i], &is_safe, err));
        *(is_safe ? &safe : &unsafe) = l->exponents[i];
    }
    while (unsafe && abs(unsafe - safe) > 1) {
        const int middle = (safe + unsafe) / 2;
        bool is_safe;
        BZ_TRY(is_safe_at(search, l, probe, middle, NULL, &is_safe, err));
        *(is_safe ? &safe : &unsafe) = middle;
    }
    *limit = unsafe ? safe : 0;
    return BRAZEN_OK;
}

static brazen_status narrow_ranges(bz_range_search *search, const ladder *l, bz_probe *probe,
                                   bz_input_ranges *ranges, brazen_error *err) {
    int limit;
    BZ_TRY(climb(search, l, probe, &limit, err));
    for (int i = 0; limit && i < ranges->count; i++) {
        if (!is_scaled_by(search->judge, l, i)) continue;
        bz_input_range *range = &ranges->items[i];
        *(limit < 0 ? &range->least : &range->most) = ldexp(peak_of(&l->sample->inputs[i]), limit);
    }
    return BRAZEN_OK;
}

brazen_status bz_find_input_ranges(bz_range_search *search, bz_probe *probe, bz_input_ranges *out,
                                   brazen_error *err) {
    bz_judge *judge = search->judge;
    bz_arena *arena = &judge->table->arena;
    for (int i = 0; i < judge->request.input_count; i++) {
        bz_input_range *range = BZ_PUSH(arena, out);
        if (range) *range = (bz_input_range){bz_strdup(arena, search->scaled[i].name), 0, INFINITY};
        if (!range || !range->name) return bz_out_of_memory(err);
    }
    for (const ladder *l = search->ladders.items; l < search->ladders.items + search->ladders.count;
         l++) {
        bool has_floor = false;
        for (int i = 0; i < out->count; i++) has_floor |= out->items[i].least > 0;
        if (l->input != EVERY_INPUT || !has_floor)
            BZ_TRY(narrow_ranges(search, l, probe, out, err));
    }
    return BRAZEN_OK;
}
