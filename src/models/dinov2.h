// The DINOv2 encoder, which Depth Anything and MoGe-2 also use.
#pragma once

#include "models/encoder.h"
#include "models/family.h"
#include "models/patches.h"

typedef struct {
    bz_patch_embedding embedding; // its table's form is that of the layout's own code
    bz_encoder encoder;
    const char *norm;
} bz_dinov2_design;

// `prefix` is that of its keys, with the dot. `config` is transformers', and may be NULL.
bz_dinov2_design bz_read_dinov2(bz_net *net, const char *prefix, const json_t *config);

// The tokens after each of the blocks in `taps`, which rise, through the final norm. Returns the
// grid of patches, [rows, columns].
brazen_value *bz_run_dinov2(bz_net *net, const bz_dinov2_design *design, brazen_value *image,
                            const int *taps, int tap_count, brazen_value **tokens);

// The patches among `tokens` as [B,width,rows,columns].
brazen_value *bz_dinov2_planes(bz_net *net, const bz_dinov2_design *design, brazen_value *tokens,
                               brazen_value *grid);
