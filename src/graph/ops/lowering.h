// Source ops. Each is one row, whose `lower` infers its shapes and says it in core ops.
//
// Errors are the core graph's, and sticky. A reader that fails returns something harmless, so a
// `lower` reads all it needs and then checks once, before it computes with sizes.
#pragma once

#include "base/number.h"
#include "base/words.h"
#include "graph/core/ops.h"
#include "graph/source.h"

#include <inttypes.h>

#define BZ_MANY INT32_MAX
#define BZ_MAX_NAMED_OPERANDS 16

typedef struct {
    int count;
    bz_view *items;
} bz_sequence;

// An axis whose length depends on data is laid out at its bound, and has a count: one I64 that says
// how many of its first places are real. What lies after them is padding, and means nothing.
typedef struct {
    bz_value *of[BRAZEN_MAX_RANK]; // NULL for an axis that is whole
} bz_counts;

// What is known before a run of a few numbers that were computed from counts. All are constants.
typedef struct {
    bz_view least, most;
    bz_view counts; // I64: for each element that is a count unchanged, its value's id + 1; else 0
} bz_range;

// One source node on its way to the core graph.
typedef struct bz_lowering {
    bz_graph *graph;
    const bz_source_node *node;
    int variant;
    // Both have at least BZ_MAX_NAMED_OPERANDS views. An input that is left out is the null view.
    bz_view *in, *out;
    int in_count, out_count;
    const bool *wanted; // for each of `out`, whether anything reads it
    // Views do not tell how the model declares a float, so that travels beside them. Each of
    // `out_types` starts as the type of the first float input, and counts only for a float.
    brazen_dtype *in_types, *out_types;
    // Where the first input or output is a sequence, its view is only a stand-in for one of these.
    const bz_sequence *in_sequence, *out_sequence;
    // Where ScatterND's indices were left unjoined (graph/index_tuples.c), their view is only a
    // stand-in for these: each member of the tuples.
    const bz_sequence *tuple_members;
    // Beside `in` and `out`. Ops seldom see these: graph/counted handles them.
    bz_counts *in_counts, *out_counts;
    const bz_range **in_ranges, *out_range;
    bool selects; // its results follow a selection (see bz_mark), even if they have no counts
    bool sizes_may_vary;     // the model has an input with a dynamic size
    bool feeds_arithmetic;   // something does more with the first output than move or cast it
    bool has_own_message;    // set with an error that is the model's own text, and needs no place
    bz_view needed_constant; // set with the error, when an input had to be constant and was not
} bz_lowering;

typedef enum { BZ_TAKES_ANY, BZ_TAKES_FLOATS, BZ_TAKES_INTEGERS, BZ_TAKES_SEQUENCE } bz_takes;

typedef struct {
    const char *name;
    int min_inputs, max_inputs;
    bz_takes takes;         // what the first input must hold
    const char *attributes; // all that it knows, with spaces between
    // Returns the first output, and stores any others in `op->out`.
    bz_view (*lower)(bz_lowering *op);
    int variant;        // for ops that share a `lower`
    const char *limits; // for docs/ops.md; may be NULL
} bz_source_op;

typedef struct {
    const char *title; // NULL carries on under the one before
    const bz_source_op *ops;
    int count;
} bz_op_group;

static inline bool bz_failed(const bz_lowering *op) { return op->graph->status != BRAZEN_OK; }
#define bz_invalid(op, ...) bz_graph_fail((op)->graph, BRAZEN_BAD_MODEL, __VA_ARGS__)
#define bz_unsupported(op, ...) bz_graph_fail((op)->graph, BRAZEN_UNSUPPORTED, __VA_ARGS__)
// Leaves a function that returns a view, if the condition is false or there already is an error.
#define BZ_REQUIRE(op, condition, ...)                                                             \
    do {                                                                                           \
        if (bz_failed(op) || !(condition)) return bz_invalid(op, __VA_ARGS__);                     \
    } while (0)
#define BZ_STOP_IF_FAILED(op)                                                                      \
    do {                                                                                           \
        if (bz_failed(op)) return (bz_view){0};                                                    \
    } while (0)

// ---- Attributes ----

typedef struct {
    int count;
    const int64_t *items;
} bz_ints;

bool bz_has_attr(const bz_lowering *op, const char *name);
int64_t bz_int_attr(bz_lowering *op, const char *name, int64_t otherwise);
bool bz_flag_attr(bz_lowering *op, const char *name, bool otherwise);
double bz_float_attr(bz_lowering *op, const char *name, double otherwise);
bz_ints bz_ints_attr(bz_lowering *op, const char *name); // empty when absent
const char *bz_string_attr(bz_lowering *op, const char *name, const char *otherwise);
// The position of a string among `choices`, which have spaces between. The first is the default.
int bz_choice_attr(bz_lowering *op, const char *name, const char *choices);
brazen_dtype bz_type_attr(bz_lowering *op, const char *name, brazen_dtype otherwise);
int bz_axis_attr(bz_lowering *op, const char *name, int64_t otherwise, int rank);

// ---- Inputs that must be constant. One that is left out is empty, or `otherwise`. ----

// A larger input is data, and a plan for each of its values would be no use.
#define BZ_MOST_ELEMENTS_THAT_DECIDE_SHAPES 64

// What a computed value depends on, from the easiest to fold.
typedef enum { BZ_FROM_GIVEN_INTEGERS, BZ_FROM_SMALL_INPUTS, BZ_FROM_DATA } bz_provenance;
bz_provenance bz_provenance_of(bz_graph *graph, bz_view view);
// By value id, whether `view` is computed from it. NULL when memory runs out.
bool *bz_find_ancestors(bz_graph *graph, bz_view view);

bool bz_need_constant(bz_lowering *op, int input);
bz_ints bz_ints_input(bz_lowering *op, int input);
const double *bz_floats_input(bz_lowering *op, int input, int *count);
int64_t bz_int_input(bz_lowering *op, int input, int64_t otherwise);
brazen_shape bz_shape_input(bz_lowering *op, int input);

// ---- Axes and shapes ----

int bz_axis(bz_lowering *op, int64_t axis, int rank); // a negative one counts from the end
unsigned bz_axis_set(bz_lowering *op, bz_ints axes, int rank);
static inline unsigned bz_axes_from(int first, int rank) { return (1U << rank) - (1U << first); }
bool bz_valid_shape(bz_lowering *op, brazen_shape shape);
// The shape with its axes [first, end) replaced by those of `middle`.
brazen_shape bz_splice_shape(bz_lowering *op, brazen_shape shape, int first, int end,
                             brazen_shape middle);
brazen_shape bz_sub_shape(brazen_shape shape, int first, int end);
brazen_shape bz_without_axes(brazen_shape shape, unsigned axes);
// The shape that two operands broadcast to. Its error names a size that a constant bakes in.
brazen_shape bz_common_shape(bz_lowering *op, bz_view a, bz_view b);
// The end of a message about a fixed size: the cure, if the model claims that its sizes vary.
const char *bz_baked_size_advice(const bz_lowering *op);
void *bz_scratch(bz_lowering *op, int64_t count, size_t size); // zeroed; lives as long as the graph
