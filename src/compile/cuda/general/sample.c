// The tactic for Sample: sample.cuh.
#include "compile/cuda/general/sample.h"

#include "compile/cuda/general/each.h"
#include "passes/tools/draft.h"

enum { MOST_OPERANDS = 4 };

static const bz_node *find_map(const bz_node *sample, int operand, bz_view *operands) {
    const bz_view points = sample->in[operand];
    bz_origin origin;
    const int reads = 1 + (sample->in[1].value == sample->in[2].value);
    if (points.value->uses != reads || !bz_find_origin(points, &origin)) return NULL;
    const bz_node *map = origin.node;
    if (map->op != &bz_op_map || map->out_count != 1 || map->in_count > MOST_OPERANDS ||
        !bz_stores_unchanged(map, 0) || !bz_is_plain_arithmetic(&map->epilogue))
        return NULL;
    for (int i = 0; i < map->in_count; i++)
        if (!bz_holds_floats(map->in[i]) ||
            !bz_reindex(map->in[i], &origin.at, points.shape, &operands[i]))
            return NULL;
    return map;
}

brazen_status bz_take_maps_into_sample(const bz_node *sample, const bz_target *gpu, bz_graph *graph,
                                       bz_kernel_step *step, brazen_error *err) {
    (void)gpu;
    if (sample->op != &bz_op_sample) return BRAZEN_OK;
    bz_view *in = BZ_NEW(&graph->arena, bz_view, sample->in_count + 2 * MOST_OPERANDS);
    if (!in) return bz_out_of_memory(err);
    const bz_node *rows = find_map(sample, 1, in + 1);
    const bz_node *columns = rows ? find_map(sample, 2, in + 1 + rows->in_count) : NULL;
    if (!columns) return BRAZEN_OK;
    int count = 1 + rows->in_count + columns->in_count;
    in[0] = sample->in[0];
    step->node.main_count = count + 1;
    for (int i = 3; i < sample->in_count; i++) in[count++] = sample->in[i];
    step->node.in = in;
    step->node.in_count = count;
    // Members are in the graph's order.
    const bz_node *later = rows;
    while (later != sample && later != columns) later = later->next;
    step->member_count = 0;
    step->members[step->member_count++] = later == columns ? rows : columns;
    if (rows != columns) step->members[step->member_count++] = later == columns ? columns : rows;
    step->members[step->member_count++] = sample;
    return BRAZEN_OK;
}

//     INLINE float <name>(const Buffers &, index image, index point);
// It reads `count` operands from `first` on, and gives what `function` makes of them.
static void write_coordinate(FILE *source, const char *name, const char *function, int first,
                             int count) {
    fprintf(
        source,
        "INLINE float %s(const Buffers &buffers, index image, index point) {\n    float x[%d];\n",
        name, count + 1);
    for (int i = 0; i < count; i++)
        fprintf(source, "    read%d(buffers, image, point, (float(&)[1])x[%d]);\n", first + i, i);
    if (function) fprintf(source, "    return %s(buffers, 0, x);\n}\n", function);
    else fputs("    return x[0];\n}\n", source);
}

static void write_points(FILE *source, const bz_kernel_step *step) {
    static const char *const names[] = {"row_of", "column_of"}, *const functions[] = {"first_map",
                                                                                      "second_map"};
    const bz_node *sample = step->members[step->member_count - 1];
    for (int i = 0, scalar = step->first_extra; i < 2 && i + 1 < step->member_count; i++)
        scalar = bz_cuda_write_function(source, functions[i], &step->members[i]->epilogue, scalar);
    for (int axis = 0, first = 1; axis < 2; axis++) {
        const bz_node *map = step->member_count > 1 ? sample->in[1 + axis].value->producer : NULL;
        const int count = map ? map->in_count : 1;
        write_coordinate(source, names[axis], map ? functions[map != step->members[0]] : NULL,
                         first, count);
        first += count;
    }
}

static void write_sample(FILE *source, const bz_node *node, int part) {
    const int64_t *x = node->in[0].shape.dims, points = node->shape.dims[1];
    const int frame = node->main_count - 1;
    bz_cuda_write_reader(source, node, 0, x[3], part);
    for (int i = 1; i < frame; i++) bz_cuda_write_reader(source, node, i, points, 1);
    bz_cuda_write_reader(source, node, frame, 4, 4);
    fprintf(source, "#define read_frame read%d\n", frame);
    BZ_DEFINE(source, {"IN_H", x[1]}, {"IN_W", x[2]}, {"CHANNELS", x[3]}, {"POINTS", points},
              {"EDGE", node->params.pad_mode == BZ_PAD_EDGE});
}

static void offer(const bz_node *node, const bz_target *gpu, bz_candidates *candidates) {
    const int part = bz_width_dividing(node->shape.dims[2], bz_full_width(node));
    const bz_each_op op = {
        "general.sample", "bilinear.cuh sample.cuh each.cu", part, 1, 4, write_sample,
        write_points};
    bz_offer_each(node, gpu, &op, candidates);
}

const bz_tactic bz_general_sample = {&bz_op_sample, true, offer};
