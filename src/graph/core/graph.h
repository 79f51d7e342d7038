// The core graph: a model at one set of shapes, in a few ops. Passes rewrite it, the reference
// interpreter runs it, and each of its nodes becomes one step of a plan.
//
// A value is a flat buffer. Nodes read and write values through views, so reshaping, transposing,
// slicing and broadcasting are never nodes. A value never changes its meaning: a rewrite that
// changes what is computed makes a new value. That keeps marks true without further care.
//
// Errors are sticky. After the first, whatever would return a view returns one with a NULL value,
// and every function accepts such views; check `status` once at the end.
#pragma once

#include "base/arena.h"
#include "base/expr.h"
#include "base/layout.h"
#include "base/op_params.h"

#include <stdio.h>

typedef struct bz_node bz_node;
typedef struct bz_op bz_op;
typedef BZ_LIST(const char *) bz_name_list;

typedef struct {
    int id;             // unique in the graph and below its `value_count`
    brazen_dtype dtype; // as stored. Computed floats are F32 until the precision pass narrows them
    int64_t elements;
    bz_node *producer; // NULL for constants and inputs
    const void *data;  // a constant's elements, perhaps unaligned; else NULL
    bool owns_data;    // freed when the value dies
    bool is_input;
    bool fits_fp16; // each of its numbers is exactly one of FP16, and of BF16
    int uses;       // by node operands, graph outputs and effects; kept current here
    int last_mark;  // counted from 1; its marks form a chain that bz_replace_value follows
} bz_value;

typedef struct {
    bz_value *value;
    brazen_shape shape;
    bz_layout layout;
} bz_view;

// A node computes a result of `shape` from its first `main_count` operands. Its epilogue then runs
// on each element, reading the remaining operands at that element's row-major index (so their own
// shapes do not matter), and output i stores the term `epilogue.outputs[i]` through its layout,
// which covers its value exactly once. A fresh node has one dense output that stores the result.
struct bz_node {
    const bz_op *op;
    bz_op_params params;
    brazen_shape shape;
    bz_view *in;
    int in_count, main_count;
    bz_view out[BZ_MAX_OUTPUTS];
    int out_count;
    bz_expr epilogue;
    bz_name_list modules;  // the PyTorch modules (or source nodes) that it covers
    bz_name_list products; // the source's products that it covers, each named by its result
    bz_node *previous, *next;
    bool may_be_dead; // it may have lost its last reader: see bz_remove_dead_near
    bz_node *next_maybe_dead;
};

// An input or an output, with the type that the caller sees.
typedef struct {
    const char *name;
    brazen_dtype dtype;
    bz_view view;
    bool decides_shapes;    // an input that was folded: `view` is the constant that it must equal
    bool has_data;          // an input whose value the request gives, so that it could be folded
    bool follows_selection; // as in bz_mark
} bz_port;

// Says that a value of the source graph equals `view`. A mark keeps nothing alive: it holds only
// while `view.value` is a constant, an input or has a producer.
typedef struct {
    const char *name, *module;
    bz_view view;
    int previous;           // the same value's mark before this one, counted from 1
    bool follows_selection; // it depends on what NonZero or the like kept, and so stays FP32
    bool feeds_selection;   // it does not, but such a value reads it, so it is stored in FP32
    double scale;           // unless 0, the view holds levels of the value, with this zero point
    int zero_point;
} bz_mark;

// A condition on run-time data, all of which must be true. It keeps nothing alive.
typedef struct {
    bz_view condition;
    bz_fault_kind fault;
} bz_requirement;

typedef struct {
    bz_arena arena;
    bz_node *first, *last; // in an order in which they can run
    int value_count;
    BZ_LIST(bz_port) inputs, outputs;
    BZ_LIST(bz_view) effects;      // kept as outputs are, for the faults that making them may raise
    BZ_LIST(bz_mark) marks;        // in the source's order
    bool has_selection;            // an output follows one
    bz_name_list before_selection; // if so, the source's last floats that do not
    bz_node *cursor;               // new nodes go before this one, or last when it is NULL
    const char *module;        // what new nodes cover when `cursor` is NULL; else they inherit its
    const char *result_name;   // of the source node that is being lowered
    bool keeps_resized_tables; // a Resize of constants with a large result stays a node
    bool is_for_export; // another runtime will run it, so it has no guards and no counted axes
    BZ_LIST(bz_requirement) requirements; // if so, what guards would have checked
    bz_view enabled; // a truth, inside a branch that may not be taken: guards hold only if it does
    int growth;      // as in bz_specialization
    bool keeps_doubles; // what the source declares as F64 is computed so
    bool in_double;     // new nodes compute in FP64, and floats that would be F32 are F64
    brazen_status status;
    brazen_error error;
    BZ_LIST(bz_value *) values; // by id
    bz_node *maybe_dead;
    int checked_values; // those from this id on are newer than the last removal of the dead
    double work_done, work_earned; // on constants, in operations: see bz_afford_work
} bz_graph;

typedef struct bz_array bz_array; // graph/core/ops.h

// Everything about a core op is in its row, so nothing else switches on the op.
struct bz_op {
    const char *name;
    // Checks the main operands and the parameters, and gives the result's shape and type.
    brazen_status (*infer)(const bz_node *node, brazen_shape *shape, brazen_dtype *dtype,
                           brazen_error *err);
    // Defines the meaning on dense operands, summing in double. NULL for Map.
    void (*reference)(const bz_op_params *params, const bz_array *in, int count, bz_array *result);
    double (*flops)(const bz_node *node); // NULL when there are too few to count
    int factors; // how many of its first operands a product multiplies, apart from weights
};

bz_graph *bz_graph_create(void);
void bz_graph_destroy(bz_graph *graph);
// Records the first error. Returns the null view, for `return bz_graph_fail(...)`.
bz_view bz_graph_fail(bz_graph *graph, brazen_status status, const char *format, ...) BZ_PRINTF(3);
brazen_status bz_graph_status(const bz_graph *graph, brazen_error *err);
brazen_status bz_graph_verify(const bz_graph *graph, brazen_error *err);
void bz_graph_print(const bz_graph *graph, FILE *stream);
double bz_node_flops(const bz_node *node);
double bz_node_bytes(const bz_node *node); // the fewest that it must read and write

static inline brazen_dtype bz_float_type(const bz_graph *graph) {
    return graph->in_double ? BRAZEN_F64 : BRAZEN_F32;
}

// ---- Inputs, outputs and constants ----

// An input with no elements gives an empty constant, as does every other empty view.
bz_view bz_add_input(bz_graph *graph, const char *name, brazen_dtype dtype, brazen_shape shape);
// Any view will do. The last pass gives each output a dense value of `dtype` to itself.
void bz_add_output(bz_graph *graph, const char *name, brazen_dtype dtype, bz_view view);
void bz_keep_for_effect(bz_graph *graph, bz_view view);
void bz_add_mark(bz_graph *graph, const char *name, const char *module, bz_view view);

bz_view bz_borrow_constant(bz_graph *graph, brazen_dtype dtype, brazen_shape shape,
                           const void *data);
// A zeroed constant for the caller to fill through `*data`, which is NULL on failure.
bz_view bz_new_constant(bz_graph *graph, brazen_dtype dtype, brazen_shape shape, void **data);
bz_view bz_float_constant(bz_graph *graph, double number); // rank 0, of bz_float_type
bz_view bz_int_constant(bz_graph *graph, int64_t integer); // rank 0, I64
static inline bool bz_is_constant(bz_view view) { return view.value && view.value->data; }
// Reads all of a constant view, in row-major order, as `dtype`.
void bz_read_constant(bz_view view, brazen_dtype dtype, void *to);
// Whether it is a constant whose elements are all one number.
bool bz_is_uniform(bz_view view, double *number);

// ---- Views. These add a copying Map only where no layout can express the result. ----

bz_view bz_reshape(bz_graph *graph, bz_view view, brazen_shape shape);
bz_view bz_transpose(bz_graph *graph, bz_view view, const int *axes); // axis i is the old axes[i]
bz_view bz_slice(bz_graph *graph, bz_view view, int axis, int64_t start, int64_t count,
                 int64_t step);
bz_view bz_broadcast(bz_graph *graph, bz_view view, brazen_shape shape);
// Element i of the result is element layout(i) of `view`.
bz_view bz_restride(bz_graph *graph, bz_view view, brazen_shape shape, const bz_layout *layout);
// Whether it is all of its value, in order.
bool bz_is_dense(bz_view view);
// The axes from the slowest in memory to the fastest, as `axes` for bz_transpose.
void bz_memory_order(bz_view view, int *axes);

// ---- Adding nodes. One whose operands are all constant is computed at once instead. ----

bz_view bz_emit(bz_graph *graph, const bz_op *op, const bz_op_params *params, const bz_view *in,
                int count);
// Broadcasts the operands together and stores `expr->outputs[0]` as `dtype`. The result lies in
// memory as its first full-sized computed operand does, which is how channels-last spreads.
bz_view bz_map(bz_graph *graph, const bz_expr *expr, const bz_view *in, int count,
               brazen_dtype dtype);
// A Map of one function. Floats give F32, truths BOOL, and integers the type of `a`. Operands that
// are uniform constants become literals.
bz_view bz_unary(bz_graph *graph, bz_scalar function, bz_view a);
bz_view bz_binary(bz_graph *graph, bz_scalar function, bz_view a, bz_view b);
bz_view bz_select(bz_graph *graph, bz_view condition, bz_view when_true, bz_view when_false);
// The integers `x`, through a Map that fails the run with `fault` unless `condition` holds at every
// element. It gives 0 where that is false. On constants it fails the graph at once.
bz_view bz_guard(bz_graph *graph, bz_view x, bz_view condition, bz_fault_kind fault);
// Always a new dense value, in the view's row-major order.
bz_view bz_materialize(bz_graph *graph, bz_view view, brazen_dtype dtype);
bz_view bz_iota(bz_graph *graph, int64_t count); // I64: 0, 1, 2, ...

// ---- Rewriting ----

// A node with no operands or outputs yet, at the cursor, for rewrites that build fused nodes.
bz_node *bz_new_node(bz_graph *graph, const bz_op *op);
// A value with no producer yet.
bz_value *bz_new_value(bz_graph *graph, brazen_dtype dtype, int64_t elements);
void bz_set_operand(bz_graph *graph, bz_node *node, int index, bz_view view); // may be `in_count`
// Makes `node` the producer of the view's value, in place of any other. `index` may be `out_count`.
void bz_set_output(bz_graph *graph, bz_node *node, int index, bz_view view, int term);
void bz_cover_modules(bz_graph *graph, bz_node *node, const bz_node *absorbed);
void bz_move_node(bz_graph *graph, bz_node *node, bz_node *before);
// Redirects every use and mark of `old`, whose element i equals element i of `replacement`. The
// node that makes the replacement goes on reading `old`.
void bz_replace_value(bz_graph *graph, bz_value *old, bz_view replacement);
// Drops the nodes, outputs of nodes and constants that no graph output needs.
void bz_remove_dead(bz_graph *graph);
// The same after a rewrite of `node`, in a time that depends on the rewrite and not on the graph.
void bz_remove_dead_near(bz_graph *graph, bz_node *node);
// Frees at once the elements of a constant that has lost its last reader.
void bz_drop_if_unused(bz_graph *graph, bz_value *value);
// Whether the node has one dense output, which stores its result unchanged.
bool bz_is_plain(const bz_node *node);
