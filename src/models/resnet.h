// ResNet's convolutions, which DETR also uses.
#pragma once

#include "models/family.h"

typedef struct {
    const char *prefix;      // of its keys, with the dot
    bool transformers;       // whether they are transformers', or else torchvision's and timm's
    const json_t *config;    // transformers', or NULL
    bool dilates_last_stage; // in place of its stride, as timm's output_stride=16
} bz_resnet_design;

// The last stage's result, and its channels.
brazen_value *bz_run_resnet(bz_net *net, const bz_resnet_design *design, brazen_value *image,
                            int64_t *channels);
