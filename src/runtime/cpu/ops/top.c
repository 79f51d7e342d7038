// Top, in time that is linear in the row whatever the count.
//
// Each number becomes an unsigned key that is smaller the earlier it belongs. A row streams through
// a buffer of a few times the count. Whenever that is full, a stable radix sort keeps the best, and
// the last of those is the bar that later numbers must beat. For a whole sort the row fits at once.
#include "runtime/cpu/step.h"

#include <math.h>
#include <string.h>

enum {
    FEW_ENTRIES = 20,     // these are sorted by comparing
    MOST_DIGIT_BITS = 11, // the buckets' counters then stay in the level 1 cache
    CHUNK = 16,           // floats that are compared with the bar together
};

typedef struct {
    uint64_t key;
    int64_t place;
} entry;

static bool check(const bz_cpu_step *step) {
    return bz_cpu_shapes_match(step, "RN -> RK") && step->shape.dims[1] <= step->in[0].width &&
           (step->params.combine == BZ_COMBINE_MAX || step->params.combine == BZ_COMBINE_MIN);
}

static int64_t capacity_of(const bz_cpu_step *step) {
    return bz_min(step->in[0].width, 2 * step->width + 4 + CHUNK);
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    bz_cpu_want_array(step, 0, bz_cpu_kind(step, step->in[0].dtype));
    const int64_t entry_floats = sizeof(entry) / sizeof(float);
    bz_cpu_reserve(&step->thread_floats, 2 * capacity_of(step) * entry_floats);
    return true;
}

// ---- Sorting ----

static void sort_by_insertion(entry *entries, int64_t count) {
    for (int64_t i = 1, at; i < count; i++) {
        const entry next = entries[i];
        for (at = i; at > 0 && entries[at - 1].key > next.key; at--) entries[at] = entries[at - 1];
        entries[at] = next;
    }
}

// Each entry goes straight to its rank. No branch depends on a key, so none is mispredicted.
static void sort_by_counting(entry *entries, entry *spare, int64_t count) {
    int ranks[FEW_ENTRIES];
    for (int64_t i = 0; i < count; i++) {
        spare[i] = entries[i];
        int rank = 0;
        for (int64_t j = 0; j < i; j++) {
            const bool is_after = entries[j].key > spare[i].key;
            ranks[j] += is_after;
            rank += !is_after;
        }
        ranks[i] = rank;
    }
    for (int64_t i = 0; i < count; i++) entries[ranks[i]] = spare[i];
}

static int bit_length(uint64_t x) { return 64 - __builtin_clzll(x); }

// Leaves the `wanted` smallest keys in order at the start, equal ones in the order that they had.
// The others may be lost. Each level splits the keys' range into about as many buckets as there are
// entries, and takes at least four bits off it.
static void sort_first(entry *entries, entry *spare, int64_t count, int64_t wanted) {
    if (count <= FEW_ENTRIES) {
        sort_by_counting(entries, spare, count);
        return;
    }
    uint64_t least = UINT64_MAX, most = 0;
    for (int64_t i = 0; i < count; i++) {
        least = entries[i].key < least ? entries[i].key : least;
        most = entries[i].key > most ? entries[i].key : most;
    }
    if (least == most) return;
    const int digit_bits = (int)bz_min(bit_length((uint64_t)count), MOST_DIGIT_BITS);
    const int shift = (int)bz_max(0, bit_length(most - least) - digit_bits);
    const int buckets = (int)((most - least) >> shift) + 1;

    int64_t next[buckets + 1]; // where each bucket's next entry goes; afterwards, its end
    memset(next, 0, sizeof next);
    for (int64_t i = 0; i < count; i++) next[((entries[i].key - least) >> shift) + 1]++;
    for (int bucket = 1; bucket < buckets; bucket++) next[bucket] += next[bucket - 1];
    for (int64_t i = 0; i < count; i++)
        spare[next[(entries[i].key - least) >> shift]++] = entries[i];

    // Small buckets are left for one pass of insertion, in which nothing moves far.
    int64_t end = 0;
    for (int bucket = 0; bucket < buckets && end < wanted; end = next[bucket++]) {
        const int64_t size = next[bucket] - end;
        if (size <= FEW_ENTRIES) continue;
        sort_first(spare + end, entries + end, size, wanted - end);
        if (next[bucket] > wanted) next[bucket] = wanted;
    }
    memcpy(entries, spare, (size_t)end * sizeof *entries);
    sort_by_insertion(entries, end);
}

// ---- Selecting ----

typedef struct {
    const void *x;
    brazen_dtype kind;
    bool wants_larger;
} row_of_numbers;

// NaN is the largest, and the two zeros are equal.
static inline uint64_t key_at(const row_of_numbers *row, int64_t place) {
    const uint64_t sign = (uint64_t)1 << 63, flip = row->wants_larger ? UINT64_MAX : 0;
    if (row->kind == BRAZEN_I64) return (uint64_t)((const int64_t *)row->x)[place] ^ sign ^ flip;
    const double number =
        row->kind == BRAZEN_F32 ? ((const float *)row->x)[place] : ((const double *)row->x)[place];
    uint64_t bits;
    memcpy(&bits, &number, sizeof bits);
    const uint64_t magnitude = bits & ~sign;
    const uint64_t ascending = bits & sign ? sign - magnitude : sign + magnitude;
    return (isnan(number) ? UINT64_MAX : ascending) ^ flip;
}

// Adds those of [first, end) that are NaN or beyond `limit`, whose sign is turned where smaller is
// better. Their keys are left to be filled in.
static inline int64_t add_floats_above(const row_of_numbers *row, int64_t first, int64_t end,
                                       float limit, entry *entries, int64_t count) {
    const float *x = row->x, direction = row->wants_larger ? 1 : -1;
    int found = end - first < CHUNK;
    if (!found) {
#pragma omp simd reduction(| : found)
        for (int i = 0; i < CHUNK; i++) found |= !(direction * x[first + i] <= limit);
    }
    for (int64_t i = first; found && i < end; i++) {
        entries[count].place = i;
        count += !(direction * x[i] <= limit);
    }
    return count;
}

// The same for those of any kind that may beat the bar.
static int64_t add_candidates(const row_of_numbers *row, int64_t first, int64_t end, entry bar,
                              entry *entries, int64_t count) {
    if (row->kind == BRAZEN_F32) {
        const float number = ((const float *)row->x)[bar.place];
        return add_floats_above(row, first, end, row->wants_larger ? number : -number, entries,
                                count);
    }
    for (int64_t i = first; i < end; i++) {
        entries[count].place = i;
        count += key_at(row, i) < bar.key;
    }
    return count;
}

// The `wanted`th best of the best of each CHUNKth number: at least that many reach it.
static float find_low_bar(const float *x, int64_t width, float direction, int64_t wanted) {
    float best[CHUNK], bar = -INFINITY;
    for (int i = 0; i < CHUNK; i++) best[i] = -INFINITY;
    for (int64_t first = 0; first + CHUNK <= width; first += CHUNK) {
#pragma omp simd
        for (int i = 0; i < CHUNK; i++)
            best[i] = direction * x[first + i] > best[i] ? direction * x[first + i] : best[i];
    }
    for (int i = 0; i < CHUNK; i++) {
        int reaching = 0;
#pragma omp simd reduction(+ : reaching)
        for (int j = 0; j < CHUNK; j++) reaching += best[j] >= best[i];
        const float offer = reaching >= wanted ? best[i] : -INFINITY;
        bar = offer > bar ? offer : bar;
    }
    return bar;
}

// For a few of many floats, a first pass sets a bar that hardly more than those reach. False if too
// many do, as in a row of equal numbers.
static bool select_few(const row_of_numbers *row, int64_t width, int64_t wanted, entry *entries,
                       int64_t capacity) {
    const float bar = find_low_bar(row->x, width, row->wants_larger ? 1 : -1, wanted);
    if (bar == -INFINITY) return false;
    const float below = nextafterf(bar, -INFINITY);
    int64_t count = 0;
    for (int64_t first = 0; first < width; first += CHUNK) {
        if (count + CHUNK > capacity) return false;
        count = add_floats_above(row, first, bz_min(first + CHUNK, width), below, entries, count);
    }
    if (count < wanted) return false; // the host may have subnormal numbers read as zero
    for (int64_t i = 0; i < count; i++) entries[i].key = key_at(row, entries[i].place);
    sort_first(entries, entries + capacity, count, wanted);
    return true;
}

// `entries` has room for twice `capacity`, which is the whole row or well above `wanted`.
static void select_first(const row_of_numbers *row, int64_t width, int64_t wanted, entry *entries,
                         int64_t capacity) {
    if (row->kind == BRAZEN_F32 && wanted <= CHUNK * 2 / 3 && width >= 4 * CHUNK &&
        select_few(row, width, wanted, entries, capacity))
        return;
    const int64_t full = capacity < width ? capacity - CHUNK : width;
    for (int64_t i = 0; i < full; i++) entries[i] = (entry){key_at(row, i), i};
    sort_first(entries, entries + capacity, full, wanted);
    for (int64_t first = full; first < width;) {
        int64_t count = wanted;
        for (; first < width && count < full; first += CHUNK)
            count = add_candidates(row, first, bz_min(first + CHUNK, width), entries[wanted - 1],
                                   entries, count);
        for (int64_t i = wanted; i < count; i++) entries[i].key = key_at(row, entries[i].place);
        sort_first(entries, entries + capacity, count, wanted);
    }
}

static int64_t rows_in_task(const bz_cpu_step *step) {
    return bz_max(1, BZ_CPU_BLOCK / step->in[0].width);
}

// Several short rows go to the epilogue as one block, and a long one as several.
static void run_rows(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                     int64_t task) {
    (void)job;
    const bz_cpu_step *step = call->step;
    const bz_cpu_view *view = &step->in[0];
    const bz_cpu_matrix x = {bz_cpu_kind(step, view->dtype), (void *)bz_cpu_array(call, 0),
                             view->strides[0], 1};
    entry *const entries = (entry *)thread->scratch;
    const int64_t top = task * rows_in_task(step);
    const int64_t rows = bz_min(rows_in_task(step), step->shape.dims[0] - top);
    for (int64_t i = 0; i < rows; i++) {
        const row_of_numbers row = {bz_cpu_shifted(x, top + i, 0).data, x.dtype,
                                    step->params.combine == BZ_COMBINE_MAX};
        select_first(&row, view->width, step->width, entries, capacity_of(step));
        for (int64_t first = 0; first < step->width; first += BZ_CPU_BLOCK) {
            const bz_cpu_block block = {top, rows, first,
                                        bz_min(BZ_CPU_BLOCK, step->width - first)};
            const bz_cpu_matrix result = bz_cpu_tile_for(thread, BRAZEN_I64, block);
            int64_t *const places = (int64_t *)result.data + i * block.columns;
            for (int64_t k = 0; k < block.columns; k++) places[k] = entries[first + k].place;
            if (i == rows - 1) bz_cpu_finish(call, thread, block, result);
        }
    }
}

static void run(const bz_cpu_call *call) {
    const bz_cpu_step *step = call->step;
    if (step->width == 0) return;
    bz_cpu_parallel(call, bz_ceil_div(step->shape.dims[0], rows_in_task(step)), run_rows, NULL);
}

const bz_cpu_op bz_cpu_top = {.name = "Top",
                              .operands = 1,
                              .check = check,
                              .takes_doubles = true,
                              .prepare = prepare,
                              .run = run};
