#include "precision/coding.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// The numbers that the levels span. It always includes 0.
typedef struct {
    double low, high;
} span;

static double mean_of(const bz_observed *observed, int64_t channel) {
    return observed->sums[channel] / observed->rows;
}

// Of (x - mean) * factors. `factors` may be NULL.
static span whole_span(const bz_observed *observed, const float *factors, bool is_centred) {
    span all = {0, 0};
    for (int64_t c = 0; c < observed->facts.channels; c++) {
        const double centre = is_centred ? mean_of(observed, c) : 0;
        all.low =
            fmin(all.low, (observed->extremes.least[c] - centre) * (factors ? factors[c] : 1));
        all.high =
            fmax(all.high, (observed->extremes.most[c] - centre) * (factors ? factors[c] : 1));
    }
    return all;
}

static double peak_of(span range) { return fmax(fmax(-range.low, range.high), 1e-20); }

// ---- Integer levels for a span ----

static bz_coding signed_coding(span range) { return (bz_coding){BRAZEN_I8, peak_of(range) / 127}; }

static bz_coding unsigned_coding(span range) {
    const double scale = fmax(range.high - range.low, peak_of(range)) / 255;
    return (bz_coding){BRAZEN_U8, scale, (int)lrint(-range.low / scale)};
}

// A zero point costs an addition, and on a GPU a padded convolution also a table.
static bz_coding integer_coding(span range, bool may_shift) {
    const bz_coding shifted = unsigned_coding(range), plain = signed_coding(range);
    if (!shifted.zero_point) return shifted;
    return may_shift && shifted.scale < 0.85 * plain.scale ? shifted : plain;
}

// `surprise` is how far one sample went past what all the others had shown.
static bz_coding with_limit(bz_coding coding, span seen, double surprise) {
    const double most_ratio = 9;
    const double ratio = fmin(BZ_GUARD_RATIO * fmax(surprise, 1), most_ratio);
    coding.limit = coding.zero_point + ratio * peak_of(seen) / coding.scale;
    return coding;
}

static span span_of_levels(bz_coding coding) {
    const int lowest = coding.dtype == BRAZEN_I8 ? -128 : 0;
    const double low = (lowest - coding.zero_point) * coding.scale;
    return (span){low, low + 255 * coding.scale};
}

// The statistics as they would be if each extreme were still to come. Levels that are chosen for
// these, and tried on the true ones, show what inputs that calibration never saw will lose.
static bz_observed without_records(const bz_observed *observed) {
    bz_observed earlier = *observed;
    if (isfinite(observed->runners_up.most[0])) earlier.extremes = observed->runners_up;
    return earlier;
}

// ---- Clipping: the few largest numbers give way, so that all others get finer levels ----

static double bin_middle(int bin) {
    const uint32_t bits = (2 * (uint32_t)bin + 1) << (BZ_BIN_SHIFT - 1);
    float number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

static double squared_error(const bz_observed *observed, bz_coding coding) {
    const double clipping_weight = 4; // the large numbers are those that a network acts on
    const span range = span_of_levels(coding);
    double sum = 0;
    for (int bin = 0; bin < 2 * BZ_BINS_OF_A_SIGN; bin++) {
        if (observed->bins[bin] == 0) continue;
        const double x = bin_middle(bin), excess = fmax(fmax(x - range.high, range.low - x), 0);
        const double rounding = fmin(x * x, coding.scale * coding.scale / 12);
        sum += observed->bins[bin] * (rounding + clipping_weight * excess * excess);
    }
    return sum;
}

// The histogram counts only some of the numbers, so it is not trusted with the last of the range.
static bz_coding clipped_coding(const bz_observed *observed, bool may_shift) {
    enum { STEPS = 12, STEPS_TO_HALVE = 8 };
    const span all = whole_span(observed, NULL, false);
    bz_coding best = integer_coding(all, may_shift);
    double least = squared_error(observed, best);
    for (int step = 1; step <= STEPS && !observed->facts.follows_norm; step++) {
        const double peak = peak_of(all) * exp2(-(double)step / STEPS_TO_HALVE);
        const bz_coding coding =
            integer_coding((span){fmax(all.low, -peak), fmin(all.high, peak)}, may_shift);
        const double error = squared_error(observed, coding);
        if (error < least) best = coding, least = error;
    }
    const bz_observed earlier = without_records(observed);
    return with_limit(best, all, peak_of(all) / peak_of(whole_span(&earlier, NULL, false)));
}

// ---- Smoothing: channels that dwarf the rest are scaled down, and their weights up ----

typedef struct {
    double of_input, of_weights; // variances, summed over the products' outputs
} noise;

static noise predict_noise(const bz_observed *observed, const float *factors, double step) {
    noise sum = {0};
    for (int64_t c = 0; c < observed->facts.channels; c++) {
        const double own_step = step / (factors ? factors[c] : 1);
        sum.of_input += own_step * own_step / 12 * observed->weight_squares[c];
    }
    for (int i = 0; i < observed->filters.count; i++) {
        const bz_filter_sample *sample = &observed->filters.items[i];
        for (int64_t filter = 0; filter < sample->count; filter++) {
            double peak = 0, variance = 0; // the bias undoes what the means would add
            for (int64_t k = 0; k < sample->depth; k++) {
                const int64_t c = sample->first_channels[filter] + k;
                const double factor = factors ? factors[c] : 1, mean = mean_of(observed, c);
                peak = fmax(peak, sample->peaks[filter * sample->depth + k] / factor);
                variance +=
                    factor * factor * fmax(observed->squares[c] / observed->rows - mean * mean, 0);
            }
            sum.of_weights += sample->stands_for * (peak / 127) * (peak / 127) / 12 * variance;
        }
    }
    return sum;
}

static double total(noise parts) { return parts.of_input + parts.of_weights; }

static double noise_ratio(noise parts) {
    const double most = 25; // beyond which scaled noise no longer acts as noise
    return parts.of_input > 0 ? fmin(total(parts) / parts.of_input, most) : 1;
}

static double channel_peak(const bz_observed *observed, int64_t c, bool is_centred) {
    const double centre = is_centred ? mean_of(observed, c) : 0;
    return fmax(observed->extremes.most[c] - centre, centre - observed->extremes.least[c]);
}

// With a strength of 1 all channels get one peak. A channel that the samples hardly woke counts as
// a fairly usual one, or other inputs would overflow it. After a ReLU most may have slept, and any
// can wake to the size of the largest.
static void fill_factors(const bz_observed *observed, double strength, bool is_centred,
                         float *factors) {
    const int64_t channels = observed->facts.channels;
    double roots = 0;
    for (int64_t c = 0; c < channels; c++) roots += sqrt(channel_peak(observed, c, is_centred));
    const double usual = fmax(pow(roots / (double)channels, 2), 1e-20);
    const span all = whole_span(observed, NULL, is_centred);
    const double least = fmax(usual / 2, all.low == 0 ? all.high / BZ_GUARD_RATIO : 0);
    for (int64_t c = 0; c < channels; c++) {
        const double peak = fmax(channel_peak(observed, c, is_centred), least);
        factors[c] = (float)pow(usual / peak, strength);
    }
}

// In the units of `noise`. A peak seldom comes alone, is what the network acts on, and does not
// average out as rounding does.
static double predict_clipping(const bz_observed *observed, const float *factors, bool is_centred,
                               bz_coding coding) {
    const double weight = 64;
    const span range = span_of_levels(coding);
    double sum = 0;
    for (int64_t c = 0; c < observed->facts.channels; c++) {
        const double centre = is_centred ? mean_of(observed, c) : 0;
        const double factor = factors ? factors[c] : 1;
        const double above = observed->extremes.most[c] - centre - range.high / factor;
        const double below = range.low / factor - (observed->extremes.least[c] - centre);
        const double excess = fmax(fmax(above, below), 0);
        sum += excess * excess * observed->weight_squares[c];
    }
    return weight * sum / observed->rows;
}

typedef struct {
    double strength;
    double headroom; // the levels span so many times the peak
    bool is_centred, may_shift;
} smoothing;

static bz_coding smooth_coding(const bz_observed *observed, const float *factors, smoothing how) {
    span all = whole_span(observed, factors, how.is_centred);
    all = (span){all.low * how.headroom, all.high * how.headroom};
    return how.is_centred ? signed_coding(all) : integer_coding(all, how.may_shift);
}

// Smoothing lifts every channel's peak towards the last level, so that most inputs would pass it in
// one channel or another. This sets the headroom that is least noisy, and returns that noise.
static double choose_headroom(const bz_observed *observed, float *factors, smoothing *how) {
    enum { STEPS = 8, STEPS_TO_DOUBLE = 4 };
    const bz_observed earlier = without_records(observed);
    fill_factors(&earlier, how->strength, how->is_centred, factors);
    const noise at_unit_step = predict_noise(observed, factors, 1);
    double least = INFINITY;
    for (int step = 0; step <= STEPS; step++) {
        smoothing tried = *how;
        tried.headroom = exp2((double)step / STEPS_TO_DOUBLE);
        const bz_coding coding = smooth_coding(&earlier, factors, tried);
        const double sum = at_unit_step.of_input * coding.scale * coding.scale +
                           at_unit_step.of_weights +
                           predict_clipping(observed, factors, how->is_centred, coding);
        if (sum < least) least = sum, *how = tried;
    }
    return least;
}

static void smooth_rule(const bz_observed *observed, smoothing how, float *factors,
                        bz_choice_of_levels *out) {
    const bz_observed earlier = without_records(observed);
    fill_factors(&earlier, how.strength, how.is_centred, factors);
    const double surprise = peak_of(whole_span(observed, factors, how.is_centred)) /
                            peak_of(whole_span(&earlier, factors, how.is_centred));
    fill_factors(observed, how.strength, how.is_centred, factors);
    bz_level_rule *rule = &out->rule;
    rule->input = with_limit(smooth_coding(observed, factors, how),
                             whole_span(observed, factors, how.is_centred), surprise);
    rule->factors = factors;
    rule->is_centred = how.is_centred;
    out->noise_ratio = noise_ratio(predict_noise(observed, factors, rule->input.scale));
}

// A norm's step takes the factors for nothing. A product's epilogue has to fetch them, and other
// readers, or what is joined, could no longer share the levels.
static double gain_to_smooth(const bz_activation *facts) {
    return facts->follows_norm ? 1.1 : facts->has_other_readers || facts->is_joined ? 8 : 2;
}

static bool try_smoothing(const bz_observed *observed, bool may_shift, bz_arena *arena,
                          bz_choice_of_levels *out) {
    enum { STRENGTHS = 5 };
    const bz_activation *facts = &observed->facts;
    const noise plain = predict_noise(observed, NULL, out->rule.input.scale);
    float *factors = BZ_NEW(arena, float, facts->channels);
    if (!factors) return false;
    out->noise_ratio = noise_ratio(plain);
    const double unsmoothed =
        total(plain) + predict_clipping(observed, NULL, false, out->rule.input);
    double least = unsmoothed / gain_to_smooth(facts);
    smoothing best = {0};
    for (int i = 0; i <= STRENGTHS; i++) {
        smoothing how = {(double)i / STRENGTHS, 1, facts->follows_norm && facts->has_only_rows,
                         may_shift};
        const double sum = choose_headroom(observed, factors, &how);
        if (sum < least) least = sum, best = how;
    }
    if (best.headroom > 0) smooth_rule(observed, best, factors, out);
    return true;
}

// ---- The model's inputs ----

static int by_size(const void *a, const void *b) {
    const float x = *(const float *)a, y = *(const float *)b;
    return (x > y) - (x < y);
}

// The floor follows the faint samples, but not the very faintest, which may be blank frames.
bool bz_choose_swing_range(float *swings, int count, bz_input_range *out) {
    const double below_usual = 7, below_faint = 2;
    if (count) qsort(swings, (size_t)count, sizeof *swings, by_size);
    while (count && *swings == 0) swings++, count--;
    if (!count) return false;
    out->least = fmin(swings[count / 2] / below_usual, swings[count / 10] / below_faint);
    out->most = BZ_GUARD_RATIO * (double)swings[count - 1];
    return true;
}

// ---- The whole ----

static bool begin_rule(const bz_observed *observed, bz_arena *arena, bz_choice_of_levels *out) {
    const int64_t channels = observed->facts.channels;
    *out = (bz_choice_of_levels){{bz_strdup(arena, observed->facts.key), .channels = channels}, 1};
    if (channels == 1) return out->rule.key;
    float *means = BZ_NEW(arena, float, channels);
    for (int64_t c = 0; means && c < channels; c++) means[c] = (float)mean_of(observed, c);
    out->rule.means = means;
    return out->rule.key && means;
}

bool bz_choose_levels(const bz_observed *observed, brazen_dtype levels, const bz_target *target,
                      bz_arena *arena, bz_choice_of_levels *out) {
    const bz_activation *facts = &observed->facts;
    if (!begin_rule(observed, arena, out)) return false;
    if (levels == BRAZEN_F8 || facts->role == BZ_FIRST_RESULT) {
        // F8 has range to spare, so nothing saturates that the guard would let through.
        const double largest = bz_type_row(BRAZEN_F8)->largest;
        const double peak = BZ_GUARD_RATIO * peak_of(whole_span(observed, NULL, false));
        out->rule.input = (bz_coding){BRAZEN_F8, peak / largest, .limit = largest};
        out->noise_ratio = 2; // the weights have as few digits
        return true;
    }
    const bool may_shift = !(facts->is_padded && bz_is_gpu(target));
    out->rule.input = clipped_coding(observed, may_shift);
    if (facts->channels > 1 && !try_smoothing(observed, may_shift, arena, out)) return false;
    out->rule.serves_skips = facts->has_skips && !out->rule.factors;
    return true;
}

bool bz_could_scale_rows(const bz_observed *observed, const bz_target *target) {
    const bz_activation *facts = &observed->facts;
    return facts->role == BZ_PRODUCT_INPUT && facts->has_only_rows && !facts->has_skips &&
           bz_rows_are_cheap(facts, target);
}

// A row's peak is taken to be a few times the spread of its widest channels.
bool bz_choose_row_levels(const bz_observed *observed, bz_arena *arena, bz_choice_of_levels *out) {
    const double strength = 0.4, spreads = 3;
    const int64_t channels = observed->facts.channels;
    const bool is_centred = observed->facts.follows_norm;
    float *factors = BZ_NEW(arena, float, channels);
    if (!factors || !begin_rule(observed, arena, out)) return false;
    fill_factors(observed, strength, is_centred, factors);
    double widest = 0;
    for (int64_t c = 0; c < channels; c++) {
        const double centre = is_centred ? mean_of(observed, c) : 0;
        const double variance = observed->squares[c] / observed->rows - centre * centre;
        widest = fmax(widest, factors[c] * sqrt(fmax(variance, 0)));
    }
    out->rule.input = signed_coding(whole_span(observed, factors, is_centred));
    out->rule.factors = factors;
    out->rule.is_centred = is_centred;
    out->rule.by_rows = true;
    out->noise_ratio = noise_ratio(predict_noise(observed, factors, spreads * widest / 127));
    return true;
}
