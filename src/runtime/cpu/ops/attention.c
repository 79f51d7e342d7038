// Attention with a running softmax, so that only a small block of scores exists at once.
//
// It is computed transposed, with queries across the vectors: scores = k q^T and sums = v^T scores.
// Then the softmax never adds across a vector.
#include "base/key_pattern.h"
#include "runtime/cpu/ops/product.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define MOST_KEYS 384 // in a block

typedef struct {
    int64_t heads, queries, keys, head_size, value_size, query_block, query_blocks, key_block;
    bool in_bf16;                      // then `head_size` counts pairs
    double query_factor, score_factor; // the scale and the change to base 2, wherever is cheapest
    // Places in a thread's scratch. It keeps one head's k, and its v in transposed blocks of keys.
    int64_t v_pitch, k_at, v_at, staged_at, q_at, scores_at, sums_at, highest_at, total_at;
    int64_t bias_at; // with `bias_masks`, or a bias and `in_bf16`
    int64_t term_at; // for a bias of two terms
    bz_key_pattern patterns[BZ_MOST_BIAS_TERMS];
} attention;

static bool check(const bz_cpu_step *step) {
    if (step->main_count == 3)
        return !step->params.bias_masks && bz_cpu_shapes_match(step, "BHQD BHKD BHKE -> BQHE");
    if (step->main_count == 5) return bz_cpu_shapes_match(step, "BHQD BHKD BHKE BHQK BHQK -> BQHE");
    return step->main_count == 4 && bz_cpu_shapes_match(step, "BHQD BHKD BHKE BHQK -> BQHE");
}

static bool prepare(bz_cpu_step *step, bz_arena *arena) {
    (void)arena;
    attention *self = step->details;
    const int64_t *q = step->in[0].shape.dims, *v = step->in[2].shape.dims;
    const int64_t block = step->kernels->lanes * step->kernels->tile_vectors;
    *self = (attention){q[1], q[2], v[2], q[3], v[3], block, bz_ceil_div(q[2], block)};
    self->in_bf16 = step->params.scale > 1e-6 && q[3] <= BZ_CPU_TILE_FLOATS / block;
    for (int i = 0; i < 3; i++) self->in_bf16 &= bz_cpu_takes_pairs(step, i, q[3]);
    self->head_size >>= self->in_bf16;
    const bool has_bias = step->main_count > BZ_FIRST_BIAS;
    self->score_factor = has_bias ? M_LOG2E : self->in_bf16 ? step->params.scale * M_LOG2E : 1;
    self->query_factor = step->params.scale * (has_bias ? 1 : M_LOG2E);
    self->key_block =
        bz_cpu_even_part(self->keys, bz_min(MOST_KEYS, step->cache_floats / 8 / block),
                         bz_cpu_tile_height(step->kernels, self->in_bf16));
    step->width = self->heads * self->value_size;
    int64_t *floats = &step->thread_floats;
    self->k_at = bz_cpu_reserve(floats, self->keys * self->head_size);
    self->v_pitch = self->key_block >> self->in_bf16;
    self->v_at = bz_cpu_reserve(floats, bz_ceil_div(self->keys, self->key_block) *
                                            self->value_size * self->v_pitch);
    self->staged_at = bz_cpu_reserve(floats, self->key_block * self->value_size);
    self->q_at = bz_cpu_reserve(floats, self->head_size * block);
    self->scores_at = bz_cpu_reserve(floats, self->key_block * block);
    self->sums_at = bz_cpu_reserve(floats, self->value_size * block);
    self->highest_at = bz_cpu_reserve(floats, block);
    self->total_at = bz_cpu_reserve(floats, block);
    if (step->params.bias_masks || (has_bias && self->in_bf16))
        self->bias_at = bz_cpu_reserve(floats, self->key_block * block);
    if (step->main_count > BZ_FIRST_BIAS + 1)
        self->term_at = bz_cpu_reserve(floats, self->key_block * block);
    for (int i = BZ_FIRST_BIAS; i < step->main_count; i++)
        self->patterns[i - BZ_FIRST_BIAS] = bz_key_pattern_of(&step->in[i].layout, self->keys);
    return true;
}

static void scale(const bz_cpu_kernels *kernels, float *x, int64_t count, double number) {
    float lanes[BZ_MAX_LANES];
    for (int i = 0; i < BZ_MAX_LANES; i++) lanes[i] = (float)number;
    kernels->functions[BZ_MUL](x, 0, (bz_cpu_floats){x}, (bz_cpu_floats){lanes, 0, true}, 1, count);
}

// Reads a block transposed, into rows of `width` floats.
static void read_transposed(const bz_cpu_call *call, int operand, bz_cpu_block block, float *to,
                            int64_t width) {
    if (block.rows < width) memset(to, 0, (size_t)(block.columns * width) * sizeof(float));
    bz_cpu_read(call, &call->step->in[operand], block, (bz_cpu_matrix){BRAZEN_F32, to, 1, width});
}

// Transposing is slow, so what repeats along the keys is read once and then copied.
static void read_term(const bz_cpu_call *call, int operand, bz_cpu_block block, float *to,
                      int64_t width) {
    const attention *self = call->step->details;
    const bz_key_pattern pattern = self->patterns[operand - BZ_FIRST_BIAS];
    const size_t row_bytes = (size_t)width * sizeof(float);
    bz_cpu_block part = block;
    part.columns = pattern.repeats > 1 ? 1 : bz_min(block.columns, pattern.period);
    for (int64_t done = 0; done < block.columns;) {
        float *const row = to + done * width;
        part.column = block.column + done;
        const int64_t back = done >= pattern.period                      ? pattern.period
                             : done > 0 && part.column % pattern.repeats ? 1
                                                                         : 0;
        if (back) memcpy(row, row - back * width, row_bytes);
        else read_transposed(call, operand, part, row, width);
        done += back ? 1 : part.columns;
    }
}

static void read_bias(const bz_cpu_call *call, float *scratch, bz_cpu_block block, float *to,
                      int64_t width) {
    const attention *self = call->step->details;
    read_term(call, BZ_FIRST_BIAS, block, to, width);
    if (call->step->main_count == BZ_FIRST_BIAS + 1) return;
    float *const second = scratch + self->term_at;
    read_term(call, BZ_FIRST_BIAS + 1, block, second, width);
    call->step->kernels->functions[BZ_ADD](to, 0, (bz_cpu_floats){to}, (bz_cpu_floats){second}, 1,
                                           block.columns * width);
}

static void read_head(const bz_cpu_call *call, float *scratch, int64_t head) {
    const attention *self = call->step->details;
    const int64_t first = head * self->keys, head_size = call->step->in[1].width;
    bz_cpu_read(call, &call->step->in[1], (bz_cpu_block){first, self->keys, 0, head_size},
                (bz_cpu_matrix){self->in_bf16 ? BRAZEN_BF16 : BRAZEN_F32, scratch + self->k_at,
                                head_size, 1});
    const bz_cpu_matrix staged = bz_cpu_float_rows(scratch + self->staged_at, self->value_size);
    for (int64_t key = 0; key < self->keys; key += self->key_block) {
        const int64_t keys = bz_min(self->key_block, self->keys - key);
        float *const v = scratch + self->v_at + (key >> self->in_bf16) * self->value_size;
        bz_cpu_read(call, &call->step->in[2],
                    (bz_cpu_block){first + key, keys, 0, self->value_size}, staged);
        if (self->in_bf16) call->step->kernels->pair_rows(staged.data, keys, self->value_size);
        bz_cpu_copy(call->step->kernels, (bz_cpu_matrix){BRAZEN_F32, v, 1, self->v_pitch}, staged,
                    (keys + self->in_bf16) >> self->in_bf16, self->value_size);
    }
}

static void read_queries(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block queries,
                         int64_t width) {
    const attention *self = call->step->details;
    float *const q = thread->scratch + self->q_at;
    if (self->in_bf16) {
        bz_cpu_read_pairs(call, thread, &call->step->in[0], queries, q, width);
    } else {
        read_transposed(call, 0, queries, q, width);
        scale(call->step->kernels, q, self->head_size * width, self->query_factor);
    }
}

static void replace_masked_scores(const bz_cpu_call *call, float *scratch, bz_cpu_block block,
                                  int64_t width) {
    const attention *self = call->step->details;
    float *const bias = scratch + self->bias_at, *const scores = scratch + self->scores_at;
    read_bias(call, scratch, block, bias, width);
    for (int64_t i = 0; i < block.columns * width; i++)
        if (bias[i] <= BZ_MASKING_BIAS) scores[i] = bias[i];
}

// BF16 queries cannot take the scale, so the bias cannot start their sums.
static void scale_and_add_bias(const bz_cpu_call *call, float *scratch, bz_cpu_block block,
                               int64_t width) {
    const attention *self = call->step->details;
    const bz_cpu_kernels *kernels = call->step->kernels;
    float *const bias = scratch + self->bias_at, *const scores = scratch + self->scores_at;
    const int64_t count = block.columns * width;
    read_bias(call, scratch, block, bias, width);
    scale(kernels, scores, count, call->step->params.scale);
    kernels->functions[BZ_ADD](scores, 0, (bz_cpu_floats){scores}, (bz_cpu_floats){bias}, 1, count);
}

// Adds a block of keys to the sums of `queries`, whose rows count through all heads.
static void attend(const bz_cpu_call *call, float *scratch, bz_cpu_block queries, int64_t key,
                   int64_t width, bool replaces_masked) {
    const attention *self = call->step->details;
    const bz_cpu_kernels *kernels = call->step->kernels;
    const int64_t keys = bz_min(self->key_block, self->keys - key);
    const float *const k = scratch + self->k_at + key * self->head_size;
    const float *const v = scratch + self->v_at + (key >> self->in_bf16) * self->value_size;
    float *const scores = scratch + self->scores_at, *const sums = scratch + self->sums_at;
    const bool has_bias = call->step->main_count > BZ_FIRST_BIAS;
    const bool starts_at_bias = has_bias && !self->in_bf16;
    const bz_cpu_block bias = {queries.row, queries.rows, key, keys};
    if (starts_at_bias) read_bias(call, scratch, bias, scores, width);
    bz_cpu_multiply_rows(kernels,
                         (bz_cpu_tile){.k_size = self->head_size,
                                       .b = scratch + self->q_at,
                                       .in_bf16 = self->in_bf16,
                                       .start = starts_at_bias ? scores : NULL,
                                       .c = scores,
                                       .c_stride = width,
                                       .prefetch = (uintptr_t)v,
                                       .prefetch_step = 24},
                         k, self->head_size, keys);
    if (has_bias && self->in_bf16) scale_and_add_bias(call, scratch, bias, width);
    if (replaces_masked) replace_masked_scores(call, scratch, bias, width);
    kernels->weigh_scores(&(bz_cpu_softmax_step){
        scores, scratch + self->highest_at, scratch + self->total_at, sums, keys, width,
        key ? self->value_size : 0, (float)self->score_factor, self->in_bf16});
    bz_cpu_multiply_rows(kernels,
                         (bz_cpu_tile){.k_size = (keys + self->in_bf16) >> self->in_bf16,
                                       .in_bf16 = self->in_bf16,
                                       .b = scores,
                                       .start = sums,
                                       .c = sums,
                                       .c_stride = width,
                                       .prefetch = (uintptr_t)(k + keys * self->head_size),
                                       .prefetch_step = 24},
                         v, self->v_pitch, self->value_size);
}

// Returns false if a query met a score of NaN.
static bool attend_to_all(const bz_cpu_call *call, float *scratch, bz_cpu_block queries,
                          int64_t width, bool replaces_masked) {
    const attention *self = call->step->details;
    memset(scratch + self->sums_at, 0, (size_t)(self->value_size * width) * sizeof(float));
    for (int64_t i = 0; i < width; i++) {
        scratch[self->highest_at + i] = -FLT_MAX;
        scratch[self->total_at + i] = 0;
    }
    for (int64_t key = 0; key < self->keys; key += self->key_block)
        attend(call, scratch, queries, key, width, replaces_masked);
    for (int64_t i = 0; i < queries.rows; i++)
        if (isnan(scratch[self->total_at + i])) return false;
    return true;
}

static void finish(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block,
                   int64_t width) {
    const attention *self = call->step->details;
    const bz_cpu_kernels *kernels = call->step->kernels;
    float *const sums = thread->scratch + self->sums_at, *const total =
                                                             thread->scratch + self->total_at;
    for (int64_t i = 0; i < width; i++) total[i] = total[i] == 0 ? 0 : 1 / total[i];
    kernels->functions[BZ_MUL](sums, width, (bz_cpu_floats){sums, width}, (bz_cpu_floats){total},
                               block.columns, width);
    const int64_t slice = BZ_CPU_TILE_FLOATS / self->query_block;
    for (int64_t j = 0; j < block.columns; j += slice) {
        const bz_cpu_block part = {block.row, block.rows, block.column + j,
                                   bz_min(slice, block.columns - j)};
        const bz_cpu_matrix result = bz_cpu_tile_for(thread, BRAZEN_F32, part);
        bz_cpu_copy(kernels, result, (bz_cpu_matrix){BRAZEN_F32, sums + j * width, 1, width},
                    part.rows, part.columns);
        bz_cpu_finish(call, thread, part, result);
    }
}

static void run_task(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                     int64_t index) {
    const attention *self = job;
    const bz_cpu_step *step = call->step;
    float *const scratch = thread->scratch;
    const int64_t head = index / self->query_blocks; // counts through the batch
    const int64_t first = index % self->query_blocks * self->query_block;
    const bz_cpu_block queries = {head * self->queries + first,
                                  bz_min(self->query_block, self->queries - first), 0,
                                  step->in[0].width};
    const int64_t width = bz_round_up(queries.rows, step->kernels->lanes);
    if (thread->holds != head) read_head(call, scratch, head);
    thread->holds = head;
    read_queries(call, thread, queries, width);
    // Adding a mask is quicker than replacing by it, and differs only where it leaves a NaN.
    if (!attend_to_all(call, scratch, queries, width, false) && step->params.bias_masks)
        attend_to_all(call, scratch, queries, width, true);
    finish(call, thread,
           (bz_cpu_block){head / self->heads * self->queries + first, queries.rows,
                          head % self->heads * self->value_size, self->value_size},
           width);
}

static void run(const bz_cpu_call *call) {
    const attention *self = call->step->details;
    bz_cpu_parallel(call, call->step->shape.dims[0] * self->heads * self->query_blocks, run_task,
                    self);
}

const bz_cpu_op bz_cpu_attention = {.name = "Attention",
                                    .operands = BZ_CPU_ANY,
                                    .details_size = sizeof(attention),
                                    .check = check,
                                    .prepare = prepare,
                                    .run = run};
