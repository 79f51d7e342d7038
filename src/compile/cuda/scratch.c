#include "compile/cuda/scratch.h"

#include "base/number.h"
#include "compile/cuda/codegen.h"

enum { ALIGNMENT = 256, NOISE_ELEMENTS = 1 << 16 };

// A place holds values of one type and size, so whatever it last held is sane input for a kernel.
typedef struct {
    const bz_value *first;
    size_t offset;
    int readers; // that its present value still awaits
} place;

typedef struct {
    place *places, **place_of; // the second by value
    int count;
    size_t bytes;
} scratch_plan;

static size_t bytes_of(const bz_value *value) {
    return (size_t)value->elements * brazen_dtype_size(value->dtype);
}

static const bz_value *value_at(const bz_node *node, int index) {
    return index < node->in_count ? node->in[index].value : node->out[index - node->in_count].value;
}

static bool is_free_for(const place *spot, const bz_value *value) {
    return spot->readers == 0 && spot->first->producer && value->producer &&
           spot->first->dtype == value->dtype && spot->first->elements == value->elements;
}

static void find_place(scratch_plan *plan, const bz_value *value) {
    if (plan->place_of[value->id]) return;
    place *spot = plan->places;
    while (spot < plan->places + plan->count && !is_free_for(spot, value)) spot++;
    if (spot == plan->places + plan->count) {
        plan->places[plan->count++] = (place){.first = value, .offset = plan->bytes};
        plan->bytes += (size_t)bz_round_up((int64_t)bytes_of(value), ALIGNMENT);
    }
    spot->readers = value->uses > 0 ? value->uses : 1;
    plan->place_of[value->id] = spot;
}

// Real numbers matter: a GPU that works on zeros draws less power and runs faster.
static const void *noise_of(brazen_dtype dtype, bz_arena *arena) {
    void *noise = bz_alloc(arena, NOISE_ELEMENTS, brazen_dtype_size(dtype));
    uint32_t state = 1;
    for (int i = 0; noise && bz_is_float(dtype) && i < NOISE_ELEMENTS; i++) {
        state = state * 1664525 + 1013904223;
        bz_store_float(dtype, noise, i, state * 0x1p-31 - 1);
    }
    return noise;
}

// Uploads `given` bytes, then doubles them until there are `bytes`.
static brazen_status fill(bz_address to, size_t bytes, const void *from, size_t given, void *stream,
                          brazen_error *err) {
    if (bytes == 0) return BRAZEN_OK;
    BZ_TRY(BZ_CUDA(err, cuMemcpyHtoDAsync, to, from, given < bytes ? given : bytes, stream));
    for (size_t done = given; done < bytes; done *= 2)
        BZ_TRY(BZ_CUDA(err, cuMemcpyDtoDAsync, to + done, to,
                       done < bytes - done ? done : bytes - done, stream));
    return BRAZEN_OK;
}

static brazen_status fill_places(const scratch_plan *plan, bz_address memory, void *stream,
                                 bz_arena *arena, brazen_error *err) {
    const void *noise[BZ_DTYPE_END] = {0};
    for (int i = 0; i < plan->count; i++) {
        const bz_value *value = plan->places[i].first;
        const void *from = value->data;
        size_t given = bytes_of(value);
        if (!from) {
            if (!noise[value->dtype]) noise[value->dtype] = noise_of(value->dtype, arena);
            from = noise[value->dtype];
            given = NOISE_ELEMENTS * brazen_dtype_size(value->dtype);
        }
        if (!from) return bz_out_of_memory(err);
        BZ_TRY(fill(memory + plan->places[i].offset, bytes_of(value), from, given, stream, err));
    }
    return BZ_CUDA(err, cuStreamSynchronize, stream);
}

static void name_upcoming(bz_hints *hints, const bz_node *next, const bz_address *buffers) {
    for (int i = 0; i < next->in_count; i++)
        if (bz_is_constant(next->in[i]) && bytes_of(next->in[i].value) > hints->upcoming_bytes)
            hints->upcoming = buffers[i], hints->upcoming_bytes = bytes_of(next->in[i].value);
}

brazen_status bz_make_scratch(const bz_graph *graph, int node_count, void *stream, bz_arena *arena,
                              bz_scratch *out, brazen_error *err) {
    scratch_plan plan = {.places = BZ_NEW(arena, place, graph->value_count),
                         .place_of = BZ_NEW(arena, place *, graph->value_count)};
    *out = (bz_scratch){.buffers = BZ_NEW(arena, bz_address *, node_count),
                        .hints = BZ_NEW(arena, bz_hints, node_count)};
    if (!plan.places || !plan.place_of || !out->buffers || !out->hints)
        return bz_out_of_memory(err);
    for (const bz_node *node = graph->first; node; node = node->next) {
        for (int i = 0; i < node->in_count + node->out_count; i++)
            find_place(&plan, value_at(node, i));
        for (int i = 0; i < node->in_count; i++) plan.place_of[node->in[i].value->id]->readers--;
    }
    BZ_TRY(bz_cuda_allocate(plan.bytes, "timing the kernels", &out->memory, err));
    bz_address **buffers = out->buffers;
    for (const bz_node *node = graph->first; node; node = node->next, buffers++) {
        *buffers = BZ_NEW(arena, bz_address, node->in_count + node->out_count);
        if (!*buffers) return bz_out_of_memory(err);
        for (int i = 0; i < node->in_count + node->out_count; i++)
            (*buffers)[i] = out->memory + plan.place_of[value_at(node, i)->id]->offset;
        const ptrdiff_t step = buffers - out->buffers;
        out->hints[step].backwards = step % 2;
        if (step > 0) name_upcoming(&out->hints[step - 1], node, *buffers);
        for (int i = 0; i < node->in_count; i++)
            (*buffers)[i] += (bz_address)bz_cuda_buffer_start(node, i);
    }
    return fill_places(&plan, out->memory, stream, arena, err);
}
