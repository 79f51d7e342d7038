// A model on its way to another runtime: ops that ONNX and Core ML both have, each with one dense
// result of a fixed shape. Images are channels-first.
//
// Errors are the core graph's, and sticky. Whatever returns an op always returns one.
#pragma once

#include "graph/core/ops.h"
#include "graph/source.h"
#include "passes/pass.h"

// Each line gives the operands and the members that the kind uses.
typedef enum {
    BZ_OUT_INPUT,
    BZ_OUT_CONSTANT, // constant
    // These only move elements.
    BZ_OUT_IDENTITY,
    BZ_OUT_RESHAPE,
    BZ_OUT_TRANSPOSE, // order
    BZ_OUT_SLICE,     // axis, start, step
    BZ_OUT_EXPAND,    // at the same rank
    BZ_OUT_CAST,
    BZ_OUT_MAP, // function, on operands that broadcast
    BZ_OUT_NOT,
    BZ_OUT_CONCAT, // axis
    BZ_OUT_PAD,    // params as in the core op
    BZ_OUT_CONV,   // x, w[O,C/groups,kh,kw], bias. params.window, params.groups
    BZ_OUT_DECONV, // x, w[C,O/groups,kh,kw], bias. The same; padding is cropped from the result
    BZ_OUT_LINEAR, // x[...,K], w[N,K], bias
    BZ_OUT_MATMUL,
    BZ_OUT_ATTENTION,     // q, k, v and perhaps a bias; the scale is 1 / sqrt(head size)
    BZ_OUT_LAYER_NORM,    // x, scale, shift, over all axes from `axis` on. params.epsilon
    BZ_OUT_INSTANCE_NORM, // x[1,R,N], scale, shift. params.epsilon
    BZ_OUT_SOFTMAX,       // axis
    BZ_OUT_POOL,          // params.window, params.combine, params.counts_padding
    BZ_OUT_RESIZE,        // of the last two of four axes. resizing
    BZ_OUT_REDUCE,        // over [axis, end_axis), which stay. params.combine
    BZ_OUT_CUMSUM,        // axis
    BZ_OUT_TOP,           // the indices along `axis`. params.combine
    BZ_OUT_GATHER,        // x, indices[M]. axis. No index here or below is out of [0, size)
    BZ_OUT_GATHER_ALONG,  // x, indices of its rank. axis
    BZ_OUT_SCATTER,       // x, indices, updates. axis, params.combine
    BZ_OUT_KIND_COUNT
} bz_out_kind;

typedef enum { BZ_REPEAT_PIXELS, BZ_BILINEAR_CENTRES, BZ_BILINEAR_CORNERS } bz_out_resizing;

typedef struct bz_out_op bz_out_op;
struct bz_out_op {
    bz_out_kind kind;
    brazen_shape shape;
    brazen_dtype dtype; // computed floats are F32 until bz_out_choose_types
    bz_out_op **in;
    int in_count;

    bz_view constant;
    bz_scalar function;
    bz_op_params params;
    bz_out_resizing resizing;
    int axis, end_axis, order[BRAZEN_MAX_RANK];
    int64_t start, step;

    const char *name;           // a wish, or NULL, until bz_out_name_ops makes all of them unique
    const bz_source_node *node; // what it is a part of; may be NULL
    int uses;                   // as of the last bz_out_rewrite
    bool is_wide;               // its result stays FP32, and so what reads it runs in FP32
    bool runs_wide;             // it computes in FP32
    bool is_fragile;            // wide, and so is what is computed from it alone
    bool may_hold_mask, carries_mask; // for bz_out_widen_masks; the second, to a softmax
    double lowest, highest;           // of its elements, for bz_out_guard_outputs
    bool is_port;
    bool is_image;     // an input that takes RGB pixels from 0 to 255
    bool is_quantized; // a constant that is stored as int8, with a scale for each place on `axis`
    bool is_written;
    const bz_coding *levels;    // of a product's input, if it and its weights are quantised
    const char *rounded_name;   // of the op once it has been through Q and DQ for such a product
    bz_out_op *bare, *smoothed; // what such products read in its place, once they are made
    bz_out_op *converted;       // the same in the other float type
    bz_out_op *successor;       // what a rule has put in its place
};

typedef struct {
    const char *name;
    brazen_dtype dtype;
    bz_out_op *op;
} bz_out_port;

// A value of the source, whose mark's layout leads to the elements of `op`.
typedef struct {
    bz_mark mark;
    bz_out_op *op;
} bz_out_alias;

// A truth that is false somewhere if an index is out of range, an assertion fails or the like.
typedef struct {
    bz_out_op *holds;
    bz_fault_kind fault;
    const bz_source_node *node;
} bz_out_guard;

typedef struct bz_out_model bz_out_model;

// What a format can take.
typedef struct {
    const char *name; // for messages
    int version;      // the opset, or the iOS release
    int min_rank, max_rank, max_port_rank;
    brazen_dtype integer; // of computed integers
    bool has_layer_norm, has_attention, compares_integers;
    bool broadcasts_choices; // to the shape of the condition that selects between them
    bool takes_images;
    bool checks_indices;     // one that is out of range is an error, and not undefined
    bool keeps_small_planes; // convolves a constant as it runs, where that is less to store
    brazen_dtype (*port_type)(brazen_dtype declared);
    const char *(*obstacle)(const bz_out_model *model,
                            const bz_out_op *op); // NULL for none; may be NULL
    void (*clean_name)(char *name); // in place, with room for two more letters; may be NULL
} bz_out_format;

typedef struct {
    const bz_source_node *node;
    const char *why;
} bz_out_refusal;

struct bz_out_model {
    const bz_out_format *format;
    bz_graph *graph;          // holds the constants and all memory; destroying it frees the model
    BZ_LIST(bz_out_op *) ops; // in an order in which they can run, without the constants
    BZ_LIST(bz_out_op *) inputs;
    BZ_LIST(bz_out_port) outputs;
    BZ_LIST(bz_out_alias) aliases;
    BZ_LIST(bz_out_guard) guards; // until the first bz_out_rewrite
    BZ_LIST(bz_out_refusal) refusals;
    const bz_source_node *node; // of new ops
    bz_dict names;
    bz_dict level_rules; // by the name of a product's result: see levels.c
    bz_out_op spare;     // stands in for new ops once memory has run out
};

static inline bool bz_out_failed(const bz_out_model *m) { return m->graph->status != BRAZEN_OK; }
void *bz_out_checked(bz_out_model *m, void *memory); // passes it on, and records the lack of it
void bz_out_refuse(bz_out_model *m, const bz_source_node *node, const char *why);
static inline bool bz_out_moves_only(const bz_out_op *op) {
    return op->kind >= BZ_OUT_IDENTITY && op->kind <= BZ_OUT_EXPAND;
}

// ---- Adding ops (model.c) ----

// Without its axes of length 1, the last first, until it has at most `rank`.
brazen_shape bz_out_squeezed(brazen_shape shape, int rank);
brazen_shape bz_out_port_shape(const bz_out_model *m, brazen_shape shape);
// A prototype's shape is required. Its type defaults to the first operand's.
bz_out_op *bz_out_add(bz_out_model *m, bz_out_op prototype, bz_out_op *const *in, int count);
#define BZ_OUT_OPERANDS(...)                                                                       \
    BRAZEN_LIST(bz_out_op *, __VA_ARGS__), BRAZEN_LENGTH(void *, __VA_ARGS__)
bz_out_op *bz_out_constant(bz_out_model *m, bz_view view, const char *name);
bz_out_op *bz_out_filled(bz_out_model *m, brazen_dtype dtype, brazen_shape shape, double number);
bool bz_out_is_uniform(const bz_out_op *op, double *number);
// These five return their operand where they would change nothing. Only the last makes one float
// type into another.
bz_out_op *bz_out_reshape(bz_out_model *m, bz_out_op *x, brazen_shape shape);
bz_out_op *bz_out_transpose(bz_out_model *m, bz_out_op *x, const int *order);
bz_out_op *bz_out_slice(bz_out_model *m, bz_out_op *x, int axis, int64_t start, int64_t count,
                        int64_t step);
bz_out_op *bz_out_cast(bz_out_model *m, bz_out_op *x, brazen_dtype dtype);
bz_out_op *bz_out_convert(bz_out_model *m, bz_out_op *x, brazen_dtype dtype);
// bz_out_cast holds all integers in one or two types. This gives the numbers that `dtype` would.
bz_out_op *bz_out_wrap(bz_out_model *m, bz_out_op *x, brazen_dtype dtype);
bz_out_op *bz_out_swap_last_axes(bz_out_model *m, bz_out_op *x);
bz_out_op *bz_out_matmul(bz_out_model *m, bz_out_op *a, bz_out_op *b);
bz_out_op *bz_out_reduce(bz_out_model *m, bz_out_op *x, int axis, int end_axis, bz_combine combine);

// ---- Scalar functions (scalars.c). Operands that a function does not take are NULL. ----

bz_out_op *bz_out_map(bz_out_model *m, bz_scalar function, bz_out_op *a, bz_out_op *b,
                      bz_out_op *c);
bz_out_op *bz_out_with_number(bz_out_model *m, bz_scalar function, bz_out_op *x, double number);

// ---- Views (views.c) ----

bz_out_op *bz_out_broadcast(bz_out_model *m, bz_out_op *x, brazen_shape shape);
// Element i of the result is element layout(i) of `x`.
bz_out_op *bz_out_rearrange(bz_out_model *m, bz_out_op *x, const bz_layout *layout,
                            brazen_shape shape);

// ---- The whole model ----

// Puts what `rule` returns in each op's place, in order, and then drops what nothing needs. The
// ops that a rule adds come before the one that it was given.
typedef bz_out_op *bz_out_rule(bz_out_model *m, bz_out_op *op);
void bz_out_rewrite(bz_out_model *m, bz_out_rule *rule);
void bz_out_guard_outputs(bz_out_model *m);                        // guards.c
void bz_out_simplify(bz_out_model *m);                             // rules.c
void bz_out_widen_masks(bz_out_model *m);                          // types.c
void bz_out_choose_types(bz_out_model *m, brazen_dtype precision); // types.c
void bz_out_name_ops(bz_out_model *m);                             // names.c
const char *bz_out_unique_name(bz_out_model *m, const char *stem, const char *ending);

// ---- The elements of constants (weights.c) ----

// Marks the weights of convolutions and linear layers that are worth it.
void bz_out_quantize(bz_out_model *m);
// The caller frees each result, which is NULL on failure. A quantised constant gives the numbers
// that its integers stand for. `scales` has room for its size on `axis`.
void *bz_out_elements(bz_out_model *m, const bz_out_op *constant);
int8_t *bz_out_integers(bz_out_model *m, const bz_out_op *constant, float *scales);
