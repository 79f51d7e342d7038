// Layouts, said in reshapes, slices, transposes and broadcasts of a rank that the format takes.
#include "export/model.h"

#include "graph/ops/algebra.h"

#include <stdlib.h>

// ---- On the axes that the tensors have, which is what a reader of the file expects ----

static bz_out_op *as_transpose(bz_out_model *m, bz_out_op *x, const bz_layout *layout,
                               brazen_shape shape) {
    int64_t strides[BRAZEN_MAX_RANK];
    bz_layout inverse;
    if (bz_elements(shape) != bz_elements(x->shape) || !bz_layout_invert(layout, &inverse) ||
        !bz_layout_strides(layout, shape, strides))
        return NULL;
    // Axes of size 1 keep their places, and the others take the rest by their strides.
    int places[BRAZEN_MAX_RANK] = {0}, order[BRAZEN_MAX_RANK] = {0}, count = 0;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (strides[axis] < 0) return NULL;
        if (shape.dims[axis] > 1) places[count++] = axis;
    }
    brazen_shape stored = shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        int slower = 0;
        for (int other = 0; other < shape.rank; other++) slower += strides[other] > strides[axis];
        order[axis] = shape.dims[axis] > 1 ? places[slower] : axis;
        stored.dims[order[axis]] = shape.dims[axis];
    }
    return bz_out_transpose(m, bz_out_reshape(m, x, stored), order);
}

static bz_out_op *as_slices(bz_out_model *m, bz_out_op *x, const bz_layout *layout,
                            brazen_shape shape) {
    const brazen_shape whole = x->shape;
    int64_t steps[BRAZEN_MAX_RANK], starts[BRAZEN_MAX_RANK];
    if (shape.rank != whole.rank || !bz_layout_strides(layout, shape, steps)) return NULL;
    for (int axis = 0; axis < shape.rank; axis++) {
        const int64_t unit = bz_axis_step(whole, axis), size = whole.dims[axis];
        if (steps[axis] % unit || (steps[axis] == 0 && shape.dims[axis] > 1)) return NULL;
        steps[axis] /= unit;
        starts[axis] = layout->offset / unit % size;
        const int64_t last = starts[axis] + (shape.dims[axis] - 1) * steps[axis];
        if (last < 0 || last >= size) return NULL;
    }
    for (int axis = 0; axis < shape.rank; axis++)
        x = bz_out_slice(m, x, axis, starts[axis], shape.dims[axis], steps[axis]);
    return x;
}

// ---- On the layout's digits ----

// A digit that moves, as a slice of an axis whose positions are `unit` elements apart.
typedef struct {
    int digit;
    int64_t unit, length, start;
} cut;

static int64_t common_divisor(int64_t a, int64_t b) { return b ? common_divisor(b, a % b) : a; }

// Lists the cuts from the slowest. False where the digits overlap, as sliding windows do.
static bool plan_cuts(const bz_layout *layout, int64_t elements, cut *cuts, int *count) {
    *count = 0;
    for (int digit = 0; digit < layout->digits; digit++) {
        if (!layout->strides[digit]) continue;
        int place = (*count)++;
        for (;
             place && llabs(layout->strides[cuts[place - 1].digit]) < llabs(layout->strides[digit]);
             place--)
            cuts[place] = cuts[place - 1];
        cuts[place] = (cut){digit};
    }
    int64_t outer = elements;
    for (cut *c = cuts; c < cuts + *count; outer = c++->unit) {
        const int64_t stride = layout->strides[c->digit];
        c->unit = common_divisor(outer, llabs(stride));
        c->length = outer / c->unit;
        c->start = layout->offset % outer / c->unit;
        const int64_t last = c->start + (layout->sizes[c->digit] - 1) * (stride / c->unit);
        if (last < 0 || last >= c->length) return false;
    }
    return true;
}

// [before, length, the rest]
static bz_out_op *around(bz_out_model *m, bz_out_op *x, int64_t before, int64_t length) {
    return bz_out_reshape(m, x, BZ_SHAPE(before, length, bz_elements(x->shape) / before / length));
}

static bz_out_op *apply_cuts(bz_out_model *m, bz_out_op *x, const bz_layout *layout,
                             const cut *cuts, int count) {
    int64_t before = 1, unit = bz_elements(x->shape);
    for (const cut *c = cuts; c < cuts + count; c++) {
        const int64_t size = layout->sizes[c->digit];
        x = bz_out_slice(m, around(m, x, before, c->length), 1, c->start, size,
                         layout->strides[c->digit] / c->unit);
        before *= size;
        unit = c->unit;
    }
    return bz_out_slice(m, around(m, x, before, unit), 1, layout->offset % unit, 1, 1);
}

// Beyond the format's rank, one digit at a time is brought to its place.
static bz_out_op *order_digits(bz_out_model *m, bz_out_op *x, const bz_layout *layout, cut *cuts,
                               int count) {
    int order[BZ_MAX_DIGITS] = {0};
    for (int i = 0; i < count; i++) {
        int place = 0;
        for (int other = 0; other < count; other++) place += cuts[other].digit < cuts[i].digit;
        order[place] = i;
    }
    if (count <= m->format->max_rank) {
        brazen_shape shape = {count};
        for (int i = 0; i < count; i++) shape.dims[i] = layout->sizes[cuts[i].digit];
        return count < 2 ? x : bz_out_transpose(m, bz_out_reshape(m, x, shape), order);
    }
    int64_t before = 1;
    for (int place = 0; place < count; place++) {
        const int64_t size = layout->sizes[cuts[order[place]].digit];
        int64_t passed = 1;
        for (int later = place + 1; later < count; later++)
            if (order[later] < order[place]) passed *= layout->sizes[cuts[order[later]].digit];
        const int64_t rest = bz_elements(x->shape) / before / passed / size;
        x = bz_out_transpose(m, bz_out_reshape(m, x, BZ_SHAPE(before, passed, size, rest)),
                             (int[]){0, 2, 1, 3});
        before *= size;
    }
    return x;
}

static bz_out_op *repeat_digits(bz_out_model *m, bz_out_op *x, const bz_layout *layout) {
    int64_t before = 1;
    for (int digit = 0; digit < layout->digits; before *= layout->sizes[digit++]) {
        if (layout->strides[digit]) continue;
        x = around(m, x, before, 1);
        bz_out_op prototype = {BZ_OUT_EXPAND, x->shape};
        prototype.shape.dims[1] = layout->sizes[digit];
        x = bz_out_add(m, prototype, &x, 1);
    }
    return x;
}

static bz_out_op *by_table(bz_out_model *m, bz_out_op *x, const bz_layout *layout) {
    const brazen_shape shape = BZ_SHAPE(bz_layout_elements(layout));
    void *data;
    const bz_view places = bz_new_constant(m->graph, BRAZEN_I64, shape, &data);
    for (int64_t i = 0; data && i < shape.dims[0]; i++)
        bz_store_int(BRAZEN_I64, data, i, bz_layout_at(layout, i));
    x = bz_out_reshape(m, x, BZ_SHAPE(bz_elements(x->shape)));
    return bz_out_add(m, (bz_out_op){BZ_OUT_GATHER, shape},
                      BZ_OUT_OPERANDS(x, bz_out_constant(m, places, NULL)));
}

bz_out_op *bz_out_rearrange(bz_out_model *m, bz_out_op *x, const bz_layout *layout,
                            brazen_shape shape) {
    const int64_t elements = bz_elements(shape);
    if (bz_out_failed(m) ||
        (elements == bz_elements(x->shape) && !layout->offset && bz_layout_is_contiguous(layout)))
        return bz_out_reshape(m, x, shape);
    if (shape.rank <= m->format->max_rank) {
        bz_out_op *result = as_transpose(m, x, layout, shape);
        if (result || (result = as_slices(m, x, layout, shape))) return result;
    }
    cut cuts[BZ_MAX_DIGITS];
    int count;
    if (!plan_cuts(layout, bz_elements(x->shape), cuts, &count))
        return bz_out_reshape(m, by_table(m, x, layout), shape);
    x = order_digits(m, apply_cuts(m, x, layout, cuts, count), layout, cuts, count);
    return bz_out_reshape(m, repeat_digits(m, x, layout), shape);
}

bz_out_op *bz_out_broadcast(bz_out_model *m, bz_out_op *x, brazen_shape shape) {
    if (bz_elements(x->shape) == bz_elements(shape)) return bz_out_reshape(m, x, shape);
    brazen_shape own = shape;
    for (int axis = 0, added = shape.rank - x->shape.rank; axis < shape.rank; axis++)
        own.dims[axis] = axis < added ? 1 : x->shape.dims[axis - added];
    x = bz_out_reshape(m, x, own);
    return bz_out_add(m, (bz_out_op){BZ_OUT_EXPAND, shape}, &x, 1);
}
