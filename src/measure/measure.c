#include "measure/measure.h"

#include "base/number.h"

#include <math.h>
#include <stdlib.h>

// A channel dwarfs the rest when its root mean square is this many times the median channel's.
#define DWARFING_RATIO 30.0

typedef struct {
    double reference, difference; // sums of squares
} energy;

static int weakest_first(const void *a, const void *b) {
    const double left = ((const energy *)a)->reference, right = ((const energy *)b)->reference;
    return (left > right) - (left < right);
}

static double error_of_ordinary(energy *channels, int64_t count) {
    qsort(channels, (size_t)count, sizeof *channels, weakest_first);
    const double limit = channels[count / 2].reference * DWARFING_RATIO * DWARFING_RATIO;
    energy sum = {0};
    int64_t ordinary = 0;
    for (; ordinary < count && channels[ordinary].reference <= limit; ordinary++) {
        sum.reference += channels[ordinary].reference;
        sum.difference += channels[ordinary].difference;
    }
    const int64_t large = count - ordinary;
    return large && large <= bz_ceil_div(count, 8) && limit > 0
               ? sqrt(sum.difference / sum.reference)
               : 0;
}

static bool measure_channels(const float *result, const float *reference, brazen_shape shape,
                             int axis, bz_measure *out) {
    const int64_t count = shape.dims[axis],
                  inner = bz_elements_between(shape, axis + 1, shape.rank);
    if (count < 4) return true;
    energy *channels = calloc((size_t)count, sizeof *channels);
    if (!channels) return false;
    for (int64_t i = 0, total = bz_elements(shape); i < total;) {
        for (energy *channel = channels; channel < channels + count; channel++) {
            for (const int64_t end = i + inner; i < end; i++) {
                const double wanted = reference[i], difference = result[i] - wanted;
                if (!isfinite(difference)) continue;
                channel->reference += wanted * wanted;
                channel->difference += difference * difference;
            }
        }
    }
    out->hidden_error = fmax(out->hidden_error, error_of_ordinary(channels, count));
    free(channels);
    return true;
}

bool bz_measure_floats(const float *result, const float *reference, brazen_shape shape,
                       bool excuses_reference, bz_measure *out) {
    *out = (bz_measure){0};
    const int64_t count = bz_elements(shape);
    energy sum = {0};
    double own = 0, product = 0, least = 0;
    for (int64_t i = 0; i < count; i++) {
        const double got = result[i], wanted = reference[i], difference = fabs(got - wanted);
        if (isfinite(wanted)) {
            if (fabs(wanted) > out->peak) out->peak = fabs(wanted);
            if (wanted < least) least = wanted;
            sum.reference += wanted * wanted;
            out->mean += wanted / (double)count;
        }
        if (!isfinite(difference)) {
            out->non_finite += got != wanted && (isfinite(wanted) || !excuses_reference);
            continue;
        }
        if (difference > out->max_abs) out->max_abs = difference;
        sum.difference += difference * difference;
        own += got * got;
        product += got * wanted;
    }
    out->rms = sqrt(sum.reference / (double)bz_max(count, 1));
    out->mse = sum.difference / (double)bz_max(count, 1);
    out->cosine =
        own > 0 && sum.reference > 0 ? product / sqrt(own * sum.reference) : own == sum.reference;
    out->error = sum.reference > 0 ? sqrt(sum.difference / sum.reference) : out->max_abs;
    if (out->non_finite) {
        out->error = out->max_abs = out->mse = INFINITY;
        out->cosine = NAN;
        return true;
    }
    // Among probabilities, the small ones are meant to count for little.
    const bool may_be_probabilities = least == 0 && out->peak <= 1;
    if (count == 0 || shape.rank == 0 || may_be_probabilities) return true;
    return measure_channels(result, reference, shape, shape.rank - 1, out) &&
           (shape.rank < 3 || measure_channels(result, reference, shape, 1, out));
}

static double share_that_differs(const brazen_tensor *result, const brazen_tensor *reference) {
    const int64_t count = bz_elements(result->shape);
    int64_t different = 0;
    for (int64_t i = 0; i < count; i++)
        different += bz_load_int(result->dtype, result->data, i) !=
                     bz_load_int(reference->dtype, reference->data, i);
    return (double)different / (double)bz_max(count, 1);
}

bool bz_measure_tensors(const brazen_tensor *result, const brazen_tensor *reference,
                        bool excuses_reference, bz_measure *out) {
    const int64_t count = bz_elements(result->shape);
    float *floats = malloc((2 * (size_t)count + 1) * sizeof *floats);
    if (!floats) return false;
    bz_convert(BRAZEN_F32, floats, result->dtype, result->data, count);
    bz_convert(BRAZEN_F32, floats + count, reference->dtype, reference->data, count);
    const bool done =
        bz_measure_floats(floats, floats + count, result->shape, excuses_reference, out);
    free(floats);
    if (bz_is_float(result->dtype) || bz_is_float(reference->dtype)) return done;
    out->error = share_that_differs(result, reference);
    out->hidden_error = 0;
    return done;
}
