// Epilogues in FP64, an element at a time, by the function that defines their meaning.
#include "runtime/cpu/step.h"

// Each term has a row of BZ_CPU_CHUNK wide numbers in the thread's memory.
static bz_cpu_matrix room_of(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block,
                             int term) {
    const brazen_dtype kind = call->step->epilogue.terms[term].is_float ? BRAZEN_F64 : BRAZEN_I64;
    return (bz_cpu_matrix){kind, (bz_scalar_value *)thread->terms + term * BZ_CPU_CHUNK,
                           block.columns, 1};
}

void bz_cpu_finish_in_double(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block,
                             bz_cpu_matrix result) {
    const bz_cpu_step *step = call->step;
    const bz_expr *expr = &step->epilogue;
    bz_scalar_value(*const rows)[BZ_CPU_CHUNK] = (void *)thread->terms;
    for (int t = 0; t < expr->count; t++) {
        const bz_term *term = &expr->terms[t];
        const bz_cpu_matrix room = room_of(call, thread, block, t);
        if (term->function == BZ_OPERAND)
            bz_cpu_read(call, &step->in[step->main_count + term->integer], block, room);
        else if (term->function == BZ_RESULT)
            bz_cpu_copy(step->kernels, room, result, block.rows, block.columns);
    }
    for (int64_t i = 0; i < block.rows * block.columns; i++) {
        const int64_t index =
            (block.row + i / block.columns) * step->width + block.column + i % block.columns;
        bz_scalar_value terms[BZ_MAX_TERMS];
        for (int t = 0; t < expr->count; t++) {
            const bz_scalar function = expr->terms[t].function;
            const bool was_read = function == BZ_OPERAND || function == BZ_RESULT;
            terms[t] = was_read ? rows[t][i] : bz_evaluate_term(expr, t, index, terms);
            rows[t][i] = terms[t];
        }
    }
    for (int i = 0; i < step->out_count; i++)
        bz_cpu_write(call, &step->out[i], block, room_of(call, thread, block, expr->outputs[i]));
}
