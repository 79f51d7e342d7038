// Runs an epilogue a term at a time, on chunks small enough that its terms stay in cache. Operands
// are read, and outputs written, where they lie whenever that is as rows of floats.
#include "runtime/cpu/chain.h"

#include <tgmath.h>

typedef float real;
typedef int64_t i64;
typedef uint64_t u64;
#define NONE 0
#define FAULT(kind) (bz_cpu_note_fault(call, bz_guarded_fault(kind)), 0)
#define WATCH(a, b) (fabs(a) <= (b) ? (void)0 : bz_cpu_note_fault(call, BZ_FAULT_OVERFLOW))

// A term's value on a chunk.
typedef struct {
    const void *data; // floats or int64_t
    int64_t stride;
    bool is_uniform; // along each row
} term_value;

#define AT(type, value)                                                                            \
    (((const type *)(value).data)[row * (value).stride + ((value).is_uniform ? 0 : column)])

#define EACH_ELEMENT                                                                               \
    for (int64_t row = 0, i = 0; row < rows; row++)                                                \
        for (int64_t column = 0; column < columns; column++, i++)

// NOLINTBEGIN(bugprone-branch-clone): functions that a kind of number lacks have equal cases
// The two below run functions that have no vector form. `to` is dense.
static void call_on_floats(const bz_cpu_call *call, const bz_term *term, void *restrict to,
                           const term_value in[3], int64_t rows, int64_t columns) {
    switch (term->function) {
#define SCALAR(id, name, arity, result, on_floats, on_integers)                                    \
    case BZ_##id:                                                                                  \
        EACH_ELEMENT {                                                                             \
            const real a = AT(real, in[0]), b = AT(real, in[1]);                                   \
            const i64 c = BZ_##id == BZ_SELECT ? AT(i64, in[2]) : 0;                               \
            (void)a, (void)b, (void)c;                                                             \
            if (term->is_float) ((real *)to)[i] = (real)(on_floats);                               \
            else ((i64 *)to)[i] = (i64)(on_floats);                                                \
        }                                                                                          \
        break;
#include "base/scalars.def"
#undef SCALAR
    default: break;
    }
}

static void call_on_integers(const bz_cpu_call *call, const bz_term *term, void *restrict to,
                             const term_value in[3], int64_t rows, int64_t columns) {
    if (term->is_float) {
        EACH_ELEMENT((real *)to)[i] = (real)AT(i64, in[0]);
        return;
    }
    switch (term->function) {
#define SCALAR(id, name, arity, result, on_floats, on_integers)                                    \
    case BZ_##id:                                                                                  \
        EACH_ELEMENT {                                                                             \
            const i64 a = AT(i64, in[0]), b = AT(i64, in[1]), c = AT(i64, in[2]);                  \
            (void)a, (void)b, (void)c;                                                             \
            ((i64 *)to)[i] = (i64)(on_integers);                                                   \
        }                                                                                          \
        break;
#include "base/scalars.def"
#undef SCALAR
    default: break;
    }
}
// NOLINTEND(bugprone-branch-clone)

// A mask that is the same along each row chooses whole rows.
static void select_rows(const bz_cpu_kernels *kernels, float *to, const term_value in[3],
                        int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row++) {
        const term_value *chosen = &in[((const i64 *)in[2].data)[row * in[2].stride] == 0];
        const bz_cpu_floats from = {(const float *)chosen->data + row * chosen->stride, 0,
                                    chosen->is_uniform};
        kernels->copy(to + row * columns, 0, from, from, 1, columns);
    }
}

typedef struct {
    const bz_cpu_call *call;
    bz_cpu_block block;
    bz_cpu_matrix result;
    bool stored[BZ_MAX_OUTPUTS];
} chunk;

// Narrow rows are better copied together, so that whole vectors are used.
static bz_cpu_matrix usable_in_place(const chunk *at, const bz_cpu_view *view) {
    const bz_cpu_matrix matrix = bz_cpu_in_place(at->call, view, at->block);
    const bool narrow = at->block.columns < 8 && matrix.row_stride != at->block.columns;
    return narrow ? (bz_cpu_matrix){0} : matrix;
}

static term_value read_operand(const chunk *at, const bz_term *term, bz_cpu_matrix room) {
    const bz_cpu_step *step = at->call->step;
    const bz_cpu_view *view = &step->in[step->main_count + term->integer];
    bz_cpu_matrix matrix = term->is_float ? usable_in_place(at, view) : (bz_cpu_matrix){0};
    if (matrix.data) return (term_value){matrix.data, matrix.row_stride};
    if (view->splits && view->within.digits == 1 && view->within.strides[0] == 0 &&
        at->block.columns >= BZ_MAX_LANES) {
        bz_cpu_block first = at->block;
        room.row_stride = first.columns = term->is_float ? BZ_MAX_LANES : 1;
        bz_cpu_read(at->call, view, first, room);
        return (term_value){room.data, room.row_stride, true};
    }
    bz_cpu_read(at->call, view, at->block, room);
    return (term_value){room.data, room.row_stride};
}

static term_value leaf(const chunk *at, const bz_term *term, bz_cpu_matrix room) {
    const bz_cpu_block block = at->block;
    if (term->function == BZ_OPERAND) return read_operand(at, term, room);
    if (term->function == BZ_LITERAL) {
        if (!term->is_float) return (term_value){&term->integer, 0, true};
        for (int lane = 0; lane < BZ_MAX_LANES; lane++)
            ((real *)room.data)[lane] = (real)term->number;
        return (term_value){room.data, 0, true};
    }
    if (term->function == BZ_INDEX) {
        i64 *index = room.data;
        for (int64_t row = block.row; row < block.row + block.rows; row++)
            for (int64_t j = 0; j < block.columns; j++)
                *index++ = row * at->call->step->width + block.column + j;
    } else if (at->result.dtype == room.dtype) {
        return (term_value){at->result.data, at->result.row_stride};
    } else {
        bz_cpu_copy(at->call->step->kernels, room, at->result, block.rows, block.columns);
    }
    return (term_value){room.data, room.row_stride};
}

// Where a float term is best computed: in an output that stores it, if that can be.
static bz_cpu_matrix destination(chunk *at, int index, bz_cpu_matrix room) {
    const bz_cpu_step *step = at->call->step;
    for (int i = 0; i < step->out_count; i++) {
        if (step->epilogue.outputs[i] != index) continue;
        const bz_cpu_matrix output = usable_in_place(at, &step->out[i]);
        at->stored[i] = output.data != NULL;
        if (output.data) return output;
    }
    return room;
}

static term_value call_function(chunk *at, int index, const term_value *values,
                                bz_cpu_matrix room) {
    const bz_cpu_step *step = at->call->step;
    const bz_term *term = &step->epilogue.terms[index];
    const bool on_floats = step->epilogue.terms[term->arguments[0]].is_float;
    bz_cpu_function *const vector = on_floats ? step->kernels->functions[term->function] : NULL;
    const bz_cpu_matrix to = vector ? destination(at, index, room) : room;

    int64_t rows = at->block.rows, columns = at->block.columns;
    bool is_one_row = to.row_stride == columns;
    term_value in[3];
    for (int i = 0; i < 3; i++) {
        in[i] = values[term->arguments[i < bz_scalars[term->function].arity ? i : 0]];
        is_one_row &= in[i].stride == (in[i].is_uniform ? 0 : columns);
    }
    if (is_one_row) columns *= rows, rows = 1;

    if (vector)
        vector(to.data, to.row_stride, (bz_cpu_floats){in[0].data, in[0].stride, in[0].is_uniform},
               (bz_cpu_floats){in[1].data, in[1].stride, in[1].is_uniform}, rows, columns);
    else if (on_floats && term->function == BZ_SELECT && in[2].is_uniform)
        select_rows(step->kernels, to.data, in, rows, columns);
    else if (on_floats) call_on_floats(at->call, term, to.data, in, rows, columns);
    else call_on_integers(at->call, term, to.data, in, rows, columns);
    return (term_value){to.data, to.row_stride};
}

static void finish_chunk(chunk *at, float *memory) {
    const bz_cpu_step *step = at->call->step;
    const bz_expr *epilogue = &step->epilogue;
    const int64_t elements = bz_round_up(at->block.rows * at->block.columns, BZ_MAX_LANES);
    term_value values[BZ_MAX_TERMS];
    for (int i = 0; i < epilogue->count; i++) {
        const bz_term *term = &epilogue->terms[i];
        const bz_cpu_matrix room = {term->is_float ? BRAZEN_F32 : BRAZEN_I64, memory,
                                    at->block.columns, 1};
        memory += term->is_float ? elements : 2 * elements;
        values[i] = bz_scalars[term->function].arity ? call_function(at, i, values, room)
                                                     : leaf(at, term, room);
    }
    for (int i = 0; i < step->out_count; i++) {
        if (at->stored[i]) continue;
        const int index = epilogue->outputs[i];
        const term_value value = values[index];
        bz_cpu_write(at->call, &step->out[i], at->block,
                     (bz_cpu_matrix){epilogue->terms[index].is_float ? BRAZEN_F32 : BRAZEN_I64,
                                     (void *)value.data, value.stride, !value.is_uniform});
    }
}

// False, having done nothing, unless all that it needs lies as rows of floats.
static bool finish_shortly(const bz_cpu_call *call, bz_cpu_block block, bz_cpu_matrix result) {
    const bz_cpu_step *step = call->step;
    const bz_cpu_short_epilogue *epilogue = &step->short_epilogue;
    if (!epilogue->holds || result.dtype != BRAZEN_F32 || block.columns < 8) return false;
    const bz_cpu_matrix out = bz_cpu_in_place(call, &step->out[0], block);
    const bz_cpu_matrix addend =
        epilogue->addend ? bz_cpu_in_place(call, epilogue->addend, block) : result;
    if (!out.data || !addend.data) return false;
    bz_cpu_floats x = {result.data, result.row_stride};
    if (epilogue->addend) {
        step->kernels->functions[BZ_ADD](out.data, out.row_stride, x,
                                         (bz_cpu_floats){addend.data, addend.row_stride},
                                         block.rows, block.columns);
        if (!epilogue->activation) return true;
        x = (bz_cpu_floats){out.data, out.row_stride};
    }
    (epilogue->activation ? epilogue->activation : step->kernels->copy)(
        out.data, out.row_stride, x, x, block.rows, block.columns);
    return true;
}

static bz_cpu_matrix scale_sums(const bz_cpu_call *call, bz_cpu_block block, bz_cpu_matrix sums) {
    const float *scales = bz_cpu_scales(call) + block.column;
    const float *bias = bz_cpu_scaled_bias(call) + block.column;
    for (int64_t i = 0; i < block.rows; i++) {
        union {
            int32_t sum;
            float number;
        } *const row = bz_cpu_shifted(sums, i, 0).data;
#pragma omp simd
        for (int64_t j = 0; j < block.columns; j++)
            row[j].number = (float)row[j].sum * scales[j] + bias[j];
    }
    return bz_cpu_float_rows(sums.data, sums.row_stride);
}

void bz_cpu_finish(const bz_cpu_call *call, bz_cpu_thread *thread, bz_cpu_block block,
                   bz_cpu_matrix result) {
    if (bz_is_level_type(result.dtype)) {
        bz_cpu_write(call, &call->step->out[0], block, result);
        return;
    }
    if (finish_shortly(call, block, result)) return;
    if (call->step->chain) {
        bz_cpu_run_chain(call, thread, block, result);
        return;
    }
    if (result.dtype == BRAZEN_I32) {
        bz_cpu_finish(call, thread, block, scale_sums(call, block, result));
        return;
    }
    const int64_t columns = bz_min(block.columns, BZ_CPU_CHUNK);
    const int64_t rows = (uint32_t)BZ_CPU_CHUNK / (uint32_t)columns;
    for (int64_t i = 0; i < block.rows; i += rows) {
        for (int64_t j = 0; j < block.columns; j += columns) {
            chunk at = {call,
                        {block.row + i, bz_min(rows, block.rows - i), block.column + j,
                         bz_min(columns, block.columns - j)},
                        result.data ? bz_cpu_shifted(result, i, j) : result};
            if (call->step->params.in_double)
                bz_cpu_finish_in_double(call, thread, at.block, at.result);
            else finish_chunk(&at, thread->terms);
        }
    }
}
