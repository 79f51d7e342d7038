// Core ops, said in exported ones.
#include "export/translate.h"

#include "passes/tools/views.h"

static const int channels_first[] = {0, 3, 1, 2};

// ---- Maps ----

// Without the axes along which it only repeats, since broadcasting restores them.
static bz_out_op *read_operand(bz_out_translation *t, bz_view view) {
    bz_graph *g = t->m->graph;
    for (int axis = 0; axis < view.shape.rank; axis++)
        if (view.shape.dims[axis] > 1 && bz_repeats_along(view, axis))
            view = bz_slice(g, view, axis, 0, 1, 1);
    while (bz_is_constant(view) && view.shape.rank && view.shape.dims[0] == 1)
        view = bz_reshape(g, view, bz_without_axes(view.shape, 1));
    return bz_out_read(t, view);
}

static bz_out_op *term_of(bz_out_translation *t, const bz_node *node, brazen_shape shape, int index,
                          bz_out_op **done) {
    if (done[index]) return done[index];
    bz_graph *g = t->m->graph;
    const bz_term *term = &node->epilogue.terms[index];
    if (term->function == BZ_OPERAND)
        return done[index] = read_operand(t, bz_reshape(g, node->in[term->integer], shape));
    if (term->function == BZ_INDEX)
        return bz_out_read(t, bz_reshape(g, bz_iota(g, bz_elements(shape)), shape));
    if (term->function == BZ_LITERAL)
        return bz_out_constant(t->m,
                               term->is_float ? bz_float_constant(g, term->number)
                                              : bz_int_constant(g, term->integer),
                               NULL);
    bz_out_op *in[3] = {0};
    for (int i = 0; i < bz_scalars[term->function].arity; i++)
        in[i] = term_of(t, node, shape, term->arguments[i], done);
    return done[index] = bz_out_map(t->m, term->function, in[0], in[1], in[2]);
}

static bz_out_op *map(bz_out_translation *t, const bz_node *node) {
    bz_out_model *m = t->m;
    brazen_shape shape = bz_out_squeezed(node->shape, m->format->max_rank);
    if (shape.rank > m->format->max_rank) shape = BZ_SHAPE(bz_elements(shape));
    bz_out_op *done[BZ_MAX_TERMS] = {0};
    bz_out_op *result = term_of(t, node, shape, node->epilogue.outputs[0], done);
    return bz_out_broadcast(m, bz_out_wrap(m, result, node->out[0].value->dtype), shape);
}

// ---- Ops along axes ----

typedef struct {
    bz_out_op *op;
    int axis, end_axis;
} along;

// Reads x[A,N] or x[A,N,C] in the shape that it had before it was flattened, if at most `most` of
// those axes make up N.
static along read_along(bz_out_translation *t, bz_view x, int most) {
    bz_out_op *flat = bz_out_read(t, x), *op = flat->kind == BZ_OUT_RESHAPE ? flat->in[0] : flat;
    for (int axis = op->shape.rank - 1; axis >= 0; axis--) {
        if (bz_elements_between(op->shape, 0, axis) != x.shape.dims[0]) continue;
        for (int end = axis + 1; end <= op->shape.rank && end - axis <= most; end++)
            if (bz_elements_between(op->shape, axis, end) == x.shape.dims[1])
                return (along){op, axis, end};
    }
    return (along){flat, 1, 2};
}

static along read_rows(bz_out_translation *t, bz_view x, int most) {
    const along rows = read_along(t, x, most);
    return rows.end_axis == rows.op->shape.rank ? rows : (along){bz_out_read(t, x), 1, 2};
}

// Another operand x[A,M,C], in the shape of `like`.
static bz_out_op *read_like(bz_out_translation *t, bz_view x, along like) {
    brazen_shape shape = like.op->shape;
    shape.dims[like.axis] = x.shape.dims[1];
    return bz_out_read(t, bz_reshape(t->m->graph, x, shape));
}

static bz_out_op *add_along(bz_out_model *m, bz_out_op prototype, along x, int64_t size,
                            bz_out_op *const *in, int count) {
    prototype.shape = x.op->shape;
    prototype.shape.dims[x.axis] = size;
    prototype.axis = x.axis;
    return bz_out_add(m, prototype, in, count);
}

static bz_out_op *softmax(bz_out_translation *t, const bz_node *node) {
    const along x = read_rows(t, node->in[0], 1);
    return add_along(t->m, (bz_out_op){BZ_OUT_SOFTMAX}, x, node->shape.dims[1], &x.op, 1);
}

static bz_out_op *norm(bz_out_translation *t, const bz_node *node) {
    bz_out_model *m = t->m;
    const int64_t *size = node->shape.dims;
    if (m->node && bz_word_index("GroupNormalization InstanceNormalization", m->node->op) >= 0) {
        const bz_view x = bz_reshape(m->graph, node->in[0], BZ_SHAPE(1, size[0], size[1]));
        bz_out_op *in[] = {bz_out_read(t, x), bz_out_filled(m, BRAZEN_F32, BZ_SHAPE(size[0]), 1),
                           bz_out_filled(m, BRAZEN_F32, BZ_SHAPE(size[0]), 0)};
        return bz_out_add(m, (bz_out_op){BZ_OUT_INSTANCE_NORM, x.shape, .params = node->params}, in,
                          3);
    }
    const along rows = read_rows(t, node->in[0], BRAZEN_MAX_RANK);
    bz_out_op *x = rows.op;
    if (node->params.centred && m->format->has_layer_norm) {
        const brazen_shape row = bz_sub_shape(x->shape, rows.axis, x->shape.rank);
        bz_out_op *in[] = {x, bz_out_filled(m, BRAZEN_F32, row, 1),
                           bz_out_filled(m, BRAZEN_F32, row, 0)};
        const bz_out_op prototype = {BZ_OUT_LAYER_NORM, x->shape, .params = node->params,
                                     .axis = rows.axis};
        return bz_out_add(m, prototype, in, 3);
    }
    if (node->params.centred)
        x = bz_out_map(m, BZ_SUB, x, bz_out_reduce(m, x, rows.axis, rows.end_axis, BZ_COMBINE_MEAN),
                       NULL);
    bz_out_op *variance = bz_out_with_number(m, BZ_POW, x, 2);
    variance = bz_out_reduce(m, variance, rows.axis, rows.end_axis, BZ_COMBINE_MEAN);
    variance = bz_out_with_number(m, BZ_ADD, variance, node->params.epsilon);
    return bz_out_map(m, BZ_DIV, x, bz_out_map(m, BZ_SQRT, variance, NULL, NULL), NULL);
}

static bz_out_op *reduce(bz_out_translation *t, const bz_node *node) {
    const bz_combine combine = node->params.combine;
    const along x = read_along(t, node->in[0], combine >= BZ_COMBINE_ARGMAX ? 1 : BRAZEN_MAX_RANK);
    bz_out_op *result = bz_out_reduce(t->m, x.op, x.axis, x.end_axis, combine);
    return combine <= BZ_COMBINE_PRODUCT ? bz_out_wrap(t->m, result, node->out[0].value->dtype)
                                         : result;
}

// TensorRT's CumSum takes only floats. Each round here doubles the stretch that has been summed.
static bz_out_op *sum_by_doubling(bz_out_model *m, along x) {
    const int64_t length = x.op->shape.dims[x.axis];
    bz_out_op *total = x.op;
    for (int64_t reach = 1; reach < length; reach *= 2) {
        bz_out_op *earlier = bz_out_slice(m, total, x.axis, 0, length - reach, 1);
        bz_out_op *later = bz_out_slice(m, total, x.axis, reach, length - reach, 1);
        bz_out_op *parts[] = {bz_out_slice(m, total, x.axis, 0, reach, 1),
                              bz_out_map(m, BZ_ADD, earlier, later, NULL)};
        parts[0] = bz_out_cast(m, parts[0], parts[1]->dtype);
        total = add_along(m, (bz_out_op){BZ_OUT_CONCAT}, x, length, parts, 2);
    }
    return total;
}

static bz_out_op *scan(bz_out_translation *t, const bz_node *node) {
    const along x = read_along(t, node->in[0], 1);
    if (node->params.combine != BZ_COMBINE_SUM)
        bz_out_refuse(t->m, t->m->node, "there is no running product");
    if (!bz_is_float(x.op->dtype))
        return bz_out_wrap(t->m, sum_by_doubling(t->m, x), node->out[0].value->dtype);
    // A long sum stalls in FP16, which opsets before 14 do not even allow.
    return add_along(t->m, (bz_out_op){BZ_OUT_CUMSUM, .runs_wide = true}, x, node->shape.dims[1],
                     &x.op, 1);
}

static bz_out_op *top(bz_out_translation *t, const bz_node *node) {
    const along x = read_rows(t, node->in[0], 1);
    const bz_out_op prototype = {BZ_OUT_TOP, .dtype = t->m->format->integer,
                                 .params = node->params};
    return add_along(t->m, prototype, x, node->params.count, &x.op, 1);
}

static bz_out_op *concat(bz_out_translation *t, const bz_node *node) {
    bz_out_op **in = bz_out_checked(t->m, BZ_NEW(&t->m->graph->arena, bz_out_op *, node->in_count));
    bz_view leader = node->in[0];
    for (int i = 1; i < node->in_count; i++)
        if (!bz_is_constant(node->in[i]) &&
            (bz_is_constant(leader) || node->in[i].shape.dims[1] > leader.shape.dims[1]))
            leader = node->in[i];
    const along x = read_along(t, leader, 1);
    if (!in) return x.op;
    for (int i = 0; i < node->in_count; i++)
        in[i] = bz_out_cast(t->m, read_like(t, node->in[i], x), x.op->dtype);
    return add_along(t->m, (bz_out_op){BZ_OUT_CONCAT}, x, node->shape.dims[1], in, node->in_count);
}

// ---- Indexing ----

// Counts negative indices from the end.
static bz_view in_range(const bz_out_model *m, bz_view indices, int64_t size) {
    indices = bz_wrap_indices(m->graph, indices, size);
    return m->format->checks_indices ? indices : bz_clamp(m->graph, indices, 0, (double)size - 1);
}

static bz_out_op *gather(bz_out_translation *t, const bz_node *node) {
    bz_graph *g = t->m->graph;
    const along x = read_along(t, node->in[0], 1);
    bz_view indices = node->in[1];
    const int64_t count = indices.shape.dims[1];
    bool is_list = true;
    for (int axis = 0; axis < 3; axis += 2)
        is_list &= indices.shape.dims[axis] == 1 || bz_repeats_along(indices, axis);
    if (is_list) indices = bz_pick(g, bz_pick(g, indices, 2, 0), 0, 0);
    indices = in_range(t->m, indices, node->in[0].shape.dims[1]);
    bz_out_op *in[] = {x.op, is_list ? bz_out_read(t, indices) : read_like(t, indices, x)};
    const bz_out_op prototype = {is_list ? BZ_OUT_GATHER : BZ_OUT_GATHER_ALONG};
    return add_along(t->m, prototype, x, count, in, 2);
}

static bz_out_op *scatter(bz_out_translation *t, const bz_node *node) {
    const along x = read_along(t, node->in[0], 1);
    const int64_t size = node->shape.dims[1];
    bz_out_op *in[] = {x.op, read_like(t, in_range(t->m, node->in[1], size), x),
                       read_like(t, node->in[2], x)};
    if (in[0]->dtype == BRAZEN_BOOL)
        in[0] = bz_out_cast(t->m, in[0], BRAZEN_I32); // neither format scatters truths
    else if (x.op->kind == BZ_OUT_CONSTANT) in[0] = bz_out_cast(t->m, in[0], in[2]->dtype);
    in[2] = bz_out_cast(t->m, in[2], in[0]->dtype);
    return add_along(t->m, (bz_out_op){BZ_OUT_SCATTER, .params = node->params}, x, size, in, 3);
}

// ---- Padding and windows ----

// An axis that is not padded joins the one before it, if that is not either or it has length 1.
static void merge_unpadded_axes(bz_op_params *params, brazen_shape *inner, brazen_shape *outer,
                                int most) {
    for (int axis = outer->rank - 1; axis >= 0 && outer->rank > most; axis--) {
        const int64_t size = outer->dims[axis];
        const bool joins = axis > 0 && inner->dims[axis - 1] == outer->dims[axis - 1];
        if (inner->dims[axis] != size || (size != 1 && !joins)) continue;
        if (joins) outer->dims[axis - 1] = inner->dims[axis - 1] *= size;
        for (int later = axis; later + 1 < outer->rank; later++) {
            params->pad_before[later] = params->pad_before[later + 1];
            params->pad_after[later] = params->pad_after[later + 1];
        }
        *inner = bz_without_axes(*inner, 1U << axis);
        *outer = bz_without_axes(*outer, 1U << axis);
    }
}

// Both formats repeat only the edges of images. Anything else is a gather of padded positions.
static bz_out_op *pad(bz_out_translation *t, const bz_node *node) {
    bz_op_params merged = node->params, *params = &merged;
    brazen_shape inner = node->in[0].shape, shape = node->shape;
    merge_unpadded_axes(params, &inner, &shape, t->m->format->max_rank);
    bz_out_op *x = bz_out_read(t, bz_reshape(t->m->graph, node->in[0], inner));
    if (x->dtype == BRAZEN_BOOL) x = bz_out_cast(t->m, x, BRAZEN_I32); // neither format pads truths
    const int rank = x->shape.rank;
    bool is_plain = bz_is_float(x->dtype) && params->pad_mode != BZ_PAD_WRAP;
    for (int axis = 0; params->pad_mode != BZ_PAD_CONSTANT && axis < rank; axis++) {
        const int64_t most = bz_max(params->pad_before[axis], params->pad_after[axis]);
        is_plain &= !most || (axis >= rank - 2 && most < x->shape.dims[axis]);
    }
    if (is_plain || params->pad_mode == BZ_PAD_CONSTANT)
        return bz_out_add(t->m, (bz_out_op){BZ_OUT_PAD, shape, .params = *params}, &x, 1);
    for (int axis = 0; axis < rank; axis++) {
        if (shape.dims[axis] == x->shape.dims[axis]) continue;
        const bz_view places =
            bz_pad(t->m->graph, bz_iota(t->m->graph, x->shape.dims[axis]),
                   params->pad_before + axis, params->pad_after + axis, params->pad_mode, 0);
        x = add_along(t->m, (bz_out_op){BZ_OUT_GATHER}, (along){x, axis}, shape.dims[axis],
                      BZ_OUT_OPERANDS(x, bz_out_read(t, places)));
    }
    return x;
}

static brazen_shape as_channels_first(brazen_shape shape) {
    return BZ_SHAPE(shape.dims[0], shape.dims[3], shape.dims[1], shape.dims[2]);
}

static bz_out_op *conv(bz_out_translation *t, const bz_node *node) {
    bz_out_op *in[] = {bz_out_read_as(t, node->in[0], channels_first),
                       bz_out_read_as(t, node->in[1], channels_first), bz_out_read(t, node->in[2])};
    const bz_out_op prototype = {BZ_OUT_CONV, as_channels_first(node->shape),
                                 .params = node->params};
    return bz_out_add(t->m, prototype, in, 3);
}

// ---- Products ----

static bz_out_op *linear(bz_out_translation *t, const bz_node *node) {
    const along x = read_rows(t, node->in[0], 1);
    bz_out_op *in[] = {x.op, bz_out_read(t, node->in[1]), bz_out_read(t, node->in[2])};
    return add_along(t->m, (bz_out_op){BZ_OUT_LINEAR}, x, node->shape.dims[1], in, 3);
}

static bz_out_op *matmul(bz_out_translation *t, const bz_node *node) {
    bz_out_op *a = bz_out_read(t, node->in[0]);
    bz_out_op *b = bz_out_read_as(t, node->in[1], (int[]){0, 2, 1});
    if (bz_is_float(a->dtype)) return bz_out_matmul(t->m, a, b);
    a = bz_out_cast(t->m, a, BRAZEN_I64);
    bz_out_op *product = bz_out_matmul(t->m, a, bz_out_cast(t->m, b, BRAZEN_I64));
    return bz_out_wrap(t->m, product, node->out[0].value->dtype);
}

// The result is [B,H,Q,E]. A rule drops the guard for hidden rows where there can be none.
static bz_out_op *attention(bz_out_translation *t, const bz_node *node) {
    bz_out_model *m = t->m;
    bz_out_op *x = bz_out_with_number(m, BZ_MUL, bz_out_read(t, node->in[0]), node->params.scale);
    x = bz_out_matmul(m, x, bz_out_read_as(t, node->in[1], (int[]){0, 1, 3, 2}));
    for (int i = 3; i < node->main_count; i++)
        x = bz_out_map(m, BZ_ADD, x, read_operand(t, node->in[i]), NULL);
    x = bz_out_add(m, (bz_out_op){BZ_OUT_SOFTMAX, x->shape, .axis = 3}, &x, 1);
    bz_out_op *zero = bz_out_filled(m, BRAZEN_F32, (brazen_shape){0}, 0);
    x = bz_out_map(m, BZ_SELECT, zero, x, bz_out_map(m, BZ_NOT_EQUAL, x, x, NULL));
    return bz_out_matmul(m, x, bz_out_read(t, node->in[2]));
}

bz_out_binding bz_out_core_op(bz_out_translation *t, const bz_node *node) {
    static const struct {
        const bz_op *op;
        bz_out_op *(*translate)(bz_out_translation *t, const bz_node *node);
        int places[4]; // of the core result's axes in the exported one, where they differ
    } rows[] = {
        {&bz_op_map, map},
        {&bz_op_linear, linear},
        {&bz_op_matmul, matmul},
        {&bz_op_conv, conv, {0, 2, 3, 1}},
        {&bz_op_attention, attention, {0, 2, 1, 3}},
        {&bz_op_norm, norm},
        {&bz_op_softmax, softmax},
        {&bz_op_pool, bz_out_pool, {0, 2, 3, 1}},
        {&bz_op_resize, bz_out_resize, {0, 2, 3, 1}},
        {&bz_op_reduce, reduce},
        {&bz_op_scan, scan},
        {&bz_op_top, top},
        {&bz_op_gather, gather},
        {&bz_op_scatter, scatter},
        {&bz_op_concat, concat},
        {&bz_op_pad, pad},
    };
    const bz_value *value = node->out[0].value;
    bz_out_binding result = {NULL, bz_layout_dense(value->elements)};
    for (int i = 0; i < BZ_COUNT(rows); i++) {
        if (rows[i].op != node->op) continue;
        result.op = bz_out_cast(t->m, rows[i].translate(t, node), value->dtype);
        if (!rows[i].places[1]) return result;
        brazen_shape stored = {4};
        int64_t strides[4];
        for (int axis = 0; axis < 4; axis++)
            stored.dims[rows[i].places[axis]] = node->shape.dims[axis];
        for (int axis = 0; axis < 4; axis++)
            strides[axis] = bz_axis_step(stored, rows[i].places[axis]);
        result.where = bz_layout_strided(4, node->shape.dims, strides, 0);
        return result;
    }
    bz_out_refuse(t->m, t->m->node, "it is not a standard op");
    result.op = bz_out_add(t->m, (bz_out_op){BZ_OUT_INPUT, BZ_SHAPE(value->elements), value->dtype},
                           NULL, 0);
    return result;
}
