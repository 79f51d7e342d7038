#include "export/model.h"

#include "graph/ops/algebra.h"

#include <math.h>
#include <string.h>

#define RECENT_OPS 64 // how far back an equal rearrangement is looked for

void *bz_out_checked(bz_out_model *m, void *memory) {
    if (!memory) bz_graph_fail(m->graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
    return memory;
}

void bz_out_refuse(bz_out_model *m, const bz_source_node *node, const char *why) {
    for (int i = 0; node && i < m->refusals.count; i++)
        if (m->refusals.items[i].node == node) return;
    bz_out_refusal *slot = bz_out_checked(m, BZ_PUSH(&m->graph->arena, &m->refusals));
    if (slot) *slot = (bz_out_refusal){node, why};
}

static void append(bz_out_model *m, bz_out_op *op) {
    bz_out_op **slot = bz_out_checked(m, BZ_PUSH(&m->graph->arena, &m->ops));
    if (slot) *slot = op;
}

static bz_out_op *find_equal(const bz_out_model *m, const bz_out_op *prototype,
                             const bz_out_op *x) {
    for (int i = m->ops.count - 1; i >= 0 && i >= m->ops.count - RECENT_OPS; i--) {
        bz_out_op *op = m->ops.items[i];
        if (op->kind == prototype->kind && op->in[0] == x &&
            bz_same_shape(op->shape, prototype->shape) && op->axis == prototype->axis &&
            op->start == prototype->start && op->step == prototype->step &&
            memcmp(op->order, prototype->order, sizeof op->order) == 0)
            return op;
    }
    return NULL;
}

brazen_shape bz_out_squeezed(brazen_shape shape, int rank) {
    for (int axis = shape.rank - 1; axis >= 0 && shape.rank > rank; axis--)
        if (shape.dims[axis] == 1) shape = bz_without_axes(shape, 1U << axis);
    return shape;
}

brazen_shape bz_out_port_shape(const bz_out_model *m, brazen_shape shape) {
    if (shape.rank < m->format->min_rank) return BZ_SHAPE(1);
    return bz_out_squeezed(shape, m->format->max_port_rank);
}

bz_out_op *bz_out_add(bz_out_model *m, bz_out_op prototype, bz_out_op *const *in, int count) {
    bz_arena *arena = &m->graph->arena;
    const bool may_repeat =
        count && bz_out_moves_only(&prototype) && prototype.kind != BZ_OUT_IDENTITY;
    bz_out_op *op = may_repeat ? find_equal(m, &prototype, in[0]) : NULL;
    if (op) return op;
    if (count && !prototype.dtype)
        prototype.dtype =
            bz_is_float(in[0]->dtype) && !bz_out_moves_only(&prototype) ? BRAZEN_F32 : in[0]->dtype;
    prototype.in = bz_out_checked(m, bz_copy(arena, in, (size_t)count * sizeof(bz_out_op *)));
    prototype.in_count = count;
    prototype.node = m->node;
    op = prototype.in ? bz_out_checked(m, bz_copy(arena, &prototype, sizeof prototype)) : NULL;
    if (!op) {
        m->spare = (bz_out_op){BZ_OUT_INPUT, prototype.shape, prototype.dtype, .name = ""};
        return &m->spare;
    }
    if (op->kind != BZ_OUT_CONSTANT) append(m, op);
    return op;
}

bz_out_op *bz_out_constant(bz_out_model *m, bz_view view, const char *name) {
    const brazen_dtype own = bz_type_of(view);
    const brazen_dtype dtype = bz_is_float(own)     ? BRAZEN_F32
                               : own == BRAZEN_BOOL ? own
                                                    : m->format->integer;
    return bz_out_add(
        m, (bz_out_op){BZ_OUT_CONSTANT, view.shape, dtype, .constant = view, .name = name}, NULL,
        0);
}

bz_out_op *bz_out_filled(bz_out_model *m, brazen_dtype dtype, brazen_shape shape, double number) {
    if (bz_is_float(dtype)) dtype = BRAZEN_F32;
    return bz_out_constant(m, bz_filled(m->graph, dtype, shape, number), NULL);
}

bool bz_out_is_uniform(const bz_out_op *op, double *number) {
    return op->kind == BZ_OUT_CONSTANT && bz_is_uniform(op->constant, number);
}

bz_out_op *bz_out_reshape(bz_out_model *m, bz_out_op *x, brazen_shape shape) {
    if (shape.rank < m->format->min_rank) shape = BZ_SHAPE(1);
    if (bz_same_shape(x->shape, shape)) return x;
    if (x->kind == BZ_OUT_CONSTANT)
        return bz_out_constant(m, bz_reshape(m->graph, x->constant, shape), x->name);
    if (x->kind == BZ_OUT_RESHAPE) return bz_out_reshape(m, x->in[0], shape);
    return bz_out_add(m, (bz_out_op){BZ_OUT_RESHAPE, shape}, &x, 1);
}

bz_out_op *bz_out_transpose(bz_out_model *m, bz_out_op *x, const int *order) {
    if (x->kind == BZ_OUT_CONSTANT)
        return bz_out_constant(m, bz_transpose(m->graph, x->constant, order), x->name);
    const bool merges = x->kind == BZ_OUT_TRANSPOSE;
    bz_out_op prototype = {BZ_OUT_TRANSPOSE, {x->shape.rank}};
    bool moves = false;
    for (int axis = 0, last = -1; axis < x->shape.rank; axis++) {
        prototype.shape.dims[axis] = x->shape.dims[order[axis]];
        prototype.order[axis] = merges ? x->order[order[axis]] : order[axis];
        if (prototype.shape.dims[axis] == 1) continue;
        moves |= prototype.order[axis] < last;
        last = prototype.order[axis];
    }
    if (merges) x = x->in[0];
    return moves ? bz_out_add(m, prototype, &x, 1) : bz_out_reshape(m, x, prototype.shape);
}

bz_out_op *bz_out_swap_last_axes(bz_out_model *m, bz_out_op *x) {
    int order[BRAZEN_MAX_RANK] = {0};
    const int rank = x->shape.rank;
    for (int axis = 0; axis < rank; axis++)
        order[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    return bz_out_transpose(m, x, order);
}

bz_out_op *bz_out_slice(bz_out_model *m, bz_out_op *x, int axis, int64_t start, int64_t count,
                        int64_t step) {
    if (count == 1) step = 1;
    if (count == x->shape.dims[axis] && step == 1) return x;
    bz_out_op prototype = {BZ_OUT_SLICE, x->shape, .axis = axis, .start = start, .step = step};
    prototype.shape.dims[axis] = count;
    return bz_out_add(m, prototype, &x, 1);
}

bz_out_op *bz_out_convert(bz_out_model *m, bz_out_op *x, brazen_dtype dtype) {
    if (x->dtype == dtype) return x;
    if (x->converted && x->converted->dtype == dtype) return x->converted;
    // TensorRT converts uint8 only from and to floats, which hold it exactly.
    const bool is_through_float = x->kind == BZ_OUT_CAST && x->in[0]->kind == BZ_OUT_CAST &&
                                  x->in[0]->in[0]->dtype == BRAZEN_U8 && x->dtype != BRAZEN_BOOL;
    if (is_through_float && x->in[0]->dtype == dtype) return x->in[0];
    if (x->kind != BZ_OUT_CONSTANT && (x->dtype == BRAZEN_U8 || dtype == BRAZEN_U8) &&
        !bz_is_float(x->dtype) && !bz_is_float(dtype))
        x = bz_out_convert(m, x, BRAZEN_F32);
    bz_out_op *result;
    if (x->kind == BZ_OUT_CONSTANT) {
        result = bz_out_constant(m, x->constant, x->name);
        result->dtype = dtype;
    } else {
        result = bz_out_add(m, (bz_out_op){BZ_OUT_CAST, x->shape, dtype}, &x, 1);
    }
    if (bz_is_float(x->dtype) && bz_is_float(dtype)) x->converted = result;
    return result;
}

bz_out_op *bz_out_cast(bz_out_model *m, bz_out_op *x, brazen_dtype dtype) {
    if (bz_is_float(dtype)) return bz_is_float(x->dtype) ? x : bz_out_convert(m, x, BRAZEN_F32);
    return bz_out_convert(m, x,
                          dtype == BRAZEN_BOOL || dtype == BRAZEN_I32 ? dtype : m->format->integer);
}

bz_out_op *bz_out_wrap(bz_out_model *m, bz_out_op *x, brazen_dtype dtype) {
    const int bits = 8 * (int)brazen_dtype_size(dtype);
    const bool is_truth = x->dtype == BRAZEN_BOOL;
    x = bz_out_cast(m, x, dtype);
    if (x->dtype == dtype || bz_is_float(dtype) || bits == 64 || is_truth) return x;
    const double period = ldexp(1, bits);
    const double lowest = bz_type_row(dtype)->kind == BZ_KIND_UNSIGNED ? 0 : -period / 2;
    x = bz_out_with_number(m, BZ_ADD, bz_out_with_number(m, BZ_REM, x, period), period - lowest);
    return bz_out_with_number(m, BZ_ADD, bz_out_with_number(m, BZ_REM, x, period), lowest);
}

bz_out_op *bz_out_matmul(bz_out_model *m, bz_out_op *a, bz_out_op *b) {
    if (a->shape.rank < 2 || b->shape.rank < 2) return a; // stand-ins, once the model has failed
    bz_out_op prototype = {BZ_OUT_MATMUL};
    bz_broadcast_shapes(bz_sub_shape(a->shape, 0, a->shape.rank - 2),
                        bz_sub_shape(b->shape, 0, b->shape.rank - 2), &prototype.shape);
    prototype.shape.dims[prototype.shape.rank++] = a->shape.dims[a->shape.rank - 2];
    prototype.shape.dims[prototype.shape.rank++] = b->shape.dims[b->shape.rank - 1];
    return bz_out_add(m, prototype, BZ_OUT_OPERANDS(a, b));
}

bz_out_op *bz_out_reduce(bz_out_model *m, bz_out_op *x, int axis, int end_axis,
                         bz_combine combine) {
    if (!bz_is_float(x->dtype)) x = bz_out_cast(m, x, BRAZEN_I64);
    bz_out_op prototype = {BZ_OUT_REDUCE, x->shape, .params.combine = combine, .axis = axis,
                           .end_axis = end_axis};
    if (combine >= BZ_COMBINE_ARGMAX) prototype.dtype = m->format->integer;
    for (int i = axis; i < end_axis; i++) prototype.shape.dims[i] = 1;
    return bz_out_add(m, prototype, &x, 1);
}

// ---- Rewriting ----

static void drop_unused(bz_out_model *m) {
    for (int i = 0; i < m->ops.count; i++) {
        bz_out_op *op = m->ops.items[i];
        op->uses = 0;
        for (int k = 0; k < op->in_count; k++) op->in[k]->uses = 0;
    }
    for (int i = 0; i < m->outputs.count; i++) m->outputs.items[i].op->uses++;
    for (int i = m->ops.count - 1; i >= 0; i--)
        for (int k = 0; m->ops.items[i]->uses && k < m->ops.items[i]->in_count; k++)
            m->ops.items[i]->in[k]->uses++;
    int kept = 0;
    for (int i = 0; i < m->ops.count; i++)
        if (m->ops.items[i]->uses) m->ops.items[kept++] = m->ops.items[i];
    m->ops.count = kept;
}

static bz_out_op *current(bz_out_op *op) { return op->successor ? op->successor : op; }

void bz_out_rewrite(bz_out_model *m, bz_out_rule *rule) {
    drop_unused(m);
    bz_out_op **old = m->ops.items;
    const int count = m->ops.count;
    memset(&m->ops, 0, sizeof m->ops);
    for (int i = 0; i < count && !bz_out_failed(m); i++) {
        bz_out_op *op = old[i];
        for (int k = 0; k < op->in_count; k++) op->in[k] = current(op->in[k]);
        m->node = op->node;
        bz_out_op *result = rule ? rule(m, op) : op;
        append(m, op);
        if (result == op) continue;
        op->successor = result;
        result->uses = result->uses ? result->uses + op->uses - 1 : op->uses;
        result->is_wide |= op->is_wide;
        if (!result->name) result->name = op->name;
    }
    m->node = NULL;
    for (int i = 0; i < m->outputs.count; i++)
        m->outputs.items[i].op = current(m->outputs.items[i].op);
    for (int i = 0; i < m->aliases.count; i++)
        m->aliases.items[i].op = current(m->aliases.items[i].op);
    drop_unused(m);
}
