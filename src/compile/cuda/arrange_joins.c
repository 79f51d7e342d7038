// A part at one end of a wider row stays where it is: the Concat joins all of that row, and its
// readers take a slice. So Concat(h, x) and Concat(r, x) of a GRU lie as [h x r]. Any other part
// that an earlier Concat has taken is stored once more by the node that makes it.
#include "compile/cuda/arrange_joins.h"

#include "compile/cuda/channel_joins.h"
#include "passes/tools/views.h"

enum { MULTIPLE = 8 };

typedef struct {
    bz_value *host; // the Concat's result that the value will lie in, or NULL
    int64_t first_column;
    bz_value *twin; // the latest other value with the same numbers, or NULL
} home;

typedef struct {
    bz_graph *graph;
    BZ_LIST(home) homes; // by value id
    home nowhere;        // for when memory runs out
} arranger;

// Neighbouring parts of a Concat that are neighbours in the rows of `host` too.
typedef struct {
    bz_value *host; // NULL where the part is no columns of a computed value
    int64_t pitch, first_column, columns;
    int first_part, end_part;
} run;

// It lasts until the next call.
static home *home_of(arranger *a, const bz_value *value) {
    while (a->homes.count <= value->id) {
        home *added = BZ_PUSH(&a->graph->arena, &a->homes);
        if (!added) {
            bz_graph_fail(a->graph, BRAZEN_OUT_OF_MEMORY, "out of memory");
            return &a->nowhere;
        }
        *added = (home){0};
    }
    return &a->homes.items[value->id];
}

static run locate_part(arranger *a, const bz_node *concat, int index) {
    const bz_view part = concat->in[index];
    const int64_t rows = part.shape.dims[0], pitch = part.value->elements / rows;
    run r = {NULL, 0, part.layout.offset, part.shape.dims[1], index, index + 1};
    const bz_layout columns =
        bz_layout_strided(2, part.shape.dims, (int64_t[]){pitch, 1}, r.first_column);
    if (!part.value->producer || bz_is_output(a->graph, part.value) ||
        part.value->dtype != concat->out[0].value->dtype || pitch * rows != part.value->elements ||
        !bz_same_layout(&part.layout, &columns))
        return r;
    r.host = part.value;
    for (home own; (own = *home_of(a, r.host)).host; r.host = own.host) {
        if (own.host->producer->shape.dims[0] != rows)
            return (run){0, 0, 0, r.columns, index, index + 1};
        r.first_column += own.first_column;
    }
    r.pitch = r.host->elements / rows;
    return r;
}

// Whether the part is a constant that follows the part before it in that one's host too.
static bool follows_in_host(arranger *a, const bz_node *concat, int index) {
    const bz_value *host = home_of(a, concat->in[index - 1].value)->host;
    const bz_node *first = host ? host->producer : NULL;
    if (!first || !bz_is_constant(concat->in[index]) ||
        bz_count_reads(first, concat->in[index - 1].value) != 1)
        return false;
    for (int i = 1; i < first->in_count; i++)
        if (bz_same_view(first->in[i - 1], concat->in[index - 1]))
            return bz_same_operand(first->in[i], concat->in[index]);
    return false;
}

static int list_runs(arranger *a, const bz_node *concat, run *runs) {
    int count = 0;
    for (int i = 0; i < concat->in_count; i++) {
        const run next = locate_part(a, concat, i);
        run *last = count ? &runs[count - 1] : NULL;
        if (last && last->host &&
            ((next.host == last->host && next.first_column == last->first_column + last->columns) ||
             follows_in_host(a, concat, i))) {
            last->columns += next.columns;
            last->end_part++;
        } else {
            runs[count++] = next;
        }
    }
    return count;
}

static bool is_slice(const run *r) { return r->host && r->columns < r->pitch; }

static bool lies_in_pieces(const run *r) {
    return (r->pitch | r->first_column | r->columns) % MULTIPLE == 0;
}

static bool shares_host(const run *runs, int count, int index) {
    for (int i = 0; i < count; i++)
        if (i != index && runs[i].host == runs[index].host) return true;
    return false;
}

// ---- Twins ----

static void read_latest_twins(arranger *a, bz_node *concat) {
    for (int i = 0; i < concat->in_count; i++) {
        bz_view part = concat->in[i];
        part.value = home_of(a, part.value)->twin;
        if (part.value) bz_set_operand(a->graph, concat, i, part);
    }
}

static bool can_store_again(bz_view part) {
    const bz_node *maker = part.value->producer;
    return maker && bz_is_dense(part) && maker->op != &bz_op_concat && maker->op != &bz_op_custom &&
           maker->out_count < BZ_MAX_OUTPUTS;
}

static void give_twins(arranger *a, bz_node *concat, const run *r) {
    for (int i = r->first_part; i < r->end_part; i++)
        if (!bz_is_constant(concat->in[i]) && !can_store_again(concat->in[i])) return;
    for (int i = r->first_part; i < r->end_part; i++) {
        bz_view part = concat->in[i];
        if (!can_store_again(part)) continue;
        bz_node *maker = part.value->producer;
        int output = 0;
        while (maker->out[output].value != part.value) output++;
        bz_view stored = maker->out[output];
        stored.value = bz_new_value(a->graph, part.value->dtype, part.value->elements);
        if (!stored.value) return;
        bz_set_output(a->graph, maker, maker->out_count, stored, maker->epilogue.outputs[output]);
        home_of(a, part.value)->twin = stored.value;
        part.value = stored.value;
        bz_set_operand(a->graph, concat, i, part);
    }
}

// ---- Slices at the ends ----

static void add_run(bz_new_join *join, int64_t *end, const bz_node *concat, const run *r,
                    bool with_host) {
    int64_t start = *end + (with_host ? r->first_column : 0);
    for (int i = r->first_part; i < r->end_part; start += concat->in[i++].shape.dims[1]) {
        join->starts[i] = start;
        if (!with_host) join->parts[join->count++] = concat->in[i];
    }
    if (with_host)
        join->parts[join->count++] =
            (bz_view){r->host, BZ_SHAPE(concat->shape.dims[0], r->pitch, 1),
                      bz_layout_dense(r->host->elements)};
    *end += with_host ? r->pitch : r->columns;
}

// `front` ends its host's rows, and `back` starts its host's. Either may be NULL.
static bz_node *join_hosts(bz_graph *graph, bz_node *concat, const run *runs, int count,
                           const run *front, const run *back) {
    bz_new_join join = {.first = front ? front->first_column : 0,
                        .channels = concat->shape.dims[1]};
    int64_t end = 0;
    if (front) add_run(&join, &end, concat, front, true);
    for (const run *r = runs; r < runs + count; r++)
        if (r != front && r != back) add_run(&join, &end, concat, r, false);
    if (back) add_run(&join, &end, concat, back, true);
    return bz_rejoin(graph, concat, &join);
}

// Returns the Concat that takes its place, or NULL on failure.
static bz_node *arrange(arranger *a, bz_node *concat) {
    run runs[BZ_MOST_JOINED_PARTS];
    const int count = list_runs(a, concat, runs);
    const bool can_reorder = bz_is_joined_for_products(a->graph, concat);
    const run *front = NULL, *back = NULL;
    for (const run *r = runs; r < runs + count && concat->shape.dims[1] % MULTIPLE == 0; r++) {
        if (!is_slice(r) || !lies_in_pieces(r)) continue;
        const bool can_stay =
            can_reorder && count > 1 && !shares_host(runs, count, (int)(r - runs));
        if (can_stay && !front && r->first_column + r->columns == r->pitch) front = r;
        else if (can_stay && !back && r->first_column == 0) back = r;
        else give_twins(a, concat, r);
    }
    return front || back ? join_hosts(a->graph, concat, runs, count, front, back) : concat;
}

static void take_in_parts(arranger *a, const bz_node *concat) {
    run runs[BZ_MOST_JOINED_PARTS];
    const int count = list_runs(a, concat, runs);
    int64_t column = 0;
    for (const run *r = runs; r < runs + count; column += r++->columns) {
        if (!r->host || is_slice(r)) continue;
        home *own = home_of(a, r->host);
        own->host = concat->out[0].value;
        own->first_column = column;
    }
}

void bz_arrange_joins(bz_graph *graph) {
    arranger a = {graph};
    for (bz_node *node = graph->first; node && graph->status == BRAZEN_OK; node = node->next) {
        if (!bz_joins_channels(node) || bz_is_output(graph, node->out[0].value)) continue;
        read_latest_twins(&a, node);
        const bz_node *concat = arrange(&a, node);
        if (concat) take_in_parts(&a, concat);
    }
    bz_remove_dead(graph);
}
