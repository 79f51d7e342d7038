#include "compile/cuda/portable/rounded_attention.h"

#include "base/key_pattern.h"
#include "compile/cuda/portable/attention.h"
#include "passes/tools/term_ranges.h"
#include "passes/tools/views.h"

static double flops(const bz_node *node) { return bz_op_attention.flops(node); }
const bz_op bz_op_rounded_attention = {.name = "RoundedAttention", .flops = flops, .factors = 3};

// The node of that op whose only result is the view, which nothing else reads; or NULL.
static const bz_node *sole_producer(bz_view view, const bz_op *op) {
    const bz_node *node = view.value->producer;
    return node && node->op == op && node->out_count == 1 && view.value->uses == 1 &&
                   bz_same_view(node->out[0], view) && bz_stored_term(node)->is_float &&
                   bz_holds_floats(view) && !bz_uses_function(&node->epilogue, BZ_INDEX)
               ? node
               : NULL;
}

static bool rounds(const bz_node *node) { return bz_uses_function(&node->epilogue, BZ_ROUND); }

// Nothing looks for an overflow where they become the tensor cores' operands.
static bool has_small_probabilities(const bz_node *softmax) {
    bz_term_range ranges[BZ_MAX_TERMS];
    bz_find_term_ranges(softmax, ranges);
    return softmax->in_count == 1 && bz_is_within(ranges[softmax->epilogue.outputs[0]], 1 << 15);
}

static bz_view as_one_head(bz_view view, brazen_shape shape) {
    view.shape = BZ_SHAPE(shape.dims[0], 1, shape.dims[1], shape.dims[2]);
    return view;
}

typedef struct {
    const bz_node *scores, *softmax;
    bz_node node;
    bz_view in[BZ_FIRST_BIAS + BZ_MOST_BIAS_TERMS + BZ_MAX_TERMS];
} match;

static bool describe(const bz_node *mix, match *m) {
    const bz_node *scores = m->scores;
    const int64_t *b = mix->in[1].shape.dims; // [B,E,K]
    const brazen_shape by_key = BZ_SHAPE(b[0], b[2], b[1]);
    const bz_layout turned =
        bz_layout_strided(3, by_key.dims, (int64_t[]){b[1] * b[2], 1, b[2]}, 0);
    m->node = *mix;
    m->node.op = &bz_op_rounded_attention;
    m->node.shape = BZ_SHAPE(b[0], mix->shape.dims[1], 1, b[1]);
    m->node.in = m->in;
    if (!bz_reindex(mix->in[1], &turned, by_key, &m->in[2])) return false;
    for (int i = 0; i < 2; i++) m->in[i] = as_one_head(scores->in[i], scores->in[i].shape);
    m->in[2] = as_one_head(m->in[2], by_key);
    int count = BZ_FIRST_BIAS;
    for (int i = scores->main_count; i < scores->in_count; i++) {
        const brazen_dtype dtype = bz_type_of(scores->in[i]);
        if (dtype != BRAZEN_F32 && brazen_dtype_size(dtype) > 2) return false; // read as floats
        m->in[count++] = as_one_head(scores->in[i], scores->shape);
    }
    m->node.main_count = count;
    for (int i = mix->main_count; i < mix->in_count; i++) m->in[count++] = mix->in[i];
    m->node.in_count = count;
    return true;
}

static bool find_attention(const bz_node *mix, const bz_target *gpu, match *m) {
    if (mix->op != &bz_op_matmul || !(m->softmax = sole_producer(mix->in[0], &bz_op_softmax)) ||
        !(m->scores = sole_producer(m->softmax->in[0], &bz_op_matmul)))
        return false;
    return (rounds(m->scores) || rounds(m->softmax)) && has_small_probabilities(m->softmax) &&
           bz_same_shape(m->scores->shape, mix->in[0].shape) &&
           m->softmax->shape.dims[1] == m->scores->shape.dims[2] &&
           m->scores->in_count <= m->scores->main_count + BZ_MOST_BIAS_TERMS && describe(mix, m) &&
           bz_has_portable_heads(&m->node, gpu);
}

bool bz_is_in_rounded_attention(const bz_node *matmul, const bz_target *gpu) {
    const bz_node *softmax = bz_first_use(NULL, matmul->out[0].value).node;
    const bz_node *later = softmax ? bz_first_use(NULL, softmax->out[0].value).node : NULL;
    match m;
    return find_attention(matmul, gpu, &m) ||
           (later && find_attention(later, gpu, &m) && m.scores == matmul);
}

brazen_status bz_take_rounded_attention(const bz_node *mix, const bz_target *gpu, bz_graph *graph,
                                        bz_kernel_step *step, brazen_error *err) {
    match m;
    if (!find_attention(mix, gpu, &m)) return BRAZEN_OK;
    *step = (bz_kernel_step){m.node, {m.scores, m.softmax, mix}, 3};
    step->node.in = BZ_NEW(&graph->arena, bz_view, m.node.in_count);
    if (!step->node.in) return bz_out_of_memory(err);
    for (int i = 0; i < m.node.in_count; i++) step->node.in[i] = m.in[i];
    return BRAZEN_OK;
}

// ---- The tactic ----

static int instructions_of(const bz_node *node) {
    int count = 0;
    for (int t = 0; t < node->epilogue.count; t++)
        count += bz_scalars[node->epilogue.terms[t].function].arity > 0;
    return count;
}

static void offer_shape(const bz_node *node, const bz_target *gpu, bz_attention_shape shape,
                        bz_candidates *candidates) {
    const bz_kernel_step *step = candidates->step;
    bz_kernel_writer kernel;
    if (!bz_begin_attention(&kernel, node, gpu, &shape, candidates)) return;
    BZ_DEFINE(kernel.source, {"TOTALS_AT", (int)kernel.candidate.shared_bytes - shape.more_bytes});
    const int next = bz_cuda_write_function_of(kernel.source, "rounded_score", step->members[0],
                                               step->first_extra);
    bz_cuda_write_function_of(kernel.source, "rounded_weight", step->members[1], next);
    bz_end_kernel(&kernel, BZ_ATTENTION_FILES "rounded_attention.cu", shape.estimate);
}

// A warp that has one tile of keys keeps its scores in registers. Others make them twice.
static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    bz_attention_shape shapes[] = {{0, 4, 1, 64, 0},  {0, 4, 1, 208, 1}, {0, 5, 1, 208, 1},
                                   {0, 7, 1, 208, 1}, {0, 4, 1, 112, 2}, {0, 7, 1, 112, 2},
                                   {0, 4, 1, 208, 2}, {0, 1, 1, 64, 4},  {0, 2, 1, 64, 4},
                                   {0, 2, 1, 112, 4}, {0, 4, 1, 64, 1},  {0, 8, 1, 64, 1},
                                   {0, 4, 1, 64, 2},  {0, 4, 1, 32, 1},  {0, 1, 1, 32, 7}};
    const bz_node *const *members = candidates->step->members;
    for (int i = 0; i < BZ_COUNT(shapes); i++) {
        const bool is_held = bz_even_out_tiles(node, &shapes[i]) == 1;
        const double each_score = 0.5 * instructions_of(members[0]);
        const double again = is_held ? 0 : each_score + 4;
        shapes[i].more_cycles = each_score + 0.5 * instructions_of(members[1]) + again;
        shapes[i].more_bytes = shapes[i].teams > 1 ? 512 * shapes[i].warps * shapes[i].teams : 0;
        const bool has_keys_for_all =
            shapes[i].keys * (shapes[i].teams - 1) < node->in[1].shape.dims[2];
        const bool suits = has_keys_for_all && (is_held || shapes[i].teams);
        shapes[i].estimate = suits ? bz_attention_estimate(node, gpu, &shapes[i]) : INFINITY;
    }
    qsort(shapes, BZ_COUNT(shapes), sizeof *shapes, bz_by_estimate);
    for (int i = 0; i < 7 && isfinite(shapes[i].estimate); i++)
        offer_shape(node, gpu, shapes[i], candidates);
}

const bz_tactic bz_portable_rounded_attention = {&bz_op_rounded_attention, false, offer};
