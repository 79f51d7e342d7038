// Recognises the common epilogues, which run in one pass and not a term at a time.
#include "runtime/cpu/step.h"

#include <math.h>

// The argument beside the literal `number`, if `term` calls `function` on the two; else NULL.
static const bz_term *beside(const bz_term *terms, const bz_term *term, bz_scalar function,
                             float number) {
    for (int side = 0; term && term->function == function && side < 2; side++) {
        const bz_term *literal = &terms[term->arguments[side]];
        if (literal->function == BZ_LITERAL && (float)literal->number == number)
            return &terms[term->arguments[1 - side]];
    }
    return NULL;
}

static const bz_term *inside(const bz_term *terms, const bz_term *term, bz_scalar function) {
    return term && term->function == function ? &terms[term->arguments[0]] : NULL;
}

// Sets the activation that `term` ends with, and returns what that is applied to.
static const bz_term *peel_activation(const bz_cpu_step *step, const bz_term *term,
                                      bz_cpu_function **activation) {
    const bz_term *terms = step->epilogue.terms, *x;
    for (int side = 0; term->function == BZ_MUL && side < 2; side++) {
        const bz_term *gate = &terms[term->arguments[side]];
        const bz_term *ramp = inside(terms, beside(terms, gate, BZ_MIN, 1), BZ_RELU);
        x = &terms[term->arguments[1 - side]];
        if (inside(terms, gate, BZ_SIGMOID) == x) *activation = step->kernels->silu;
        if (beside(terms, beside(terms, ramp, BZ_ADD, 0.5F), BZ_MUL, 1.0F / 6) == x)
            *activation = step->kernels->hard_swish;
        if (*activation) return x;
    }
    if ((x = inside(terms, beside(terms, term, BZ_MIN, 6), BZ_RELU))) {
        *activation = step->kernels->relu6;
        return x;
    }
    if (bz_scalars[term->function].arity == 1)
        *activation = step->kernels->functions[term->function];
    return *activation ? &terms[term->arguments[0]] : term;
}

bz_cpu_short_epilogue bz_cpu_match_short_epilogue(const bz_cpu_step *step) {
    const bz_term *terms = step->epilogue.terms;
    bz_cpu_short_epilogue match = {0};
    const bz_term *term =
        peel_activation(step, &terms[step->epilogue.outputs[0]], &match.activation);
    for (int side = 0; side < 2 && term->function == BZ_ADD && !match.addend; side++) {
        const bz_term *other = &terms[term->arguments[side]];
        if (other->function != BZ_OPERAND) continue;
        match.addend = &step->in[step->main_count + other->integer];
        term = &terms[term->arguments[1 - side]];
    }
    match.holds = step->out_count == 1 && term->function == BZ_RESULT && term->is_float;
    return match;
}

float bz_cpu_ceiling(const bz_cpu_step *step) {
    bz_cpu_function *const activation = step->short_epilogue.activation;
    if (activation == step->kernels->relu6) return 6;
    return activation == step->kernels->functions[BZ_RELU] ? INFINITY : 0;
}

bz_cpu_matrix bz_cpu_room_for(const bz_cpu_call *call, const bz_cpu_thread *thread,
                              brazen_dtype kind, bz_cpu_block block) {
    const bz_cpu_short_epilogue *epilogue = &call->step->short_epilogue;
    if (bz_is_level_type(kind)) {
        const bz_cpu_matrix levels = bz_cpu_as_matrix(call, &call->step->out[0], block);
        if (levels.column_stride == 1) return levels;
    }
    const bz_cpu_matrix output = kind == BRAZEN_F32 && epilogue->holds && !epilogue->addend
                                     ? bz_cpu_in_place(call, &call->step->out[0], block)
                                     : (bz_cpu_matrix){0};
    return output.data ? output : bz_cpu_tile_for(thread, kind, block);
}

void bz_cpu_finish_room(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block,
                        bz_cpu_matrix room) {
    bz_cpu_function *const activation = call->step->short_epilogue.activation;
    const bz_cpu_floats x = {room.data, room.row_stride};
    if (room.data == thread->tile) bz_cpu_finish(call, thread, block, room);
    else if (activation) activation(room.data, x.stride, x, x, block.rows, block.columns);
}
