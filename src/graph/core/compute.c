// Runs one node by its reference function. Constant folding runs on this too, so an epilogue takes
// its elements a chunk at a time: a Map over a model's weights needs no memory but its result.
#include "graph/core/internal.h"

#include <stdlib.h>
#include <tgmath.h>

#define CHUNK 512

typedef double real;
typedef int64_t i64;
typedef uint64_t u64;
typedef bz_scalar_value chunk[CHUNK];

static brazen_dtype wide_dtype(bool is_float) { return is_float ? BRAZEN_F64 : BRAZEN_I64; }

static void read_wide(bz_view view, bool as_floats, void *const *buffers, int64_t first,
                      int64_t count, bz_scalar_value *to) {
    const bz_value *value = view.value;
    const void *data = value->data ? value->data : buffers[value->id];
    // Gathering and then widening is much faster than both at once.
    for (int64_t done = 0; done < count; done += CHUNK) {
        chunk stored;
        const int64_t run = bz_min(CHUNK, count - done);
        bz_layout_read(value->dtype, stored, value->dtype, data, &view.layout, first + done, run);
        bz_convert(wide_dtype(as_floats), to + done, value->dtype, stored, run);
    }
}

#define NONE 0
#define FAULT(kind) (*fault = bz_guarded_fault(kind), 0)
#define WATCH(a, b) (void)(fabs(a) <= (b) || (*fault = BZ_FAULT_OVERFLOW))
#define STORE_SAME(kind, type, expression) to[i].kind = (type)(expression)
#define STORE_TRUTH(kind, type, expression) to[i].integer = (i64)(expression)
#define STORE_INTEGER(kind, type, expression) to[i].integer = (i64)(expression)
#define STORE_FLOAT(kind, type, expression) to[i].number = (real)(expression)
#define CASE(id, result, kind, type, expression)                                                   \
    case BZ_##id:                                                                                  \
        for (int64_t i = 0; i < count; i++) {                                                      \
            __attribute__((unused)) const type a = in[0][i].kind, b = in[1][i].kind;               \
            __attribute__((unused)) const i64 c = in[2][i].integer;                                \
            STORE_##result(kind, type, expression);                                                \
        }                                                                                          \
        break;

static void call_on_floats(bz_scalar function, const bz_scalar_value *const *in, int64_t count,
                           bz_scalar_value *restrict to, bz_fault_kind *fault) {
    switch (function) {
#define SCALAR(id, name, arity, result, on_floats, on_integers)                                    \
    CASE(id, result, number, real, on_floats)
#include "base/scalars.def"
#undef SCALAR
    default: break;
    }
}

static void call_on_integers(bz_scalar function, const bz_scalar_value *const *in, int64_t count,
                             bz_scalar_value *restrict to, bz_fault_kind *fault) {
    switch (function) {
#define SCALAR(id, name, arity, result, on_floats, on_integers)                                    \
    CASE(id, result, integer, i64, on_integers)
#include "base/scalars.def"
#undef SCALAR
    default: break;
    }
}

typedef struct {
    const bz_node *node;
    void *const *buffers;
    const bz_scalar_value *result;
    chunk *storage;                             // one for each term
    const bz_scalar_value *terms[BZ_MAX_TERMS]; // where each term's elements are
    bz_fault_kind fault;
} epilogue_run;

static void evaluate_call(epilogue_run *run, int index, int64_t count) {
    const bz_expr *expr = &run->node->epilogue;
    const bz_term *term = &expr->terms[index];
    const bz_scalar_value *in[3];
    for (int k = 0; k < 3; k++)
        in[k] = run->terms[term->arguments[k < bz_scalars[term->function].arity ? k : 0]];
    if (expr->terms[term->arguments[0]].is_float)
        call_on_floats(term->function, in, count, run->storage[index], &run->fault);
    else call_on_integers(term->function, in, count, run->storage[index], &run->fault);
}

static void evaluate_term(epilogue_run *run, int index, int64_t first, int64_t count) {
    const bz_node *node = run->node;
    const bz_term *term = &node->epilogue.terms[index];
    bz_scalar_value *to = run->storage[index];
    run->terms[index] = to;
    switch (term->function) {
    case BZ_RESULT: run->terms[index] = run->result + first; break;
    case BZ_OPERAND:
        read_wide(node->in[node->main_count + term->integer], term->is_float, run->buffers, first,
                  count, to);
        break;
    case BZ_INDEX:
        for (int64_t i = 0; i < count; i++) to[i].integer = first + i;
        break;
    case BZ_LITERAL: // the first chunk is the longest, and nothing overwrites it
        for (int64_t i = 0; first == 0 && i < count; i++) {
            if (term->is_float) to[i].number = term->number;
            else to[i].integer = term->integer;
        }
        break;
    default: evaluate_call(run, index, count);
    }
}

static brazen_status report_fault(bz_fault_kind fault, brazen_error *err) {
    if (fault == BZ_NO_FAULT) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_MODEL, "%s",
                   fault == BZ_FAULT_OVERFLOW           ? "a number is too large to quantise"
                   : fault == BZ_FAULT_BAD_INDEX        ? "an index is out of range"
                   : fault == BZ_FAULT_DIVISION_BY_ZERO ? "an integer is divided by zero"
                                                        : "an assertion of the model fails");
}

static brazen_status run_epilogue(const bz_node *node, void *const *buffers,
                                  const bz_scalar_value *result, void *const *outputs,
                                  brazen_error *err) {
    const bz_expr *expr = &node->epilogue;
    epilogue_run run = {node, buffers, result, malloc((size_t)expr->count * sizeof(chunk))};
    if (!run.storage) return bz_out_of_memory(err);
    for (int64_t first = 0, elements = bz_elements(node->shape); first < elements; first += CHUNK) {
        const int64_t count = bz_min(CHUNK, elements - first);
        for (int term = 0; term < expr->count; term++) evaluate_term(&run, term, first, count);
        for (int i = 0; i < node->out_count; i++) {
            const int term = expr->outputs[i];
            bz_layout_write(node->out[i].value->dtype, outputs[i], &node->out[i].layout, first,
                            wide_dtype(expr->terms[term].is_float), run.terms[term], count);
        }
    }
    free(run.storage);
    return report_fault(run.fault, err);
}

static bool new_array(bz_arena *arena, brazen_shape shape, bool is_float, bz_array *array) {
    *array = (bz_array){shape, is_float, BZ_NEW(arena, bz_scalar_value, bz_elements(shape))};
    return array->elements != NULL;
}

static brazen_status run_reference(bz_arena *arena, const bz_node *node, void *const *buffers,
                                   bz_array *result, brazen_error *err) {
    brazen_shape shape;
    brazen_dtype dtype;
    BZ_TRY(node->op->infer(node, &shape, &dtype, err));
    bz_array *in = BZ_NEW(arena, bz_array, node->main_count);
    if (!in || !new_array(arena, shape, bz_is_float(dtype), result)) return bz_out_of_memory(err);
    for (int i = 0; i < node->main_count; i++) {
        const bz_view view = node->in[i];
        if (!new_array(arena, view.shape, bz_holds_floats(view) || bz_multiplies_levels(node),
                       &in[i]))
            return bz_out_of_memory(err);
        read_wide(view, in[i].is_float, buffers, 0, bz_elements(view.shape), in[i].elements);
    }
    node->op->reference(&node->params, in, node->main_count, result);
    return BRAZEN_OK;
}

brazen_status bz_compute_node(const bz_node *node, void *const *buffers, void *const *outputs,
                              brazen_error *err) {
    bz_arena arena = {0};
    bz_array result = {0};
    brazen_status status = BRAZEN_OK;
    if (node->op->reference) status = run_reference(&arena, node, buffers, &result, err);
    if (status == BRAZEN_OK) status = run_epilogue(node, buffers, result.elements, outputs, err);
    bz_arena_free(&arena);
    return status;
}
