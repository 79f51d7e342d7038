// Collects a back end's steps, gives every value a home, and adds the plan to an engine.
#include "base/number.h"
#include "compile/compile.h"
#include "compile/memory.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

typedef struct {
    bz_home home;
    int port;
    bz_lifetime life; // its `first_step` is -1 until a step has written the buffer
    int whole_after;  // the last step that writes it
    // For a value that lies within another's buffer, which this one only names once more.
    const bz_layout *within;
    int host;
    const char *blob;    // NULL until it is written
    bz_bytes blob_bytes; // a constant's; all of those are written at once, at the end
    bool is_table;       // a constant that an epilogue reads
    bool is_deflated;
} buffer;

struct bz_plan_writer {
    bz_engine_writer *engine;
    const bz_graph *graph;
    bz_arena arena;
    BZ_LIST(buffer) buffers;
    BZ_LIST(int) buffer_by_value; // one more than its number, or 0
    bz_dict buffer_by_blob;       // to an int
    json_t *steps;
    double flops;
    int cuda_version;
    brazen_status status;
    brazen_error error;
};

static int run_out_of_memory(bz_plan_writer *writer) {
    if (writer->status == BRAZEN_OK) writer->status = bz_out_of_memory(&writer->error);
    return -1;
}

static int add_buffer(bz_plan_writer *writer, buffer fresh) {
    buffer *slot = BZ_PUSH(&writer->arena, &writer->buffers);
    if (!slot) return run_out_of_memory(writer);
    *slot = fresh;
    return writer->buffers.count - 1;
}

static int find_port(const bz_port *ports, int count, const bz_value *value) {
    for (int i = 0; i < count; i++)
        if (ports[i].view.value == value) return i;
    return -1;
}

static buffer home_of(const bz_graph *graph, const bz_value *value) {
    const size_t bytes = (size_t)value->elements * brazen_dtype_size(value->dtype);
    buffer fresh = {.home = BZ_IN_BLOB, .life = {.bytes = (int64_t)bytes, .first_step = -1}};
    if (value->data) {
        fresh.blob_bytes = (bz_bytes){value->data, bytes};
    } else if (value->is_input) {
        fresh.home = BZ_IN_INPUT;
        fresh.port = find_port(graph->inputs.items, graph->inputs.count, value);
    } else {
        fresh.port = find_port(graph->outputs.items, graph->outputs.count, value);
        fresh.home = fresh.port < 0 ? BZ_IN_ARENA : BZ_IN_OUTPUT;
    }
    return fresh;
}

int bz_value_buffer(bz_plan_writer *writer, const bz_value *value) {
    if (writer->status != BRAZEN_OK) return -1;
    while (writer->buffer_by_value.count <= value->id)
        if (!BZ_PUSH(&writer->arena, &writer->buffer_by_value)) return run_out_of_memory(writer);
    int *known = &writer->buffer_by_value.items[value->id];
    if (!*known) *known = add_buffer(writer, home_of(writer->graph, value)) + 1;
    return *known - 1;
}

int bz_blob_buffer(bz_plan_writer *writer, const void *data, size_t size) {
    const char *name = NULL;
    if (writer->status == BRAZEN_OK)
        writer->status = bz_write_blob(writer->engine, data, size, &name, &writer->error);
    if (writer->status != BRAZEN_OK) return -1;
    int *known = bz_dict_get(&writer->buffer_by_blob, name);
    if (known) return *known;
    known = BZ_NEW(&writer->arena, int, 1);
    if (!known || !bz_dict_set(&writer->arena, &writer->buffer_by_blob, name, known))
        return run_out_of_memory(writer);
    return *known = add_buffer(writer, (buffer){.home = BZ_IN_BLOB, .blob = name});
}

static json_t *modules_json(const bz_node *node) {
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    if (!stream) return NULL;
    for (int i = 0; i < node->modules.count; i++)
        fprintf(stream, "%s%s", i ? ", " : "", node->modules.items[i]);
    json_t *json = fclose(stream) == 0 ? bz_json_text(text) : NULL;
    free(text);
    return json;
}

static void keep_alive(bz_plan_writer *writer, const bz_value *value, bool is_written) {
    const int step = (int)json_array_size(writer->steps), index = bz_value_buffer(writer, value);
    if (index < 0) return;
    bz_lifetime *life = &writer->buffers.items[index].life;
    if (is_written && life->first_step < 0) life->first_step = step;
    if (is_written) writer->buffers.items[index].whole_after = step;
    life->last_step = step;
}

void bz_keep_operands(bz_plan_writer *writer, const bz_node *node) {
    for (int i = 0; i < node->in_count; i++) keep_alive(writer, node->in[i].value, false);
}

void bz_add_step(bz_plan_writer *writer, const bz_node *node, const char *tactic, json_t *body) {
    bz_keep_operands(writer, node);
    for (int i = 0; i < node->out_count; i++) keep_alive(writer, node->out[i].value, true);
    for (int i = node->main_count, index; i < node->in_count; i++)
        if ((index = bz_value_buffer(writer, node->in[i].value)) >= 0)
            writer->buffers.items[index].is_table = true;
    const double flops = bz_node_flops(node);
    writer->flops += flops;
    json_t *step = json_pack("{ss so sf sf so}", "tactic", tactic, "modules", modules_json(node),
                             "flops", flops, "bytes", bz_node_bytes(node), "body", body);
    if (json_array_append_new(writer->steps, step) != 0) run_out_of_memory(writer);
}

void bz_reserve_outputs(bz_plan_writer *writer, const bz_node *node, int step) {
    for (int i = 0, index; i < node->out_count; i++)
        if ((index = bz_value_buffer(writer, node->out[i].value)) >= 0) {
            bz_lifetime *life = &writer->buffers.items[index].life;
            life->first_step = (int)bz_min(life->first_step, step);
        }
}

void bz_place_value(bz_plan_writer *writer, const bz_value *value, const bz_value *host,
                    const bz_layout *layout, int step) {
    const int outer = bz_value_buffer(writer, host), own = bz_value_buffer(writer, value);
    if (own < 0) return;
    buffer *placed = &writer->buffers.items[own];
    placed->within = layout;
    placed->host = outer;
    placed->whole_after = step;
}

void bz_record_cuda_version(bz_plan_writer *writer, int version) { writer->cuda_version = version; }

// ---- Finishing ----

// A table that depends on the shapes is stored for each plan, and often repeats itself: a bias that
// differs only at an image's border, or a mask. Where its start shrinks little, the rest is not
// tried.
static bool deflate_table(bz_arena *arena, buffer *table) {
    enum { SMALLEST_BYTES = 1 << 18, LEAST_RATIO = 8 };
    const bz_bytes whole = table->blob_bytes;
    if (!table->is_table || whole.size < SMALLEST_BYTES) return true;
    uint8_t *room = bz_alloc(arena, whole.size / LEAST_RATIO, 1);
    uLongf size = SMALLEST_BYTES / LEAST_RATIO;
    if (!room || compress(room, &size, whole.data, SMALLEST_BYTES) != Z_OK) return room;
    size = whole.size / LEAST_RATIO;
    table->is_deflated = compress(room, &size, whole.data, whole.size) == Z_OK;
    if (table->is_deflated) table->blob_bytes = (bz_bytes){room, size};
    return true;
}

static brazen_status write_constants(bz_plan_writer *writer, brazen_error *err) {
    const int capacity = writer->buffers.count;
    bz_bytes *blobs = BZ_NEW(&writer->arena, bz_bytes, capacity);
    const char **names = BZ_NEW(&writer->arena, const char *, capacity);
    if (!blobs || !names) return bz_out_of_memory(err);
    buffer *buffers = writer->buffers.items;
    int count = 0;
    for (int i = 0; i < capacity; i++) {
        if (!deflate_table(&writer->arena, &buffers[i])) return bz_out_of_memory(err);
        if (buffers[i].blob_bytes.data) blobs[count++] = buffers[i].blob_bytes;
    }
    BZ_TRY(bz_write_blobs(writer->engine, blobs, count, false, names, err));
    for (int i = 0; i < capacity; i++)
        if (buffers[i].blob_bytes.data) buffers[i].blob = *names++;
    return BRAZEN_OK;
}

static brazen_status place_in_arena(bz_plan_writer *writer, int64_t *arena_bytes,
                                    brazen_error *err) {
    bz_lifetime **lives = BZ_NEW(&writer->arena, bz_lifetime *, writer->buffers.count);
    if (!lives) return bz_out_of_memory(err);
    int count = 0;
    for (int i = 0; i < writer->buffers.count; i++)
        if (writer->buffers.items[i].home == BZ_IN_ARENA && !writer->buffers.items[i].within)
            lives[count++] = &writer->buffers.items[i].life;
    BZ_TRY(bz_plan_memory(lives, count, arena_bytes, err));
    for (int i = 0; i < writer->buffers.count; i++) {
        buffer *b = &writer->buffers.items[i];
        if (b->within) b->life = writer->buffers.items[b->host].life;
    }
    return BRAZEN_OK;
}

static json_t *buffer_json(const buffer *b) {
    if (b->is_deflated)
        return json_pack("{ss sI}", "blob", b->blob, "inflated_bytes", (json_int_t)b->life.bytes);
    if (b->home == BZ_IN_BLOB) return json_pack("{ss}", "blob", b->blob);
    if (b->home != BZ_IN_ARENA)
        return json_pack("{si}", b->home == BZ_IN_INPUT ? "input" : "output", b->port);
    return json_pack("{sI sI}", "arena", (json_int_t)b->life.offset, "bytes",
                     (json_int_t)b->life.bytes);
}

// The buffer in which a step stores the view's value, or -1.
static int stored_buffer(const bz_plan_writer *writer, bz_view view) {
    const bz_value *value = view.value;
    if (!value || !value->producer || value->id >= writer->buffer_by_value.count) return -1;
    return writer->buffer_by_value.items[value->id] - 1;
}

static json_t *with_mark(json_t *list, const bz_plan_writer *writer, const bz_mark *mark) {
    const int index = stored_buffer(writer, mark->view);
    if (index < 0) return list;
    const buffer *stored = &writer->buffers.items[index];
    bz_layout placed = mark->view.layout;
    if (stored->within && !bz_layout_compose(stored->within, &placed, &placed)) return list;
    const bz_layout *layout = &placed;
    json_t *json = json_pack("[oo ii so Ioo]", bz_json_text(mark->name), bz_json_text(mark->module),
                             stored->whole_after, index, brazen_dtype_name(mark->view.value->dtype),
                             bz_json_shape(mark->view.shape), (json_int_t)layout->offset,
                             bz_json_integers(layout->sizes, layout->digits),
                             bz_json_integers(layout->strides, layout->digits));
    if (mark->scale > 0)
        json = bz_json_append(bz_json_append(json, json_real(mark->scale)),
                              json_integer(mark->zero_point));
    return bz_json_append(list, json);
}

// A kernel that widens its result as it writes an output stores no marked value, so the output
// gets a mark of its own.
static json_t *with_output_mark(json_t *list, const bz_plan_writer *writer, const bz_port *port) {
    if (stored_buffer(writer, port->view) < 0 || !bz_is_float(port->dtype)) return list;
    const bz_node *producer = port->view.value->producer;
    const int modules = producer->modules.count;
    bz_mark own = {port->name, modules ? producer->modules.items[modules - 1] : NULL, port->view};
    for (int i = 0; i < writer->graph->marks.count; i++) {
        const bz_mark *mark = &writer->graph->marks.items[i];
        if (strcmp(mark->name, port->name) != 0) continue;
        if (stored_buffer(writer, mark->view) >= 0) return list;
        own.module = mark->module;
    }
    return with_mark(list, writer, &own);
}

static json_t *marks_json(const bz_plan_writer *writer) {
    const bz_graph *graph = writer->graph;
    json_t *list = json_array();
    for (int i = 0; i < graph->marks.count; i++)
        list = with_mark(list, writer, &graph->marks.items[i]);
    for (int i = 0; i < graph->outputs.count; i++)
        list = with_output_mark(list, writer, &graph->outputs.items[i]);
    return list;
}

static brazen_status write_details(bz_plan_writer *writer, const char **name, brazen_error *err) {
    json_t *buffers = json_array();
    for (int i = 0; i < writer->buffers.count; i++)
        buffers = bz_json_append(buffers, buffer_json(&writer->buffers.items[i]));
    json_t *details = json_pack("{so sO so}", "buffers", buffers, "steps", writer->steps, "marks",
                                marks_json(writer));
    const brazen_status status =
        details ? bz_write_json_blob(writer->engine, details, name, err) : bz_out_of_memory(err);
    json_decref(details);
    return status;
}

static json_t *ports_json(const bz_port *ports, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++) {
        const bz_port *port = &ports[i];
        void *value = port->decides_shapes ? (void *)port->view.value->data : NULL;
        list = bz_json_append(
            list, bz_json_port(&(brazen_tensor){port->name, port->dtype, port->view.shape, value}));
    }
    return list;
}

static json_t *with_assumptions(json_t *plan, const bz_plan_writer *writer,
                                const bz_backend_options *options) {
    plan = bz_json_set(plan, "multiprocessors", json_integer(options->target->multiprocessors));
    plan = bz_json_set(plan, "shared_bytes", json_integer(options->target->shared_bytes));
    plan = bz_json_set(plan, "cuda_version", json_integer(writer->cuda_version));
    if (!options->device) return plan;
    return bz_json_set(plan, "tuned_on", bz_json_text(options->device->name));
}

static brazen_status write_plan(bz_plan_writer *writer, bz_graph *graph,
                                const bz_backend_options *options, json_t **plan,
                                brazen_error *err) {
    const bz_target *target = options->target;
    const bz_backend *backend = bz_backend_for(target);
    if (!writer->steps) return bz_out_of_memory(err);
    BZ_TRY(backend->write_plan(graph, options, writer, err));
    if (writer->status != BRAZEN_OK)
        return bz_fail(err, writer->status, "%s", writer->error.message);

    int64_t arena_bytes;
    const char *details;
    BZ_TRY(bz_progress(options->reporter, "writing the plan", 0, 0, err));
    BZ_TRY(place_in_arena(writer, &arena_bytes, err));
    BZ_TRY(write_constants(writer, err));
    BZ_TRY(write_details(writer, &details, err));
    *plan = json_pack("{ss ss si so so sI si sf ss}", "target", target->name, "precision",
                      options->passes ? bz_policy_name(options->passes) : "fp32", "version",
                      backend->plan_version, "inputs",
                      ports_json(graph->inputs.items, graph->inputs.count), "outputs",
                      ports_json(graph->outputs.items, graph->outputs.count), "arena_bytes",
                      (json_int_t)arena_bytes, "kernels", (int)json_array_size(writer->steps),
                      "flops", writer->flops, "details", details);
    if (bz_is_gpu(target)) *plan = with_assumptions(*plan, writer, options);
    if (json_array_append_new(json_object_get(writer->engine->manifest, "plans"), *plan) == 0)
        return BRAZEN_OK;
    *plan = NULL;
    return bz_out_of_memory(err);
}

brazen_status bz_write_plan(bz_engine_writer *engine, bz_graph *graph,
                            const bz_backend_options *options, json_t **plan, brazen_error *err) {
    *plan = NULL;
    bz_plan_writer writer = {.engine = engine, .graph = graph, .steps = json_array()};
    const brazen_status status = write_plan(&writer, graph, options, plan, err);
    json_decref(writer.steps);
    bz_arena_free(&writer.arena);
    return status;
}
