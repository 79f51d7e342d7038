#include "measure/choices.h"

#include "base/number.h"
#include "base/sort.h"
#include "graph/specialize_ports.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// ---- Finding ----

// Each reads its scores first.
typedef struct {
    const char *name;
    int places_output, usual_axis;
} choosing_op;
static const choosing_op choosing_ops[] = {
    {"TopK", 1, -1}, {"ArgMax", 0, 0}, {"ArgMin", 0, 0}, {"MaxPool", 1, BZ_ALL_AXES}};

static int64_t int_attr(const bz_source_node *node, const char *name, int64_t usual) {
    const brazen_attr *attr = bz_find_attr(node, name);
    return attr && attr->kind == BRAZEN_ATTR_INTS && attr->count ? attr->ints[0] : usual;
}

// NULL for a node that makes no choice at run time.
static const choosing_op *choosing_op_of(const bz_source_node *node) {
    for (const choosing_op *op = choosing_ops; op < choosing_ops + BZ_COUNT(choosing_ops); op++) {
        if (strcmp(node->op, op->name) != 0) continue;
        const bool has_places = op->places_output < node->out_count && node->out[op->places_output];
        const bool has_scores =
            node->in_count && node->in[0] && !bz_is_source_constant(node->in[0]);
        return has_places && has_scores && !int_attr(node, "storage_order", 0) ? op : NULL;
    }
    return NULL;
}

// Their tensors get only their names.
static brazen_status outline_choices(const brazen_graph *source, const bz_specialization *request,
                                     bz_arena *arena, bz_choices *out, brazen_error *err) {
    bz_chosen_ports ports = {0};
    for (int n = 0; n < source->nodes.count; n++) {
        const bz_source_node *node = source->nodes.items[n];
        const choosing_op *op = choosing_op_of(node);
        if (!op) continue;
        if (!ports.needed) BZ_TRY(bz_choose_ports(source, request, arena, &ports, err));
        const brazen_value *places = node->out[op->places_output];
        const bool is_sorted = int_attr(node, "sorted", 1);
        const bool has_values = !is_sorted && node->out[0] && ports.needed[node->out[0]->id];
        if (!ports.needed[places->id] && !has_values) continue;
        bz_choice *choice = BZ_PUSH(arena, out);
        if (!choice) return bz_out_of_memory(err);
        const char *scores = node->in[0]->name;
        *choice =
            (bz_choice){.scores.name = scores,
                        .places.name = places->name,
                        .values.name = has_values ? node->out[0]->name : NULL,
                        .axis = (int)int_attr(node, "axis", op->usual_axis),
                        .is_sorted = is_sorted,
                        .reads_input = bz_find_port(request->inputs, request->input_count, scores)};
    }
    return BRAZEN_OK;
}

static const bz_port *find_port(const bz_port *ports, int count, const char *name) {
    for (int i = 0; i < count; i++)
        if (strcmp(ports[i].name, name) == 0) return &ports[i];
    return NULL;
}

// Returns false for one whose places are known before the run, or follow a selection.
static bool take_shapes(const bz_graph *graph, bz_choice *choice) {
    const bz_port *places =
        find_port(graph->outputs.items, graph->outputs.count, choice->places.name);
    const bz_port *scores =
        choice->reads_input
            ? find_port(graph->inputs.items, graph->inputs.count, choice->scores.name)
            : find_port(graph->outputs.items, graph->outputs.count, choice->scores.name);
    if (!places || !scores || bz_is_constant(places->view) || places->follows_selection)
        return false;
    choice->scores.dtype = bz_is_float(scores->dtype) ? BRAZEN_F32 : scores->dtype;
    choice->scores.shape = scores->view.shape;
    choice->places.dtype = BRAZEN_I64;
    choice->places.shape = places->view.shape;
    choice->values.dtype = choice->scores.dtype;
    choice->values.shape = choice->places.shape;
    if (choice->axis < 0) choice->axis += scores->view.shape.rank;
    return true;
}

// Only specialising gives inner values their shapes.
static brazen_status find_shapes(const brazen_graph *source, bz_specialization request,
                                 bz_arena *arena, bz_choices *choices, brazen_error *err) {
    const char **names = BZ_NEW(arena, const char *, 2 * choices->count);
    if (!names) return bz_out_of_memory(err);
    request.outputs = names;
    request.output_count = 0;
    for (int i = 0; i < choices->count; i++) {
        names[request.output_count++] = choices->items[i].places.name;
        if (!choices->items[i].reads_input)
            names[request.output_count++] = choices->items[i].scores.name;
    }
    request.keeps_resized_tables = false;
    bz_graph *graph;
    BZ_TRY(bz_specialize(source, &request, &graph, err));
    int kept = 0;
    for (int i = 0; i < choices->count; i++)
        if (take_shapes(graph, &choices->items[i])) choices->items[kept++] = choices->items[i];
    choices->count = kept;
    bz_graph_destroy(graph);
    return BRAZEN_OK;
}

// A line is the elements of a tensor that differ only along the choice's axis.
typedef struct {
    int64_t count, stride;  // of the lines, and between a line's elements
    int64_t scores, places; // in each line
} line_sizes;

static line_sizes size_lines(const bz_choice *choice) {
    const brazen_shape shape = choice->scores.shape;
    const int64_t elements = bz_elements(shape), places = bz_elements(choice->places.shape);
    if (choice->axis == BZ_ALL_AXES) return (line_sizes){1, 1, elements, places};
    const int64_t length = shape.dims[choice->axis], count = elements / length;
    const int64_t stride = bz_elements_between(shape, choice->axis + 1, shape.rank);
    return (line_sizes){count, stride, length, places / count};
}

// The chooser takes the plan's inputs too, since k may come from their shapes or values.
static brazen_status open_chooser(const brazen_graph *source, const bz_specialization *request,
                                  int threads, bz_arena *arena, bz_choice *choice,
                                  brazen_error *err) {
    const int count = choice->sample_input_count = request->input_count;
    brazen_tensor *inputs = choice->chooser_inputs = BZ_NEW(arena, brazen_tensor, count + 1);
    choice->scores.data = bz_alloc(arena, brazen_tensor_bytes(&choice->scores), 1);
    choice->places.data = bz_alloc(arena, brazen_tensor_bytes(&choice->places), 1);
    choice->row = BZ_NEW(arena, double, 2 * size_lines(choice).places);
    if (choice->values.name)
        choice->values.data = bz_alloc(arena, brazen_tensor_bytes(&choice->values), 1);
    if (!inputs || !choice->scores.data || !choice->places.data || !choice->row ||
        (choice->values.name && !choice->values.data))
        return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) inputs[i] = request->inputs[i];
    inputs[count] = choice->scores;
    bz_device cpu;
    bz_cpu_describe(&cpu);
    const bz_specialization alone = {inputs, count + !choice->reads_input, &choice->places.name, 1};
    return bz_probe_reference(source, &alone, true, &cpu, threads, NULL, &choice->chooser, err);
}

brazen_status bz_find_choices(const brazen_graph *source, const bz_specialization *request,
                              int threads, bz_arena *arena, bz_choices *out, brazen_error *err) {
    *out = (bz_choices){0};
    BZ_TRY(outline_choices(source, request, arena, out, err));
    if (out->count) BZ_TRY(find_shapes(source, *request, arena, out, err));
    for (int i = 0; i < out->count; i++)
        BZ_TRY(open_chooser(source, request, threads, arena, &out->items[i], err));
    return BRAZEN_OK;
}

void bz_close_choices(bz_choices *choices) {
    for (int i = 0; i < choices->count; i++) bz_close_probe(&choices->items[i].chooser);
}

// ---- Choosing, and judging a choice ----

brazen_status bz_choose(bz_choice *choice, const brazen_tensor *sample, const brazen_tensor *scores,
                        const brazen_tensor **places, brazen_error *err) {
    const int count = choice->sample_input_count;
    for (int i = 0; i < count; i++) choice->chooser_inputs[i] = sample[i];
    choice->chooser_inputs[count] = *scores;
    bz_start_probe(&choice->chooser, choice->chooser_inputs);
    *places = choice->chooser.outputs;
    return bz_finish_probe(&choice->chooser, err);
}

typedef struct {
    const brazen_tensor *tensor;
    int64_t first, stride, count;
} line;

static line line_of(const brazen_tensor *tensor, int64_t index, int64_t stride, int64_t count) {
    return (line){tensor, index / stride * count * stride + index % stride, stride, count};
}

static double score_at(line scores, int64_t place) {
    return bz_load_float(scores.tensor->dtype, scores.tensor->data,
                         scores.first + place * scores.stride);
}

bool bz_take_values(bz_choice *choice, const brazen_tensor *scores) {
    const line_sizes lines = size_lines(choice);
    const size_t score_size = brazen_dtype_size(scores->dtype);
    const size_t size = brazen_dtype_size(choice->values.dtype);
    const int64_t *places = choice->places.data;
    bool changed = false;
    for (int64_t index = 0; index < lines.count; index++) {
        const line from = line_of(scores, index, lines.stride, lines.scores);
        const line to = line_of(&choice->values, index, lines.stride, lines.places);
        for (int64_t i = 0; i < to.count; i++) {
            const int64_t at = to.first + i * to.stride;
            const char *score =
                (char *)scores->data + (from.first + places[at] * from.stride) * score_size;
            int64_t value = 0; // room for any type
            char *kept = (char *)choice->values.data + at * size;
            bz_convert(choice->values.dtype, &value, scores->dtype, score, 1);
            changed |= memcmp(kept, &value, size) != 0;
            memcpy(kept, &value, size);
        }
    }
    return changed;
}

static double mean_of_finite(line scores) {
    double sum = 0;
    int64_t count = 0;
    for (int64_t place = 0; place < scores.count; place++) {
        const double score = score_at(scores, place);
        if (!isfinite(score)) continue;
        sum += score;
        count++;
    }
    return sum / (double)bz_max(count, 1);
}

// False when a place is out of range.
static bool take_scores(line scores, line places, bool in_order, double *out) {
    for (int64_t i = 0; i < places.count; i++) {
        const int64_t place = bz_load_int(places.tensor->dtype, places.tensor->data,
                                          places.first + i * places.stride);
        if (place < 0 || place >= scores.count) return false;
        out[i] = score_at(scores, place);
    }
    if (!in_order) bz_sort_doubles(out, (size_t)places.count);
    return true;
}

double bz_regret(const bz_choice *choice, const brazen_tensor *scores, const brazen_tensor *places,
                 const brazen_tensor *best, bool in_order) {
    if (bz_is_float(places->dtype) || bz_elements(places->shape) != bz_elements(best->shape))
        return INFINITY;
    const line_sizes lines = size_lines(choice);
    const int64_t count = lines.places, stride = lines.stride;
    in_order |= choice->axis == BZ_ALL_AXES; // each place is a window's own
    double *taken = choice->row, *wanted = choice->row + count;
    double loss = 0, lead = 0; // sums of squares
    for (int64_t index = 0; index < lines.count; index++) {
        const line all = line_of(scores, index, stride, lines.scores);
        if (!take_scores(all, line_of(places, index, stride, count), in_order, taken) ||
            !take_scores(all, line_of(best, index, stride, count), in_order, wanted))
            return INFINITY;
        const double mean = mean_of_finite(all);
        for (int64_t i = 0; i < count; i++) {
            if (isfinite(wanted[i])) lead += (wanted[i] - mean) * (wanted[i] - mean);
            const double lost = wanted[i] - taken[i];
            if (!isnan(lost)) loss += lost * lost;
        }
    }
    return loss > 0 ? sqrt(loss / lead) : 0;
}
