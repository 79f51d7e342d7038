#include "measure/measure.h"

#include "base/number.h"
#include "base/threads.h"
#include "measure/convert.h"

#include <math.h>
#include <stdlib.h>

// A channel dwarfs the rest when its root mean square is this many times the median channel's.
#define DWARFING_RATIO 30.0

typedef struct {
    double reference, difference; // sums of squares
} energy;

// Large tensors are summed in parts, side by side. Their number does not depend on the threads.
enum { MOST_PARTS = 16, LEAST_PART = 1 << 18 };

static int count_parts(int64_t elements) {
    return (int)bz_max(bz_min(elements / LEAST_PART, MOST_PARTS), 1);
}

typedef struct {
    energy energy;
    double own, product, total; // the sums of result², result × reference, and reference
    double peak, least, max_abs;
    int64_t non_finite;
} part_sums;

typedef struct {
    const float *result, *reference;
    int64_t elements;
    int parts;
    bool excuses_reference;
    part_sums sums[MOST_PARTS];
    int64_t channel_count, run; // `run` neighbours belong to one channel
    energy *channels;           // by part, then by channel
} comparison;

static int64_t start_of(const comparison *c, int64_t part) { return c->elements * part / c->parts; }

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

static void sum_channels(void *job, int64_t part) {
    const comparison *c = job;
    const int64_t end = start_of(c, part + 1);
    int64_t i = start_of(c, part), run_end = (i / c->run + 1) * c->run;
    for (int64_t channel = i / c->run % c->channel_count; i < end; run_end += c->run) {
        energy sum = c->channels[part * c->channel_count + channel];
        for (const int64_t last = bz_min(run_end, end); i < last; i++) {
            const double wanted = c->reference[i], difference = c->result[i] - wanted;
            if (!isfinite(difference)) continue;
            sum.reference += wanted * wanted;
            sum.difference += difference * difference;
        }
        c->channels[part * c->channel_count + channel] = sum;
        channel = channel + 1 < c->channel_count ? channel + 1 : 0;
    }
}

static bool measure_channels(comparison c, brazen_shape shape, int axis, bz_measure *out) {
    const int64_t count = c.channel_count = shape.dims[axis];
    if (count < 4) return true;
    c.run = bz_elements_between(shape, axis + 1, shape.rank);
    c.parts = (int)bz_min(c.parts, bz_ceil_div(c.elements / count, 64));
    c.channels = calloc((size_t)(c.parts * count), sizeof *c.channels);
    if (!c.channels) return false;
    bz_parallel_for(bz_threads_if(c.parts > 1), c.parts, sum_channels, &c);
    for (int64_t i = count; i < c.parts * count; i++) {
        c.channels[i % count].reference += c.channels[i].reference;
        c.channels[i % count].difference += c.channels[i].difference;
    }
    out->hidden_error = fmax(out->hidden_error, error_of_ordinary(c.channels, count));
    free(c.channels);
    return true;
}

static void sum_part(void *job, int64_t part) {
    comparison *c = job;
    part_sums s = {0};
    for (int64_t i = start_of(c, part), end = start_of(c, part + 1); i < end; i++) {
        const double got = c->result[i], wanted = c->reference[i], difference = fabs(got - wanted);
        if (isfinite(wanted)) {
            if (fabs(wanted) > s.peak) s.peak = fabs(wanted);
            if (wanted < s.least) s.least = wanted;
            s.energy.reference += wanted * wanted;
            s.total += wanted;
        }
        if (!isfinite(difference)) {
            s.non_finite += got != wanted && (isfinite(wanted) || !c->excuses_reference);
            continue;
        }
        if (difference > s.max_abs) s.max_abs = difference;
        s.energy.difference += difference * difference;
        s.own += got * got;
        s.product += got * wanted;
    }
    c->sums[part] = s;
}

bool bz_measure_floats(const float *result, const float *reference, brazen_shape shape,
                       bool excuses_reference, bz_measure *out) {
    *out = (bz_measure){0};
    const int64_t count = bz_elements(shape);
    comparison c = {result, reference, count, count_parts(count), excuses_reference};
    bz_parallel_for(bz_threads_if(c.parts > 1), c.parts, sum_part, &c);
    energy sum = {0};
    double own = 0, product = 0, least = 0;
    for (const part_sums *s = c.sums; s < c.sums + c.parts; s++) {
        sum.reference += s->energy.reference;
        sum.difference += s->energy.difference;
        own += s->own;
        product += s->product;
        least = fmin(least, s->least);
        out->mean += s->total / (double)bz_max(count, 1);
        out->peak = fmax(out->peak, s->peak);
        out->max_abs = fmax(out->max_abs, s->max_abs);
        out->non_finite += s->non_finite;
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
    return measure_channels(c, shape, shape.rank - 1, out) &&
           (shape.rank < 3 || measure_channels(c, shape, 1, out));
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
    bz_convert_tensor(&(brazen_tensor){NULL, BRAZEN_F32, result->shape, floats}, result, 1);
    bz_convert_tensor(&(brazen_tensor){NULL, BRAZEN_F32, result->shape, floats + count}, reference,
                      1);
    const bool done =
        bz_measure_floats(floats, floats + count, result->shape, excuses_reference, out);
    free(floats);
    if (bz_is_float(result->dtype) || bz_is_float(reference->dtype)) return done;
    out->error = share_that_differs(result, reference);
    out->hidden_error = 0;
    return done;
}
