// Keeping attention's bias small, since there is a number of it for every score.
#include "base/key_pattern.h"
#include "passes/rules.h"
#include "passes/tools/site.h"
#include "passes/tools/weights.h"

// A bias that is the sum of two much smaller terms, such as one for each key's line and one for its
// column, is never made: Attention adds them itself.
bool bz_take_bias_terms(bz_graph *graph, bz_node *attention, const bz_pass_options *options) {
    (void)options;
    if (attention->main_count != BZ_FIRST_BIAS + 1 || !bz_is_plain(attention)) return false;
    const bz_view bias = attention->in[BZ_FIRST_BIAS];
    const bz_site sum = bz_site_of(bias);
    if (bz_function_of(&sum) != BZ_ADD) return false;
    bz_view in[BZ_FIRST_BIAS + 2] = {attention->in[0], attention->in[1], attention->in[2]};
    int64_t positions = 0;
    for (int side = 0; side < 2; side++) {
        const bz_view term = bz_argument(&sum, side).view;
        if (!term.value || !bz_holds_floats(term) || term.value->dtype == BRAZEN_F64) return false;
        in[BZ_FIRST_BIAS + side] = bz_reshape(graph, term, bias.shape);
        positions += bz_count_positions(&term.layout);
    }
    if (2 * positions > bz_count_positions(&bias.layout)) return false;
    const bz_view result = bz_emit(graph, attention->op, &attention->params, in, BZ_COUNT(in));
    bz_inherit_modules(graph, result, attention);
    bz_replace_result(graph, attention, result);
    return true;
}

// Splits a term into its different rows, and which of those each row is. False if it has no rows.
static bool find_distinct_rows(bz_view term, int64_t pitch, bz_view *distinct, bz_layout *place) {
    const int64_t keys = term.shape.dims[3];
    bz_layout rows, within;
    if (!bz_layout_split(&term.layout, keys, &rows, &within) || rows.digits == BZ_MAX_DIGITS)
        return false;
    bz_layout kept = rows, packed = rows;
    int64_t count = 1;
    for (int digit = rows.digits - 1; digit >= 0; digit--) {
        if (rows.strides[digit] == 0) kept.sizes[digit] = 1;
        else packed.strides[digit] = count * pitch, count *= rows.sizes[digit];
    }
    packed.sizes[rows.digits] = keys, packed.strides[rows.digits] = 1;
    *place = bz_layout_strided(rows.digits + 1, packed.sizes, packed.strides, 0);
    if (kept.digits + within.digits > BZ_MAX_DIGITS) return false;
    for (int digit = 0; digit < within.digits; digit++, kept.digits++)
        kept.sizes[kept.digits] = within.sizes[digit],
        kept.strides[kept.digits] = within.strides[digit];
    *distinct = (bz_view){term.value, BZ_SHAPE(count, keys),
                          bz_layout_strided(kept.digits, kept.sizes, kept.strides, rows.offset)};
    return true;
}

// Tensor cores take a constant bias in rows of whole 16-byte pieces. It is FP16 if the factors are
// and it fits, as in a model that was made for FP16. A mask of the lowest float does not.
bool bz_lay_out_bias(bz_graph *graph, bz_node *attention, const bz_pass_options *options) {
    enum { PITCH_MULTIPLE = 8 };
    if (!bz_target_of(options)->has_tensor_cores) return false;
    for (int i = BZ_FIRST_BIAS; i < attention->main_count; i++) {
        const bz_view term = attention->in[i];
        const int64_t keys = term.shape.dims[3], pitch = bz_round_up(keys, PITCH_MULTIPLE);
        const bz_key_pattern pattern = bz_key_pattern_of(&term.layout, keys);
        bz_view distinct;
        bz_layout place;
        if (!bz_is_constant(term) || !bz_is_narrow_float(bz_type_of(attention->in[0])) ||
            bz_elements(term.shape) == 0 || pattern.repeats > 1 || pattern.period < keys ||
            !find_distinct_rows(term, pitch, &distinct, &place) ||
            bz_elements(distinct.shape) > 2 * term.value->elements)
            continue;
        const bool narrows =
            bz_type_of(attention->in[0]) == BRAZEN_F16 && bz_constant_fits(term.value, BRAZEN_F16);
        const brazen_dtype dtype = narrows ? BRAZEN_F16 : term.value->dtype;
        const int64_t rows = distinct.shape.dims[0];
        if (dtype == term.value->dtype && bz_same_layout(&place, &term.layout) &&
            term.value->elements >= rows * pitch)
            continue;
        void *data;
        const bz_view table = bz_new_constant(graph, dtype, BZ_SHAPE(rows, pitch), &data);
        if (!data) return false;
        for (int64_t row = 0; row < rows; row++)
            bz_layout_read(dtype, (char *)data + row * pitch * (int64_t)brazen_dtype_size(dtype),
                           term.value->dtype, term.value->data, &distinct.layout, row * keys, keys);
        bz_set_operand(graph, attention, i, (bz_view){table.value, term.shape, place});
        return true;
    }
    return false;
}
