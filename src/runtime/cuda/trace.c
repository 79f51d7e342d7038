// Timing runs that overlap, as a server would queue them: uploads, kernels and downloads each have
// a stream, and the host stays a few runs ahead.
#include "base/clock.h"
#include "runtime/cuda/state.h"

enum { UPLOAD, COMPUTE, DOWNLOAD, STAGES };

// Every run uses the same memory. Its inputs are the same too, and nobody reads its results.
typedef struct {
    bz_cuda_state *state;
    bz_run run; // on the device's copies of the tensors
    bool with_copies;
    void *streams[STAGES];
    void *origin, *events[BZ_MOST_IN_FLIGHT][STAGES][2];
    double origin_seconds; // on the host's clock
    bz_arena arena;
} tracer;

static brazen_status open_tracer(tracer *t, const bz_run *on_host, brazen_error *err) {
    const bz_plan *plan = t->state->program->plan;
    const int count = plan->input_count + plan->output_count;
    brazen_tensor *tensors = BZ_NEW(&t->arena, brazen_tensor, count);
    if (!tensors) return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) {
        tensors[i] = *bz_run_tensor(plan, on_host, i);
        tensors[i].memory = BRAZEN_CUDA;
        // NOLINTNEXTLINE(performance-no-int-to-ptr): a tensor holds an address on the GPU so
        tensors[i].data = (void *)(uintptr_t)t->state->ports[i].address;
    }
    BZ_TRY(BZ_CUDA(err, cuEventCreate, &t->origin, 0));
    for (int stage = 0; stage < STAGES; stage++) {
        BZ_TRY(BZ_CUDA(err, cuStreamCreate, &t->streams[stage], BZ_STREAM_NON_BLOCKING));
        for (int i = 0; i < 2 * BZ_MOST_IN_FLIGHT; i++)
            BZ_TRY(BZ_CUDA(err, cuEventCreate, &t->events[i / 2][stage][i % 2], 0));
    }
    t->run = (bz_run){tensors, tensors + plan->input_count, t->streams[COMPUTE]};
    BZ_TRY(BZ_CUDA(err, cuEventRecord, t->origin, t->streams[UPLOAD]));
    BZ_TRY(BZ_CUDA(err, cuEventSynchronize, t->origin));
    t->origin_seconds = bz_seconds();
    return BRAZEN_OK;
}

static void close_tracer(tracer *t, bool has_failed) {
    for (int stage = 0; stage < STAGES; stage++) {
        if (t->streams[stage] && has_failed) bz_cuda.cuStreamSynchronize(t->streams[stage]);
        if (t->streams[stage]) bz_cuda.cuStreamDestroy(t->streams[stage]);
        for (int i = 0; i < 2 * BZ_MOST_IN_FLIGHT; i++)
            if (t->events[i / 2][stage][i % 2])
                bz_cuda.cuEventDestroy(t->events[i / 2][stage][i % 2]);
    }
    if (t->origin) bz_cuda.cuEventDestroy(t->origin);
    bz_arena_free(&t->arena);
}

// Between the GPU and the page-locked memory that the first run left each tensor in.
static brazen_status queue_copies(const tracer *t, int stage, brazen_error *err) {
    const bz_plan *plan = t->state->program->plan;
    const int first = stage == UPLOAD ? 0 : plan->input_count;
    const int end = plan->input_count + (stage == UPLOAD ? 0 : plan->output_count);
    for (int i = first; t->with_copies && i < end; i++) {
        bz_cuda_transfer transfer = t->state->ports[i].transfer;
        transfer.host = transfer.page_locked;
        if (!transfer.bytes) continue;
        BZ_TRY(stage == UPLOAD ? bz_cuda_upload(&transfer, t->streams[stage], err)
                               : bz_cuda_start_download(&transfer, t->streams[stage], err));
    }
    return BRAZEN_OK;
}

static double host_ms(const tracer *t) { return 1e3 * (bz_seconds() - t->origin_seconds); }

static brazen_status queue_run(tracer *t, int slot, bz_run_trace *trace, brazen_error *err) {
    for (int stage = 0; stage < STAGES; stage++) {
        void *stream = t->streams[stage];
        if (stage > 0)
            BZ_TRY(BZ_CUDA(err, cuStreamWaitEvent, stream, t->events[slot][stage - 1][1], 0));
        BZ_TRY(BZ_CUDA(err, cuEventRecord, t->events[slot][stage][0], stream));
        if (stage == COMPUTE) {
            trace->enqueue.start = host_ms(t);
            BZ_TRY(bz_cuda_run(t->state, &t->run, err));
            trace->enqueue.end = host_ms(t);
        } else {
            BZ_TRY(queue_copies(t, stage, err));
        }
        BZ_TRY(BZ_CUDA(err, cuEventRecord, t->events[slot][stage][1], stream));
    }
    return BRAZEN_OK;
}

static brazen_status finish_run(const tracer *t, int slot, bz_run_trace *trace, brazen_error *err) {
    bz_span *const spans[STAGES] = {&trace->upload, &trace->compute, &trace->download};
    BZ_TRY(BZ_CUDA(err, cuEventSynchronize, t->events[slot][DOWNLOAD][1]));
    for (int stage = 0; stage < STAGES; stage++) {
        float start, end;
        BZ_TRY(BZ_CUDA(err, cuEventElapsedTime, &start, t->origin, t->events[slot][stage][0]));
        BZ_TRY(BZ_CUDA(err, cuEventElapsedTime, &end, t->origin, t->events[slot][stage][1]));
        *spans[stage] = (bz_span){start, stage == COMPUTE || t->with_copies ? end : start};
    }
    return BRAZEN_OK;
}

static brazen_status trace_runs(tracer *t, int in_flight, int count, bz_run_trace *traces,
                                brazen_error *err) {
    for (int run = 0; run < count + in_flight; run++) {
        const int slot = run % in_flight;
        if (run >= in_flight) BZ_TRY(finish_run(t, slot, &traces[run - in_flight], err));
        if (run < count) BZ_TRY(queue_run(t, slot, &traces[run], err));
    }
    return bz_cuda_wait(t->state->workspace, err);
}

brazen_status bz_cuda_trace_runs(bz_cuda_state *state, const bz_run *run, bool with_copies,
                                 int in_flight, int count, bz_run_trace *traces,
                                 brazen_error *err) {
    BZ_TRY(bz_cuda_run(state, run, err));
    tracer t = {.state = state, .with_copies = with_copies};
    brazen_status status = open_tracer(&t, run, err);
    if (status == BRAZEN_OK) status = trace_runs(&t, in_flight, count, traces, err);
    close_tracer(&t, status != BRAZEN_OK);
    return status;
}
