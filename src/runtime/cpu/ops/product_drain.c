#include "runtime/cpu/ops/product_drain.h"

#include "runtime/cpu/ops/level_drain.h"

static bool lies_in_runs(const bz_cpu_view *view, bool may_jump) {
    const bz_layout *within = &view->within;
    const int last = within->digits - 1;
    return view->splits && last >= 0 && within->strides[last] == 1 &&
           (last == 0 || (may_jump && within->sizes[last] % BZ_DRAIN_COLUMNS == 0));
}

static bool holds_wide_floats(const bz_cpu_view *view) {
    return view->dtype == BRAZEN_F32 || view->dtype == BRAZEN_BF16;
}

static bool can_drain_floats(const bz_cpu_step *step, const bz_cpu_product *product) {
    const bz_cpu_short_epilogue *epilogue = &step->short_epilogue;
    return product->in_bf16 && step->kernels->empty_drain && epilogue->holds &&
           (!epilogue->activation || bz_cpu_ceiling(step) != 0) &&
           holds_wide_floats(&step->out[0]) &&
           (!epilogue->addend || holds_wide_floats(epilogue->addend));
}

// Only products that are quick beside their epilogue gain: those of VNNI and the matrix unit.
static bool can_drain_levels(const bz_cpu_call *call, const bz_cpu_product *product,
                             bz_cpu_requantizing *how, const bz_cpu_view **addend) {
    return product->level_unit->factors == BRAZEN_U8 && !product->level_unit->note_panel &&
           product->columns % (2 * call->step->kernels->lanes) == 0 &&
           bz_cpu_find_requantizing(call, how, addend);
}

static void find_rows(const bz_cpu_call *call, const bz_cpu_view *view, int64_t first,
                      int64_t count, char **rows) {
    const bz_layout *layout = &view->rows;
    const int64_t size = bz_cpu_place_size(view->dtype);
    for (int64_t i = 0; i < count;) {
        const bz_cpu_run run = bz_cpu_run_at(layout, first + i, count - i);
        char *const start = (char *)call->buffers[view->buffer] + run.position * size;
        for (int64_t j = 0; j < run.count; j++) rows[i++] = start + j * run.stride * size;
    }
}

static void find_diverted_rows(const bz_cpu_call *call, int64_t first, int64_t count, char **rows) {
    const bz_cpu_matrix to = bz_cpu_shifted(call->diversion, first - call->diverted.row, 0);
    const int64_t step = to.row_stride * bz_cpu_place_size(to.dtype);
    for (int64_t i = 0; i < count; i++) rows[i] = (char *)to.data + i * step;
}

bool bz_cpu_open_drain(const bz_cpu_call *call, const bz_cpu_product *product, bz_cpu_block block,
                       bz_cpu_drain *drain, bz_cpu_drain_rows *rows) {
    const bz_cpu_view *out = &call->step->out[0], *addend = call->step->short_epilogue.addend;
    const bool is_diverted = call->diversion.data != NULL;
    if (!(product->level_unit ? can_drain_levels(call, product, &drain->levels, &addend)
                              : can_drain_floats(call->step, product)) ||
        !lies_in_runs(out, product->groups == 1 && !is_diverted) ||
        (addend && !lies_in_runs(addend, false)))
        return false;
    // Both then count their columns from the diversion's first.
    const int64_t origin = is_diverted ? call->diverted.column : 0;
    drain->type = is_diverted ? call->diversion.dtype : out->dtype;
    drain->addend_type = addend ? addend->dtype : 0;
    drain->ceiling = bz_cpu_ceiling(call->step);
    drain->within = &out->within;
    drain->end_column = block.column + block.columns - origin;
    drain->overflowed = false;
    drain->waiting = (struct bz_cpu_drain_block){0};
    rows->column = block.column - origin;
    for (int64_t done = 0; done < block.rows;) {
        const bz_cpu_kept_rows kept =
            bz_cpu_next_kept_rows(product, block.row + done, block.rows - done);
        for (int64_t i = 0; i < kept.skipped; i++) rows->output[done++] = NULL;
        if (is_diverted) find_diverted_rows(call, kept.row, kept.rows, rows->output + done);
        else find_rows(call, out, kept.row, kept.rows, rows->output + done);
        if (addend) find_rows(call, addend, kept.row, kept.rows, (char **)rows->addend + done);
        for (int64_t i = 0; addend && origin && i < kept.rows; i++)
            rows->addend[done + i] += origin * bz_cpu_place_size(addend->dtype);
        done += kept.rows;
    }
    return true;
}

void bz_cpu_close_drain(const bz_cpu_call *call, bz_cpu_drain *drain) {
    const bool in_levels = call->step->gives_sums;
    if (in_levels) bz_cpu_empty_level_drain(call->step->kernels, drain);
    else call->step->kernels->empty_drain(drain);
    if (drain->overflowed && (in_levels || call->notes_overflow))
        bz_cpu_note_fault(call, BZ_FAULT_OVERFLOW);
}
