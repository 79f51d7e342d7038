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

// How much longer the steps from `first` take when they end with `step` than just before it.
static brazen_status time_share(bz_cuda_state *state, int first, int step, double *share,
                                brazen_error *err) {
    bz_cuda_graph graphs[2] = {0};
    double times[2 * ROUNDS] = {0};
    const int count = first < step ? 2 : 1;
    brazen_status status = BRAZEN_OK;
    for (int i = 0; i < count && status == BRAZEN_OK; i++)
        status = bz_record_cuda_graph(state->launches + first, step - first + 1 - i,
                                      state->workspace->stream, &graphs[i], NULL, err);
    if (status == BRAZEN_OK)
        status = bz_time_cuda_graphs(graphs, count, ROUNDS, state->workspace->stream, times, err);
    for (int i = 0; i < count; i++) bz_destroy_cuda_graph(&graphs[i]);
    *share = fmax(bz_typical(times, ROUNDS) - bz_typical(times + ROUNDS, ROUNDS), 1e-4);
    return status;
}

// Steps overlap, and find the caches as their predecessors left them. So each is timed at the end
// of a graph of the steps before it, going back far enough for those to fill the caches.
brazen_status bz_cuda_time_steps(bz_cuda_state *state, const bz_run *run, double *milliseconds,
                                 brazen_error *err) {
    const double history = 0.5; // milliseconds
    const int count = state->program->plan->step_count;
    double whole[ROUNDS], sum = 0, window = 0;
    BZ_TRY(bz_cuda_time_runs(state, run, false, ROUNDS, whole, err));
    for (int step = 0, first = 0; step < count; step++) {
        while (first < step - 1 && window - milliseconds[first] > history)
            window -= milliseconds[first++];
        BZ_TRY(time_share(state, first, step, &milliseconds[step], err));
        window += milliseconds[step];
        sum += milliseconds[step];
    }
    const double typical = bz_typical(whole, ROUNDS);
    for (int step = 0; step < count; step++) milliseconds[step] *= typical / sum;
    return bz_cuda_clear_faults(&state->guard, run->stream, err);
}
