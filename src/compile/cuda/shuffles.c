// The new product reads the old ones' inputs beside the parts that only pass through, whose weights
// are ones. That is exact in 16 bits, since sums are FP32.
#include "compile/cuda/shuffles.h"

#include "compile/cuda/channel_joins.h"
#include "compile/cuda/tensor_cores.h"
#include "passes/tools/draft.h"
#include "passes/tools/weights.h"

#include <string.h>

// With longer sums, the products by zero take longer than the copy.
enum { MOST_PARTS = 4, MOST_CHANNELS = 1024, SHORTEST_RUN = 4 };

typedef struct {
    const bz_node *makers[MOST_PARTS]; // NULL for a part that passes through
    bz_view inputs[MOST_PARTS];        // [rows, channels, 1]
    const bz_node *model;              // one of the makers, whose epilogue they all have
    int64_t input_channels;
    bz_layout places; // of the Concat's elements, in the new result
} shuffle;

// The new result keeps the order in which each row's channels are stored. False where they lie in
// long runs, and so can be made in place.
static bool find_places(const bz_node *concat, bz_layout *places) {
    const int64_t *dims = concat->shape.dims;
    bz_layout rows, within, sorted, order;
    if (!bz_layout_split(&concat->out[0].layout, dims[1], &rows, &within) || within.digits == 0 ||
        within.digits == BZ_MAX_DIGITS)
        return false;
    bz_sort_layout(&within, &sorted, &order);
    int64_t sizes[BZ_MAX_DIGITS] = {dims[0]}, strides[BZ_MAX_DIGITS] = {dims[1]};
    for (int digit = 0; digit < order.digits; digit++) {
        sizes[digit + 1] = order.sizes[digit];
        strides[digit + 1] = order.strides[digit];
    }
    *places = bz_layout_strided(order.digits + 1, sizes, strides, 0);
    return sorted.strides[sorted.digits - 1] == 1 && order.digits > 1 &&
           (strides[order.digits] != 1 || sizes[order.digits] < SHORTEST_RUN);
}

static const bz_node *find_maker(bz_view part) {
    const bz_node *maker = part.value->producer;
    const bool is_own = maker && part.value->uses == 1 && maker->out_count == 1 &&
                        bz_is_dense(part) && bz_is_dense(maker->out[0]);
    return is_own && maker->op == &bz_op_linear && maker->in_count == 3 &&
                   maker->shape.dims[1] == part.shape.dims[1] && bz_suits_tensor_cores(maker) &&
                   bz_type_of(maker->in[0]) == bz_type_of(part) && !maker->params.normalize_input &&
                   !maker->params.relu_input && bz_is_plain_arithmetic(&maker->epilogue)
               ? maker
               : NULL;
}

static bool find_shuffle(const bz_node *concat, shuffle *found) {
    const bz_view result = concat->out[0];
    if (concat->op != &bz_op_concat || concat->shape.dims[2] != 1 || concat->out_count != 1 ||
        concat->in_count > MOST_PARTS || bz_stored_term(concat)->function != BZ_RESULT ||
        !bz_is_narrow_float(bz_type_of(result)) || !find_places(concat, &found->places))
        return false;
    for (int i = 0; i < concat->main_count; i++) {
        const bz_node *maker = find_maker(concat->in[i]);
        if (bz_type_of(concat->in[i]) != bz_type_of(result)) return false;
        if (!found->model) found->model = maker;
        if (maker && !bz_same_epilogue(&maker->epilogue, &found->model->epilogue)) maker = NULL;
        bz_view x = maker ? maker->in[0] : concat->in[i];
        x.shape = BZ_SHAPE(x.shape.dims[0], x.shape.dims[1], 1);
        found->makers[i] = maker;
        found->inputs[i] = x;
        found->input_channels += x.shape.dims[1];
    }
    return found->model && found->input_channels <= MOST_CHANNELS;
}

static void fill_weights(bz_graph *graph, const bz_node *concat, const shuffle *found,
                         const bz_matrix *weights, const bz_matrix *bias, bool *is_made) {
    int64_t channel = 0, first = 0;
    for (int i = 0; i < concat->main_count; first += found->inputs[i++].shape.dims[1]) {
        const bz_node *maker = found->makers[i];
        const bz_matrix w = maker ? bz_load_matrix(graph, maker->in[1]) : (bz_matrix){0};
        const bz_matrix b = maker ? bz_load_matrix(graph, maker->in[2]) : (bz_matrix){0};
        for (int64_t own = 0; graph->status == BRAZEN_OK && own < concat->in[i].shape.dims[1];
             own++) {
            const int64_t place = bz_layout_at(&found->places, channel++);
            float *row = weights->data + place * weights->columns + first;
            is_made[place] = maker;
            bias->data[place] = maker ? b.data[own] : -0.0F;
            if (maker) memcpy(row, w.data + own * w.columns, (size_t)w.columns * sizeof *row);
            else row[own] = 1;
        }
    }
}

static bool is_rectified(const bz_node *node) {
    return node && node->out_count == 1 && bz_stored_term(node)->function == BZ_RELU;
}

// Whether the makers' epilogue leaves what passes through as it is.
static bool spares_other_parts(const bz_node *concat, const shuffle *found) {
    const bz_term *stored = bz_stored_term(found->model);
    const bool only_rectifies = is_rectified(found->model) &&
                                bz_argument_of(found->model, stored, 0)->function == BZ_RESULT;
    bool spares = true;
    for (int i = 0; i < concat->main_count; i++)
        spares &=
            found->makers[i] || (only_rectifies && is_rectified(concat->in[i].value->producer));
    return spares || stored->function == BZ_RESULT;
}

static void replace_shuffle(bz_graph *graph, const bz_node *concat, const shuffle *found) {
    const brazen_shape shape = BZ_SHAPE(concat->shape.dims[0], concat->shape.dims[1]);
    bz_value *old = concat->out[0].value;
    bz_layout to_new;
    if (bz_is_output(graph, old) || !bz_layout_invert(&concat->out[0].layout, &to_new) ||
        !bz_layout_compose(&found->places, &to_new, &to_new) ||
        !bz_can_redirect(graph, old, &to_new))
        return;

    void *is_made;
    const bz_view mask = bz_new_constant(graph, BRAZEN_BOOL, BZ_SHAPE(shape.dims[1]), &is_made);
    const bz_matrix weights = bz_new_matrix(graph, BZ_SHAPE(shape.dims[1], found->input_channels));
    const bz_matrix bias = bz_new_matrix(graph, BZ_SHAPE(shape.dims[1]));
    fill_weights(graph, concat, found, &weights, &bias, is_made);
    const bz_view joined = bz_emit(graph, &bz_op_concat, NULL, found->inputs, concat->main_count);
    const bz_view result = {bz_new_value(graph, old->dtype, old->elements), shape,
                            bz_layout_dense(old->elements)};
    if (!joined.value || !result.value) return;
    joined.value->dtype = old->dtype;

    bz_draft draft = {0};
    int term = bz_draft_copy(&draft, found->model, found->model->epilogue.outputs[0], NULL);
    if (!spares_other_parts(concat, found))
        term = bz_expr_call(&draft.expr, BZ_SELECT, term,
                            bz_expr_leaf(&draft.expr, BZ_RESULT, true, 0),
                            bz_draft_operand(&draft, bz_broadcast(graph, mask, shape)));
    bz_draft_output(&draft, result, term);
    bz_view in[] = {bz_reshape(graph, joined, BZ_SHAPE(shape.dims[0], found->input_channels)),
                    weights.view, bias.view};
    const bz_node model = {&bz_op_linear, {.skips_zero_weights = true}, shape, in, .main_count = 3};
    bz_node *product = bz_finish_draft(&draft) ? bz_commit_draft(graph, &model, &draft) : NULL;
    if (!product) return;
    for (int i = 0; i < concat->main_count; i++) bz_cover_modules(graph, product, found->makers[i]);
    bz_replace_value(graph, old, (bz_view){result.value, BZ_SHAPE(old->elements), to_new});
}

void bz_shuffle_in_weights(bz_graph *graph) {
    for (bz_node *node = graph->first; node && graph->status == BRAZEN_OK; node = node->next) {
        shuffle found = {0};
        graph->cursor = node;
        if (find_shuffle(node, &found)) replace_shuffle(graph, node, &found);
    }
    graph->cursor = NULL;
    bz_remove_dead(graph);
}
