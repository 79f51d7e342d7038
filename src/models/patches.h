// From an image to a vision transformer's tokens, and the positions of its patches.
#pragma once

#include "models/layers.h"

// How the position table is resized. The same weights give other results with each.
typedef enum {
    BZ_TABLE_BY_SIZE,
    BZ_TABLE_BY_OFFSET, // the original DINOv2's: by the factor (grid + 0.1) / stored grid
    BZ_TABLE_ANTIALIASED,
} bz_table_form;

// Keys follow `prefix`. NULL is for a tensor that the model lacks.
typedef struct {
    const char *prefix, *projection;
    const char *tokens[2]; // that come first and have positions: the class token, and DeiT's other
    const char *registers; // that come next and have none
    const char *positions;
    const char *mask; // which only training uses
    bool has_no_bias;
    bool lacks_batch_axes; // a token is [width] and the table [count,width]
    int64_t width, patch, register_count;
    bz_table_form form;
} bz_patch_embedding;

// [tokens, registers, patches], with their positions added. `*grid` gets [rows, columns].
brazen_value *bz_embed_patches(bz_net *net, const bz_patch_embedding *embedding,
                               brazen_value *image, brazen_value **grid);

// The side that a config's `image_size` gives, where that is square.
int bz_read_image_side(bz_net *net, const json_t *config);

// ---- Positions that are computed ----

// The centres of `count` ([1]) cells between -1 and 1.
brazen_value *bz_cell_centres(brazen_graph *g, brazen_value *count);
// [places,count]: each of `places` times base ^ (-i / count).
brazen_value *bz_position_angles(brazen_graph *g, brazen_value *places, double base, int64_t count);
// [rows * columns, 2 * width] from a table for each axis, [rows,width] and [columns,width].
brazen_value *bz_join_axes(brazen_graph *g, brazen_value *rows, brazen_value *columns,
                           brazen_value *grid);
