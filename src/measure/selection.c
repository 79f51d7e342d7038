#include "measure/selection.h"

bool bz_end_before_selection(const bz_graph *graph, bz_arena *arena, bz_specialization *request) {
    const bz_name_list *names = &graph->before_selection;
    request->output_count = names->count;
    request->outputs = bz_copy(arena, names->items, (size_t)names->count * sizeof *names->items);
    return request->outputs;
}

static brazen_status open_tail(const brazen_graph *source, bz_specialization request,
                               int read_count, const bz_device *device, bz_reference *reference,
                               brazen_error *err) {
    brazen_tensor *inputs =
        BZ_NEW(&reference->arena, brazen_tensor, request.input_count + read_count);
    if (!inputs) return bz_out_of_memory(err);
    for (int i = 0; i < request.input_count; i++) inputs[i] = request.inputs[i];
    for (int i = 0; i < read_count; i++) {
        brazen_tensor read = reference->probe.outputs[i];
        read.data = bz_alloc(&reference->arena, brazen_tensor_bytes(&read), 1);
        bz_choice *slot = read.data ? BZ_PUSH(&reference->arena, &reference->choices) : NULL;
        if (!slot) return bz_out_of_memory(err);
        *slot = (bz_choice){.scores = read, .is_selection = true};
        inputs[request.input_count++] = read;
    }
    request.inputs = reference->tail_inputs = inputs;
    return bz_probe_reference(source, &request, true, device, device->threads, request.reporter,
                              &reference->tail, err);
}

static brazen_status open_parts(const brazen_graph *source, const bz_specialization *request,
                                bz_graph *graph, const bz_device *device, bz_reference *out,
                                brazen_error *err) {
    const int read_count = graph->before_selection.count;
    bz_specialization first = *request;
    if (read_count && !bz_end_before_selection(graph, &graph->arena, &first))
        return bz_out_of_memory(err);
    BZ_TRY(bz_open_reference(source, &first, true, device, device->threads, out, err));
    return read_count ? open_tail(source, *request, read_count, device, out, err) : BRAZEN_OK;
}

brazen_status bz_open_whole_reference(const brazen_graph *source, const bz_specialization *request,
                                      const bz_device *device, bz_reference *out,
                                      brazen_error *err) {
    bz_graph *graph;
    BZ_TRY(bz_specialize(source, request, &graph, err));
    const brazen_status status = open_parts(source, request, graph, device, out, err);
    bz_graph_destroy(graph);
    return status;
}
