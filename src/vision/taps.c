#include "vision/taps.h"

#include "base/hash.h"

#include <stdlib.h>

static double sinc(double x) { return x == 0 ? 1 : sin(M_PI * x) / (M_PI * x); }

// How many source samples the unwidened filter covers on each side.
static int reach_of(bz_filter filter) {
    return filter.kernel == BZ_LANCZOS ? 3 : filter.kernel == BZ_BICUBIC ? 2 : 1;
}

static double weight_at(bz_filter filter, double distance) {
    const double t = fabs(distance), a = filter.antialias ? -0.5 : -0.75;
    if (t >= reach_of(filter)) return 0;
    if (filter.kernel == BZ_LANCZOS) return sinc(t) * sinc(t / 3);
    if (filter.kernel != BZ_BICUBIC) return 1 - t;
    return t < 1 ? ((a + 2) * t - (a + 3)) * t * t + 1 : (((t - 5) * t + 8) * t - 4) * a;
}

// How far the filter is widened, in source samples.
static double widening_of(bz_filter filter, bz_axis axis) {
    return filter.antialias ? fmax((double)axis.from / (double)axis.to, 1) : 1;
}

typedef struct {
    int64_t first, count;
} span;

// PIL's rule: taps outside the image are left out, and the rest are scaled to sum to 1.
static span antialiased(bz_filter filter, bz_axis axis, int64_t index, double *weights) {
    const double widening = widening_of(filter, axis), reach = reach_of(filter) * widening;
    const double centre = ((double)index + 0.5) * ((double)axis.from / (double)axis.to);
    const int64_t first = bz_max((int64_t)(centre - reach + 0.5), 0);
    const int64_t count = bz_min((int64_t)(centre + reach + 0.5), axis.from) - first;
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        weights[i] = weight_at(filter, ((double)(first + i) - centre + 0.5) * (1 / widening));
        sum += weights[i];
    }
    for (int64_t i = 0; i < count; i++) weights[i] /= sum;
    return (span){first, count};
}

// OpenCV's and PyTorch's rule: taps outside the image fall on its edge.
static span plain(bz_filter filter, bz_axis axis, int64_t index, double *weights) {
    const double from = (double)axis.from, to = (double)axis.to;
    const double centre = filter.align_corners ? (double)index * (from - 1) / fmax(to - 1, 1)
                                               : ((double)index + 0.5) * from / to - 0.5;
    const int reach = reach_of(filter);
    const int64_t low = (int64_t)floor(centre) - reach + 1, high = low + 2L * reach - 1;
    const int64_t first = bz_min(bz_max(low, 0), axis.from - 1);
    const int64_t last = bz_min(bz_max(high, 0), axis.from - 1);
    for (int64_t i = 0; i <= last - first; i++) weights[i] = 0;
    for (int64_t tap = low; tap <= high; tap++)
        weights[bz_min(bz_max(tap, first), last) - first] +=
            weight_at(filter, centre - (double)tap);
    return (span){first, last - first + 1};
}

// PIL steps from one centre to the next, and the rounding of that sum decides ties.
static span nearest(bz_axis axis, double *centre, double *weights) {
    const span tap = {bz_min((int64_t)*centre, axis.from - 1), 1};
    *centre += (double)axis.from / (double)axis.to;
    weights[0] = 1;
    return tap;
}

static span taps_at(bz_filter filter, bz_axis axis, int64_t index, double *centre,
                    double *weights) {
    if (filter.kernel == BZ_NEAREST) return nearest(axis, centre, weights);
    // Lanczos' weights sum to 1 only when they are made to.
    const bool is_normalised = filter.antialias || filter.kernel == BZ_LANCZOS;
    return (is_normalised ? antialiased : plain)(filter, axis, index, weights);
}

static brazen_status fill_taps(bz_filter filter, bz_axis axis, int64_t stride, bz_word *table,
                               brazen_error *err) {
    double *weights = calloc((size_t)stride, sizeof *weights);
    if (!weights) return bz_out_of_memory(err);
    double centre = (double)axis.from / (double)axis.to / 2;
    for (int64_t i = 0; filter.kernel == BZ_NEAREST && i < axis.first; i++)
        nearest(axis, &centre, weights);
    for (int i = 0; i < axis.count; i++) {
        const span taps = taps_at(filter, axis, axis.first + i, &centre, weights);
        bz_word *words = table + i * stride;
        words[0].whole = (int)taps.first;
        words[1].whole = (int)taps.count;
        for (int64_t tap = 0; tap < taps.count; tap++) {
            if (filter.uint8)
                words[2 + tap].whole = (int)lround(weights[tap] * (1 << BZ_FIXED_BITS));
            else words[2 + tap].real = (float)weights[tap];
        }
    }
    free(weights);
    return BRAZEN_OK;
}

brazen_status bz_make_taps(bz_worker *worker, bz_filter filter, bz_axis axis, bz_mirror *memory,
                           bz_taps *out, brazen_error *err) {
    const int64_t most = 2 * (int64_t)ceil(reach_of(filter) * widening_of(filter, axis)) + 1;
    const int64_t stride = most + 2;
    // A video's frames, and most of a folder's photos, need the same filter as the last one.
    const int64_t key[] = {filter.kernel, filter.antialias, filter.align_corners, filter.uint8,
                           axis.from,     axis.to,          axis.first,           axis.count};
    const uint64_t hash = bz_hash_bytes(key, sizeof key).low;
    if (memory->holds != hash) {
        const size_t bytes = (size_t)(stride * axis.count) * sizeof(bz_word);
        BZ_TRY(bz_start_table(worker, memory, bytes, err));
        BZ_TRY(fill_taps(filter, axis, stride, memory->host, err));
        BZ_TRY(bz_send_table(worker, memory, bytes, hash, err));
    }
    *out = (bz_taps){memory->device, stride};
    return BRAZEN_OK;
}
