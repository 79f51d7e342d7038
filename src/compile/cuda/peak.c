#include "compile/cuda/peak.h"

#include "compile/cuda/codegen.h"
#include "compile/cuda/nvrtc.h"

static brazen_status open_finder(bz_peak_finder *finder, brazen_error *err) {
    bz_arena arena = {0};
    bz_cuda_unit unit = {
        "peak", bz_format(&arena, "%s%s", bz_cuda_source("common.cuh"), bz_cuda_source("peak.cu"))};
    const bz_nvrtc_options options = {&finder->gpu->target};
    brazen_status status =
        unit.source ? bz_cuda_compile(&unit, 1, &options, err) : bz_out_of_memory(err);
    if (status == BRAZEN_OK) status = bz_load_kernel(finder->gpu, unit.code, &finder->kernel, err);
    bz_cuda_free_code(&unit, 1);
    bz_arena_free(&arena);
    BZ_TRY(status);
    return bz_cuda_allocate(sizeof(uint32_t), "the precision check", &finder->result, err);
}

static brazen_status search(bz_peak_finder *finder, const bz_cuda_state *state, int buffer,
                            uint16_t *out, brazen_error *err) {
    enum { BLOCKS_EACH = 4, THREADS = 512 };
    if (!finder->kernel.module) BZ_TRY(open_finder(finder, err));
    void *stream = state->workspace->stream;
    uint64_t words[] = {bz_cuda_buffer_address(state, buffer),
                        (uint64_t)state->program->plan->buffers[buffer].bytes / 2, finder->result};
    const bz_launch launch = {
        .function = finder->kernel.function,
        .grid = {(unsigned)(BLOCKS_EACH * finder->gpu->target.multiprocessors), 1, 1},
        .threads = THREADS,
        .words = words};
    BZ_TRY(BZ_CUDA(err, cuMemsetD8Async, finder->result, 0, sizeof(uint32_t), stream));
    BZ_TRY(bz_queue_launches(&launch, 1, stream, err));
    BZ_TRY(BZ_CUDA(err, cuMemcpyDtoHAsync, out, finder->result, sizeof *out, stream));
    return BZ_CUDA(err, cuStreamSynchronize, stream);
}

brazen_status bz_find_peak_bits(bz_peak_finder *finder, const bz_cuda_state *state, int buffer,
                                uint16_t *out, brazen_error *err) {
    finder->gpu = state->program->gpu;
    BZ_TRY(bz_cuda_enter(finder->gpu, err));
    const brazen_status status = search(finder, state, buffer, out, err);
    bz_cuda_leave();
    return status;
}

void bz_close_peak_finder(bz_peak_finder *finder) {
    if (finder->gpu && bz_cuda_enter(finder->gpu, NULL) == BRAZEN_OK) {
        bz_unload_kernel(&finder->kernel);
        bz_cuda_free(finder->result);
        bz_cuda_leave();
    }
    *finder = (bz_peak_finder){0};
}
