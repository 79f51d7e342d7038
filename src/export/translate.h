// From the source graph to an exported model, one node at a time.
//
// Each node is lowered as usual, but from dense operands, so its core ops and views stay simple.
// Those are what is translated, which serves every source op. The few whose core form would hide
// them from the other runtime, such as a transposed convolution, are translated directly.
#pragma once

#include "export/export.h"
#include "export/model.h"
#include "export/survey.h"
#include "graph/ops/algebra.h"

// The element at position p of a core value is element where(p) of `op`.
typedef struct {
    bz_out_op *op;
    bz_layout where;
    const char *name; // of a constant
} bz_out_binding;

typedef struct {
    bz_translator hooks;
    bz_out_model *m;
    const bz_export_request *request;
    const bz_survey *survey;
    BZ_LIST(bz_out_binding) bindings; // by core value id
} bz_out_translation;

// The caller destroys `m->graph`, which is NULL on failure. `m->format` must be set.
brazen_status bz_out_translate(const bz_export_request *request, bz_out_model *m,
                               brazen_error *err);

// The view as a tensor of its own shape, translating what makes it if need be.
bz_out_op *bz_out_read(bz_out_translation *t, bz_view view);
// The same with axes moved: axis i is the view's order[i].
bz_out_op *bz_out_read_as(bz_out_translation *t, bz_view view, const int *order);

bz_out_binding bz_out_core_op(bz_out_translation *t, const bz_node *node); // core_ops.c
bz_out_op *bz_out_pool(bz_out_translation *t, const bz_node *node);        // pool.c
bz_out_op *bz_out_resize(bz_out_translation *t, const bz_node *node);      // resize.c
bz_out_op *bz_out_source_op(bz_out_translation *t, bz_lowering *op);       // source_ops.c; or NULL
// Inputs for the pictures that make up `port`, and the arithmetic that the recipe asks for. NULL
// unless it is a family's photo or clip.
bz_out_op *bz_out_images(bz_out_translation *t, const bz_port *port); // images.c
bz_out_op *bz_out_input(bz_out_model *m, const char *name, brazen_dtype dtype, brazen_shape shape);
