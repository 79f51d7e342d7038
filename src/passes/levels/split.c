// A product whose quantised result is read in parts, each by Maps of its own, as q, k and v are,
// becomes one product for each part. Those Maps can then join them.
#include "passes/levels/codings.h"
#include "passes/rules.h"
#include "passes/tools/affine.h"
#include "passes/tools/weights.h"

enum { MOST_PARTS = 3, LONGEST_CHAIN = 4 };

// 0 unless Maps alone read the value, each a part of its columns.
static int count_parts(const bz_graph *graph, const bz_value *value, int64_t columns) {
    bz_use use = bz_first_use(graph, value);
    if (!use.node || bz_is_output(graph, value)) return 0;
    const int64_t parts = value->elements / bz_elements(use.node->shape);
    bz_layout order;
    for (; use.node; bz_next_use(&use))
        if (use.node->op != &bz_op_map || parts < 2 || parts > MOST_PARTS ||
            bz_find_column_part(use.node->in[use.operand], columns, (int)parts, &order) < 0)
            return 0;
    return (int)parts;
}

static bz_view multiply_part(bz_graph *graph, const bz_node *linear, int part, int parts) {
    const int64_t width = linear->shape.dims[1] / parts;
    bz_view in[4] = {linear->in[0]};
    for (int i = 1; i < linear->main_count; i++)
        in[i] = bz_materialize(graph, bz_slice(graph, linear->in[i], 0, part * width, width, 1),
                               bz_type_of(linear->in[i]));
    const bz_view result = bz_emit(graph, linear->op, &linear->params, in, linear->main_count);
    bz_inherit_modules(graph, result, linear);
    return result;
}

static bool rounds(const bz_node *map) {
    return map->op == &bz_op_map && map->in_count == 1 && map->out_count == 1 &&
           !bz_uses_function(&map->epilogue, BZ_INDEX) &&
           (bz_uses_function(&map->epilogue, BZ_ROUND) || bz_is_rising_quantizer(map));
}

// The Map that alone reads the matrix, as it lies and with no more than rows of constants; or NULL.
static const bz_node *next_in_chain(const bz_graph *graph, const bz_value *value, int64_t columns) {
    const bz_use use = bz_first_use(graph, value);
    const bz_node *map = use.node;
    if (!map || value->uses != 1 || map->op != &bz_op_map || map->out_count != 1 ||
        !bz_is_dense(map->in[use.operand]) || !bz_is_dense(map->out[0]) ||
        bz_uses_function(&map->epilogue, BZ_INDEX) ||
        !bz_is_per_channel(map, &map->out[0].layout, columns))
        return NULL;
    for (int i = 0; i < map->in_count; i++)
        if (i != use.operand && !bz_is_constant(map->in[i])) return NULL;
    return map;
}

static bz_view map_part(bz_graph *graph, const bz_node *map, brazen_shape whole, bz_view x,
                        int part) {
    const int64_t width = x.shape.dims[1];
    bz_view in[BZ_MAX_TERMS];
    for (int i = 0; i < map->in_count; i++)
        in[i] = !bz_is_constant(map->in[i]) ? x
                                            : bz_slice(graph, bz_reshape(graph, map->in[i], whole),
                                                       1, part * width, width, 1);
    return bz_map(graph, &map->epilogue, in, map->in_count, bz_type_of(map->out[0]));
}

// A few Maps may come first, which quantise the whole result, add a bias and quantise again.
bool bz_split_quantized_columns(bz_graph *graph, bz_node *linear, const bz_pass_options *options) {
    const bz_value *value = linear->out[0].value;
    const bz_node *first = bz_first_use(graph, value).node, *chain[LONGEST_CHAIN];
    if (!bz_is_gpu(bz_target_of(options)) || !bz_is_plain(linear) || !first || !rounds(first))
        return false;
    const int64_t columns = linear->shape.dims[1];
    int length = 0;
    while (length < LONGEST_CHAIN && (chain[length] = next_in_chain(graph, value, columns)))
        value = chain[length++]->out[0].value;
    const int parts =
        bz_widened_type(graph, value, options) ? 0 : count_parts(graph, value, columns);
    bz_view results[MOST_PARTS];
    for (int i = 0; i < parts; i++) {
        results[i] = multiply_part(graph, linear, i, parts);
        for (int k = 0; k < length; k++)
            results[i] = map_part(graph, chain[k], linear->shape, results[i], i);
    }
    if (parts) bz_read_column_parts(graph, value, columns, results, parts);
    return parts > 0;
}
