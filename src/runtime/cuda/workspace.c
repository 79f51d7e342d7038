#include "runtime/cuda/workspace.h"

#include "runtime/cuda/launch.h"

#include <stdlib.h>

brazen_status bz_cuda_open_workspace(bz_cuda_workspace *workspace, brazen_error *err) {
    BZ_TRY(BZ_CUDA(err, cuStreamCreate, &workspace->stream, BZ_STREAM_NON_BLOCKING));
    return BZ_CUDA(err, cuEventCreate, &workspace->queue_end, BZ_EVENT_NO_TIMING);
}

void bz_cuda_close_workspace(bz_cuda_workspace *workspace) {
    bz_cuda_wait(workspace, NULL);
    bz_cuda_free_memory(&workspace->memory);
    if (workspace->queue_end) bz_cuda.cuEventDestroy(workspace->queue_end);
    if (workspace->stream) bz_cuda.cuStreamDestroy(workspace->stream);
}

// ---- Queued runs ----

brazen_status bz_cuda_follow_queued_runs(bz_cuda_workspace *workspace, const void *graph,
                                         void *stream, brazen_error *err) {
    if (!workspace->has_queued_runs || (graph && graph == workspace->last_graph)) return BRAZEN_OK;
    return BZ_CUDA(err, cuStreamWaitEvent, stream, workspace->queue_end, 0);
}

brazen_status bz_cuda_end_queued_run(bz_cuda_workspace *workspace, const void *graph, void *stream,
                                     brazen_error *err) {
    workspace->has_queued_runs = true;
    workspace->last_graph = graph;
    return BZ_CUDA(err, cuEventRecord, workspace->queue_end, stream);
}

brazen_status bz_cuda_wait(bz_cuda_workspace *workspace, brazen_error *err) {
    if (workspace->has_queued_runs) BZ_TRY(BZ_CUDA(err, cuEventSynchronize, workspace->queue_end));
    workspace->has_queued_runs = false;
    return BRAZEN_OK;
}

// ---- Memory ----

static brazen_status fit_on_device(bz_cuda_workspace *workspace, bz_address *address, size_t *held,
                                   size_t bytes, const char *purpose, brazen_error *err) {
    if (*address && *held >= bytes) return BRAZEN_OK;
    if (*address) BZ_TRY(bz_cuda_wait(workspace, err));
    bz_cuda_free(*address);
    *held = bytes;
    return bz_cuda_allocate(bytes, purpose, address, err);
}

brazen_status bz_cuda_fit_memory(bz_cuda_workspace *workspace, bz_cuda_memory *memory,
                                 size_t arena_bytes, int port_count, brazen_error *err) {
    if (memory->port_count < port_count) {
        bz_cuda_staging *ports = realloc(memory->ports, (size_t)port_count * sizeof *ports);
        if (!ports) return bz_out_of_memory(err);
        memory->ports = ports;
        while (memory->port_count < port_count) ports[memory->port_count++] = (bz_cuda_staging){0};
    }
    return fit_on_device(workspace, &memory->arena, &memory->arena_bytes, arena_bytes,
                         "working memory", err);
}

brazen_status bz_cuda_fit_exchange(bz_cuda_workspace *workspace, bz_cuda_memory *memory,
                                   size_t bytes, brazen_error *err) {
    if (memory->exchange_bytes >= bytes) return BRAZEN_OK;
    if (memory->exchange) BZ_TRY(bz_cuda_wait(workspace, err));
    bz_cuda_free(memory->exchange);
    memory->exchange_bytes = 0;
    BZ_TRY(bz_allocate_exchange(bytes, workspace->stream, &memory->exchange, err));
    memory->exchange_bytes = bytes;
    return BRAZEN_OK;
}

brazen_status bz_cuda_fit_staging(bz_cuda_workspace *workspace, bz_cuda_staging *staging,
                                  size_t bytes, bool with_pinned, brazen_error *err) {
    BZ_TRY(fit_on_device(workspace, &staging->copy, &staging->copy_bytes, bytes,
                         "inputs and outputs", err));
    if (!with_pinned || staging->pinned_bytes >= bytes) return BRAZEN_OK;
    // Only runs that were waited for have used it.
    if (staging->pinned) bz_cuda.cuMemFreeHost(staging->pinned);
    staging->pinned = NULL;
    staging->pinned_bytes = 0;
    BZ_TRY(BZ_CUDA(err, cuMemAllocHost, &staging->pinned, bytes));
    staging->pinned_bytes = bytes;
    return BRAZEN_OK;
}

void bz_cuda_free_memory(bz_cuda_memory *memory) {
    bz_cuda_free(memory->arena);
    bz_cuda_free(memory->exchange);
    for (int i = 0; i < memory->port_count; i++) {
        bz_cuda_free(memory->ports[i].copy);
        if (memory->ports[i].pinned) bz_cuda.cuMemFreeHost(memory->ports[i].pinned);
    }
    free(memory->ports);
    *memory = (bz_cuda_memory){0};
}
