#include "measure/sample_stream.h"

#include "base/number.h"
#include "measure/probe.h"

#include <string.h>

int bz_count_items(const brazen_tensor *inputs, int count) {
    int64_t items = 0;
    bool has_pictures = false;
    for (const brazen_tensor *input = inputs; input < inputs + count; input++) {
        if (input->data) continue;
        if (input->shape.rank < 1 || (items && input->shape.dims[0] != items)) return 1;
        items = input->shape.dims[0];
        has_pictures |= input->shape.rank >= 4;
    }
    return has_pictures && items > 0 ? (int)items : 1;
}

brazen_status bz_open_stream(const brazen_sample_reader *reader, const bz_sample_sources *sources,
                             const brazen_tensor *inputs, int input_count, bz_sample_stream *out,
                             brazen_error *err) {
    *out = (bz_sample_stream){reader, *sources, .batch = bz_count_items(inputs, input_count)};
    out->inputs = bz_copy_tensors(&out->arena, inputs, input_count);
    brazen_tensor *ports = BZ_NEW(&out->arena, brazen_tensor, input_count);
    if (!out->inputs || !ports) return bz_out_of_memory(err);
    for (int i = 0; i < input_count; i++) {
        ports[i] = out->inputs[i];
        if (inputs[i].data) continue;
        ports[i].data = NULL;
        if (out->batch > 1) ports[i].shape.dims[0] = 1;
    }
    out->ports = (bz_plan){.inputs = ports, .input_count = input_count};
    return BRAZEN_OK;
}

void bz_close_stream(bz_sample_stream *stream) {
    bz_arena_free(&stream->sample_arena);
    bz_arena_free(&stream->arena);
}

static brazen_status load_sample(bz_sample_stream *stream, int index, brazen_error *err) {
    if (stream->loaded == index + 1) return BRAZEN_OK;
    bz_arena *arena = &stream->sample_arena;
    brazen_sample *sample = &stream->sample;
    bz_arena_free(arena);
    stream->loaded = 0;
    *sample = (brazen_sample){0};
    BZ_TRY(stream->reader->read(stream->reader->user, index, sample, err));
    if (!sample->name) sample->name = sample->path;
    if (!sample->name) sample->name = bz_format(arena, "sample %d", index + 1);
    if (!sample->name) return bz_out_of_memory(err);
    if (sample->path) {
        bz_tensor_file file;
        BZ_TRY(bz_read_tensor_file(sample->path, arena, &file, err));
        const bz_plan *ports = &stream->ports;
        const brazen_status status =
            bz_inputs_in_file(&file, ports->inputs, ports->input_count, arena, sample, err);
        if (status != BRAZEN_OK) return bz_prefix(err, status, "the sample '%s'", sample->name);
        sample->path = NULL;
    }
    stream->loaded = index + 1;
    return BRAZEN_OK;
}

// How much of axis 0 of the sample's tensor one item takes, or 0 if it takes the tensor whole.
static int64_t item_length(const bz_sample_stream *stream, int position) {
    const bz_plan *ports = &stream->ports;
    const brazen_tensor *tensor = &stream->sample.inputs[position];
    const brazen_tensor *port = position < ports->input_count ? &ports->inputs[position] : NULL;
    if (tensor->name) port = bz_find_port(ports->inputs, ports->input_count, tensor->name);
    const bool is_batch = port && !port->data && bz_is_host_tensor(tensor) &&
                          bz_is_float(tensor->dtype) == bz_is_float(port->dtype) &&
                          tensor->shape.rank == port->shape.rank && port->shape.rank > 1 &&
                          tensor->shape.dims[0] > port->shape.dims[0];
    return is_batch ? port->shape.dims[0] : 0;
}

brazen_status bz_count_parts(bz_sample_stream *stream, int sample, int *count, brazen_error *err) {
    BZ_TRY(load_sample(stream, sample, err));
    *count = 1;
    for (int i = 0; stream->sample.inputs && i < stream->sample.input_count; i++) {
        const int64_t length = item_length(stream, i);
        if (length) *count = (int)bz_max(*count, stream->sample.inputs[i].shape.dims[0] / length);
    }
    return BRAZEN_OK;
}

static brazen_status fit_item(bz_sample_stream *stream, bz_item_place place, int slot,
                              bz_arena *arena, brazen_error *err) {
    brazen_sample part = stream->sample;
    const int count = part.inputs ? (int)bz_max(part.input_count, 0) : 0;
    brazen_tensor *slices = BZ_NEW(arena, brazen_tensor, count);
    if (!slices) return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) {
        slices[i] = part.inputs[i];
        stream->has_seen_photos |= slices[i].dtype == BRAZEN_U8 && slices[i].shape.rank >= 3 &&
                                   bz_is_float(stream->ports.inputs->dtype);
        const int64_t length = item_length(stream, i);
        if (!length) continue;
        const int64_t index = place.part % (slices[i].shape.dims[0] / length);
        slices[i].shape.dims[0] = length;
        slices[i].data = (char *)slices[i].data + (size_t)index * brazen_tensor_bytes(&slices[i]);
    }
    if (count) part.inputs = slices;
    bz_sample_sources sources = stream->sources;
    sources.given = &part;
    sources.given_count = 1;
    bz_samples fitted;
    BZ_TRY(bz_make_samples(&stream->ports, &sources, arena, &fitted, err));
    if (fitted.items[0].drawn_input) stream->drawn_input = fitted.items[0].drawn_input;
    for (int i = 0; i < stream->ports.input_count; i++) {
        const brazen_tensor *item = &fitted.items[0].inputs[i];
        const size_t bytes = brazen_tensor_bytes(item);
        const int end = stream->ports.inputs[i].data ? 0 : slot ? slot + 1 : stream->batch;
        for (int to = slot; to < end; to++)
            memcpy((char *)stream->inputs[i].data + (size_t)to * bytes, item->data, bytes);
    }
    return BRAZEN_OK;
}

brazen_status bz_put_item(bz_sample_stream *stream, bz_item_place place, int slot,
                          brazen_error *err) {
    BZ_TRY(load_sample(stream, place.sample, err));
    bz_arena arena = {0};
    const brazen_status status = fit_item(stream, place, slot, &arena, err);
    bz_arena_free(&arena);
    return status;
}
