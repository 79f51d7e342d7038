#include "runtime/cuda/guard.h"

#include "base/number.h"

// The words of the seal's parameter, as compile/cuda/kernels/seal.cu reads them.
enum { FAULTS, STEPS, REPORT, POISONS, FIRST_OUTPUT };
enum { START, BYTES, FILL, OUTPUT_WORDS };

brazen_status bz_cuda_open_guard(bz_cuda_guard *guard, int step_count, void *stream,
                                 brazen_error *err) {
    void *report;
    guard->step_count = step_count;
    BZ_TRY(BZ_CUDA(err, cuMemAllocHost, &report, sizeof *guard->report));
    guard->report = report;
    atomic_init(guard->report, 0);
    BZ_TRY(bz_cuda_allocate((size_t)step_count * BZ_FAULT_BYTES, "the guard", &guard->faults, err));
    return bz_cuda_clear_faults(guard, stream, err);
}

void bz_cuda_close_guard(bz_cuda_guard *guard) {
    bz_cuda_free(guard->faults);
    if (guard->report) bz_cuda.cuMemFreeHost((void *)guard->report);
    *guard = (bz_cuda_guard){0};
}

brazen_status bz_cuda_clear_faults(const bz_cuda_guard *guard, void *stream, brazen_error *err) {
    if (!guard->faults) return BRAZEN_OK;
    BZ_TRY(BZ_CUDA(err, cuMemsetD8Async, guard->faults, 0,
                   (size_t)guard->step_count * BZ_FAULT_BYTES, stream));
    return BZ_CUDA(err, cuStreamSynchronize, stream);
}

bz_fault bz_cuda_take_fault(const bz_cuda_guard *guard) {
    // A forked child lacks the page-locked memory that holds the report.
    if (!guard->report || bz_cuda_check_process(NULL) != BRAZEN_OK || !*guard->report)
        return (bz_fault){BZ_NO_FAULT};
    const uint32_t report = atomic_exchange(guard->report, 0);
    return (bz_fault){(bz_fault_kind)(report % BZ_FAULT_BYTES), (int)(report / BZ_FAULT_BYTES)};
}

static uint64_t *words_of_output(const bz_launch *seal, int output) {
    return seal->words + FIRST_OUTPUT + (ptrdiff_t)OUTPUT_WORDS * output;
}

bool bz_cuda_make_seal(const bz_cuda_guard *guard, const bz_plan *plan, bz_arena *arena,
                       bz_launch *out) {
    *out = (bz_launch){
        .grid = {1, 1, 1},
        .threads = 256,
        .words = BZ_NEW(arena, uint64_t, FIRST_OUTPUT + OUTPUT_WORDS * plan->output_count)};
    if (!out->words) return false;
    out->words[FAULTS] = guard->faults;
    out->words[STEPS] = (uint64_t)guard->step_count;
    out->words[REPORT] = (uintptr_t)guard->report; // pinned memory has one address on both sides
    for (int i = 0; i < plan->output_count; i++) {
        uint64_t *words = words_of_output(out, i);
        words[BYTES] = brazen_tensor_bytes(&plan->outputs[i]);
        words[FILL] = bz_is_float(plan->outputs[i].dtype) ? 0xFF : 0; // NaN in every float
    }
    return true;
}

static bool change(uint64_t *word, uint64_t to) {
    const bool changes = *word != to;
    *word = to;
    return changes;
}

bool bz_cuda_seal_poisons(bz_launch *seal, bool poisons) {
    return change(&seal->words[POISONS], poisons);
}

bool bz_cuda_point_seal(bz_launch *seal, int output, bz_address address) {
    return change(&words_of_output(seal, output)[START], address);
}
