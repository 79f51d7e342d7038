// Loading a CPU plan: reading its steps, and packing those weights that no other plan has packed.
#include "runtime/cpu/program.h"

#include "base/processors.h"
#include "runtime/cpu/chain.h"
#include "runtime/cpu/machine.h"
#include "runtime/cpu/noted_range.h"

#include <stdlib.h>
#include <string.h>

#define FEW_WEIGHT_BYTES (1 << 20) // one thread packs fewer than this

static bool packs_once(const bz_cpu_step *step) {
    for (int i = 1; i < step->main_count; i++)
        if (!step->in[i].constant) return false;
    return step->op->pack != NULL;
}

// A plain copy, and a short epilogue on FP32, are as quick without. But an activation of several
// terms must round alike on blocks that the short way cannot take, and only a chain does.
static bool wants_chain(const bz_cpu_step *step) {
    const bz_cpu_short_epilogue *shortly = &step->short_epilogue;
    const bool has_terms = shortly->activation == step->kernels->silu ||
                           shortly->activation == step->kernels->hard_swish;
    const bool is_short = shortly->holds && !has_terms && step->out[0].dtype == BRAZEN_F32 &&
                          (!shortly->addend || shortly->addend->dtype == BRAZEN_F32);
    const bool is_copy = step->epilogue.count == 1 && step->out[0].dtype != BRAZEN_BF16;
    bool has_levels = step->gives_sums || bz_uses_function(&step->epilogue, BZ_ROUND);
    for (int i = 0; i < step->epilogue.count; i++)
        has_levels |= bz_is_quantizer(step->epilogue.terms[i].function);
    for (int i = step->main_count; i < step->in_count; i++)
        has_levels |= bz_is_level_type(step->in[i].dtype);
    return has_levels || (!is_short && !is_copy);
}

static brazen_status prepare_step(bz_cpu_program *program, int index, brazen_error *err) {
    const bz_plan *plan = program->plan;
    bz_cpu_step *step = &program->steps[index];
    BZ_TRY(bz_cpu_parse_step(plan, plan->steps[index].body, &program->arena, step, err));
    step->width = step->shape.rank ? step->shape.dims[step->shape.rank - 1] : 1;
    step->short_epilogue = bz_cpu_match_short_epilogue(step);
    step->details = bz_alloc(&program->arena, 1, step->op->details_size);
    if (index && (!step[-1].op->pack || packs_once(step - 1))) bz_cpu_offer_feeder(step, step - 1);
    if (step->details && step->op->link) BZ_TRY(step->op->link(step, err));
    if (!step->details || (step->op->prepare && !step->op->prepare(step, &program->arena)) ||
        bz_max(step->packed_floats, step->extension_floats) > BZ_MAX_ELEMENTS)
        return bz_out_of_memory(err);
    for (int i = step->main_count; i < step->in_count + step->out_count; i++)
        bz_cpu_set_width(&step->in[i], step->width);
    if (wants_chain(step) && !bz_cpu_compile_chain(step, &program->arena))
        return bz_out_of_memory(err);
    bz_cpu_offer_range(plan, program->steps, index);
    program->shared_floats = bz_max(
        program->shared_floats, step->shared_floats + (packs_once(step) ? 0 : step->packed_floats));
    program->thread_floats = bz_max(program->thread_floats, step->thread_floats);
    return BRAZEN_OK;
}

static brazen_status prepare_steps(bz_cpu_program *program, const bz_cpu_kernels *kernels,
                                   brazen_error *err) {
    const int64_t cache_floats = bz_cpu_cache_floats();
    program->steps = BZ_NEW(&program->arena, bz_cpu_step, program->plan->step_count);
    if (!program->steps) return bz_out_of_memory(err);
    for (int i = 0; i < program->plan->step_count; i++) {
        program->steps[i].kernels = kernels;
        program->steps[i].cache_floats = cache_floats;
        const brazen_status status = prepare_step(program, i, err);
        if (status == BRAZEN_BAD_FILE)
            return bz_prefix(err, status, "step %d of the CPU plan is damaged", i);
        BZ_TRY(status);
    }
    return BRAZEN_OK;
}

// ---- Packing ----

static bz_hash hash_numbers(bz_hash key, const int64_t *numbers, int count) {
    return bz_hash_more(key, numbers, (size_t)count * sizeof *numbers);
}

static bz_hash hash_constant(bz_hash key, const bz_plan *plan, const bz_cpu_view *view) {
    const bz_layout *layout = &view->layout;
    const int64_t facts[] = {view->dtype, view->shape.rank, layout->digits, layout->offset};
    key = bz_hash_more(key, &plan->buffers[view->buffer].content, sizeof(bz_hash));
    key = hash_numbers(key, facts, BZ_COUNT(facts));
    key = hash_numbers(key, view->shape.dims, view->shape.rank);
    key = hash_numbers(key, layout->sizes, layout->digits);
    return hash_numbers(key, layout->strides, layout->digits);
}

// All that bz_cpu_op's `pack` may depend on.
static bz_weight packed_weight(const bz_plan *plan, const bz_cpu_step *step, bool is_extension) {
    const int64_t facts[] = {(intptr_t)step->op,  (intptr_t)step->kernels, step->in[0].dtype,
                             step->params.groups, step->packing,           is_extension};
    bz_hash key = bz_hash_bytes(facts, sizeof facts);
    for (int i = 1; i < step->main_count; i++) key = hash_constant(key, plan, &step->in[i]);
    const int64_t floats = is_extension ? step->extension_floats : step->packed_floats;
    return (bz_weight){.key = key, .bytes = (size_t)floats * sizeof(float)};
}

// The weights that a plan needs from the store: first what its steps pack, then the constants that
// they read as they are. Those are copied, so that no run reads a file that may change.
typedef struct {
    bz_cpu_program *program;
    bz_arena arena;
    bz_weight *weights;
    int count, packed_count;
    bool *is_copied; // by buffer
    bz_cpu_workspace workspace;
} packer;

static void list_weights(packer *job) {
    const bz_plan *plan = job->program->plan;
    for (int i = 0; i < plan->step_count; i++) {
        const bz_cpu_step *step = &job->program->steps[i];
        const bool packs = packs_once(step);
        if (packs) job->weights[job->count++] = packed_weight(plan, step, false);
        if (step->extension_floats) job->weights[job->count++] = packed_weight(plan, step, true);
        for (int operand = 0; operand < step->in_count; operand++) {
            const int buffer = step->in[operand].buffer;
            const bool is_packed = packs && operand > 0 && operand < step->main_count;
            // A convolution that meets a NaN reads even the weights that it has packed.
            job->is_copied[buffer] |= plan->buffers[buffer].is_transient ||
                                      (!is_packed && plan->buffers[buffer].is_mapped);
        }
    }
    job->packed_count = job->count;
    for (int i = 0; i < plan->buffer_count; i++)
        if (job->is_copied[i])
            job->weights[job->count++] =
                (bz_weight){plan->buffers[i].content, (size_t)plan->buffers[i].bytes};
}

// Reading brings a file's pages into this process, where they would count twice.
static void copy_constants(const packer *job) {
    const bz_plan *plan = job->program->plan;
    const bz_weight *weight = job->weights + job->packed_count;
    for (int i = 0; i < plan->buffer_count; i++) {
        const bz_buffer *buffer = &plan->buffers[i];
        void **constant = &job->program->constants[i];
        *constant = job->is_copied[i] ? bz_cpu_pointer(weight->address) : (void *)buffer->data;
        if (job->is_copied[i] && weight++->is_new)
            memcpy(*constant, buffer->data, (size_t)buffer->bytes);
        bz_drop_buffer_pages(buffer);
    }
}

static void pack_steps(bz_cpu_team *team, void *argument) {
    const packer *job = argument;
    const bz_cpu_program *program = job->program;
    const bz_weight *weight = job->weights;
    for (int i = 0; i < program->plan->step_count; i++) {
        bz_cpu_step *step = &program->steps[i];
        if (!packs_once(step)) continue;
        step->packed = bz_cpu_pointer(weight->address);
        const bz_cpu_call call = bz_cpu_call_in(&job->workspace, step, program->constants, team);
        if (weight++->is_new) step->op->pack(&call);
        if (step->extension_floats) {
            step->extension = bz_cpu_pointer(weight->address);
            if (weight++->is_new) step->op->pack_extension(&call);
        }
        bz_drop_buffer_pages(&program->plan->buffers[step->in[1].buffer]);
    }
}

static brazen_status pack_weights(packer *job, bz_weight_lease *lease, brazen_error *err) {
    bz_cpu_program *program = job->program;
    const bz_plan *plan = program->plan;
    program->constants = BZ_NEW(&program->arena, void *, plan->buffer_count);
    job->weights = BZ_NEW(&job->arena, bz_weight, 2 * plan->step_count + plan->buffer_count);
    job->is_copied = BZ_NEW(&job->arena, bool, plan->buffer_count);
    if (!program->constants || !job->weights || !job->is_copied) return bz_out_of_memory(err);
    list_weights(job);
    BZ_TRY(bz_lease_weights(lease, job->weights, job->count, err));
    copy_constants(job);

    size_t new_bytes = 0;
    for (int i = 0; i < job->packed_count; i++)
        if (job->weights[i].is_new) new_bytes += job->weights[i].bytes;
    const int threads = lease->device->threads ? lease->device->threads : bz_default_threads();
    job->workspace.thread_count = new_bytes < FEW_WEIGHT_BYTES ? 1 : threads;
    if (!bz_cpu_fit_workspace(&job->workspace, 0, 0, program->thread_floats))
        return bz_out_of_memory(err);
    bz_cpu_lead_team(job->workspace.threads, job->workspace.thread_count, pack_steps, job);
    return BRAZEN_OK;
}

brazen_status bz_cpu_load(const bz_plan *plan, const bz_cpu_kernels *kernels,
                          bz_weight_lease *weights, void **out, brazen_error *err) {
    *out = NULL;
    bz_cpu_program *program = calloc(1, sizeof *program);
    if (!program) return bz_out_of_memory(err);
    program->plan = plan;
    packer job = {.program = program};
    brazen_status status = prepare_steps(program, kernels, err);
    if (status == BRAZEN_OK) status = pack_weights(&job, weights, err);
    bz_cpu_empty_workspace(&job.workspace);
    bz_arena_free(&job.arena);
    if (status == BRAZEN_OK) *out = program;
    else bz_cpu_unload(program);
    return status;
}

void bz_cpu_unload(void *opaque) {
    bz_cpu_program *program = opaque;
    bz_arena_free(&program->arena);
    free(program);
}
