// Gives every float its type. Another runtime may round after each op, where Brazen's kernels keep
// FP32 to the end of a fused chain, so somewhat more is FP32 here than the precision check widened.
#include "export/model.h"

#include "base/number.h"

#include <math.h>

#define FP16_LARGEST (bz_type_row(BRAZEN_F16)->largest)
#define FP16_SMALLEST_PRECISE 6e-6F // below this, rounding costs more than half a percent

static bool is_constant(const bz_out_op *op) { return op->kind == BZ_OUT_CONSTANT; }

static float finite_peak(const bz_out_op *constant) {
    enum { CHUNK = 4096 };
    const bz_view view = constant->constant;
    const int64_t count = bz_elements(view.shape);
    const bz_layout layout = count == view.value->elements ? bz_layout_dense(count) : view.layout;
    float numbers[CHUNK], peak = 0;
    for (int64_t first = 0; first < count; first += CHUNK) {
        const int64_t taken = bz_min(CHUNK, count - first);
        bz_layout_read(BRAZEN_F32, numbers, view.value->dtype, view.value->data, &layout, first,
                       taken);
        for (int64_t i = 0; i < taken; i++)
            if (fabsf(numbers[i]) > peak && isfinite(numbers[i])) peak = fabsf(numbers[i]);
    }
    return peak;
}

static bool survives_fp16(const bz_out_op *constant) {
    const float peak = finite_peak(constant);
    return peak == 0 || (peak >= FP16_SMALLEST_PRECISE && peak <= FP16_LARGEST);
}

static bool is_elementwise(const bz_out_op *op) {
    return op->kind == BZ_OUT_MAP || bz_out_moves_only(op);
}

// ---- Masks. Samples seldom hide a whole row, so the check cannot be trusted to find them. ----

// Beside a number of this size, FP16 has no digit left for a score.
#define LEAST_MASK 1e4F

static bool passes_size_on(const bz_out_op *op) {
    static const bz_scalar functions[] = {BZ_ADD, BZ_SUB, BZ_MUL, BZ_DIV,
                                          BZ_NEG, BZ_MIN, BZ_MAX, BZ_SELECT};
    bool any = bz_out_moves_only(op) || op->kind == BZ_OUT_CONCAT || op->kind == BZ_OUT_PAD;
    for (int i = 0; op->kind == BZ_OUT_MAP && i < BZ_COUNT(functions); i++)
        any |= op->function == functions[i];
    return any && bz_is_float(op->dtype);
}

static bool may_hold_mask(const bz_out_op *op) {
    if (op->kind == BZ_OUT_INPUT) return bz_is_float(op->dtype);
    if (!passes_size_on(op)) return false;
    const bool is_bound =
        op->kind == BZ_OUT_MAP &&
        (op->function == BZ_MIN || op->function == BZ_MAX || op->function == BZ_DIV);
    bool any =
        op->kind == BZ_OUT_PAD && isfinite(op->params.fill) && fabs(op->params.fill) >= LEAST_MASK;
    for (int i = 0; i < op->in_count; i++) {
        const bz_out_op *operand = op->in[i];
        any |= is_constant(operand) ? !is_bound && finite_peak(operand) >= LEAST_MASK
                                    : operand->may_hold_mask;
    }
    return any;
}

// Whatever brings such a number to a softmax, or a caller's own mask, is FP32 all the way.
void bz_out_widen_masks(bz_out_model *m) {
    for (int i = 0; i < m->inputs.count; i++)
        m->inputs.items[i]->may_hold_mask = may_hold_mask(m->inputs.items[i]);
    for (int i = 0; i < m->ops.count; i++)
        m->ops.items[i]->may_hold_mask = may_hold_mask(m->ops.items[i]);
    for (int i = m->ops.count - 1; i >= 0; i--) {
        const bz_out_op *op = m->ops.items[i];
        if (op->kind != BZ_OUT_SOFTMAX && !(op->may_hold_mask && op->carries_mask)) continue;
        for (int k = 0; k < op->in_count; k++)
            if (op->in[k]->may_hold_mask) op->in[k]->carries_mask = op->in[k]->is_wide = true;
    }
}

// ---- The rest ----

// Sums of wide values, guards such as max(x, 1e-12), and large whole numbers leave FP16's range.
static void find_fragile(bz_out_op *op) {
    bool inherits = is_elementwise(op) && bz_is_float(op->dtype);
    for (int i = 0; i < op->in_count; i++) {
        const bz_out_op *operand = op->in[i];
        if (!is_constant(operand)) inherits &= operand->is_fragile;
        else if (bz_is_float(operand->dtype) && !survives_fp16(operand)) {
            // A bias is added to something larger.
            op->is_fragile |= op->kind == BZ_OUT_MAP || i == 0;
            op->runs_wide |= i != 2 || op->kind == BZ_OUT_SCATTER;
        }
    }
    if (op->kind == BZ_OUT_REDUCE) inherits = op->in[0]->is_wide && op->in[0]->kind == BZ_OUT_MAP;
    if (op->kind == BZ_OUT_PAD)
        inherits = isfinite(op->params.fill) && fabs(op->params.fill) > FP16_LARGEST;
    if (op->kind == BZ_OUT_CAST) inherits = brazen_dtype_size(op->in[0]->dtype) > 1;
    op->is_fragile |= inherits;
    op->is_wide |= op->is_fragile;
}

// A kernel of Brazen's would hold the chain that ends in a wide value in FP32 from its start.
static void widen_chain(bz_out_op *op, bool with_start) {
    for (int i = 0; is_elementwise(op) && i < op->in_count; i++) {
        bz_out_op *operand = op->in[i];
        if (operand->uses != 1 || is_constant(operand) || operand->runs_wide ||
            !(with_start || is_elementwise(operand)))
            continue;
        operand->runs_wide = true;
        widen_chain(operand, with_start);
    }
}

static bz_out_op *assign_type(bz_out_model *m, bz_out_op *op) {
    if (op->kind == BZ_OUT_INPUT) return op;
    if (bz_out_moves_only(op)) {
        op->dtype = op->in[0]->dtype;
        op->is_wide |= op->in[0]->is_wide;
        return op;
    }
    bool runs_wide = op->runs_wide || op->is_wide;
    for (int i = 0; i < op->in_count; i++)
        runs_wide |= op->in[i]->is_wide && bz_is_float(op->in[i]->dtype);
    const brazen_dtype dtype = runs_wide ? BRAZEN_F32 : BRAZEN_F16;
    for (int i = 0; i < op->in_count; i++)
        if (bz_is_float(op->in[i]->dtype) && op->kind != BZ_OUT_CAST)
            op->in[i] = bz_out_convert(m, op->in[i], dtype);
    if (bz_is_float(op->dtype)) op->dtype = dtype;
    return op;
}

void bz_out_choose_types(bz_out_model *m, brazen_dtype precision) {
    for (int i = 0; i < m->ops.count; i++)
        if (m->ops.items[i]->is_wide) widen_chain(m->ops.items[i], true);
    for (int i = 0; i < m->outputs.count; i++) {
        bz_out_op *op = m->outputs.items[i].op;
        if (m->outputs.items[i].dtype == BRAZEN_F16 || !is_elementwise(op)) continue;
        op->runs_wide = true;
        widen_chain(op, false);
    }
    for (int i = 0; i < m->ops.count && !bz_out_failed(m); i++) {
        if (precision == BRAZEN_F32) m->ops.items[i]->runs_wide = true;
        else find_fragile(m->ops.items[i]);
    }
    bz_out_rewrite(m, assign_type);
}
