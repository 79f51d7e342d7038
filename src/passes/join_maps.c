// Concat(f(x[:a], c), f(x[a:b], d), x[b:]) -> one Map over all of x, whose constants are joined:
// rotary positions that turn a piece of each head for each of a picture's or a video's axes.
#include "passes/rules.h"
#include "passes/tools/draft.h"
#include "passes/tools/slice_mask.h"
#include "passes/tools/weights.h"

enum { MOST_PARTS = 8 };

// A row is all that the Concat has for one index of its first axis.
typedef struct {
    const bz_node *concat, *model;
    int count; // of the first parts, which Maps like `model` make; the rest pass through
    int64_t starts[MOST_PARTS + 1];                         // in a row
    bz_view operands[MOST_PARTS][BZ_MAX_EPILOGUE_OPERANDS]; // [rows, the part's columns]
} pieces;

static bool add_piece(pieces *p) {
    const bz_view part = p->concat->in[p->count];
    bz_origin origin;
    if (part.value->uses != 1 || bz_elements(part.shape) != part.value->elements ||
        !bz_find_origin(part, &origin))
        return false;
    const bz_node *map = origin.node, *model = p->count ? p->model : map;
    if (map->op != &bz_op_map || map->out_count != 1 || !bz_stores_unchanged(map, 0) ||
        !bz_is_plain_arithmetic(&map->epilogue) || map->in_count != model->in_count ||
        map->in_count > BZ_MAX_EPILOGUE_OPERANDS ||
        !bz_same_epilogue(&map->epilogue, &model->epilogue))
        return false;
    const brazen_shape shape = BZ_SHAPE(part.shape.dims[0], bz_elements_between(part.shape, 1, 3));
    for (int i = 0; i < map->in_count; i++)
        if (!bz_holds_floats(map->in[i]) ||
            bz_is_constant(map->in[i]) != bz_is_constant(model->in[i]) ||
            !bz_reindex(map->in[i], &origin.at, shape, &p->operands[p->count][i]))
            return false;
    p->model = model;
    p->count++;
    return true;
}

static int64_t columns_of(const pieces *p) { return p->starts[p->concat->in_count]; }

static bool has_part(const pieces *p, bz_view whole, int index, bz_view part) {
    const brazen_shape shape =
        BZ_SHAPE(whole.shape.dims[0], p->starts[index + 1] - p->starts[index]);
    const bz_layout slice =
        bz_layout_strided(2, shape.dims, (int64_t[]){columns_of(p), 1}, p->starts[index]);
    return bz_reindex(whole, &slice, shape, &whole) && bz_same_view(whole, part);
}

// The first piece's operand, continued over whole rows in blocks of `block` columns, if every other
// piece's operand is a part of that.
static bool continue_blocks(const pieces *p, int operand, int64_t block, bz_view *whole) {
    const bz_view first = p->operands[0][operand];
    bz_layout rows, within, blocks, inner;
    if (columns_of(p) % block || !bz_layout_split(&first.layout, p->starts[1], &rows, &within) ||
        !bz_layout_split(&within, block, &blocks, &inner) ||
        rows.digits + 1 + inner.digits > BZ_MAX_DIGITS)
        return false;
    bz_add_digit(&rows, columns_of(p) / block, block);
    for (int i = 0; i < inner.digits; i++) bz_add_digit(&rows, inner.sizes[i], inner.strides[i]);
    *whole =
        (bz_view){first.value, BZ_SHAPE(first.shape.dims[0], columns_of(p)), bz_shortened(&rows)};
    bool holds = bz_layout_fits(&whole->layout, first.value->elements);
    for (int i = 0; i < p->count && holds; i++)
        holds = has_part(p, *whole, i, p->operands[i][operand]);
    return holds;
}

static bz_view join_computed(const pieces *p, int operand) {
    const int64_t blocks[] = {1, 2, p->starts[1]}; // channels, pairs, or pieces with two halves
    bz_view whole;
    for (int i = 0; i < BZ_COUNT(blocks); i++)
        if (continue_blocks(p, operand, blocks[i], &whole)) return whole;
    return (bz_view){0};
}

// A short pattern that repeats, such as signs, may straddle the rows. Those are then read as the
// first one, if they all equal it.
static bool split_constant(bz_graph *graph, bz_view *table, bz_layout *rows) {
    const int64_t *dims = table->shape.dims;
    const bz_layout *layout = &table->layout;
    bz_layout within;
    if (bz_layout_split(layout, dims[1], rows, &within)) return true;
    if (layout->digits != 2 || layout->strides[0]) return false;
    const bz_value *value = table->value;
    const bz_view row = bz_new_matrix(graph, BZ_SHAPE(dims[1])).view;
    if (!row.value) return false;
    bz_layout_read(BRAZEN_F32, (void *)row.value->data, value->dtype, value->data, layout, 0,
                   dims[1]);
    for (int64_t i = 0; i < layout->sizes[1]; i++)
        if (bz_load_float(value->dtype, value->data, bz_layout_at(layout, i)) !=
            bz_load_float(value->dtype, value->data,
                          bz_layout_at(layout, (i + dims[1]) % layout->sizes[1])))
            return false;
    *table = bz_broadcast(graph, row, table->shape);
    return bz_layout_split(layout, dims[1], rows, &within);
}

// The rows that a table does not repeat, and which of those each row is.
static void find_distinct_rows(const bz_layout *rows, bz_layout *distinct, bz_layout *numbers) {
    int64_t sizes[BZ_MAX_DIGITS], steps[BZ_MAX_DIGITS], strides[BZ_MAX_DIGITS], step = 1, count = 1;
    for (int digit = rows->digits - 1; digit >= 0; step *= rows->sizes[digit--]) {
        sizes[digit] = rows->strides[digit] ? rows->sizes[digit] : 1;
        steps[digit] = step;
        strides[digit] = rows->strides[digit] ? count : 0;
        count *= sizes[digit];
    }
    *distinct = bz_layout_strided(rows->digits, sizes, steps, 0);
    *numbers = bz_layout_strided(rows->digits, rows->sizes, strides, 0);
}

static bz_view join_constants(bz_graph *graph, const pieces *p, int operand) {
    bz_view parts[MOST_PARTS + 1];
    bz_layout rows, distinct, numbers, first_numbers;
    int64_t count = 0;
    for (int i = 0; i < p->count; i++) {
        bz_view table = p->operands[i][operand];
        if (!split_constant(graph, &table, &rows) || rows.digits == BZ_MAX_DIGITS)
            return (bz_view){0};
        find_distinct_rows(&rows, &distinct, &numbers);
        if (i == 0) first_numbers = numbers;
        if (!bz_same_layout(&numbers, &first_numbers)) return (bz_view){0};
        count = bz_layout_elements(&distinct);
        parts[i] = bz_take_rows(graph, table, &distinct, BZ_SHAPE(count, table.shape.dims[1]));
    }
    parts[p->count] = bz_broadcast(graph, bz_float_constant(graph, 0),
                                   BZ_SHAPE(count, columns_of(p) - p->starts[p->count]));
    return bz_take_rows(graph, bz_concat(graph, parts, p->count + 1, 1), &first_numbers,
                        BZ_SHAPE(p->concat->shape.dims[0], columns_of(p)));
}

static bool holds_the_rest(const pieces *p, bz_view whole) {
    bool holds = true;
    for (int i = p->count; i < p->concat->in_count && holds; i++)
        holds = has_part(p, whole, i, p->concat->in[i]);
    return holds;
}

bool bz_join_maps(bz_graph *graph, bz_node *concat, const bz_pass_options *options) {
    (void)options;
    pieces p = {concat};
    if (concat->in_count > MOST_PARTS || !bz_is_plain(concat) || !bz_holds_floats(concat->out[0]))
        return false;
    for (int i = 0; i < concat->in_count; i++)
        p.starts[i + 1] = p.starts[i] + bz_elements_between(concat->in[i].shape, 1, 3);
    while (p.count < concat->in_count && add_piece(&p)) continue;
    if (p.count < 2) return false;

    bz_draft draft = {0};
    int terms[BZ_MAX_EPILOGUE_OPERANDS], passed = -1;
    for (int constants = 0; constants < 2; constants++) { // those last, since they take time
        for (int i = 0; i < p.model->in_count; i++) {
            if (bz_is_constant(p.model->in[i]) != constants) continue;
            const bz_view whole = constants ? join_constants(graph, &p, i) : join_computed(&p, i);
            if (!whole.value) return false;
            terms[i] = bz_draft_operand(&draft, whole);
            if (!constants && holds_the_rest(&p, whole)) passed = terms[i];
        }
        if (passed < 0) return false;
    }
    int result = bz_draft_copy(&draft, p.model, p.model->epilogue.outputs[0], terms);
    if (p.count < concat->in_count) {
        const bz_view mask =
            bz_slice_mask(graph, concat->shape, 0, p.starts[p.count] / concat->shape.dims[2]);
        result =
            bz_expr_call(&draft.expr, BZ_SELECT, result, passed, bz_draft_operand(&draft, mask));
    }
    bz_draft_output(&draft, concat->out[0], result);
    if (!bz_finish_draft(&draft)) return false;
    bz_node *whole =
        bz_commit_draft(graph, &(bz_node){.op = &bz_op_map, .shape = concat->shape}, &draft);
    bz_cover_modules(graph, whole, p.model);
    return whole;
}
