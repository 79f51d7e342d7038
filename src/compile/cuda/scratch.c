#include "compile/cuda/scratch.h"

#include "base/number.h"
#include "compile/cuda/fusion.h"
#include "compile/memory.h"
#include "runtime/plan.h"

enum { NOISE_ELEMENTS = 1 << 16 };

typedef struct {
    const bz_value *value; // NULL for one that no step touches
    bz_lifetime life;
} place;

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

static brazen_status fill_place(const place *spot, bz_address memory, void *stream, bz_arena *arena,
                                brazen_error *err) {
    const bz_value *value = spot->value;
    const size_t bytes = bz_value_bytes(value);
    const void *from = value->data ? value->data : noise_of(value->dtype, arena);
    if (!from) return bz_out_of_memory(err);
    return fill(memory + (bz_address)spot->life.offset, bytes, from,
                value->data ? bytes : NOISE_ELEMENTS * brazen_dtype_size(value->dtype), stream,
                err);
}

static void find_lifetimes(const bz_kernel_steps *steps, place *places) {
    for (int step = 0; step < steps->count; step++) {
        const bz_node *node = &steps->items[step].node;
        const bz_fusion *fusion = steps->items[step].fusion;
        for (int i = 0; i < bz_buffer_count(node); i++) {
            const bz_value *value = bz_buffer_view(node, i)->value;
            place *spot = &places[value->id];
            if (!spot->value) *spot = (place){value, {(int64_t)bz_value_bytes(value), step}};
            spot->life.last_step =
                (int)bz_max(spot->life.last_step, fusion ? fusion->last_step : step);
        }
    }
}

// Computed values take turns in an arena. The constants and the inputs come after it.
static brazen_status lay_out(place *places, int count, bz_arena *arena, int64_t *bytes,
                             brazen_error *err) {
    bz_lifetime **computed = BZ_NEW(arena, bz_lifetime *, count);
    if (!computed) return bz_out_of_memory(err);
    int computed_count = 0;
    for (int i = 0; i < count; i++)
        if (places[i].value && places[i].value->producer)
            computed[computed_count++] = &places[i].life;
    BZ_TRY(bz_plan_memory(computed, computed_count, bytes, err));
    for (int i = 0; i < count; i++) {
        if (!places[i].value || places[i].value->producer) continue;
        places[i].life.offset = *bytes;
        *bytes += bz_round_up(places[i].life.bytes, BZ_BUFFER_ALIGNMENT);
    }
    return BRAZEN_OK;
}

static brazen_status point_steps(const bz_kernel_steps *steps, const place *places,
                                 bz_address faults, bz_arena *arena, bz_scratch *out,
                                 brazen_error *err) {
    for (int step = 0; step < steps->count; step++) {
        const bz_node *node = &steps->items[step].node;
        bz_address *addresses = BZ_NEW(arena, bz_address, bz_buffer_count(node));
        if (!addresses) return bz_out_of_memory(err);
        for (int i = 0; i < bz_buffer_count(node); i++) {
            const bz_value *value = bz_buffer_view(node, i)->value;
            addresses[i] = out->memory + (bz_address)places[value->id].life.offset;
            if (value->data)
                bz_offer_upcoming(&out->hints[step], addresses[i], bz_value_bytes(value));
        }
        out->words[step] = bz_launch_words(&steps->items[step], addresses, faults, arena);
        if (!out->words[step]) return bz_out_of_memory(err);
    }
    return BRAZEN_OK;
}

brazen_status bz_make_scratch(const bz_kernel_steps *steps, void *stream, bz_arena *arena,
                              bz_scratch *out, brazen_error *err) {
    place *places = BZ_NEW(arena, place, steps->value_count);
    *out = (bz_scratch){.words = BZ_NEW(arena, uint64_t *, steps->count),
                        .hints = BZ_NEW(arena, bz_hints, steps->count)};
    if (!places || !out->words || !out->hints) return bz_out_of_memory(err);
    int64_t bytes;
    find_lifetimes(steps, places);
    BZ_TRY(lay_out(places, steps->value_count, arena, &bytes, err));
    BZ_TRY(
        bz_cuda_allocate((size_t)bytes + BZ_FAULT_BYTES, "timing the kernels", &out->memory, err));
    BZ_TRY(point_steps(steps, places, out->memory + (bz_address)bytes, arena, out, err));
    for (int i = 0; i < steps->value_count; i++)
        if (places[i].value && !places[i].value->producer)
            BZ_TRY(fill_place(&places[i], out->memory, stream, arena, err));
    BZ_TRY(bz_allocate_exchange(BZ_MOST_EXCHANGE_BYTES, stream, &out->exchange, err));
    return BZ_CUDA(err, cuStreamSynchronize, stream);
}

void bz_free_scratch(bz_scratch *scratch) {
    bz_cuda_free(scratch->memory);
    bz_cuda_free(scratch->exchange);
}
