// Einsum, as views, sums and matrix products, from left to right.
#include "graph/ops/algebra.h"
#include "graph/ops/table.h"

#include <string.h>

// The axes of an ellipsis are the first labels, aligned at its end; then come A-Z and a-z.
enum { FIRST_LETTER = BRAZEN_MAX_RANK, LABELS = FIRST_LETTER + 52 };
typedef uint64_t label_set;

typedef struct {
    int count, items[LABELS];
} label_list;

typedef struct {
    bz_view view;
    label_list labels;
} labelled;

static label_set set_of(const label_list *labels) {
    label_set set = 0;
    for (int i = 0; i < labels->count; i++) set |= (label_set)1 << labels->items[i];
    return set;
}

static void append_set(label_list *labels, label_set set) {
    for (int label = 0; label < LABELS; label++)
        if (set >> label & 1) labels->items[labels->count++] = label;
}

// Appends those of `order` that are in `set`, once each.
static void append_in_order(label_list *labels, const label_list *order, label_set set) {
    for (int i = 0; i < order->count; i++)
        append_set(labels, set & ~set_of(labels) & (label_set)1 << order->items[i]);
}

// Reads `length` characters, in which an ellipsis stands for `hidden` axes.
static label_list parse_labels(bz_lowering *op, const char *text, size_t length, int64_t hidden) {
    label_list labels = {0};
    for (size_t i = 0; i < length && labels.count <= BRAZEN_MAX_RANK; i++) {
        const char c = text[i];
        if (c >= 'A' && c <= 'Z') labels.items[labels.count++] = FIRST_LETTER + c - 'A';
        else if (c >= 'a' && c <= 'z') labels.items[labels.count++] = FIRST_LETTER + 26 + c - 'a';
        else if (strncmp(text + i, "...", 3) == 0 && hidden >= 0) {
            append_set(&labels, bz_axes_from(FIRST_LETTER - (int)hidden, FIRST_LETTER));
            hidden = -1;
            i += 2;
        } else if (c != ' ')
            bz_invalid(op, "its equation does not fit its inputs at '%s'", text + i);
    }
    return labels;
}

static labelled label_input(bz_lowering *op, bz_view x, const char *text, size_t length,
                            int64_t *sizes) {
    int64_t hidden = x.shape.rank;
    for (size_t i = 0; i < length; i++) hidden -= text[i] != '.' && text[i] != ' ';
    const labelled term = {x, parse_labels(op, text, length, hidden)};
    if (term.labels.count != x.shape.rank)
        bz_invalid(op, "'%.*s' does not fit rank %d", (int)length, text, x.shape.rank);
    for (int axis = 0; axis < x.shape.rank && !bz_failed(op); axis++) {
        int64_t *size = &sizes[term.labels.items[axis]];
        if (*size == 1) *size = x.shape.dims[axis];
        if (x.shape.dims[axis] != *size && x.shape.dims[axis] != 1)
            bz_invalid(op, "one label has the sizes %" PRId64 " and %" PRId64, *size,
                       x.shape.dims[axis]);
    }
    return term;
}

// The term with one axis for each of `labels`: transposed, broadcast, and with diagonals taken.
static labelled arrange(bz_lowering *op, const labelled *term, const label_list *labels,
                        const int64_t *sizes) {
    const brazen_shape from = term->view.shape;
    brazen_shape shape = {.rank = labels->count};
    bz_walk walk = {0};
    for (int i = 0; i < labels->count && i < BRAZEN_MAX_RANK; i++) {
        int64_t step = 0;
        for (int axis = 0; axis < from.rank; axis++)
            if (term->labels.items[axis] == labels->items[i] && from.dims[axis] > 1)
                step += bz_axis_step(from, axis);
        shape.dims[i] = sizes[labels->items[i]];
        bz_loop(&walk, shape.dims[i], step);
    }
    return (labelled){bz_walk_view(op->graph, term->view, &walk, shape), *labels};
}

static labelled sum_all_but(bz_lowering *op, const labelled *term, label_set kept,
                            const int64_t *sizes) {
    label_list labels = {0};
    append_in_order(&labels, &term->labels, kept);
    const label_list left = labels;
    append_in_order(&labels, &term->labels, ~kept);
    const bz_view x = arrange(op, term, &labels, sizes).view;
    if (bz_failed(op)) return (labelled){0};
    const unsigned axes = bz_axes_from(left.count, labels.count);
    const bz_view sum = bz_reduce_any(op, x, axes, BZ_COMBINE_SUM);
    return (labelled){bz_reshape(op->graph, sum, bz_without_axes(x.shape, axes)), left};
}

// [the labels of `batch`, the term's own, those of `inner`], as rank 3.
static bz_view as_rows(bz_lowering *op, const labelled *term, const label_list *batch,
                       const label_list *inner, const int64_t *sizes) {
    label_list labels = *batch;
    append_in_order(&labels, &term->labels, ~set_of(inner));
    const int end = labels.count;
    append_in_order(&labels, inner, set_of(inner));
    const bz_view x = arrange(op, term, &labels, sizes).view;
    BZ_STOP_IF_FAILED(op);
    return bz_reshape(op->graph, x,
                      BZ_SHAPE(bz_elements_between(x.shape, 0, batch->count),
                               bz_elements_between(x.shape, batch->count, end),
                               bz_axis_step(x.shape, end - 1)));
}

static labelled contract(bz_lowering *op, labelled a, labelled b, label_set kept,
                         const int64_t *sizes) {
    a = sum_all_but(op, &a, kept | set_of(&b.labels), sizes);
    b = sum_all_but(op, &b, kept | set_of(&a.labels), sizes);
    label_list batch = {0}, inner = {0};
    append_in_order(&batch, &a.labels, set_of(&b.labels) & kept);
    append_in_order(&inner, &a.labels, set_of(&b.labels) & ~kept);
    const bz_view left = as_rows(op, &a, &batch, &inner, sizes);
    const bz_view right = bz_move_axis(op->graph, as_rows(op, &b, &batch, &inner, sizes), 1, 2);
    const bz_view product =
        inner.count ? bz_matmul(op, left, right) : bz_binary(op->graph, BZ_MUL, left, right);
    labelled result = {.labels = batch};
    append_in_order(&result.labels, &a.labels, kept);
    append_in_order(&result.labels, &b.labels, kept);
    brazen_shape shape = {.rank = result.labels.count};
    for (int i = 0; i < shape.rank && i < BRAZEN_MAX_RANK; i++)
        shape.dims[i] = sizes[result.labels.items[i]];
    if (bz_valid_shape(op, shape)) result.view = bz_reshape(op->graph, product, shape);
    return result;
}

// `text` is what follows the inputs' labels. Without "->", the output has the ellipsis and then
// the letters that occur once.
static label_list output_labels(bz_lowering *op, const char *text, const labelled *terms) {
    const label_set ellipsis = bz_axes_from(0, FIRST_LETTER);
    label_set seen = 0, repeated = 0;
    for (int i = 0; i < op->in_count; i++) {
        for (int axis = 0; axis < terms[i].labels.count; axis++) {
            repeated |= seen & (label_set)1 << terms[i].labels.items[axis];
            seen |= (label_set)1 << terms[i].labels.items[axis];
        }
    }
    label_list labels = {0};
    if (strncmp(text, "->", 2) == 0)
        labels =
            parse_labels(op, text + 2, strlen(text + 2), __builtin_popcountll(seen & ellipsis));
    else if (*text) bz_invalid(op, "its equation does not fit its inputs at '%s'", text);
    else append_set(&labels, seen & (ellipsis | ~repeated));
    if (set_of(&labels) & ~seen || __builtin_popcountll(set_of(&labels)) != labels.count)
        bz_invalid(op, "its output must name labels of its inputs, once each");
    return labels;
}

static bz_view einsum(bz_lowering *op) {
    const char *text = bz_string_attr(op, "equation", NULL);
    labelled *terms = bz_scratch(op, op->in_count, sizeof *terms);
    BZ_REQUIRE(op, text && terms, "the attribute 'equation' is missing");
    int64_t sizes[LABELS];
    for (int label = 0; label < LABELS; label++) sizes[label] = 1;
    for (int i = 0; i < op->in_count; i++) {
        BZ_REQUIRE(op, i == 0 || *text++ == ',',
                   "its equation has fewer operands than it has inputs");
        const size_t length = strcspn(text, ",-");
        terms[i] = label_input(op, op->in[i], text, length, sizes);
        text += length;
    }
    const label_list output = output_labels(op, text, terms);
    labelled result = terms[0];
    for (int i = 1; i < op->in_count && !bz_failed(op); i++) {
        label_set kept = set_of(&output);
        for (int later = i + 1; later < op->in_count; later++) kept |= set_of(&terms[later].labels);
        result = contract(op, result, terms[i], kept, sizes);
    }
    BZ_STOP_IF_FAILED(op);
    result = sum_all_but(op, &result, set_of(&output), sizes);
    return arrange(op, &result, &output, sizes).view;
}

static const bz_source_op ops[] = {{"Einsum", 1, BZ_MANY, BZ_TAKES_ANY, "equation", einsum}};
const bz_op_group bz_einsum_ops = {NULL, ops, BZ_COUNT(ops)};
