#include "base/layout.h"

#include "base/number.h"

#include <stdlib.h>
#include <string.h>

// Adds a fastest digit, keeping the shortest form. False when there is no room.
static bool append_digit(bz_layout *layout, int64_t size, int64_t stride) {
    const int last = layout->digits - 1;
    if (size == 1) return true;
    if (last >= 0 && layout->strides[last] == size * stride) {
        layout->sizes[last] *= size;
        layout->strides[last] = stride;
        return true;
    }
    if (layout->digits == BZ_MAX_DIGITS) return false;
    layout->sizes[layout->digits] = size;
    layout->strides[layout->digits++] = stride;
    return true;
}

bz_layout bz_layout_dense(int64_t elements) {
    bz_layout layout = {0};
    append_digit(&layout, elements, 1);
    return layout;
}

bz_layout bz_layout_strided(int rank, const int64_t *sizes, const int64_t *strides,
                            int64_t offset) {
    bz_layout layout = {.offset = offset};
    for (int axis = 0; axis < rank; axis++) {
        if (sizes[axis] == 0) return bz_layout_dense(0);
        append_digit(&layout, sizes[axis], strides[axis]);
    }
    return layout;
}

int64_t bz_layout_elements(const bz_layout *layout) {
    int64_t elements = 1;
    for (int digit = 0; digit < layout->digits; digit++) elements *= layout->sizes[digit];
    return elements;
}

int64_t bz_layout_at(const bz_layout *layout, int64_t index) {
    int64_t position = layout->offset;
    for (int digit = layout->digits - 1; digit > 0; digit--) {
        position += index % layout->sizes[digit] * layout->strides[digit];
        index /= layout->sizes[digit];
    }
    return layout->digits ? position + index * layout->strides[0] : position;
}

bool bz_same_layout(const bz_layout *a, const bz_layout *b) {
    const size_t bytes = (size_t)a->digits * sizeof(int64_t);
    return a->digits == b->digits && a->offset == b->offset &&
           memcmp(a->sizes, b->sizes, bytes) == 0 && memcmp(a->strides, b->strides, bytes) == 0;
}

bool bz_layout_is_contiguous(const bz_layout *layout) {
    return layout->digits == 0 || (layout->digits == 1 && layout->strides[0] == 1);
}

bool bz_layout_fits(const bz_layout *layout, int64_t elements) {
    if (layout->digits < 0 || layout->digits > BZ_MAX_DIGITS) return false;
    if (layout->digits == 1 && layout->sizes[0] == 0) return true;
    int64_t lowest = layout->offset, highest = layout->offset, count = 1;
    for (int digit = 0; digit < layout->digits; digit++) {
        int64_t reach;
        int64_t *end = layout->strides[digit] < 0 ? &lowest : &highest;
        if (layout->sizes[digit] < 1 ||
            __builtin_mul_overflow(count, layout->sizes[digit], &count) ||
            __builtin_mul_overflow(layout->sizes[digit] - 1, layout->strides[digit], &reach) ||
            __builtin_add_overflow(*end, reach, end))
            return false;
    }
    return count <= BZ_MAX_ELEMENTS && lowest >= 0 && highest < elements;
}

// Composition works while no step of `outer` carries from one of `inner`'s digits into the next.
// This tracks the range that each of those digits takes.
typedef struct {
    const bz_layout *inner;
    int64_t lowest[BZ_MAX_DIGITS], highest[BZ_MAX_DIGITS];
} digit_ranges;

static void write_in_digits(const bz_layout *inner, int64_t index, int64_t *digits) {
    for (int digit = inner->digits - 1; digit > 0; digit--) {
        digits[digit] = index % inner->sizes[digit];
        index /= inner->sizes[digit];
    }
    digits[0] = index;
}

// How many steps of `stride` stay clear of a carry, at most `size`.
static int64_t steps_without_carry(const digit_ranges *ranges, const int64_t *step, int64_t size) {
    for (int digit = 0; digit < ranges->inner->digits; digit++) {
        const int64_t room = step[digit] > 0
                                 ? ranges->inner->sizes[digit] - 1 - ranges->highest[digit]
                                 : ranges->lowest[digit];
        if (step[digit]) size = bz_min(size, room / llabs(step[digit]) + 1);
    }
    return size;
}

bool bz_layout_compose(const bz_layout *inner, const bz_layout *outer, bz_layout *out) {
    if (bz_layout_elements(outer) == 0) {
        *out = bz_layout_dense(0);
        return true;
    }
    digit_ranges ranges = {.inner = inner};
    write_in_digits(inner, outer->offset, ranges.lowest);
    memcpy(ranges.highest, ranges.lowest, sizeof ranges.highest);

    int64_t sizes[2 * BZ_MAX_DIGITS], strides[2 * BZ_MAX_DIGITS]; // fastest first
    int pieces = 0;
    for (int digit = outer->digits - 1; digit >= 0; digit--) {
        for (int64_t size = outer->sizes[digit], stride = outer->strides[digit]; size > 1;) {
            int64_t step[BZ_MAX_DIGITS];
            write_in_digits(inner, stride, step);
            const int64_t piece = steps_without_carry(&ranges, step, size);
            if (piece < 2 || size % piece || pieces == BZ_COUNT(sizes)) return false;
            sizes[pieces] = piece;
            strides[pieces] = 0;
            for (int i = 0; i < inner->digits; i++) {
                (step[i] > 0 ? ranges.highest : ranges.lowest)[i] += (piece - 1) * step[i];
                strides[pieces] += step[i] * inner->strides[i];
            }
            pieces++;
            size /= piece;
            stride *= piece;
        }
    }
    bz_layout composed = {.offset = bz_layout_at(inner, outer->offset)};
    while (pieces--)
        if (!append_digit(&composed, sizes[pieces], strides[pieces])) return false;
    *out = composed;
    return true;
}

bool bz_layout_invert(const bz_layout *layout, bz_layout *out) {
    bz_layout inverse = {0};
    if (layout->offset != 0) return false;
    for (int64_t span = bz_layout_elements(layout); span > 1;) {
        int digit = layout->digits - 1;
        int64_t index_stride = 1;
        while (digit >= 0 && layout->sizes[digit] * layout->strides[digit] != span)
            index_stride *= layout->sizes[digit--];
        if (digit < 0) return false;
        append_digit(&inverse, layout->sizes[digit], index_stride);
        span = layout->strides[digit];
    }
    if (bz_layout_elements(&inverse) != bz_layout_elements(layout)) return false;
    *out = inverse;
    return true;
}

bool bz_layout_split(const bz_layout *layout, int64_t columns, bz_layout *rows, bz_layout *within) {
    const int64_t elements = bz_layout_elements(layout);
    if (columns < 1 || elements == 0 || elements % columns) return false;
    bz_layout slow = {.offset = layout->offset}, fast = {0};
    int64_t rows_left = elements / columns;
    for (int digit = 0; digit < layout->digits; digit++) {
        const int64_t size = layout->sizes[digit], stride = layout->strides[digit];
        const int64_t slow_size = bz_min(size, rows_left);
        if (size % slow_size || rows_left % slow_size) return false;
        append_digit(&slow, slow_size, stride * (size / slow_size));
        append_digit(&fast, size / slow_size, stride);
        rows_left /= slow_size;
    }
    *rows = slow;
    *within = fast;
    return true;
}

bool bz_layout_strides(const bz_layout *layout, brazen_shape shape, int64_t *strides) {
    bz_layout rest = *layout, within;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        if (!bz_layout_split(&rest, shape.dims[axis], &rest, &within) || within.digits > 1)
            return false;
        strides[axis] = within.digits ? within.strides[0] : 0;
    }
    return true;
}

// Converts `count` elements; the strides are in elements.
static void convert_run(brazen_dtype to_type, char *to, int64_t to_stride, brazen_dtype from_type,
                        const char *from, int64_t from_stride, int64_t count) {
    const int64_t to_step = to_stride * (int64_t)brazen_dtype_size(to_type);
    const int64_t from_step = from_stride * (int64_t)brazen_dtype_size(from_type);
    if (to_stride == 1 && from_stride == 1) {
        bz_convert(to_type, to, from_type, from, count);
    } else if (to_type == from_type && brazen_dtype_size(to_type) == 4) {
        for (int64_t i = 0; i < count; i++) memcpy(to + i * to_step, from + i * from_step, 4);
    } else {
        for (int64_t i = 0; i < count; i++)
            bz_convert(to_type, to + i * to_step, from_type, from + i * from_step, 1);
    }
}

// The elements from `index` on that lie at one stride, at most `count`.
static int64_t run_at(const bz_layout *layout, int64_t index, int64_t count, int64_t *stride) {
    const int last = layout->digits - 1;
    *stride = last < 0 ? 1 : layout->strides[last];
    return last < 0 ? count : bz_min(count, layout->sizes[last] - index % layout->sizes[last]);
}

void bz_layout_read(brazen_dtype to_type, void *to, brazen_dtype from_type, const void *from,
                    const bz_layout *layout, int64_t first, int64_t count) {
    const int64_t to_size = (int64_t)brazen_dtype_size(to_type);
    const int64_t from_size = (int64_t)brazen_dtype_size(from_type);
    for (int64_t done = 0, stride, run; done < count; done += run) {
        run = run_at(layout, first + done, count - done, &stride);
        convert_run(to_type, (char *)to + done * to_size, 1, from_type,
                    (const char *)from + bz_layout_at(layout, first + done) * from_size, stride,
                    run);
    }
}

void bz_layout_write(brazen_dtype to_type, void *to, const bz_layout *layout, int64_t first,
                     brazen_dtype from_type, const void *from, int64_t count) {
    const int64_t to_size = (int64_t)brazen_dtype_size(to_type);
    const int64_t from_size = (int64_t)brazen_dtype_size(from_type);
    for (int64_t done = 0, stride, run; done < count; done += run) {
        run = run_at(layout, first + done, count - done, &stride);
        convert_run(to_type, (char *)to + bz_layout_at(layout, first + done) * to_size, stride,
                    from_type, (const char *)from + done * from_size, 1, run);
    }
}
