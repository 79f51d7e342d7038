// Timing whole runs, and each step's share of one.
#include "runtime/cuda/state.h"

#include <math.h>

static brazen_status time_copying_runs(bz_cuda_state *state, const bz_run *run, void **events,
                                       int count, double *milliseconds, brazen_error *err) {
    for (int i = 0; i < 2; i++) BZ_TRY(BZ_CUDA(err, cuEventCreate, &events[i], 0));
    for (int i = 0; i < count; i++) {
        float elapsed;
        BZ_TRY(BZ_CUDA(err, cuEventRecord, events[0], run->stream));
        BZ_TRY(bz_cuda_run(state, run, err));
        BZ_TRY(BZ_CUDA(err, cuEventRecord, events[1], run->stream));
        BZ_TRY(BZ_CUDA(err, cuEventSynchronize, events[1]));
        BZ_TRY(BZ_CUDA(err, cuEventElapsedTime, &elapsed, events[0], events[1]));
        milliseconds[i] = elapsed;
    }
    return BRAZEN_OK;
}

brazen_status bz_cuda_time_runs(bz_cuda_state *state, const bz_run *run, bool with_copies,
                                int count, double *milliseconds, brazen_error *err) {
    BZ_TRY(bz_cuda_run(state, run, err));
    if (!with_copies)
        return bz_time_cuda_graphs(&state->recordings.all->graph, 1, count, run->stream,
                                   milliseconds, err);
    void *events[2] = {0};
    const brazen_status status = time_copying_runs(state, run, events, count, milliseconds, err);
    for (int i = 0; i < 2; i++)
        if (events[i]) bz_cuda.cuEventDestroy(events[i]);
    return status;
}

enum { ROUNDS = 9 };

// The steps that are replayed before the one that is timed. Values take turns in the arena, and a
// kernel's speed can depend on its numbers, so each replay starts from a copy of the arena.
typedef struct {
    bz_cuda_state *state;
    int first;
    bz_address copy;
    bz_cuda_graph save, restore; // empty for a plan without an arena
} history;

static brazen_status open_history(history *h, brazen_error *err) {
    const bz_address arena = h->state->placed_at;
    const size_t bytes = (size_t)h->state->program->plan->arena_bytes;
    void *stream = h->state->workspace->stream;
    if (bytes == 0) return BRAZEN_OK;
    BZ_TRY(bz_cuda_allocate(bytes, "timing each step", &h->copy, err));
    BZ_TRY(bz_record_cuda_copy(h->copy, arena, bytes, stream, &h->save, err));
    return bz_record_cuda_copy(arena, h->copy, bytes, stream, &h->restore, err);
}

static brazen_status shorten_history(history *h, brazen_error *err) {
    void *stream = h->state->workspace->stream;
    const bz_launch *dropped = &h->state->launches[h->first++];
    if (!h->copy) return BRAZEN_OK;
    BZ_TRY(BZ_CUDA(err, cuGraphLaunch, h->restore.executable, stream));
    BZ_TRY(bz_queue_launches(dropped, 1, stream, err));
    return BZ_CUDA(err, cuGraphLaunch, h->save.executable, stream);
}

// How much longer the history takes when it ends with `step` than just before it.
static brazen_status time_share(const history *h, int step, double *share, brazen_error *err) {
    void *stream = h->state->workspace->stream;
    const int lengths = h->first < step ? 2 : 1, each = h->first > 0 && h->copy ? 2 : 1;
    bz_cuda_graph graphs[4] = {0};
    double times[4 * ROUNDS] = {0}, typical[2] = {0};
    brazen_status status = BRAZEN_OK;
    for (int i = 0; i < lengths && status == BRAZEN_OK; i++) {
        if (each == 2) graphs[2 * i] = h->restore;
        status = bz_record_cuda_graph(h->state->launches + h->first, step - h->first + 1 - i,
                                      stream, &graphs[each * (i + 1) - 1], NULL, err);
    }
    if (status == BRAZEN_OK)
        status = bz_time_cuda_graphs(graphs, each * lengths, ROUNDS, stream, times, err);
    for (int i = 0; i < lengths; i++) {
        bz_destroy_cuda_graph(&graphs[each * (i + 1) - 1]);
        typical[i] = bz_typical(times + (each * (i + 1) - 1) * ROUNDS, ROUNDS);
    }
    *share = fmax(typical[0] - typical[1], 1e-4);
    return status;
}

// Steps overlap, and find the caches as their predecessors left them. So each is timed at the end
// of a graph of the steps before it, going back far enough for those to fill the caches.
static brazen_status time_shares(history *h, double *milliseconds, brazen_error *err) {
    const double enough = 0.5; // milliseconds
    double length = 0;
    BZ_TRY(open_history(h, err));
    for (int step = 0; step < h->state->program->plan->step_count; step++) {
        while (h->first < step - 1 && length - milliseconds[h->first] > enough) {
            length -= milliseconds[h->first];
            BZ_TRY(shorten_history(h, err));
        }
        BZ_TRY(time_share(h, step, &milliseconds[step], err));
        length += milliseconds[step];
    }
    return BRAZEN_OK;
}

brazen_status bz_cuda_time_steps(bz_cuda_state *state, const bz_run *run, double *milliseconds,
                                 brazen_error *err) {
    const int count = state->program->plan->step_count;
    double whole[ROUNDS], sum = 0;
    BZ_TRY(bz_cuda_time_runs(state, run, false, ROUNDS, whole, err));
    history h = {state};
    const brazen_status status = time_shares(&h, milliseconds, err);
    bz_destroy_cuda_graph(&h.save);
    bz_destroy_cuda_graph(&h.restore);
    bz_cuda_free(h.copy);
    BZ_TRY(status);
    for (int step = 0; step < count; step++) sum += milliseconds[step];
    const double typical = bz_typical(whole, ROUNDS);
    for (int step = 0; step < count; step++) milliseconds[step] *= typical / sum;
    return bz_cuda_clear_faults(&state->guard, run->stream, err);
}
