// Rotary positions, as a GPU's product can apply them to its own results. The Maps that turn q and
// k become one over all of the Linear's columns, which multiplies neighbouring pairs by one table
// of complex numbers, or by two tables if it is no true rotation, as in V-JEPA 2. Where a channel's
// partner is half a head away, the weights' rows are reordered, which changes no score as long as q
// and k are reordered alike.
#include "passes/rules.h"
#include "passes/tools/draft.h"
#include "passes/tools/weights.h"

#include <string.h>

// The Map that makes q or k.
typedef struct {
    const bz_node *map;
    int own, partner;    // its operands from the Linear; the others are constants
    int64_t first, half; // of the Linear's columns; the distance between partners
    bz_layout to_map;    // from [rows, its columns]
} rotation;

typedef struct {
    const bz_node *linear;
    rotation rotations[2];
    brazen_shape shape; // of either: [images, tokens, heads, channels]
    int64_t table_heads;
} projection;

// Whether it gives a constant times one operand plus a constant times the other.
static bool is_linear(const rotation *r) {
    enum { CONSTANT, LINEAR, OTHER } kinds[BZ_MAX_TERMS];
    const bz_expr *expr = &r->map->epilogue;
    for (int t = 0; t < expr->count; t++) {
        const bz_term *term = &expr->terms[t];
        int arguments[3] = {CONSTANT, CONSTANT, CONSTANT};
        for (int k = 0; k < bz_scalars[term->function].arity; k++)
            arguments[k] = kinds[term->arguments[k]];
        const int a = arguments[0], b = arguments[1];
        bool holds = false;
        switch (term->function) {
        case BZ_OPERAND: holds = term->integer == r->own || term->integer == r->partner; break;
        case BZ_NEG: holds = a == LINEAR; break;
        case BZ_MUL: holds = a + b == LINEAR; break;
        case BZ_ADD:
        case BZ_SUB:
        case BZ_SELECT: holds = a == LINEAR && b == LINEAR && arguments[2] == CONSTANT; break;
        default: break;
        }
        kinds[t] = holds ? LINEAR : a + b + arguments[2] == CONSTANT ? CONSTANT : OTHER;
    }
    return kinds[expr->outputs[0]] == LINEAR;
}

// Of [rows, width] columns from `first` on, in blocks of 2 x `half`, with strides for those two.
static bz_layout blocks_of(const bz_node *linear, const rotation *r, int64_t between,
                           int64_t within) {
    const int64_t rows = linear->shape.dims[0], width = bz_elements(r->map->shape) / rows;
    return bz_layout_strided(4, (int64_t[]){rows, width / r->half / 2, 2, r->half},
                             (int64_t[]){linear->shape.dims[1], 2 * r->half, between, within},
                             r->first + (between < 0 ? r->half : 0));
}

static bool match_rotation(bz_view turned, const bz_node **linear, rotation *r) {
    const bz_node *map = turned.value->producer;
    if (!map || map->op != &bz_op_map || map->out_count != 1 || turned.value->uses != 1 ||
        !bz_is_plain_arithmetic(&map->epilogue))
        return false;
    *r = (rotation){map, -1, -1};
    for (int i = 0; i < map->in_count; i++) {
        const bz_layout *layout = &map->in[i].layout;
        if (bz_is_constant(map->in[i])) continue;
        int *role = &r->own;
        for (int digit = 0; digit < layout->digits; digit++)
            if (layout->strides[digit] < 0) role = &r->partner, r->half = -layout->strides[digit];
        if (*role >= 0) return false;
        *role = i;
    }
    if (r->own < 0 || r->partner < 0 || !is_linear(r)) return false;
    const bz_view own = map->in[r->own];
    bz_view partner = map->in[r->partner];
    *linear = bz_plain_producer(own, &bz_op_linear);
    r->first = own.layout.offset;
    if (!*linear || partner.value != own.value || own.value->dtype != turned.value->dtype ||
        bz_elements(map->shape) % ((*linear)->shape.dims[0] * 2 * r->half))
        return false;
    const bz_layout slice = blocks_of(*linear, r, r->half, 1);
    const bz_layout swapped = blocks_of(*linear, r, -r->half, 1);
    return bz_relate_layouts(&own.layout, &slice, &r->to_map) &&
           bz_reindex(partner, &r->to_map, map->shape, &partner) &&
           bz_same_layout(&partner.layout, &swapped);
}

// Each head of `turned` must be whole channels of one row, in their order.
static bool find_columns(const projection *p, const rotation *r, bz_view turned, bz_layout *at) {
    const bz_layout slice = blocks_of(p->linear, r, r->half, 1);
    bz_layout to_slice, rows;
    bz_origin origin;
    return bz_find_origin(turned, &origin) && bz_layout_invert(&r->to_map, &to_slice) &&
           bz_layout_compose(&to_slice, &origin.at, at) &&
           bz_whole_rows(at, p->shape.dims[3], &rows) && bz_layout_compose(&slice, at, at);
}

static bool match_projection(const bz_node *attention, projection *p) {
    const bz_node *other;
    const rotation *q = &p->rotations[0], *k = &p->rotations[1];
    if (!match_rotation(attention->in[0], &p->linear, &p->rotations[0]) ||
        !match_rotation(attention->in[1], &other, &p->rotations[1]) || other != p->linear)
        return false;
    const int64_t *dims = attention->in[0].shape.dims, *product = p->linear->shape.dims;
    const int64_t width = bz_elements(q->map->shape) / product[0];
    const bz_value *result = p->linear->out[0].value;
    p->shape = BZ_SHAPE(product[0] / dims[2], dims[2], width / dims[3], dims[3]);
    return bz_elements(p->shape) == bz_elements(q->map->shape) &&
           bz_elements(p->shape) == bz_elements(k->map->shape) && q->half == k->half &&
           q->first != k->first && q->first % width == 0 && k->first % width == 0 &&
           product[1] % width == 0 && bz_max(q->first, k->first) < product[1] &&
           dims[3] % (2 * q->half) == 0 && dims[3] % 8 == 0 && product[0] > 8 &&
           p->linear->main_count == 3 && bz_is_narrow_float(result->dtype) &&
           result->uses == 4 + (attention->in[2].value == result);
}

// The Map's constants as [tokens, table_heads, channels]. False unless all images share them.
static bool view_constants(projection *p, const rotation *r, bz_view *views) {
    for (int i = 0; i < r->map->in_count; i++) {
        if (!bz_is_constant(r->map->in[i])) continue;
        if (!bz_reindex(r->map->in[i], &r->to_map, p->shape, &views[i]) ||
            !bz_repeats_along(views[i], 0))
            return false;
        if (!bz_repeats_along(views[i], 2)) p->table_heads = p->shape.dims[2];
    }
    return true;
}

// What the Map multiplies the own channel and its partner by, at one index of the shape.
static void find_factors(const rotation *r, const bz_view *views, int64_t index, float *factors) {
    bz_scalar_value operands[BZ_MAX_TERMS], terms[BZ_MAX_TERMS];
    for (int i = 0; i < r->map->in_count; i++) {
        if (i == r->own || i == r->partner) continue;
        const bz_value *value = views[i].value;
        const int64_t at = bz_layout_at(&views[i].layout, index);
        if (bz_is_float(value->dtype))
            operands[i].number = bz_load_float(value->dtype, value->data, at);
        else operands[i].integer = bz_load_int(value->dtype, value->data, at);
    }
    for (int i = 0; i < 2; i++) {
        operands[r->own].number = 1 - i;
        operands[r->partner].number = i;
        bz_expr_evaluate(&r->map->epilogue, (bz_scalar_value){0}, operands, 0, terms);
        factors[i] = (float)terms[r->map->epilogue.outputs[0]].number;
    }
}

// Where the first of pair `pair` lies among the old channels.
static int64_t first_of_pair(const rotation *r, int64_t pair) {
    return pair / r->half * 2 * r->half + pair % r->half;
}

// What each channel and its partner are multiplied by: [tokens, slices, table_heads, channels].
typedef struct {
    bz_matrix own, partner;
} factor_tables;

static void fill_tables(const projection *p, const rotation *r, const bz_view *views,
                        const factor_tables *tables) {
    const int64_t *dims = p->shape.dims, width = dims[2] * dims[3];
    const int64_t slices = tables->own.view.shape.dims[1], row = p->table_heads * dims[3];
    for (int64_t i = 0; i < dims[1] * row; i++) {
        const int64_t token = i / row, at = (token * slices + r->first / width) * row + i % row;
        float factors[2];
        find_factors(r, views, token * width + first_of_pair(r, i % row / 2) + i % 2 * r->half,
                     factors);
        tables->own.data[at] = factors[0];
        tables->partner.data[at] = factors[1];
    }
}

// False if the images do not share them.
static bool make_tables(bz_graph *graph, projection *p, factor_tables *tables) {
    bz_view views[2][BZ_MAX_EPILOGUE_OPERANDS];
    p->table_heads = 1;
    for (int i = 0; i < 2; i++)
        if (!view_constants(p, &p->rotations[i], views[i])) return false;
    const int64_t *dims = p->shape.dims, slices = p->linear->shape.dims[1] / (dims[2] * dims[3]);
    const brazen_shape shape = BZ_SHAPE(dims[1], slices, p->table_heads, dims[3]);
    *tables = (factor_tables){bz_new_matrix(graph, shape), bz_new_matrix(graph, shape)};
    if (!tables->own.data || !tables->partner.data) return false;
    for (int64_t i = 0; i < bz_elements(shape); i++) tables->own.data[i] = 1;
    for (int i = 0; i < 2; i++) fill_tables(p, &p->rotations[i], views[i], tables);
    return true;
}

// True rotations need only one table, of complex numbers. This makes the first one so.
static bool pack_rotations(const factor_tables *tables) {
    float *own = tables->own.data;
    const float *partner = tables->partner.data;
    const int64_t count = bz_elements(tables->own.view.shape);
    for (int64_t i = 0; i < count; i += 2)
        if (own[i] != own[i + 1] || partner[i] != -partner[i + 1]) return false;
    for (int64_t i = 1; i < count; i += 2) own[i] = partner[i];
    return true;
}

// As [images, tokens, slices, heads, channels], in FP16. The null view if that would spoil it.
static bz_view narrow_table(bz_graph *graph, const projection *p, const bz_matrix *table) {
    const int64_t *dims = p->shape.dims;
    if (!bz_survives_rounding(table, BRAZEN_F16)) return (bz_view){0};
    return bz_broadcast(graph, bz_materialize(graph, table->view, BRAZEN_F16),
                        BZ_SHAPE(dims[0], dims[1], table->view.shape.dims[1], dims[2], dims[3]));
}

// The weights or the bias, with partners next to each other.
static bz_view pair_rows(bz_graph *graph, const projection *p, bz_view old) {
    const int64_t length = bz_elements(old.shape) / old.shape.dims[0];
    if (p->rotations[0].half == 1) return old;
    const bz_matrix paired = bz_load_matrix(graph, old);
    for (const rotation *r = p->rotations; paired.data && r < p->rotations + 2; r++)
        for (int64_t row = 0; row < p->shape.dims[2] * p->shape.dims[3]; row++) {
            const int64_t from = r->first + first_of_pair(r, row / 2) + row % 2 * r->half;
            bz_layout_read(BRAZEN_F32, paired.data + (r->first + row) * length, old.value->dtype,
                           old.value->data, &old.layout, from * length, length);
        }
    return paired.view;
}

static int swapped_operand(bz_draft *draft, bz_view x) {
    const bz_layout swap = bz_swapped_pairs(bz_elements(x.shape));
    return bz_reindex(x, &swap, x.shape, &x) ? bz_draft_operand(draft, x) : -1;
}

// Without a table for the partners, the first one holds complex numbers.
static int turn_pairs(bz_draft *draft, bz_view x, bz_view table, bz_view partners) {
    bz_expr *expr = &draft->expr;
    const int own = bz_draft_operand(draft, table);
    int cosine = own, sine;
    if (partners.value) {
        sine = bz_draft_operand(draft, partners);
    } else {
        const int other = swapped_operand(draft, table);
        const int is_odd = bz_expr_call(expr, BZ_AND, bz_expr_leaf(expr, BZ_INDEX, false, 0),
                                        bz_expr_integer(expr, 1), 0);
        cosine = bz_expr_call(expr, BZ_SELECT, other, own, is_odd);
        sine = bz_expr_call(expr, BZ_SELECT, own, bz_expr_call(expr, BZ_NEG, other, 0, 0), is_odd);
    }
    const int kept = bz_expr_call(expr, BZ_MUL, bz_draft_operand(draft, x), cosine, 0);
    const int crossed = bz_expr_call(expr, BZ_MUL, swapped_operand(draft, x), sine, 0);
    return bz_expr_call(expr, BZ_ADD, kept, crossed, 0);
}

static bz_view like(bz_graph *graph, bz_view view) {
    view.value = bz_new_value(graph, view.value->dtype, view.value->elements);
    return view;
}

// Whether v is none of the columns that are turned.
static bool lies_apart(const projection *p, bz_view v) {
    const int64_t width = p->shape.dims[2] * p->shape.dims[3], first = v.layout.offset;
    const int64_t *product = p->linear->shape.dims;
    const bz_layout slice =
        bz_layout_strided(2, (int64_t[]){product[0], width}, (int64_t[]){product[1], 1}, first);
    bz_layout order;
    return first % width == 0 && first < product[1] && first != p->rotations[0].first &&
           first != p->rotations[1].first && bz_relate_layouts(&slice, &v.layout, &order);
}

bool bz_pair_rotations(bz_graph *graph, bz_node *attention, const bz_pass_options *options) {
    projection p;
    bz_layout columns[3] = {[2] = attention->in[2].layout};
    if (!bz_is_gpu(bz_target_of(options)) || options->keeps_weights ||
        !match_projection(attention, &p))
        return false;
    const bz_node *linear = p.linear;
    const bool makes_values = attention->in[2].value == linear->out[0].value;
    if (!find_columns(&p, &p.rotations[0], attention->in[0], &columns[0]) ||
        !find_columns(&p, &p.rotations[1], attention->in[1], &columns[1]) ||
        (makes_values && !lies_apart(&p, attention->in[2])))
        return false;
    factor_tables factors;
    if (!make_tables(graph, &p, &factors)) return false;
    const bool rotates = pack_rotations(&factors);
    const bz_view table = narrow_table(graph, &p, &factors.own);
    const bz_view partners = rotates ? (bz_view){0} : narrow_table(graph, &p, &factors.partner);
    if (!table.value || !(rotates || partners.value)) return false;

    bz_draft product = {.expr = linear->epilogue}, turn = {0};
    const bz_view paired = like(graph, linear->out[0]), turned = like(graph, linear->out[0]);
    bz_draft_output(&product, paired, linear->epilogue.outputs[0]);
    bz_draft_output(&turn, turned, turn_pairs(&turn, paired, table, partners));
    if (!bz_finish_draft(&turn)) return false;
    bz_node model = *linear;
    model.in = (bz_view[]){linear->in[0], pair_rows(graph, &p, linear->in[1]),
                           pair_rows(graph, &p, linear->in[2])};
    graph->cursor = linear->out[0].value->producer;
    bz_commit_draft(graph, &model, &product);
    bz_node *map =
        bz_commit_draft(graph, &(bz_node){.op = &bz_op_map, .shape = linear->shape}, &turn);
    if (!map) return false;
    bz_cover_modules(graph, map, p.rotations[0].map);
    for (int i = 0; i < 2 + makes_values; i++)
        bz_set_operand(graph, attention, i,
                       (bz_view){turned.value, attention->in[i].shape, columns[i]});
    return true;
}
