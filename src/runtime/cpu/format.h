// The names in a CPU step's body, shared by its writer and its reader. docs/cpu.md has the format.
#pragma once

#include "base/op_params.h"

static const char *const bz_cpu_pad_mode_names[] = {[BZ_PAD_CONSTANT] = "constant",
                                                    [BZ_PAD_EDGE] = "edge",
                                                    [BZ_PAD_REFLECT] = "reflect",
                                                    [BZ_PAD_WRAP] = "wrap"};

static const char *const bz_cpu_combine_names[] = {
    [BZ_COMBINE_REPLACE] = "replace", [BZ_COMBINE_SUM] = "sum",
    [BZ_COMBINE_PRODUCT] = "product", [BZ_COMBINE_MAX] = "max",
    [BZ_COMBINE_MIN] = "min",         [BZ_COMBINE_MEAN] = "mean",
    [BZ_COMBINE_ARGMAX] = "argmax",   [BZ_COMBINE_ARGMIN] = "argmin"};

typedef enum {
    BZ_FIELD_BOOL,
    BZ_FIELD_INT,
    BZ_FIELD_INT64,
    BZ_FIELD_DOUBLE,
    BZ_FIELD_PAD_MODE,
    BZ_FIELD_COMBINE,
} bz_cpu_field_type;

// A member of bz_op_params. One that is all zero is left out of the body.
typedef struct {
    const char *name;
    size_t offset, size;
    bz_cpu_field_type type;
    int length; // 0 unless it is a list
} bz_cpu_field;

#define BZ_NAMED_FIELD(name, member, type, length)                                                 \
    { name, offsetof(bz_op_params, member), sizeof(((bz_op_params *)0)->member), type, length }
#define BZ_FIELD(member, type, length) BZ_NAMED_FIELD(#member, member, type, length)
static const bz_cpu_field bz_cpu_fields[] = {
    BZ_FIELD(window.size, BZ_FIELD_INT, 2),
    BZ_FIELD(window.stride, BZ_FIELD_INT, 2),
    BZ_FIELD(window.dilation, BZ_FIELD_INT, 2),
    BZ_FIELD(window.pad_before, BZ_FIELD_INT, 2),
    BZ_FIELD(window.pad_after, BZ_FIELD_INT, 2),
    BZ_FIELD(groups, BZ_FIELD_INT, 0),
    BZ_FIELD(pad_mode, BZ_FIELD_PAD_MODE, 0),
    BZ_FIELD(combine, BZ_FIELD_COMBINE, 0),
    BZ_NAMED_FIELD("rectify_input", relu_input, BZ_FIELD_BOOL, 0), // as engines store it
    BZ_FIELD(normalize_input, BZ_FIELD_BOOL, 0),
    BZ_FIELD(keeps_mean, BZ_FIELD_BOOL, 0),
    BZ_FIELD(centred, BZ_FIELD_BOOL, 0),
    BZ_FIELD(counts_padding, BZ_FIELD_BOOL, 0),
    BZ_FIELD(skips_zero_weights, BZ_FIELD_BOOL, 0),
    BZ_FIELD(bias_masks, BZ_FIELD_BOOL, 0),
    BZ_FIELD(in_double, BZ_FIELD_BOOL, 0),
    BZ_FIELD(count, BZ_FIELD_INT64, 0),
    BZ_FIELD(pad_before, BZ_FIELD_INT64, BRAZEN_MAX_RANK),
    BZ_FIELD(pad_after, BZ_FIELD_INT64, BRAZEN_MAX_RANK),
    BZ_FIELD(epsilon, BZ_FIELD_DOUBLE, 0),
    BZ_FIELD(scale, BZ_FIELD_DOUBLE, 0),
    BZ_FIELD(fill, BZ_FIELD_DOUBLE, 0),
};
