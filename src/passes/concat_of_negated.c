#include "passes/rules.h"
#include "passes/tools/site.h"
#include "passes/tools/weights.h"

#define MAX_PARTS 4

// The stored view that the part equals, but for its sign.
static bz_view without_sign(bz_view part, float *sign) {
    const bz_site site = bz_site_of(part);
    bz_site rest = {0};
    double factor = 1;
    if (bz_function_of(&site) == BZ_NEG) {
        rest = bz_argument(&site, 0);
        factor = -1;
    } else {
        bz_peel_factor(&site, &rest, &factor);
    }
    *sign = factor == -1 && rest.view.value ? -1 : 1;
    return *sign < 0 ? (bz_view){rest.view.value, part.shape, rest.view.layout} : part;
}

// Concat(-b, a) -> Concat(b, a) * signs, for slices of one value, whose Concat is then a view. That
// is how rotary positions turn each pair of channels.
bool bz_move_signs_past_concat(bz_graph *graph, bz_node *concat, const bz_pass_options *options) {
    (void)options;
    const int count = concat->main_count;
    if (count > MAX_PARTS || !bz_is_plain(concat) || !bz_holds_floats(concat->out[0])) return false;
    bz_view parts[MAX_PARTS];
    float signs[MAX_PARTS];
    bool is_any_negated = false;
    for (int i = 0; i < count; i++) {
        bz_view moved = parts[i] = without_sign(concat->in[i], &signs[i]);
        moved.layout.offset = parts[0].layout.offset;
        if (!bz_same_view(moved, parts[0]) || !bz_same_shape(moved.shape, parts[0].shape))
            return false;
        is_any_negated |= signs[i] < 0;
    }
    if (!is_any_negated) return false;
    // A whole row of signs, with at least a vector of them, is read in wide loads.
    const int64_t *dims = concat->shape.dims, part = dims[1] / count * dims[2];
    const int64_t repeats = count * part < 8 && dims[0] % 4 == 0 ? 4 : 1;
    const bz_matrix row = bz_new_matrix(graph, BZ_SHAPE(repeats * count * part));
    for (int64_t i = 0; row.data && i < row.columns; i++) row.data[i] = signs[i / part % count];
    const bz_view table = bz_broadcast(graph, row.view, BZ_SHAPE(dims[0] / repeats, row.columns));
    const bz_view joined = bz_emit(graph, &bz_op_concat, NULL, parts, count);
    bz_replace_result(graph, concat,
                      bz_binary(graph, BZ_MUL, joined, bz_reshape(graph, table, concat->shape)));
    return true;
}
