#include "graph/ops/resize_table.h"

#include <math.h>

double bz_source_position(const bz_resize_method *method, const bz_resized_axis *axis,
                          int64_t out) {
    const double x = (double)out, in = (double)axis->in, size = (double)axis->out;
    // Dividing last keeps a position that is a whole or a half number exact.
    const bool by_sizes = axis->scale == size / in;
    const double centre = by_sizes ? (x + 0.5) * in / size : (x + 0.5) / axis->scale;
    const double span = (axis->crop_end - axis->crop_start) * (in - 1);
    switch (method->mapping) {
    case BZ_HALF_PIXEL_SYMMETRIC: return centre - 0.5 + (in - size / axis->scale) / 2;
    case BZ_PYTORCH_HALF_PIXEL: return size > 1 ? centre - 0.5 : 0;
    case BZ_ALIGN_CORNERS: return size > 1 ? x * (in - 1) / (size - 1) : 0;
    case BZ_ASYMMETRIC: return by_sizes ? x * in / size : x / axis->scale;
    case BZ_TF_HALF_PIXEL: return centre;
    case BZ_CROP_AND_RESIZE:
        return axis->crop_start * (in - 1) + (size > 1 ? x * span / (size - 1) : span / 2);
    default: return centre - 0.5;
    }
}

static double nearest(const bz_resize_method *method, const bz_resized_axis *axis, int64_t out) {
    const bool is_centred = method->mapping == BZ_TF_HALF_PIXEL; // PyTorch's "nearest-exact"
    if ((is_centred || method->mapping == BZ_ASYMMETRIC) && method->rounding == BZ_PYTORCH_FLOOR)
        return floorf(((float)out + (is_centred ? 0.5F : 0)) * (float)(1 / axis->scale));
    const double x = bz_source_position(method, axis, out);
    switch (method->rounding) {
    case BZ_HALF_DOWN: return ceil(x - 0.5);
    case BZ_HALF_UP: return floor(x + 0.5);
    case BZ_ROUND_UP: return ceil(x);
    case BZ_OPSET_10: return axis->scale < 1 ? ceil(x) : floor(x);
    default: return floor(x);
    }
}

static double filter_at(const bz_resize_method *method, double distance) {
    const double d = fabs(distance), a = method->cubic_a;
    if (method->filter == BZ_FILTER_LINEAR) return fmax(1 - d, 0);
    if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

// The inputs [first, first + count) that lie within the filter's reach. Some may be outside.
typedef struct {
    int64_t first, count;
    double centre, squeeze;
} footprint;

static footprint footprint_of(const bz_resize_method *method, const bz_resized_axis *axis,
                              int64_t out) {
    if (method->filter == BZ_FILTER_AREA) {
        const int64_t first = out * axis->in / axis->out;
        return (footprint){first, bz_ceil_div((out + 1) * axis->in, axis->out) - first};
    }
    const double far = 2 * (double)axis->in + 2;
    const bool is_nearest = method->filter == BZ_FILTER_NEAREST;
    const double position =
        is_nearest ? nearest(method, axis, out) : bz_source_position(method, axis, out);
    const double centre = fmin(fmax(position, -far), far);
    const double squeeze = method->antialias ? fmin(axis->scale, 1) : 1;
    if (is_nearest || (squeeze == 1 && centre == floor(centre)))
        return (footprint){(int64_t)centre, 1, centre, 1};
    const double reach = (method->filter == BZ_FILTER_CUBIC ? 2 : 1) / squeeze;
    const int64_t first = (int64_t)floor(centre - reach) + 1, end = (int64_t)ceil(centre + reach);
    // A tap with no weight would still turn an infinity into a NaN.
    const int64_t first_inside = bz_max(first, 0), inside = bz_min(end, axis->in) - first_inside;
    if (method->exclude_outside && inside > 0)
        return (footprint){first_inside, inside, centre, squeeze};
    return (footprint){first, end - first, centre, squeeze};
}

static double weight_of(const bz_resize_method *method, const bz_resized_axis *axis,
                        const footprint *print, int64_t tap) {
    const int64_t index = print->first + tap;
    if (tap >= print->count) return 0;
    if (print->count == 1 || method->filter == BZ_FILTER_AREA) return 1;
    if (method->exclude_outside && (index < 0 || index >= axis->in)) return 0;
    return filter_at(method, ((double)index - print->centre) * print->squeeze);
}

static void fill_row(const bz_resize_method *method, const bz_resized_axis *axis, int64_t out,
                     int64_t taps, int32_t *indices, brazen_dtype weight_type, void *weights) {
    const footprint print = footprint_of(method, axis, out);
    double total = 0;
    for (int64_t tap = 0; tap < taps; tap++) total += weight_of(method, axis, &print, tap);
    // The last tap is repeated to fill the row, and shares its weight: a zero would turn an
    // infinity into a NaN.
    for (int64_t place = 0; place < taps; place++) {
        const int64_t tap = bz_min(place, print.count - 1);
        const double parts = tap == print.count - 1 ? (double)(taps - tap) : 1;
        const double weight = total ? weight_of(method, axis, &print, tap) / total / parts : 0;
        indices[out * taps + place] = (int32_t)bz_min(bz_max(print.first + tap, 0), axis->in - 1);
        bz_store_float(weight_type, weights, out * taps + place, weight);
    }
}

bz_resize_table bz_make_resize_table(bz_graph *graph, const bz_resize_method *method,
                                     const bz_resized_axis *axis) {
    int64_t taps = 1;
    for (int64_t out = 0; out < axis->out; out++)
        taps = bz_max(taps, footprint_of(method, axis, out).count);
    void *index_data, *weights;
    bz_resize_table table = {.is_identity = taps == 1 && axis->in == axis->out};
    table.indices = bz_new_constant(graph, BRAZEN_I32, BZ_SHAPE(axis->out, taps), &index_data);
    table.weights =
        bz_new_constant(graph, bz_float_type(graph), BZ_SHAPE(axis->out, taps), &weights);
    int32_t *indices = index_data;
    for (int64_t out = 0; indices && weights && out < axis->out; out++) {
        fill_row(method, axis, out, taps, indices, bz_float_type(graph), weights);
        table.is_identity &= indices[out * taps] == out;
    }
    return table;
}
