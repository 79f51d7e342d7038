#include "passes/rules.h"
#include "passes/tools/views.h"

// Writes the parts' offsets from the first as digits, the fastest first. Returns how many, or -1.
static int find_digits(const bz_node *concat, int64_t *sizes, int64_t *strides) {
    const bz_view *parts = concat->in;
    int digits = 0;
    for (int span = 1; span < concat->main_count; span *= (int)sizes[digits++]) {
        const int64_t first = parts[0].layout.offset, stride = parts[span].layout.offset - first;
        int size = 2;
        while (size * span < concat->main_count &&
               parts[size * span].layout.offset == first + size * stride)
            size++;
        if (concat->main_count % (size * span) || digits == BZ_MAX_DIGITS) return -1;
        for (int i = span; i < size * span; i++)
            if (parts[i].layout.offset != parts[i % span].layout.offset + i / span * stride)
                return -1;
        sizes[digits] = size;
        strides[digits] = stride;
    }
    return digits;
}

static bool join_equal_slices(const bz_node *concat, bz_view *whole) {
    const bz_view first = concat->in[0];
    for (int i = 1; i < concat->main_count; i++) {
        bz_view part = concat->in[i];
        part.layout.offset = first.layout.offset;
        if (!bz_same_view(part, first) || !bz_same_shape(part.shape, first.shape)) return false;
    }
    int64_t between[2][BZ_MAX_DIGITS], sizes[BZ_MAX_DIGITS], strides[BZ_MAX_DIGITS];
    const int middle = find_digits(concat, between[0], between[1]);
    bz_layout outer, inner;
    if (middle < 0 ||
        !bz_layout_split(&first.layout, bz_elements_between(first.shape, 1, 3), &outer, &inner) ||
        outer.digits + middle + inner.digits > BZ_MAX_DIGITS)
        return false;
    int digits = 0;
    for (int i = 0; i < outer.digits; i++, digits++)
        sizes[digits] = outer.sizes[i], strides[digits] = outer.strides[i];
    for (int i = middle - 1; i >= 0; i--, digits++)
        sizes[digits] = between[0][i], strides[digits] = between[1][i];
    for (int i = 0; i < inner.digits; i++, digits++)
        sizes[digits] = inner.sizes[i], strides[digits] = inner.strides[i];
    *whole = (bz_view){first.value, concat->shape,
                       bz_layout_strided(digits, sizes, strides, outer.offset)};
    return true;
}

// Evenly spaced slices of one value, as where Swin joins each 2x2 pixels, are a view of it. So are
// two neighbouring ones, as where a slice is assigned to itself.
bool bz_concat_as_view(bz_graph *graph, bz_node *concat, const bz_pass_options *options) {
    (void)options;
    const bz_view *in = concat->in;
    bz_view whole;
    if (!bz_is_plain(concat) || in->value->dtype != concat->out[0].value->dtype ||
        !(join_equal_slices(concat, &whole) ||
          (concat->main_count == 2 && bz_join_slices(in[0], in[1], concat->shape, &whole))))
        return false;
    if (!bz_can_redirect(graph, concat->out[0].value, &whole.layout)) return false;
    bz_replace_result(graph, concat, whole);
    return true;
}
