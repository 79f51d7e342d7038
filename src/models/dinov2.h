// The DINOv2 encoder, which Depth Anything and MoGe-2 also use.
#pragma once

#include "models/family.h"

// How the position table is resized. The same weights give other results with each.
typedef enum {
    BZ_TABLE_BY_OFFSET, // the original's: by the factor (grid + 0.1) / stored grid
    BZ_TABLE_BY_SIZE,
    BZ_TABLE_ANTIALIASED,
} bz_table_form;

typedef struct {
    const char *prefix; // of its keys, with the dot
    int64_t width, heads, patch, registers;
    int depth;
    double epsilon;
    bz_table_form form; // that of the layout's own code, unless the caller changes it
} bz_dinov2_design;

// `config` is transformers', and may be NULL.
bz_dinov2_design bz_read_dinov2(bz_net *net, const char *prefix, const json_t *config);

// The tokens after each of the blocks in `taps`, which rise, through the final norm. Returns the
// grid of patches, [rows, columns].
brazen_value *bz_run_dinov2(bz_net *net, const bz_dinov2_design *design, brazen_value *image,
                            const int *taps, int tap_count, brazen_value **tokens);

// The patches among `tokens` as [B,width,rows,columns].
brazen_value *bz_dinov2_planes(bz_net *net, const bz_dinov2_design *design, brazen_value *tokens,
                               brazen_value *grid);
