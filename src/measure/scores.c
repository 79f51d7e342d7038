#include "measure/scores.h"

#include "base/number.h"
#include "graph/probabilities.h"
#include "measure/convert.h"

#include <math.h>
#include <stdlib.h>

#define HIGHEST_LOW_SCORE 0.25F
// One that is further off counts in full, so that a false box is not lost among thousands of cells.
#define LARGEST_SLIP 0.01F
#define LEAST_SCORE 1e-6 // below which FP16 has no digits

static double logit_of(double score) { return log(fmax(score, LEAST_SCORE) / (1 - score)); }

// Returns the error of the low scores' logits, and makes those scores equal the reference's.
static double take_low_scores(float *result, const float *reference, int64_t count) {
    double differences = 0, sizes = 0;
    for (int64_t i = 0; i < count; i++) {
        const float got = result[i], wanted = reference[i];
        if (!(wanted > 0 && wanted < HIGHEST_LOW_SCORE && got >= 0 &&
              fabsf(got - wanted) < LARGEST_SLIP))
            continue;
        const double logit = logit_of(wanted), difference = logit_of(got) - logit;
        differences += difference * difference;
        sizes += logit * logit;
        result[i] = wanted;
    }
    return sizes > 0 ? sqrt(differences / sizes) : 0;
}

bool bz_measure_result(const brazen_graph *source, const brazen_tensor *result,
                       const brazen_tensor *reference, bool excuses_reference, bz_measure *out) {
    if (!bz_measure_tensors(result, reference, excuses_reference, out)) return false;
    const brazen_value *value =
        source && result->name ? bz_find_source_value(source, result->name) : NULL;
    if (!value || !bz_is_float(result->dtype) || !bz_holds_scores(source, value)) return true;
    const int64_t count = bz_elements(result->shape);
    float *got = malloc((2 * (size_t)count + 1) * sizeof *got);
    if (!got) return false;
    float *const wanted = got + count;
    bz_convert_tensor(&(brazen_tensor){NULL, BRAZEN_F32, result->shape, got}, result, 1);
    bz_convert_tensor(&(brazen_tensor){NULL, BRAZEN_F32, result->shape, wanted}, reference, 1);
    const double of_logits = take_low_scores(got, wanted, count);
    bz_measure rest;
    const bool done = bz_measure_floats(got, wanted, result->shape, excuses_reference, &rest);
    free(got);
    rest.hidden_error = fmax(rest.hidden_error, of_logits);
    if (done && bz_worst_error(&rest) < bz_worst_error(out)) {
        out->error = rest.error;
        out->hidden_error = rest.hidden_error;
    }
    return done;
}
