#include "vision/resize_avx2.h"

#include <immintrin.h>

// ---- Rows. A vector is one pixel of each of two rows, and 16 bytes hold four taps. ----

enum { GROUP = 4, GROUP_BYTES = 16 };

static inline __m256i add_tap(__m256i sum, __m256i bytes, int tap, bz_word weight, bool is_uint8) {
    const int red = (int)0x80808000 + 3 * tap; // a byte with its top bit set picks zero
    const __m256i places = _mm256_broadcastsi128_si256(_mm_setr_epi32(red, red + 1, red + 2, -1));
    const __m256i levels = _mm256_shuffle_epi8(bytes, places);
    if (is_uint8)
        return _mm256_add_epi32(sum, _mm256_mullo_epi32(levels, _mm256_set1_epi32(weight.whole)));
    return _mm256_castps_si256(_mm256_fmadd_ps(
        _mm256_cvtepi32_ps(levels), _mm256_set1_ps(weight.real), _mm256_castsi256_ps(sum)));
}

__attribute__((always_inline)) static inline __m256i
filter_pixel(const uint8_t *upper, const uint8_t *lower, const bz_word *taps, bool is_uint8) {
    const bz_word *weights = taps + 2;
    __m256i sum = _mm256_setzero_si256();
    int64_t at = taps[0].whole * 3LL;
    for (int left = taps[1].whole; left > 0; left -= GROUP, weights += GROUP, at += 3L * GROUP) {
        const __m256i bytes =
            _mm256_loadu2_m128i((const void *)(lower + at), (const void *)(upper + at));
        sum = add_tap(sum, bytes, 0, weights[0], is_uint8);
        if (left > 1) sum = add_tap(sum, bytes, 1, weights[1], is_uint8);
        if (left > 2) sum = add_tap(sum, bytes, 2, weights[2], is_uint8);
        if (left > 3) sum = add_tap(sum, bytes, 3, weights[3], is_uint8);
    }
    if (!is_uint8) return sum;
    sum = _mm256_add_epi32(sum, _mm256_set1_epi32(1 << (BZ_FIXED_BITS - 1)));
    sum = _mm256_max_epi32(_mm256_srai_epi32(sum, BZ_FIXED_BITS), _mm256_setzero_si256());
    return _mm256_min_epi32(sum, _mm256_set1_epi32(255));
}

// How many pixels can read whole groups without passing the last byte that a row's taps cover. The
// last one never can, so a pixel's fourth word may spill into the next.
static int count_safe_pixels(const bz_resize_rows_args *a) {
    int count = a->extent.width;
    const bz_word *taps = a->taps.words + (count - 1) * a->taps.stride;
    const int64_t end = 3LL * (taps[0].whole + taps[1].whole);
    for (; count > 0; count--, taps -= a->taps.stride)
        if (3LL * (taps[0].whole + taps[1].whole - 1) + GROUP_BYTES <= end) break;
    return count;
}

// It is compiled once for each kind of arithmetic.
__attribute__((always_inline)) static inline void
filter_two_rows(const bz_resize_rows_args *a, int64_t y, int64_t next, int count, bool is_uint8) {
    const uint8_t *upper = a->photo + y * a->photo_stride;
    const uint8_t *lower = a->photo + next * a->photo_stride;
    bz_word *to_upper = a->rows + y * a->extent.width * 3;
    bz_word *to_lower = a->rows + next * a->extent.width * 3;
    for (int64_t x = 0; x < count; x++)
        _mm256_storeu2_m128i(
            (void *)(to_lower + 3 * x), (void *)(to_upper + 3 * x),
            filter_pixel(upper, lower, a->taps.words + x * a->taps.stride, is_uint8));
}

void bz_resize_rows_avx2(const void *arguments, int y, int end) {
    const bz_resize_rows_args args = *(const bz_resize_rows_args *)arguments;
    const int safe = count_safe_pixels(&args);
    for (int row = y; row < end; row += 2) {
        const int next = (int)bz_min(row + 1, end - 1);
        if (args.is_uint8) filter_two_rows(&args, row, next, safe, true);
        else filter_two_rows(&args, row, next, safe, false);
    }
    for (; y < end; y++)
        for (int x = safe; x < args.extent.width; x++) bz_resize_rows_pixel(&args, x, y);
}

// ---- Columns. A vector is eight words of a row. ----

enum { LANES = 8 };

static inline __m256 filter_words(const bz_word *from, int64_t row_words, const bz_word *taps,
                                  bool is_uint8) {
    __m256 real = _mm256_setzero_ps();
    __m256i whole = _mm256_set1_epi32(1 << (BZ_FIXED_BITS - 1));
    for (int i = 0; i < taps[1].whole; i++, from += row_words) {
        const bz_word weight = taps[2 + i];
        if (is_uint8)
            whole =
                _mm256_add_epi32(whole, _mm256_mullo_epi32(_mm256_loadu_si256((const void *)from),
                                                           _mm256_set1_epi32(weight.whole)));
        else
            real = _mm256_fmadd_ps(_mm256_loadu_ps(&from->real), _mm256_set1_ps(weight.real), real);
    }
    if (!is_uint8) return real;
    whole = _mm256_max_epi32(_mm256_srai_epi32(whole, BZ_FIXED_BITS), _mm256_setzero_si256());
    return _mm256_cvtepi32_ps(_mm256_min_epi32(whole, _mm256_set1_epi32(255)));
}

// Eight pixels lie in three vectors, with each colour in a different one of them in each lane.
static inline void store_pixels(const bz_resize_columns_args *a, const __m256 words[3], float *to) {
    enum { FROM_0 = 0x49, FROM_1 = 0x92, FROM_2 = 0x24 }; // every third lane
    const __m256 colours[3] = {
        _mm256_blend_ps(_mm256_blend_ps(words[0], words[1], FROM_1), words[2], FROM_2),
        _mm256_blend_ps(_mm256_blend_ps(words[0], words[1], FROM_2), words[2], FROM_0),
        _mm256_blend_ps(_mm256_blend_ps(words[0], words[1], FROM_0), words[2], FROM_1)};
    const __m256i first_words = _mm256_setr_epi32(0, 3, 6, 9, 12, 15, 18, 21);
    for (int colour = 0; colour < 3; colour++) {
        const int channel = a->bgr ? 2 - colour : colour;
        const __m256 levels = _mm256_permutevar8x32_ps(
            colours[colour], _mm256_add_epi32(first_words, _mm256_set1_epi32(colour)));
        _mm256_storeu_ps(to + channel * a->channel_stride,
                         (levels / 255 - a->mean[channel]) / a->std[channel]);
    }
}

void bz_resize_columns_avx2(const void *arguments, int y, int end) {
    const bz_resize_columns_args args = *(const bz_resize_columns_args *)arguments;
    const int64_t width = args.extent.width, row_words = width * 3;
    for (; y < end; y++) {
        const bz_word *taps = args.taps.words + y * args.taps.stride;
        const bz_word *from = args.rows + (taps[0].whole - args.first_row) * row_words;
        int64_t x = 0;
        for (; !args.is_f16 && x + LANES <= width; x += LANES) {
            __m256 words[3];
            for (int64_t i = 0; i < 3; i++)
                words[i] = args.is_uint8
                               ? filter_words(from + 3 * x + i * LANES, row_words, taps, true)
                               : filter_words(from + 3 * x + i * LANES, row_words, taps, false);
            store_pixels(&args, words, (float *)args.input + y * width + x);
        }
        for (; x < width; x++) bz_resize_columns_pixel(&args, (int)x, y);
    }
}
