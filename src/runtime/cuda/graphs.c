#include "runtime/cuda/graphs.h"

#include "base/arena.h"

#include <stdlib.h>

static const bz_escort nobody;

static void destroy_recording(bz_recording *recording) {
    bz_destroy_cuda_graph(&recording->graph);
    free(recording->nodes);
    recording->nodes = NULL;
}

void bz_destroy_recordings(bz_recordings *recordings) {
    for (int i = 0; i < BZ_RECORDINGS; i++) destroy_recording(&recordings->all[i]);
}

brazen_status bz_find_recording(bz_recordings *recordings, const bz_escort *escort,
                                bz_cuda_workspace *workspace, bz_recording **out,
                                brazen_error *err) {
    if (!escort) escort = &nobody;
    for (*out = recordings->all; *out < recordings->all + BZ_RECORDINGS; ++*out)
        if ((*out)->key == escort->key) return BRAZEN_OK;
    recordings->replaced = recordings->replaced % (BZ_RECORDINGS - 1) + 1;
    *out = &recordings->all[recordings->replaced];
    if ((*out)->nodes) BZ_TRY(bz_cuda_wait(workspace, err));
    destroy_recording(*out);
    (*out)->key = escort->key;
    return BRAZEN_OK;
}

void bz_mark_step_stale(bz_recordings *recordings, int step) {
    for (int i = 0; i < BZ_RECORDINGS; i++)
        if (recordings->all[i].nodes) recordings->all[i].nodes[step].is_stale = true;
}

// Where a node's launch comes in the graph.
static int place_of(int node, int step_count, const bz_escort *escort) {
    if (node < step_count) return escort->before + node;
    return node - step_count < escort->before ? node - step_count : node;
}

static brazen_status record(bz_recording *recording, const bz_launch *steps, int step_count,
                            const bz_escort *escort, void *stream, brazen_error *err) {
    const int count = step_count + escort->count;
    bz_arena arena = {0};
    bz_launch *launches = BZ_NEW(&arena, bz_launch, count);
    void **handles = BZ_NEW(&arena, void *, count);
    recording->nodes = calloc((size_t)count + 1, sizeof *recording->nodes);
    brazen_status status =
        launches && handles && recording->nodes ? BRAZEN_OK : bz_out_of_memory(err);
    for (int i = 0; status == BRAZEN_OK && i < count; i++) {
        bz_launch *launch = &launches[place_of(i, step_count, escort)];
        *launch = i < step_count ? steps[i] : escort->launches[i - step_count];
        launch->overlaps &= i > 0; // the first step counts on its inputs being there
    }
    if (status == BRAZEN_OK)
        status = bz_record_cuda_graph(launches, count, stream, &recording->graph, handles, err);
    for (int i = 0; status == BRAZEN_OK && i < count; i++) {
        recording->nodes[i].handle = handles[place_of(i, step_count, escort)];
        if (i >= step_count) recording->nodes[i].hash = escort->hashes[i - step_count];
    }
    bz_arena_free(&arena);
    if (status != BRAZEN_OK) destroy_recording(recording);
    return status;
}

brazen_status bz_update_recording(bz_recording *recording, const bz_launch *steps, int step_count,
                                  const bz_escort *escort, void *stream, brazen_error *err) {
    if (!escort) escort = &nobody;
    if (!recording->nodes) return record(recording, steps, step_count, escort, stream, err);
    struct bz_graph_node *node = recording->nodes;
    for (int i = 0; i < step_count; i++, node++) {
        if (node->is_stale)
            BZ_TRY(bz_patch_cuda_graph(&recording->graph, node->handle, &steps[i], err));
        node->is_stale = false;
    }
    for (int i = 0; i < escort->count; i++, node++) {
        if (node->hash != escort->hashes[i])
            BZ_TRY(bz_patch_cuda_graph(&recording->graph, node->handle, &escort->launches[i], err));
        node->hash = escort->hashes[i];
    }
    return BRAZEN_OK;
}

brazen_status bz_queue_escorted(const bz_launch *steps, int step_count, const bz_escort *escort,
                                void *stream, brazen_error *err) {
    if (!escort) return bz_queue_launches(steps, step_count, stream, err);
    BZ_TRY(bz_queue_launches(escort->launches, escort->before, stream, err));
    BZ_TRY(bz_queue_launches(steps, step_count, stream, err));
    return bz_queue_launches(escort->launches + escort->before, escort->count - escort->before,
                             stream, err);
}
