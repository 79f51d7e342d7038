#include "runtime/cpu/ops/level_window.h"

enum { BIN = 4, BINS = 256 / BIN };

// Fills in how many of the samples lie below each bin, and returns how many there are. They come in
// stretches of neighbours, since fetching is most of the work.
static int take_samples(const bz_cpu_call *call, int below[BINS + 1]) {
    enum { FEWEST = 32, MOST = 1024, PRODUCTS_FOR_ONE = 1 << 16, STRETCH = 8 };
    const bz_cpu_view *x = &call->step->in[0];
    const uint8_t *const levels = bz_cpu_array(call, 0), flip = x->dtype == BRAZEN_I8 ? 128 : 0;
    const int64_t earned =
        bz_elements(call->step->shape) / (PRODUCTS_FOR_ONE / 64) * call->step->in[1].width / 64;
    const int64_t stretch = bz_min(STRETCH, x->width);
    const int64_t count =
        bz_elements(x->shape) ? bz_min(MOST, bz_max(FEWEST, earned)) / stretch : 0;
    uint64_t random = 0;
    for (int i = 0; i < count; i++) {
        random = random * 6364136223846793005U + 1442695040888963407U;
        int64_t at = 0;
        for (int axis = 0; axis < x->shape.rank; axis++) { // twelve of its high bits for each
            const int64_t share = (int64_t)(random >> (52 - 12 * axis) & 0xFFF);
            const int64_t starts =
                x->shape.dims[axis] - (axis + 1 == x->shape.rank ? stretch - 1 : 0);
            at += (share * starts >> 12) * x->strides[axis];
        }
        for (int64_t j = 0; j < stretch; j++) below[1 + (levels[at + j] ^ flip) / BIN]++;
    }
    for (int bin = 0; bin < BINS; bin++) below[bin + 1] += below[bin];
    return below[BINS];
}

// Of the windows that hold most samples the middle one has the widest margins, unless the levels
// pile up at their lowest, as after a ReLU.
static int best_first_bin(const int below[BINS + 1], int bins) {
    int first = 0, last = 0, most = 0;
    for (int bin = 0; bin + bins <= BINS; bin++) {
        const int inside = below[bin + bins] - below[bin];
        if (inside > most) most = inside, first = bin;
        if (inside == most) last = bin;
    }
    return below[last + 1] - below[last] > below[BINS] / 4 ? last : (first + last) / 2;
}

// Times are relative to that of the bare multiplications. The first window, which is the widest
// from 0, takes at most two passes.
bz_cpu_level_window bz_cpu_find_level_window(const bz_cpu_call *call) {
    static const double widening[BZ_WINDOW_WIDTHS] = {0.26, 0.16, 0.09, 0.04}, excess = 12;
    int below[BINS + 1] = {0};
    const int count = take_samples(call, below);
    bz_cpu_level_window best = {0};
    double least = 1 + 2 * widening[0];
    for (int i = 0; i < BZ_WINDOW_WIDTHS; i++) {
        const int bins = bz_cpu_window_widths[i] / BIN, first = best_first_bin(below, bins);
        // A narrow window that happens to hold every sample still misses some levels.
        const double outside = count - (below[first + bins] - below[first]) + 0.5 * i;
        const double time = widening[i] + excess * outside / (count + 1);
        if (time < least) least = time, best = (bz_cpu_level_window){first * BIN, i};
    }
    return best;
}
