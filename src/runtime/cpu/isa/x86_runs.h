// Exact products of bytes on x86 without VNNI.
//
// vpmaddubsw multiplies bytes twice as fast as anything else there, but sums in 16 bits. Two facts
// make that safe. Nearly all of a tensor's levels lie in some window of at most 128: the kernel
// multiplies what lies in it, and adds the few excesses one by one. And weights are mostly small:
// packing notes the runs of K in which no sum can leave 16 bits, and only a run's total is widened.
//
// A panel's notes are the sum of each column's weights, and then for each word of K and each width
// of window a byte: how many words are left in its run.
#pragma once

#include "runtime/cpu/isa/multiply.h"
#include "runtime/cpu/isa/x86_bytes.h"

#define CHUNK_WORDS 256 // of K, at once
#define CHUNK_STRIDE (CHUNK_WORDS + LANES)

typedef int16_t vec_shorts __attribute__((vector_size(4 * LANES)));

INLINE wide_integers load_integers(const void *from) { return (wide_integers)load(from); }
INLINE void add_to(float *sums, wide_integers more) {
    store(sums, (vec)((vec_bits)load(sums) + (vec_bits)more));
}

// A run's positive weights, and its negative ones, sum to at most `most`. One word alone is a run
// anyway: its two weights cannot overflow, even with a factor of 128.
static void note_lengths(uint8_t *lengths, const float *weights, int64_t k_size, int64_t vectors,
                         int16_t most) {
    const wide_integers ones = WIDE(set1_epi8)(1), zeros = {0};
    vec_shorts positive[TILE_VECTORS] = {0}, negative[TILE_VECTORS] = {0};
    for (int64_t k = 0, first = 0; k <= k_size; k++) {
        vec_shorts above[TILE_VECTORS] = {0}, below[TILE_VECTORS] = {0}, too_large = {0};
        UNROLLED(int j = 0; j < TILE_VECTORS; j++) {
            if (j >= vectors || k == k_size) continue;
            const wide_integers word = load_integers(weights + (k * vectors + j) * LANES);
            above[j] = (vec_shorts)WIDE(maddubs_epi16)(ones, WIDE(max_epi8)(word, zeros));
            below[j] = above[j] - (vec_shorts)WIDE(maddubs_epi16)(ones, word);
            positive[j] += above[j], negative[j] += below[j];
            too_large |= (positive[j] > most) | (negative[j] > most);
        }
        if (k < k_size && k - first < UINT8_MAX &&
            !differing_bytes((wide_integers)too_large, zeros))
            continue;
        for (; first < k; first++) lengths[first * BZ_WINDOW_WIDTHS] = (uint8_t)(k - first);
        UNROLLED(int j = 0; j < TILE_VECTORS; j++) positive[j] = above[j], negative[j] = below[j];
    }
}

static void note_runs(float *notes, const float *weights, int64_t k_size, int64_t vectors) {
    memset(notes, 0, (size_t)vectors * sizeof(vec));
    for (int64_t k = 0; k < k_size; k++) {
        for (int64_t j = 0; j < vectors; j++) {
            const wide_integers word = load_integers(weights + (k * vectors + j) * LANES);
            const wide_integers pairs = WIDE(maddubs_epi16)(WIDE(set1_epi8)(1), word);
            add_to(notes + j * LANES, WIDE(madd_epi16)(pairs, WIDE(set1_epi16)(1)));
        }
    }
    for (int i = 0; i < BZ_WINDOW_WIDTHS; i++)
        note_lengths((uint8_t *)(notes + vectors * LANES) + i, weights, k_size, vectors,
                     (int16_t)(INT16_MAX / bz_cpu_window_widths[i]));
}

// A vector of the left side in which some levels lie outside the window.
typedef struct {
    const uint8_t *levels;
    uint64_t outside; // a bit for each
    int32_t row, word;
} excess;

typedef struct {
    int64_t first, words; // of the tile's K
    _Alignas(64) float factors[BZ_TILE_ROWS][CHUNK_STRIDE];
    int64_t excess_count;
    excess excesses[BZ_TILE_ROWS * CHUNK_WORDS + 1];
} chunk;

// Fills the chunk with how far each level is above `floor`, up to `ceiling`.
INLINE void fill_chunk(const bz_cpu_tile *tile, int64_t rows, chunk *to, int floor, int ceiling) {
    const wide_integers floors = WIDE(set1_epi8)((char)floor);
    const wide_integers ceilings = WIDE(set1_epi8)((char)ceiling);
    excess *next = to->excesses;
    int64_t segment = tile->segments > 1 ? to->first / tile->k_size : 0;
    int64_t k = to->first - segment * tile->k_size;
    for (int64_t done = 0, count; done < to->words; done += count, segment++, k = 0) {
        count = bz_min(to->words - done, tile->k_size - k);
        for (int64_t row = 0; row < rows; row++) {
            const float *from = tile->a[row] + tile->offsets[segment] + k;
            for (int64_t word = done, left = count; left > 0;
                 word += LANES, from += LANES, left -= LANES) {
                const wide_integers levels = (wide_integers)load_up_to(from, left);
                const wide_integers kept =
                    WIDE(min_epu8)(WIDE(subs_epu8)(levels, floors), ceilings);
                store(&to->factors[row][word], (vec)kept);
                uint64_t outside = differing_bytes(WIDE(add_epi8)(kept, floors), levels);
                if (left < LANES) outside &= (1ULL << 4 * left) - 1;
                *next = (excess){(const uint8_t *)from, outside, (int32_t)row, (int32_t)word};
                next += outside != 0;
            }
        }
    }
    to->excess_count = next - to->excesses;
}

// The three below are assembly that changes `sum` in place. Sums and factors fill all the
// registers, and left to itself the compiler moves and spills them.
INLINE wide_integers first_pairs(wide_integers a, wide_integers b, wide_integers sum) {
    __asm__ volatile("vpmaddubsw %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

INLINE wide_integers add_pairs(wide_integers a, wide_integers b, wide_integers sum) {
    wide_integers products;
    __asm__ volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
                     : "+v"(sum), "=&v"(products)
                     : "v"(a), "v"(b));
    return sum;
}

INLINE wide_integers widen_into(loose_vec *total, wide_integers ones, wide_integers sum) {
    __asm__ volatile("vpmaddwd %2, %0, %0\n\tvpaddd %1, %0, %0\n\tvmovups %0, %1"
                     : "+v"(sum), "+m"(*total)
                     : "v"(ones));
    return sum;
}

INLINE void multiply_step(wide_integers sums[BZ_TILE_ROWS][TILE_VECTORS], const float *a,
                          const float *b, const int rows, const int vectors, const bool starts) {
    wide_integers row[TILE_VECTORS];
    EACH_VECTOR row[j] = load_integers(b + j * LANES);
    EACH_ROW {
        const wide_integers factor = (wide_integers)spread(a + i * CHUNK_STRIDE, FOUR_BYTES);
        EACH_VECTOR sums[i][j] = starts ? first_pairs(factor, row[j], sums[i][j])
                                        : add_pairs(factor, row[j], sums[i][j]);
    }
}

INLINE void end_run(wide_integers sums[BZ_TILE_ROWS][TILE_VECTORS], float *c, int64_t c_stride,
                    const int rows, const int vectors) {
    static const int32_t two_ones = 0x10001;
    wide_integers ones; // loaded only now that there is a register for it
    __asm__ volatile("vpbroadcastd %1, %0" : "=v"(ones) : "m"(two_ones));
    UNROLLED(int n = 0; n < BZ_TILE_ROWS * TILE_VECTORS; n++) {
        const int i = n / TILE_VECTORS, j = n % TILE_VECTORS;
        if (i < rows && j < vectors)
            sums[i][j] = widen_into((loose_vec *)(c + i * c_stride + j * LANES), ones, sums[i][j]);
    }
}

INLINE void multiply_runs(const bz_cpu_tile *tile, const chunk *left, uintptr_t prefetch,
                          const int rows, const int vectors) {
    const int64_t c_stride = tile->c_stride, prefetch_step = tile->prefetch_step;
    wide_integers sums[BZ_TILE_ROWS][TILE_VECTORS];
    EACH_ROW EACH_VECTOR sums[i][j] = (wide_integers){0};
    for (int64_t panel = 0; panel <= tile->more_panels; panel++) {
        const float *b = tile->b + panel * tile->b_step + left->first * vectors * LANES;
        const float *const notes = tile->notes + panel * tile->notes_step + vectors * LANES;
        const uint8_t *lengths = (const uint8_t *)notes + tile->window.width_index +
                                 (tile->first_k + left->first) * BZ_WINDOW_WIDTHS;
        const float *a = left->factors[0], *const last = a + left->words;
        float *const c = tile->c + panel * vectors * LANES;
        while (a < last) {
            const int64_t length = bz_min(*lengths, last - a);
            const float *const end = a + length;
            // NOLINTNEXTLINE(performance-no-int-to-ptr): it may run past the end of its array
            __builtin_prefetch((const void *)prefetch, 0, 2);
            prefetch += (uintptr_t)(length * prefetch_step), lengths += length * BZ_WINDOW_WIDTHS;
            multiply_step(sums, a, b, rows, vectors, true);
            for (a++, b += vectors * LANES; a < end; a++, b += vectors * LANES) {
                multiply_step(sums, a, b, rows, vectors, false);
                __asm__("" : "+r"(a), "+r"(b)); // or it would work both out anew after the loop
            }
            end_run(sums, c, c_stride, rows, vectors);
        }
    }
}

INLINE void multiply_chunk(const bz_cpu_tile *tile, const chunk *left, int64_t rows,
                           const int vectors) {
    const uintptr_t prefetch =
        tile->prefetch + (uintptr_t)(left->first * tile->prefetch_step * (1 + tile->more_panels));
    switch (rows) {
    case 1: multiply_runs(tile, left, prefetch, 1, vectors); break;
    case 2: multiply_runs(tile, left, prefetch, 2, vectors); break;
    case 3: multiply_runs(tile, left, prefetch, 3, vectors); break;
    case 4: multiply_runs(tile, left, prefetch, 4, vectors); break;
    case 5: multiply_runs(tile, left, prefetch, 5, vectors); break;
    default: multiply_runs(tile, left, prefetch, BZ_TILE_ROWS, vectors);
    }
}

INLINE void add_excesses(const bz_cpu_tile *tile, const chunk *left, const int vectors) {
    const int64_t panels = 1 + tile->more_panels, b_step = tile->b_step;
    const int ceiling = bz_cpu_window_widths[tile->window.width_index] - 1;
    for (const excess *at = left->excesses; at < left->excesses + left->excess_count; at++) {
        for (uint64_t outside = at->outside; outside; outside &= outside - 1) {
            const int place = __builtin_ctzll(outside),
                      above = at->levels[place] - tile->window.floor;
            const wide_integers amount =
                WIDE(set1_epi16)((short)(above < 0 ? above : above - ceiling));
            const wide_integers pick = WIDE(set1_epi32)(1 << place % 4 * 8);
            const float *b = tile->b + (left->first + at->word + place / 4) * vectors * LANES;
            float *c = tile->c + at->row * tile->c_stride;
            for (int64_t panel = 0; panel < panels; panel++, b += b_step, c += vectors * LANES) {
                EACH_VECTOR {
                    const wide_integers weights =
                        WIDE(maddubs_epi16)(pick, load_integers(b + j * LANES));
                    add_to(c + j * LANES, WIDE(madd_epi16)(weights, amount));
                }
            }
        }
    }
}

// The first pass over K adds what the window's floor leaves out of every product.
INLINE void start_sums(const bz_cpu_tile *tile, int64_t rows, const int vectors) {
    for (int64_t panel = 0; panel <= tile->more_panels && tile->first_k == 0; panel++) {
        EACH_VECTOR {
            const int64_t column = (panel * vectors + j) * LANES;
            const vec_bits weights =
                (vec_bits)load(tile->notes + panel * tile->notes_step + j * LANES);
            const vec_bits start =
                (vec_bits)load(tile->start + column) + weights * (uint32_t)tile->window.floor;
            for (int64_t i = 0; i < rows; i++)
                store(tile->c + i * tile->c_stride + column, (vec)start);
        }
    }
}

// Where the widest window, from 0, leaves many excesses, they are multiplied as a second matrix.
static bool has_many_excesses(const chunk *left, int64_t rows) {
    int64_t count = 0;
    for (int64_t i = 0; i < left->excess_count; i++)
        count += __builtin_popcountll(left->excesses[i].outside);
    return 3 * count > rows * left->words;
}

INLINE void multiply_in_window(const bz_cpu_tile *given, int64_t rows, const int vectors) {
    const bz_cpu_tile tile = *given;
    const int64_t k_size = tile.segments * tile.k_size;
    const int width = bz_cpu_window_widths[tile.window.width_index];
    chunk left;
    start_sums(&tile, rows, vectors);
    for (left.first = 0; left.first < k_size; left.first += CHUNK_WORDS) {
        left.words = bz_min(CHUNK_WORDS, k_size - left.first);
        for (bool is_upper = false;; is_upper = true) {
            fill_chunk(&tile, rows, &left, is_upper ? 127 : tile.window.floor,
                       width - 1 + is_upper);
            multiply_chunk(&tile, &left, rows, vectors);
            if (is_upper) break;
            if (tile.window.floor == 0 && width == 128 && has_many_excesses(&left, rows)) continue;
            add_excesses(&tile, &left, vectors);
            break;
        }
    }
}

static void multiply_in_runs(const bz_cpu_tile *tile, int64_t rows, int64_t vectors) {
    switch (vectors) {
    case 1: multiply_in_window(tile, rows, 1); break;
#if TILE_VECTORS == 4
    case 2: multiply_in_window(tile, rows, 2); break;
    case 3: multiply_in_window(tile, rows, 3); break;
#endif
    default: multiply_in_window(tile, rows, TILE_VECTORS);
    }
}

static const bz_cpu_level_unit run_unit = {BRAZEN_U8, BZ_TILE_ROWS, multiply_in_runs,
                                           .otherwise = &short_unit, .note_panel = note_runs};
