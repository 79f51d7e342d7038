// Neither format has an op that fails a run. So where a guard of Brazen's would, an export's floats
// are NaN and its other outputs 0.
#include "export/model.h"

#include "base/number.h"

#include <math.h>

// ---- Ranges, which show that a guard always holds. They say nothing of NaN. ----

typedef struct {
    double low, high;
} range;

static const range unknown = {-INFINITY, INFINITY};

static range range_of(const bz_out_op *op) {
    if (op->kind == BZ_OUT_INPUT) return unknown;
    if (op->kind != BZ_OUT_CONSTANT) return (range){op->lowest, op->highest};
    double number;
    if (bz_out_is_uniform(op, &number)) return isnan(number) ? unknown : (range){number, number};
    if (bz_is_float(op->dtype)) return unknown;
    const bz_value *value = op->constant.value;
    range all = {INFINITY, -INFINITY};
    for (int64_t i = 0; i < bz_elements(op->constant.shape); i++) {
        number = bz_load_float(value->dtype, value->data, bz_layout_at(&op->constant.layout, i));
        all = (range){fmin(all.low, number), fmax(all.high, number)};
    }
    return all;
}

static range either(range a, range b) { return (range){fmin(a.low, b.low), fmax(a.high, b.high)}; }
static range smaller(range a, range b) { return (range){fmin(a.low, b.low), fmin(a.high, b.high)}; }
static range larger(range a, range b) { return (range){fmax(a.low, b.low), fmax(a.high, b.high)}; }
static range truth(bool always, bool never) { return (range){always, !never}; }

// Past 32 bits an integer may have wrapped.
static range unless_wrapped(range r) {
    return r.low >= INT32_MIN && r.high <= INT32_MAX ? r : unknown;
}

static range selection_range(const bz_out_op *op, range a, range b) {
    const bz_out_op *test = op->in[2];
    if (test->kind == BZ_OUT_MAP && test->function == BZ_LESS) { // as bz_out_map spells Min and Max
        if (test->in[0] == op->in[0] && test->in[1] == op->in[1]) return smaller(a, b);
        if (test->in[0] == op->in[1] && test->in[1] == op->in[0]) return larger(a, b);
    }
    const range condition = range_of(test);
    return condition.low == 1 ? a : condition.high == 0 ? b : either(a, b);
}

static range map_range(const bz_out_op *op) {
    const range a = range_of(op->in[0]), b = op->in_count > 1 ? range_of(op->in[1]) : unknown;
    if (op->function == BZ_MIN) return smaller(a, b);
    if (op->function == BZ_MAX) return larger(a, b);
    if (bz_is_float(op->in[0]->dtype))
        return op->function == BZ_FLOOR || op->function == BZ_CEIL || op->function == BZ_ROUND
                   ? (range){floor(a.low), ceil(a.high)}
                   : unknown;
    const bool are_positive = a.low >= 0 && b.low > 0 && isfinite(b.high);
    switch (op->function) {
    case BZ_SELECT: return selection_range(op, a, b);
    case BZ_LESS: return truth(a.high < b.low, a.low >= b.high);
    case BZ_LESS_EQUAL: return truth(a.high <= b.low, a.low > b.high);
    case BZ_NOT_EQUAL: return truth(a.high < b.low || a.low > b.high, false);
    case BZ_AND: return op->dtype == BRAZEN_BOOL ? smaller(a, b) : unknown;
    case BZ_ADD: return unless_wrapped((range){a.low + b.low, a.high + b.high});
    case BZ_SUB: return unless_wrapped((range){a.low - b.high, a.high - b.low});
    case BZ_MUL:
        return a.low >= 0 && b.low >= 0 ? unless_wrapped((range){a.low * b.low, a.high * b.high})
                                        : unknown;
    case BZ_DIV: return are_positive ? (range){0, floor(a.high / b.low)} : unknown;
    case BZ_REM: return b.low > 0 ? (range){a.low >= 0 ? 0 : 1 - b.high, b.high - 1} : unknown;
    default: return unknown;
    }
}

static range cast_range(const bz_out_op *op) {
    const range x = range_of(op->in[0]);
    if (op->dtype == BRAZEN_BOOL) return truth(x.low > 0, false);
    if (bz_is_float(op->dtype)) return unknown;
    return unless_wrapped((range){trunc(x.low), trunc(x.high)});
}

static range find_range(const bz_out_op *op) {
    if (op->kind == BZ_OUT_TOP ||
        (op->kind == BZ_OUT_REDUCE && op->params.combine >= BZ_COMBINE_ARGMAX))
        return (range){0, (double)op->in[0]->shape.dims[op->axis] - 1};
    if (op->kind == BZ_OUT_MAP) return map_range(op);
    if (op->kind == BZ_OUT_CAST) return cast_range(op);
    if (bz_out_moves_only(op) || op->kind == BZ_OUT_GATHER || op->kind == BZ_OUT_GATHER_ALONG)
        return range_of(op->in[0]);
    if (op->kind != BZ_OUT_CONCAT) return unknown;
    range all = range_of(op->in[0]);
    for (int i = 1; i < op->in_count; i++) all = either(all, range_of(op->in[i]));
    return all;
}

static void find_ranges(bz_out_model *m) {
    for (int i = 0; i < m->ops.count; i++) {
        bz_out_op *op = m->ops.items[i];
        range found = find_range(op);
        if (op->dtype == BRAZEN_BOOL) found = truth(found.low == 1, found.high == 0);
        op->lowest = found.low;
        op->highest = found.high;
    }
}

// ---- Guards ----

// One truth for a row of them. Both formats reduce floats.
static bz_out_op *all_of(bz_out_model *m, bz_out_op *truths) {
    bz_out_op *numbers = bz_out_cast(m, bz_out_cast(m, truths, BRAZEN_BOOL), BRAZEN_F32);
    bz_out_op *least = bz_out_reduce(m, numbers, 0, numbers->shape.rank, BZ_COMBINE_MIN);
    return bz_out_with_number(m, BZ_EQUAL, bz_out_reshape(m, least, (brazen_shape){0}), 1);
}

static bool can_give_nan(const bz_out_model *m) {
    for (int i = 0; i < m->outputs.count; i++)
        if (bz_is_float(m->outputs.items[i].dtype) && bz_elements(m->outputs.items[i].op->shape))
            return true;
    return false;
}

void bz_out_guard_outputs(bz_out_model *m) {
    if (!m->guards.count) return;
    find_ranges(m);
    bz_out_op *all_hold = NULL;
    for (int i = 0; i < m->guards.count; i++) {
        const bz_out_guard *guard = &m->guards.items[i];
        if (range_of(guard->holds).low >= 1) continue;
        m->node = guard->node;
        if (can_give_nan(m)) {
            bz_out_op *holds = all_of(m, guard->holds);
            all_hold = all_hold ? bz_out_map(m, BZ_AND, all_hold, holds, NULL) : holds;
        } else if (guard->fault == BZ_FAULT_ASSERTION) {
            bz_out_refuse(m, guard->node,
                          "it may fail, and no float output could show that as NaN; add one, or "
                          "remove the assertion");
        } else if (guard->fault == BZ_FAULT_DIVISION_BY_ZERO) {
            bz_out_refuse(m, guard->node,
                          "the divisor may be zero, and no float output could show that as NaN; "
                          "add one, or clamp the divisor");
        } else if (!m->format->checks_indices) {
            bz_out_refuse(m, guard->node,
                          "an index may be out of range, and no float output could show that as "
                          "NaN; add one, or clamp the index");
        }
    }
    m->node = NULL;
    for (int i = 0; all_hold && i < m->outputs.count; i++) {
        bz_out_port *port = &m->outputs.items[i];
        if (!bz_elements(port->op->shape)) continue;
        const bool is_float = bz_is_float(port->op->dtype);
        bz_out_op *failed = bz_out_filled(m, is_float ? BRAZEN_F32 : BRAZEN_I64, (brazen_shape){0},
                                          is_float ? NAN : 0);
        port->op = bz_out_map(m, BZ_SELECT, port->op, failed, all_hold);
    }
}
