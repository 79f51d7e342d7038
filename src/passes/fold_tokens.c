// A class token before the patches of a ViT. The patches must be copied into rows anyway, so that
// copy leaves a row of zeros for the token, and the token joins the table of positions.
#include "passes/rules.h"
#include "passes/tools/site.h"
#include "passes/tools/weights.h"

#define MAX_TABLES 3

typedef struct {
    const bz_node *linear;
    bz_view tables[MAX_TABLES + 1]; // what is added to its products; the bias is the last
    int table_count;
} patches;

static bool match_patches(bz_view view, patches *found) {
    for (bz_site site = bz_site_of(view); site.view.value && site.view.value->uses == 1;) {
        found->linear = bz_dense_producer(site.view, &bz_op_linear);
        if (found->linear) return found->linear->shape.dims[1] == view.shape.dims[2];
        if (bz_function_of(&site) != BZ_ADD || found->table_count == MAX_TABLES) return false;
        const bz_site a = bz_argument(&site, 0), b = bz_argument(&site, 1);
        if (bz_is_constant(a.view) == bz_is_constant(b.view)) return false;
        found->tables[found->table_count++] = (bz_is_constant(a.view) ? a : b).view;
        site = bz_is_constant(a.view) ? b : a;
    }
    return false;
}

// The tokens, and then the sum of the tables. One copy serves a batch that they repeat over.
static bz_view join_tables(bz_graph *graph, bz_view tokens, patches *found, brazen_shape shape) {
    bool repeats = bz_repeats_along(tokens, 0);
    for (int i = 0; i < found->table_count; i++) {
        found->tables[i] = bz_reshape(graph, found->tables[i], shape);
        repeats &= bz_repeats_along(found->tables[i], 0);
    }
    const int64_t batch = repeats ? 1 : shape.dims[0];
    bz_view sum = {0};
    for (int i = 0; i < found->table_count; i++) {
        const bz_view table = bz_slice(graph, found->tables[i], 0, 0, batch, 1);
        sum = i ? bz_binary(graph, BZ_ADD, sum, table) : table;
    }
    return bz_concat(graph, (bz_view[]){bz_slice(graph, tokens, 0, 0, batch, 1), sum}, 2, 1);
}

// Concat(tokens, Linear(x) + table) -> Linear(Pad(x)) + Concat(tokens, table).
bool bz_fold_tokens(bz_graph *graph, bz_node *concat, const bz_pass_options *options) {
    patches found = {0};
    if (concat->main_count != 2 || !bz_is_plain(concat) || !bz_is_constant(concat->in[0]) ||
        !match_patches(concat->in[1], &found))
        return false;
    const bz_node *linear = found.linear;
    const brazen_shape shape = concat->in[1].shape;
    const int64_t k_size = linear->in[0].shape.dims[1], tokens = concat->in[0].shape.dims[1];
    // Tensor cores load rows of whole 16-byte pieces.
    const int64_t k_padding = bz_round_up(k_size, bz_target_of(options)->k_multiple) - k_size;
    if (bz_layout_is_contiguous(&linear->in[0].layout) || 8 * tokens > shape.dims[1]) return false;

    const bz_op_params rows = {.pad_before = {0, tokens}, .pad_after = {0, 0, k_padding}};
    bz_view x = bz_reshape(graph, linear->in[0], BZ_SHAPE(shape.dims[0], shape.dims[1], k_size));
    x = bz_emit(graph, &bz_op_pad, &rows, &x, 1);
    bz_inherit_modules(graph, x, linear);
    bz_view weights = linear->in[1];
    if (k_padding)
        weights =
            bz_emit(graph, &bz_op_pad, &(bz_op_params){.pad_after = {0, k_padding}}, &weights, 1);
    const bz_view products = bz_linear(graph, x, weights, (bz_view){0});
    bz_inherit_modules(graph, products, linear);
    found.tables[found.table_count++] = bz_broadcast(graph, linear->in[2], shape);
    bz_replace_result(
        graph, concat,
        bz_binary(graph, BZ_ADD, products, join_tables(graph, concat->in[0], &found, shape)));
    return true;
}
