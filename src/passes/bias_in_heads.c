// A bias that Attention cannot take as two terms, but whose terms each have few different numbers
// in a row: MViT's three, which leave out a class token. Those numbers become further channels of
// q, and k gets channels of ones and zeros that pick them. The bias is then never made.
#include "base/key_pattern.h"
#include "passes/rules.h"
#include "passes/tools/cost.h"
#include "passes/tools/site.h"
#include "passes/tools/weights.h"

enum { MOST_TERMS = 4, MOST_CHANNELS = 80, MULTIPLE = 8 };

typedef struct {
    int64_t first_query, first_key; // the bias of those before them is 0
    int64_t channels; // each term has a multiple of MULTIPLE, so that it can be made in place
    int count;
    struct {
        bz_view numbers; // [batch * heads, queries from the first on, its channels]
        bz_layout pick;  // the channel of each key from the first on
    } terms[MOST_TERMS];
} factored;

// Looks through Pads that put zeros before the queries or the keys of [matrices, queries, keys].
static bz_view skip_padding(bz_view bias, factored *found) {
    for (const bz_node *pad; (pad = bz_dense_producer(bias, &bz_op_pad));) {
        const int64_t before = pad->params.pad_before[1], *dims = pad->shape.dims;
        const int axis = pad->shape.rank == 3 && dims[2] == 1 ? 2 : 1;
        if (!bz_same_params(&pad->params, &(bz_op_params){.pad_before = {0, before}}) ||
            pad->shape.rank != 3 || dims[1] != bias.shape.dims[axis] ||
            dims[2] != bz_elements_between(bias.shape, axis + 1, 3))
            break;
        *(axis == 1 ? &found->first_query : &found->first_key) += before;
        bias.shape.dims[axis] -= before;
        bias = (bz_view){pad->in[0].value, bias.shape, pad->in[0].layout};
    }
    return bias;
}

static bool add_term(bz_view term, brazen_shape shape, factored *found) {
    bz_layout rows, keys;
    if (!term.value || !bz_holds_floats(term) || found->count == MOST_TERMS ||
        !bz_layout_split(&term.layout, shape.dims[2], &rows, &keys) ||
        rows.digits + keys.digits > BZ_MAX_DIGITS)
        return false;
    bz_layout pick = keys;
    int64_t channels = 1;
    for (int digit = keys.digits - 1; digit >= 0; digit--) {
        const bool repeats = keys.strides[digit] == 0;
        rows.sizes[rows.digits + digit] = repeats ? 1 : keys.sizes[digit];
        rows.strides[rows.digits + digit] = keys.strides[digit];
        pick.strides[digit] = repeats ? 0 : channels;
        channels *= rows.sizes[rows.digits + digit];
    }
    found->channels += bz_round_up(channels, MULTIPLE);
    found->terms[found->count].pick = pick;
    found->terms[found->count++].numbers = (bz_view){
        term.value, BZ_SHAPE(shape.dims[0], shape.dims[1], channels),
        bz_layout_strided(rows.digits + keys.digits, rows.sizes, rows.strides, rows.offset)};
    return true;
}

static bool add_terms(const bz_site *site, brazen_shape shape, int depth, factored *found) {
    if (bz_function_of(site) != BZ_ADD || depth == MOST_TERMS)
        return add_term(site->view, shape, found);
    const bz_site a = bz_argument(site, 0), b = bz_argument(site, 1);
    return add_terms(&a, shape, depth + 1, found) && add_terms(&b, shape, depth + 1, found);
}

// Only sums of products are surely finite: a mask's infinity would meet the zeros of k.
static bool are_products(const factored *found) {
    for (int i = 0; i < found->count; i++)
        if (!bz_plain_producer(found->terms[i].numbers, &bz_op_matmul) &&
            !bz_plain_producer(found->terms[i].numbers, &bz_op_linear))
            return false;
    return true;
}

// The term's numbers, and zeros after them. Its product makes those too, where it can.
static bz_view widen_term(bz_graph *graph, bz_view numbers) {
    const bz_node *product = numbers.value->producer;
    const int64_t channels = numbers.shape.dims[2], spare = -channels & (MULTIPLE - 1);
    bz_layout rows;
    if (spare == 0) return numbers;
    if (bz_channels(product->shape) != channels || !bz_whole_rows(&numbers.layout, channels, &rows))
        return bz_emit(graph, &bz_op_pad, &(bz_op_params){.pad_after = {0, 0, spare}}, &numbers, 1);
    bz_view in[3] = {product->in[0]};
    for (int i = 1; i < product->main_count; i++) {
        bz_op_params padding = {0};
        padding.pad_after[product->op == &bz_op_matmul] = spare;
        in[i] = bz_emit(graph, &bz_op_pad, &padding, &product->in[i], 1);
    }
    const bz_view wide = bz_emit(graph, product->op, &product->params, in, product->main_count);
    bz_inherit_modules(graph, wide, product);
    numbers.shape.dims[2] += spare;
    return bz_take_rows(graph, wide, &rows, numbers.shape);
}

static bz_view widen_queries(bz_graph *graph, const bz_node *attention, const factored *found) {
    const int64_t *dims = attention->in[0].shape.dims;
    bz_view parts[MOST_TERMS];
    for (int i = 0; i < found->count; i++) parts[i] = widen_term(graph, found->terms[i].numbers);
    const bz_op_params padding = {.pad_before = {0, found->first_query}};
    bz_view joined = bz_concat(graph, parts, found->count, 2);
    if (found->first_query) joined = bz_emit(graph, &bz_op_pad, &padding, &joined, 1);
    const bz_view both[] = {
        attention->in[0],
        bz_reshape(graph, joined, BZ_SHAPE(dims[0], dims[1], dims[2], found->channels))};
    return bz_concat(graph, both, 2, 3);
}

// The scale goes to k's own channels, so that the ones stay exact.
static bz_view widen_keys(bz_graph *graph, const bz_node *attention, const factored *found) {
    brazen_shape shape = attention->in[1].shape;
    shape.dims[3] = found->channels;
    const bz_matrix picks = bz_new_matrix(graph, BZ_SHAPE(shape.dims[2], shape.dims[3]));
    int64_t first = 0;
    for (int i = 0; picks.data && i < found->count;
         first += bz_round_up(found->terms[i++].numbers.shape.dims[2], MULTIPLE))
        for (int64_t key = found->first_key; key < picks.rows; key++)
            picks.data[key * picks.columns + first +
                       bz_layout_at(&found->terms[i].pick, key - found->first_key)] = 1;
    const bz_view both[] = {bz_binary(graph, BZ_MUL, attention->in[1],
                                      bz_float_constant(graph, attention->params.scale)),
                            bz_broadcast(graph, picks.view, shape)};
    return bz_concat(graph, both, 2, 3);
}

bool bz_move_bias_into_heads(bz_graph *graph, bz_node *attention, const bz_pass_options *options) {
    if (attention->main_count != BZ_FIRST_BIAS + 1 || !bz_is_plain(attention) ||
        attention->params.bias_masks)
        return false;
    bz_view bias = attention->in[BZ_FIRST_BIAS];
    const int64_t *dims = attention->in[BZ_FIRST_BIAS].shape.dims;
    bias.shape = BZ_SHAPE(dims[0] * dims[1], dims[2], dims[3]);
    factored found = {0};
    bias = skip_padding(bias, &found);
    const bz_site sum = bz_site_of(bias);
    if (!add_terms(&sum, bias.shape, 0, &found) || !are_products(&found) ||
        found.channels > MOST_CHANNELS ||
        attention->in[0].shape.dims[3] + found.channels > bz_widest_head(options) ||
        4 * found.channels > dims[3] ||
        (found.count <= BZ_MOST_BIAS_TERMS && !found.first_query && !found.first_key))
        return false;
    const bz_view in[] = {widen_queries(graph, attention, &found),
                          widen_keys(graph, attention, &found), attention->in[2]};
    const bz_view result = bz_emit(graph, attention->op, &(bz_op_params){.scale = 1}, in, 3);
    bz_inherit_modules(graph, result, attention);
    bz_replace_result(graph, attention, result);
    return true;
}
