// Moving blocks between views, of any layout and type, and plain matrices.
#include "runtime/cpu/step.h"

#include <math.h>
#include <string.h>

typedef float loose_float __attribute__((aligned(1), may_alias));

static bz_cpu_matrix transposed(bz_cpu_matrix matrix) {
    return (bz_cpu_matrix){matrix.dtype, matrix.data, matrix.column_stride, matrix.row_stride};
}

// A photo's planes to pixels. Each store but the last runs over into the next pixel.
static void interleave_three(loose_float *to, const loose_float *from, int64_t plane,
                             int64_t pixels) {
    typedef float quad __attribute__((vector_size(16), aligned(1), may_alias));
    int64_t i = 0;
    for (; i + 1 < pixels; i++)
        *(quad *)(to + 3 * i) = (quad){from[i], from[plane + i], from[2 * plane + i]};
    for (int c = 0; c < 3 && i < pixels; c++) to[3 * i + c] = from[c * plane + i];
}

static void copy_strided_floats(const bz_cpu_kernels *kernels, bz_cpu_matrix to, bz_cpu_matrix from,
                                int64_t rows, int64_t columns) {
    if (from.column_stride == 1 && to.row_stride == 1 && rows >= kernels->lanes && columns >= 4) {
        kernels->transpose(to.data, to.column_stride, from.data, from.row_stride, rows, columns);
    } else if (from.row_stride == 1 && to.column_stride == 1 && columns >= kernels->lanes &&
               rows >= 4) {
        // NOLINTNEXTLINE(readability-suspicious-call-argument): the source's rows are the columns
        kernels->transpose(to.data, to.row_stride, from.data, from.column_stride, columns, rows);
    } else if (rows == 3 && to.row_stride == 1 && to.column_stride == 3 &&
               from.column_stride == 1) {
        interleave_three(to.data, from.data, from.row_stride, columns);
    } else {
        for (int64_t i = 0; i < rows; i++) {
            loose_float *const y = bz_cpu_shifted(to, i, 0).data;
            const loose_float *const x = bz_cpu_shifted(from, i, 0).data;
#pragma GCC unroll 4
            for (int64_t j = 0; j < columns; j++)
                y[j * to.column_stride] = x[j * from.column_stride];
        }
    }
}

static bool is_half(brazen_dtype dtype) { return dtype == BRAZEN_F16 || dtype == BRAZEN_BF16; }

static bool convert_to_half(brazen_dtype to_type, void *to, brazen_dtype from_type,
                            const void *from, int64_t count) {
    bz_convert(to_type, to, from_type, from, count);
    for (int64_t i = 0; i < count; i++)
        if (isinf(bz_load_float(to_type, to, i)) && isfinite(bz_load_float(from_type, from, i)))
            return true;
    return false;
}

// This and the copies below return whether a finite number became infinite in a 16-bit type.
static inline bool convert_run(const bz_cpu_kernels *kernels, brazen_dtype to_type, void *to,
                               brazen_dtype from_type, const void *from, int64_t count) {
    if (is_half(to_type) && from_type != to_type)
        return from_type == BRAZEN_F32 ? kernels->narrow(to_type, to, from, count)
                                       : convert_to_half(to_type, to, from_type, from, count);
    if (to_type == BRAZEN_F32 && is_half(from_type)) kernels->widen(to, from_type, from, count);
    else if (to_type == BRAZEN_F32 && bz_is_level_type(from_type))
        kernels->widen_bytes(&(bz_cpu_level_move){to_type, from_type, to, from, 0, 0, 1, count}, 0);
    else if (from_type == BRAZEN_F32 && bz_is_level_type(to_type))
        kernels->narrow_to_bytes(to_type, to, from, count);
    else bz_convert(to_type, to, from_type, from, count);
    return false;
}

static void move_elements(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                          int64_t size, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        char *const y = to + i * to_stride * size;
        const char *const x = from + i * from_stride * size;
        if (size == 2) memcpy(y, x, 2);
        else if (size == 4) memcpy(y, x, 4);
        else if (size == 8) memcpy(y, x, 8);
        else *y = *x;
    }
}

// Gathers, converts and scatters a stretch at a time, so that converting is still vectorised.
static bool convert_strided_run(const bz_cpu_kernels *kernels, bz_cpu_matrix to, bz_cpu_matrix from,
                                int64_t count) {
    enum { STRETCH = 128 };
    _Alignas(64) char gathered[8 * STRETCH], converted[8 * STRETCH];
    bool overflowed = false;
    for (int64_t done = 0; done < count; done += STRETCH) {
        const int64_t run = bz_min(STRETCH, count - done);
        move_elements(gathered, 1, bz_cpu_shifted(from, 0, done).data, from.column_stride,
                      (int64_t)brazen_dtype_size(from.dtype), run);
        overflowed |= convert_run(kernels, to.dtype, converted, from.dtype, gathered, run);
        move_elements(bz_cpu_shifted(to, 0, done).data, to.column_stride, converted, 1,
                      (int64_t)brazen_dtype_size(to.dtype), run);
    }
    return overflowed;
}

static bool copy_rows(const bz_cpu_kernels *kernels, bz_cpu_matrix to, bz_cpu_matrix from,
                      int64_t rows, int64_t columns) {
    const bool in_runs = to.column_stride == 1 && from.column_stride == 1;
    bool overflowed = false;
    if (in_runs && to.row_stride == columns && from.row_stride == columns) {
        overflowed = convert_run(kernels, to.dtype, to.data, from.dtype, from.data, rows * columns);
    } else if (in_runs && to.dtype == from.dtype && bz_is_level_type(to.dtype)) {
        kernels->move_levels(&(bz_cpu_level_move){to.dtype, to.dtype, to.data, from.data,
                                                  to.row_stride, from.row_stride, rows, columns});
    } else if (to.dtype == from.dtype && bz_is_level_type(to.dtype)) {
        for (int64_t row = 0; row < rows; row++)
            move_elements((char *)to.data + row * to.row_stride, to.column_stride,
                          (const char *)from.data + row * from.row_stride, from.column_stride, 1,
                          columns);
    } else if (to.dtype != BRAZEN_F32 || from.dtype != BRAZEN_F32) {
        const int64_t to_step = to.row_stride * (int64_t)brazen_dtype_size(to.dtype);
        const int64_t from_step = from.row_stride * (int64_t)brazen_dtype_size(from.dtype);
        char *const y = to.data, *const x = from.data;
        for (int64_t row = 0; row < rows; row++) {
            if (in_runs)
                overflowed |= convert_run(kernels, to.dtype, y + row * to_step, from.dtype,
                                          x + row * from_step, columns);
            else
                overflowed |= convert_strided_run(kernels, bz_cpu_shifted(to, row, 0),
                                                  bz_cpu_shifted(from, row, 0), columns);
        }
    } else if (in_runs && (uintptr_t)from.data % sizeof(float) == 0) {
        const bz_cpu_floats floats = {from.data, from.row_stride};
        kernels->copy(to.data, to.row_stride, floats, floats, rows, columns);
    } else {
        copy_strided_floats(kernels, to, from, rows, columns);
    }
    return overflowed;
}

bool bz_cpu_copy(const bz_cpu_kernels *kernels, bz_cpu_matrix to, bz_cpu_matrix from, int64_t rows,
                 int64_t columns) {
    const bool in_runs = to.column_stride == 1 && from.column_stride == 1 && columns > 1;
    if (!in_runs && columns < 8 && rows > columns)
        // NOLINTNEXTLINE(readability-suspicious-call-argument): the long side becomes the rows
        return copy_rows(kernels, transposed(to), transposed(from), columns, rows);
    return copy_rows(kernels, to, from, rows, columns);
}

void bz_cpu_set_width(bz_cpu_view *view, int64_t width) {
    view->width = width;
    view->splits = bz_layout_split(&view->layout, width, &view->rows, &view->within);
}

// The processor does not see short rows coming when they lie far apart, so they are fetched ahead.
static void read_ahead(const bz_cpu_kernels *kernels, bz_cpu_matrix to, bz_cpu_matrix from,
                       int64_t rows, int64_t columns) {
    enum { AHEAD = 16, LINE = 64, SHORT = 512 };
    const int64_t size = (int64_t)brazen_dtype_size(from.dtype), step = from.row_stride * size;
    if (from.column_stride != 1 || columns * size > SHORT || step <= 2 * SHORT ||
        rows < 2 * AHEAD) {
        bz_cpu_copy(kernels, to, from, rows, columns);
        return;
    }
    for (int64_t done = 0, fetched = 0; done < rows; done += AHEAD) {
        for (; fetched < bz_min(rows, done + 2 * AHEAD); fetched++)
            for (int64_t byte = 0; byte < columns * size; byte += LINE)
                __builtin_prefetch((const char *)from.data + fetched * step + byte);
        bz_cpu_copy(kernels, bz_cpu_shifted(to, done, 0), bz_cpu_shifted(from, done, 0),
                    bz_min(AHEAD, rows - done), columns);
    }
}

static void transfer(const bz_cpu_call *call, const bz_cpu_view *view, bz_cpu_block block,
                     bz_cpu_matrix matrix, bool reads) {
    const bz_cpu_matrix buffer = {view->dtype, call->buffers[view->buffer], 0, 1};
    for (int64_t i = 0; i < block.rows;) {
        const int64_t row = block.row + i;
        const bz_cpu_run down = view->splits ? bz_cpu_run_at(&view->rows, row, block.rows - i)
                                             : (bz_cpu_run){.count = 1};
        const int64_t first = block.column + (view->splits ? 0 : row * view->width);
        for (int64_t j = 0; j < block.columns;) {
            const bz_cpu_run across = bz_cpu_run_at(view->splits ? &view->within : &view->layout,
                                                    first + j, block.columns - j);
            const bz_cpu_matrix there = {
                view->dtype, bz_cpu_shifted(buffer, 0, down.position + across.position).data,
                down.stride, across.stride};
            const bz_cpu_matrix here = bz_cpu_shifted(matrix, i, j);
            if (reads) read_ahead(call->step->kernels, here, there, down.count, across.count);
            else if (bz_cpu_copy(call->step->kernels, there, here, down.count, across.count) &&
                     call->notes_overflow)
                bz_cpu_note_fault(call, BZ_FAULT_OVERFLOW);
            j += across.count;
        }
        i += down.count;
    }
}

void bz_cpu_read(const bz_cpu_call *call, const bz_cpu_view *view, bz_cpu_block block,
                 bz_cpu_matrix to) {
    transfer(call, view, block, to, true);
}

static bool is_diverted(const bz_cpu_call *call, const bz_cpu_view *view) {
    return call->diversion.data && view == call->step->out;
}

static bz_cpu_matrix diversion_of(const bz_cpu_call *call, bz_cpu_block block) {
    return bz_cpu_shifted(call->diversion, block.row - call->diverted.row,
                          block.column - call->diverted.column);
}

void bz_cpu_write(const bz_cpu_call *call, const bz_cpu_view *view, bz_cpu_block block,
                  bz_cpu_matrix from) {
    if (!is_diverted(call, view)) transfer(call, view, block, from, false);
    else if (bz_cpu_copy(call->step->kernels, diversion_of(call, block), from, block.rows,
                         block.columns) &&
             call->notes_overflow)
        bz_cpu_note_fault(call, BZ_FAULT_OVERFLOW);
}

bz_cpu_matrix bz_cpu_as_matrix(const bz_cpu_call *call, const bz_cpu_view *view,
                               bz_cpu_block block) {
    if (is_diverted(call, view)) return diversion_of(call, block);
    char *const buffer = call->buffers[view->buffer];
    const size_t size = bz_type_row(view->dtype)->size;
    if (!view->splits || (uintptr_t)buffer & (size - 1)) return (bz_cpu_matrix){0};
    const bz_cpu_run down = bz_cpu_run_at(&view->rows, block.row, block.rows);
    const bz_cpu_run across = bz_cpu_run_at(&view->within, block.column, block.columns);
    if (down.count < block.rows || across.count < block.columns) return (bz_cpu_matrix){0};
    return (bz_cpu_matrix){view->dtype, buffer + (down.position + across.position) * (int64_t)size,
                           down.stride, across.stride};
}

bz_cpu_matrix bz_cpu_in_place(const bz_cpu_call *call, const bz_cpu_view *view,
                              bz_cpu_block block) {
    if ((is_diverted(call, view) ? call->diversion.dtype : view->dtype) != BRAZEN_F32)
        return (bz_cpu_matrix){0};
    const bz_cpu_matrix matrix = bz_cpu_as_matrix(call, view, block);
    return matrix.column_stride == 1 ? matrix : (bz_cpu_matrix){0};
}

bz_cpu_matrix bz_cpu_read_floats(const bz_cpu_call *call, const bz_cpu_view *view,
                                 bz_cpu_block block, float *room) {
    const bz_cpu_matrix there = bz_cpu_in_place(call, view, block);
    if (there.data) return there;
    bz_cpu_read(call, view, block, bz_cpu_float_rows(room, block.columns));
    return bz_cpu_float_rows(room, block.columns);
}

void bz_cpu_want_array(bz_cpu_step *step, int operand, brazen_dtype kind) {
    bz_cpu_view *view = &step->in[operand];
    const int last = view->shape.rank - 1;
    bool usable = view->dtype == kind && (uintptr_t)view->constant % brazen_dtype_size(kind) == 0 &&
                  bz_layout_strides(&view->layout, view->shape, view->strides) &&
                  (view->strides[last] == 1 || view->shape.dims[last] == 1);
    for (int axis = 0; usable && kind == BRAZEN_BF16 && axis < last; axis++)
        usable = view->strides[axis] % 2 == 0;
    view->strides[last] = 1;
    if (usable) return;
    for (int axis = 0; axis < last; axis++)
        view->strides[axis] = bz_elements_between(view->shape, axis + 1, last + 1);
    view->staged_as = kind;
    view->staged_at =
        bz_cpu_reserve(&step->shared_floats,
                       bz_ceil_div(bz_elements(view->shape) * (int64_t)brazen_dtype_size(kind), 4));
}

static void stage_block(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                        bz_cpu_block block) {
    (void)thread;
    const bz_cpu_view *view = job;
    const bz_cpu_matrix array = {view->staged_as, call->shared + view->staged_at, view->width, 1};
    bz_cpu_read(call, view, block, bz_cpu_shifted(array, block.row, block.column));
}

void bz_cpu_stage_arrays(const bz_cpu_call *call) {
    for (int i = 0; i < call->step->main_count; i++) {
        const bz_cpu_view *view = &call->step->in[i];
        if (view->staged_as && bz_elements(view->shape) && !(i == 0 && call->feeder))
            bz_cpu_each_block(call, bz_elements(view->shape) / view->width, view->width, 512,
                              stage_block, view);
    }
}

const void *bz_cpu_array(const bz_cpu_call *call, int operand) {
    const bz_cpu_view *view = &call->step->in[operand];
    if (view->staged_as) return call->shared + view->staged_at;
    return (const char *)call->buffers[view->buffer] +
           view->layout.offset * (int64_t)brazen_dtype_size(view->dtype);
}
