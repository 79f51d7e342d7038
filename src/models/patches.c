#include "models/patches.h"

#include "base/number.h"
#include "models/config.h"

#include <math.h>

// Only a grid that is the stored one on both axes is left alone.
static brazen_value *offset_scales(brazen_graph *g, brazen_value *grid, int64_t side) {
    brazen_value *stored = brazen_scalar(g, BRAZEN_F32, (double)side);
    grid = bz_as(g, grid, "f32");
    brazen_value *same = BRAZEN_OP(g, "Equal", grid, stored);
    same = BRAZEN_OP(g, "And", bz_cut(g, same, 0, 0, 1), bz_cut(g, same, 0, 1, 2));
    brazen_value *offset = BRAZEN_OP(g, "Add", grid, brazen_scalar(g, BRAZEN_F32, 0.1));
    return BRAZEN_OP(g, "Div", BRAZEN_OP(g, "Where", same, grid, offset), stored);
}

static brazen_value *resize_table(brazen_graph *g, bz_table_form form, brazen_value *table,
                                  int64_t side, brazen_value *grid) {
    table = bz_tokens_to_planes(g, table, BRAZEN_INT_LIST(g, side, side));
    if (form == BZ_TABLE_BY_OFFSET)
        table = bz_interpolate(g, table, offset_scales(g, grid, side), NULL, BZ_AS_BICUBIC);
    else
        table = bz_interpolate(g, table, NULL, grid,
                               form == BZ_TABLE_BY_SIZE ? BZ_AS_BICUBIC : BZ_AS_BICUBIC_ANTIALIAS);
    return bz_planes_to_tokens(g, table);
}

// As [1,count,width]. A single token may be stored without its count.
static brazen_value *read_tokens(bz_net *net, const bz_patch_embedding *embedding, const char *name,
                                 int64_t count) {
    const char *key = bz_key(net, "%s%s", embedding->prefix, name);
    const int64_t width = embedding->width;
    if (!embedding->lacks_batch_axes) return bz_weight(net, key, BRAZEN_SHAPE(1, count, width));
    const brazen_shape shape =
        name == embedding->positions ? BRAZEN_SHAPE(count, width) : BRAZEN_SHAPE(width);
    return BZ_RESHAPE(net->graph, bz_weight(net, key, shape), 1, count, width);
}

static brazen_value *append_tokens(brazen_graph *g, brazen_value *tokens, brazen_value *more) {
    return tokens ? BZ_JOIN(g, 1, tokens, more) : more;
}

brazen_value *bz_embed_patches(bz_net *net, const bz_patch_embedding *embedding,
                               brazen_value *image, brazen_value **grid) {
    brazen_graph *g = net->graph;
    const char *prefix = embedding->prefix;
    const bz_conv_shape projection = {.in = 3,
                                      .out = embedding->width,
                                      .kernel = embedding->patch,
                                      .stride = embedding->patch,
                                      .no_bias = embedding->has_no_bias};
    brazen_value *x =
        bz_conv_layer(net, image, bz_key(net, "%s%s", prefix, embedding->projection), projection);
    const char *module = bz_enter(net, bz_key(net, "%sembeddings", prefix));
    *grid = bz_sizes_of(g, x, 2, 4);
    x = bz_planes_to_tokens(g, x);

    const int token_count = (embedding->tokens[0] != NULL) + (embedding->tokens[1] != NULL);
    brazen_value *table = NULL, *first = NULL;
    if (embedding->positions) {
        const int64_t stored =
            bz_weight_size(net, bz_key(net, "%s%s", prefix, embedding->positions), -2);
        const int64_t side = bz_max(llround(sqrt((double)bz_max(stored - token_count, 1))), 1);
        table = read_tokens(net, embedding, embedding->positions, token_count + side * side);
        brazen_value *of_patches = bz_cut(g, table, 1, token_count, BZ_TO_END);
        x = BRAZEN_OP(g, "Add", x, resize_table(g, embedding->form, of_patches, side, *grid));
    }
    for (int i = 0; i < token_count; i++)
        first = append_tokens(g, first, read_tokens(net, embedding, embedding->tokens[i], 1));
    if (first && table) first = BRAZEN_OP(g, "Add", first, bz_cut(g, table, 1, 0, token_count));
    if (embedding->register_count)
        first = append_tokens(
            g, first, read_tokens(net, embedding, embedding->registers, embedding->register_count));
    if (first) x = BZ_JOIN(g, 1, bz_for_each_of(g, first, x), x);
    if (embedding->mask) bz_skip_weights(net, bz_key(net, "%s%s", prefix, embedding->mask));
    return brazen_name(g, x, module);
}

int bz_read_image_side(bz_net *net, const json_t *config) {
    enum { USUAL_SIDE = 224 };
    const int side = bz_config_count_at(net, config, "image_size", 0, USUAL_SIDE);
    if (side != bz_config_count_at(net, config, "image_size", 1, USUAL_SIDE))
        brazen_graph_fail(net->graph, BRAZEN_UNSUPPORTED,
                          "its config's 'image_size' is not square; use brazen.compile or ONNX");
    return side;
}

brazen_value *bz_cell_centres(brazen_graph *g, brazen_value *count) {
    count = bz_as(g, bz_item_along(g, count, 0, 0), "f32");
    brazen_value *start = BRAZEN_OP(g, "Sub", brazen_scalar(g, BRAZEN_F32, 1), count);
    return BRAZEN_OP(g, "Div", BRAZEN_OP(g, "Range", start, count, brazen_scalar(g, BRAZEN_F32, 2)),
                     count);
}

brazen_value *bz_position_angles(brazen_graph *g, brazen_value *places, double base,
                                 int64_t count) {
    brazen_value *end = brazen_scalar(g, BRAZEN_F32, (double)count);
    brazen_value *steps = BRAZEN_OP(g, "Range", brazen_scalar(g, BRAZEN_F32, 0), end,
                                    brazen_scalar(g, BRAZEN_F32, 1));
    brazen_value *periods =
        BRAZEN_OP(g, "Pow", brazen_scalar(g, BRAZEN_F32, base), BRAZEN_OP(g, "Div", steps, end));
    return BRAZEN_OP(g, "Div", BZ_RESHAPE(g, places, -1, 1), periods);
}

brazen_value *bz_join_axes(brazen_graph *g, brazen_value *rows, brazen_value *columns,
                           brazen_value *grid) {
    brazen_value *sizes = BZ_JOIN(g, 0, grid, BRAZEN_INT_LIST(g, 1));
    rows = BRAZEN_OP(g, "Expand", BZ_RESHAPE(g, rows, 0, 1, -1), sizes);
    columns = BRAZEN_OP(g, "Expand", columns, sizes);
    return BRAZEN_OP_WITH(g, "Flatten", (BZ_JOIN(g, 2, rows, columns)), BRAZEN_INTS("axis", 2));
}
