// A product whose quantised result is read in parts, each by Maps of its own, as q, k and v are,
// becomes one product for each part. Those Maps can then join them.
#include "passes/levels/codings.h"
#include "passes/rules.h"
#include "passes/tools/weights.h"

enum { MOST_PARTS = 3 };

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

// One Map may quantise the whole result first.
bool bz_split_quantized_columns(bz_graph *graph, bz_node *linear, const bz_pass_options *options) {
    const bz_value *value = linear->out[0].value;
    const bz_node *map = bz_first_use(graph, value).node;
    if (!bz_is_gpu(bz_target_of(options)) || !bz_is_plain(linear) || !map || !rounds(map))
        return false;
    const bool is_whole = value->uses == 1 && bz_is_dense(map->in[0]) && bz_is_dense(map->out[0]);
    if (is_whole) value = map->out[0].value;
    const int64_t columns = linear->shape.dims[1];
    const int parts =
        bz_widened_type(graph, value, options) ? 0 : count_parts(graph, value, columns);
    bz_view results[MOST_PARTS];
    for (int i = 0; i < parts; i++) {
        results[i] = multiply_part(graph, linear, i, parts);
        if (is_whole) results[i] = bz_map_again(graph, map, results[i]);
    }
    if (parts) bz_read_column_parts(graph, value, columns, results, parts);
    return parts > 0;
}
