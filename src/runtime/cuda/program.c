#include "runtime/cuda/program.h"

#include "base/number.h"

#include <stdlib.h>

static bool read_numbers(const json_t *list, int count, int64_t lowest, int64_t highest,
                         int64_t *to) {
    if (json_array_size(list) != (size_t)count) return false;
    for (int i = 0; i < count; i++) {
        const json_t *item = json_array_get(list, (size_t)i);
        to[i] = json_integer_value(item);
        if (!json_is_integer(item) || to[i] < lowest || to[i] > highest) return false;
    }
    return true;
}

static bool read_small_numbers(const json_t *list, int count, int *to) {
    int64_t numbers[5];
    if (!read_numbers(list, count, INT32_MIN, INT32_MAX, numbers)) return false;
    for (int i = 0; i < count; i++) to[i] = (int)numbers[i];
    return true;
}

static bool is_buffer(const bz_plan *plan, int64_t buffer) {
    return buffer >= 0 && buffer < plan->buffer_count;
}

static bool is_code(const bz_plan *plan, int64_t buffer) {
    return is_buffer(plan, buffer) && plan->buffers[buffer].home == BZ_IN_BLOB;
}

static bool is_port(const bz_buffer *buffer) {
    return buffer->home == BZ_IN_INPUT || buffer->home == BZ_IN_OUTPUT;
}

static bool read_map(const bz_plan *plan, json_t *body, bz_cuda_step *step, int index) {
    bz_tensor_map *recipe = &step->recipes[index];
    json_t *sizes, *strides, *box, *steps, *lower = NULL, *upper = NULL;
    json_int_t offset;
    int operand, element_bytes = 2;
    if (json_unpack(body, "{s:i, s:I, s?i, s:o, s:o, s:o, s:o, s?o, s?o}", "operand", &operand,
                    "offset", &offset, "element_bytes", &element_bytes, "sizes", &sizes, "strides",
                    &strides, "box", &box, "steps", &steps, "lower", &lower, "upper",
                    &upper) != 0 ||
        (element_bytes != 1 && element_bytes != 2 && element_bytes != 4) || operand < 0 ||
        operand >= step->buffer_count || json_array_size(sizes) > 5)
        return false;
    const bz_buffer *buffer = &plan->buffers[step->buffers[operand]];
    const int rank = (int)json_array_size(sizes);
    *recipe = (bz_tensor_map){
        .offset = offset, .element_bytes = element_bytes, .rank = rank, .im2col = lower != NULL};
    recipe->rounds_to_tf32 = element_bytes == 4 && json_is_true(json_object_get(body, "tf32"));
    step->map_buffers[index] = step->buffers[operand];
    return !is_port(buffer) && offset >= 0 && offset < buffer->bytes &&
           read_numbers(sizes, rank, 1, INT64_MAX, recipe->sizes) &&
           read_numbers(strides, rank, 0, INT64_MAX, recipe->strides) &&
           read_small_numbers(box, rank, recipe->box) &&
           read_small_numbers(steps, rank, recipe->steps) &&
           (!lower || (read_small_numbers(lower, rank - 2, recipe->lower_corner) &&
                       read_small_numbers(upper, rank - 2, recipe->upper_corner)));
}

static bool read_memory_needs(const json_t *body, bz_cuda_step *step, size_t *most_exchanged) {
    int least_shared = 0, exchange = 0;
    if (json_unpack((json_t *)body, "{s?i, s?i}", "least_shared", &least_shared, "exchange",
                    &exchange) != 0 ||
        least_shared < 0 || (exchange && exchange < BZ_EXCHANGE_COUNTER_BYTES))
        return false;
    step->least_shared_bytes = (unsigned)least_shared;
    step->uses_exchange = exchange > 0;
    if ((size_t)exchange > *most_exchanged) *most_exchanged = (size_t)exchange;
    return true;
}

static bool read_body(const bz_plan *plan, const json_t *body, bz_cuda_step *step) {
    json_t *buffers, *starts = NULL, *maps = NULL, *scalars = NULL;
    int grid[3], threads, shared_bytes, cluster = 0, writes = 0, pace = BZ_WAITS;
    if (json_unpack((json_t *)body, "{s:i, s:[iii], s:i, s:i, s?i, s:o, s?o, s?o, s?o, s?i, s?i}",
                    "code", &step->code, "grid", &grid[0], &grid[1], &grid[2], "threads", &threads,
                    "shared", &shared_bytes, "cluster", &cluster, "buffers", &buffers, "starts",
                    &starts, "maps", &maps, "scalars", &scalars, "writes", &writes, "pace",
                    &pace) != 0 ||
        pace < BZ_WAITS || pace > BZ_RELAYS || !is_code(plan, step->code) ||
        step->buffer_count == 0 || json_array_size(maps) > BZ_MAX_TENSOR_MAPS)
        return false;
    if (starts && !read_numbers(starts, step->buffer_count, 0, INT64_MAX, step->starts))
        return false;
    if (!read_numbers(scalars, step->scalar_count, INT64_MIN, INT64_MAX, step->scalars))
        return false;
    step->pace = pace;
    step->geometry = (bz_launch){.grid = {(unsigned)grid[0], (unsigned)grid[1], (unsigned)grid[2]},
                                 .threads = (unsigned)threads,
                                 .shared_bytes = (unsigned)shared_bytes,
                                 .cluster = (unsigned)cluster,
                                 .map_count = (int)json_array_size(maps)};
    for (int i = 0; i < step->buffer_count; i++) {
        const json_t *item = json_array_get(buffers, (size_t)i);
        if (!json_is_integer(item) || !is_buffer(plan, json_integer_value(item))) return false;
        step->buffers[i] = (int)json_integer_value(item);
        const bz_buffer *buffer = &plan->buffers[step->buffers[i]];
        step->touches_ports |= is_port(buffer);
        if (step->starts[i] > buffer->bytes) return false;
        // Weights are shared with other plans, and inputs are the caller's.
        const bool is_written = step->buffer_count - i <= writes;
        if (is_written && (buffer->home == BZ_IN_BLOB || buffer->home == BZ_IN_INPUT)) return false;
    }
    for (int i = 0; i < step->geometry.map_count; i++)
        if (!read_map(plan, json_array_get(maps, (size_t)i), step, i)) return false;
    return true;
}

brazen_status bz_cuda_read_steps(bz_cuda_program *program, brazen_error *err) {
    const bz_plan *plan = program->plan;
    program->steps = BZ_NEW(&program->arena, bz_cuda_step, plan->step_count);
    program->kernels = BZ_NEW(&program->arena, bz_shared_kernel *, plan->buffer_count);
    program->blobs = BZ_NEW(&program->arena, bz_address, plan->buffer_count);
    if (!program->steps || !program->kernels || !program->blobs) return bz_out_of_memory(err);
    for (int i = 0; i < plan->step_count; i++) {
        bz_cuda_step *step = &program->steps[i];
        step->buffer_count = (int)json_array_size(json_object_get(plan->steps[i].body, "buffers"));
        step->buffers = BZ_NEW(&program->arena, int, step->buffer_count);
        step->starts = BZ_NEW(&program->arena, int64_t, step->buffer_count);
        step->scalar_count = (int)json_array_size(json_object_get(plan->steps[i].body, "scalars"));
        step->scalars = BZ_NEW(&program->arena, int64_t, step->scalar_count);
        if (!step->buffers || !step->starts || !step->scalars) return bz_out_of_memory(err);
        if (!read_body(plan, plan->steps[i].body, step) ||
            !read_memory_needs(plan->steps[i].body, step, &program->exchange_bytes))
            return bz_fail(err, BRAZEN_BAD_FILE, "step %d of the GPU plan is damaged", i);
    }
    const json_t *seal =
        plan->step_count ? json_object_get(plan->steps[plan->step_count - 1].body, "seal") : NULL;
    if (seal && !is_code(plan, json_integer_value(seal)))
        return bz_fail(err, BRAZEN_BAD_FILE, "the seal of the GPU plan is damaged");
    program->seal = seal ? (int)json_integer_value(seal) : -1;
    return BRAZEN_OK;
}

static brazen_status load_kernel(bz_cuda_program *program, int buffer, brazen_error *err) {
    const bz_buffer *code = &program->plan->buffers[buffer];
    bz_shared_kernel **kernel = &program->kernels[buffer];
    if (*kernel) return BRAZEN_OK;
    return bz_acquire_kernel(program->gpu, (bz_bytes){code->data, (size_t)code->bytes}, kernel,
                             err);
}

static brazen_status load_kernels(bz_cuda_program *program, brazen_error *err) {
    for (int i = 0; i < program->plan->step_count; i++) {
        bz_cuda_step *step = &program->steps[i];
        BZ_TRY(load_kernel(program, step->code, err));
        step->geometry.function = program->kernels[step->code]->kernel.function;
        bz_fit_shared_memory(&step->geometry, step->least_shared_bytes, program->gpu);
        step->geometry.overlaps = bz_launches_overlap(&program->plan->target, program->gpu);
    }
    return program->seal < 0 ? BRAZEN_OK : load_kernel(program, program->seal, err);
}

// The blobs that steps read, in the order in which they first do.
typedef struct {
    bz_arena arena;
    bz_weight *weights;
    int *buffers, count;
} blob_list;

static brazen_status list_blobs(const bz_cuda_program *program, blob_list *list,
                                brazen_error *err) {
    const bz_plan *plan = program->plan;
    bool *is_listed = BZ_NEW(&list->arena, bool, plan->buffer_count);
    list->weights = BZ_NEW(&list->arena, bz_weight, plan->buffer_count);
    list->buffers = BZ_NEW(&list->arena, int, plan->buffer_count);
    if (!is_listed || !list->weights || !list->buffers) return bz_out_of_memory(err);
    for (const bz_cuda_step *step = program->steps; step < program->steps + plan->step_count;
         step++) {
        for (int i = 0; i < step->buffer_count; i++) {
            const int index = step->buffers[i];
            const bz_buffer *buffer = &plan->buffers[index];
            if (buffer->home != BZ_IN_BLOB || is_listed[index]) continue;
            is_listed[index] = true;
            list->buffers[list->count] = index;
            list->weights[list->count++] = (bz_weight){buffer->content, (size_t)buffer->bytes};
        }
    }
    return BRAZEN_OK;
}

static brazen_status upload_weights(bz_cuda_program *program, bz_weight_lease *lease,
                                    blob_list *list, void *stream, brazen_error *err) {
    BZ_TRY(list_blobs(program, list, err));
    BZ_TRY(bz_lease_weights(lease, list->weights, list->count, err));
    for (int i = 0; i < list->count; i++) {
        const bz_weight *weight = &list->weights[i];
        program->blobs[list->buffers[i]] = weight->address;
        if (weight->is_new && weight->bytes)
            BZ_TRY(BZ_CUDA(err, cuMemcpyHtoDAsync, weight->address,
                           program->plan->buffers[list->buffers[i]].data, weight->bytes, stream));
    }
    return BZ_CUDA(err, cuStreamSynchronize, stream);
}

static brazen_status load(bz_cuda_program *program, bz_weight_lease *lease, brazen_error *err) {
    void *stream;
    BZ_TRY(bz_cuda_read_steps(program, err));
    BZ_TRY(load_kernels(program, err));
    BZ_TRY(BZ_CUDA(err, cuStreamCreate, &stream, BZ_STREAM_NON_BLOCKING));
    blob_list list = {0};
    const brazen_status status = upload_weights(program, lease, &list, stream, err);
    // The lease ends next, and no copy may then be under way.
    if (status != BRAZEN_OK) bz_cuda.cuStreamSynchronize(stream);
    bz_arena_free(&list.arena);
    bz_cuda.cuStreamDestroy(stream);
    for (int i = 0; i < program->plan->buffer_count; i++)
        bz_drop_buffer_pages(&program->plan->buffers[i]);
    return status;
}

brazen_status bz_cuda_load_program(const bz_plan *plan, bz_weight_lease *weights, void **out,
                                   brazen_error *err) {
    const bz_cuda_gpu *gpu;
    *out = NULL;
    BZ_TRY(bz_cuda_find(weights->device->ordinal, &gpu, err));
    BZ_TRY(bz_cuda_enter(gpu, err));
    bz_cuda_program *program = malloc(sizeof *program);
    if (program) *program = (bz_cuda_program){.plan = plan, .gpu = gpu};
    const brazen_status status = program ? load(program, weights, err) : bz_out_of_memory(err);
    if (status == BRAZEN_OK) *out = program;
    else bz_cuda_unload_program(program);
    bz_cuda_leave();
    return status;
}

void bz_cuda_unload_program(void *opaque) {
    bz_cuda_program *program = opaque;
    if (!program) return;
    // Entering fails once the driver has shut down at exit, having freed all of this itself.
    if (bz_cuda_enter(program->gpu, NULL) == BRAZEN_OK) {
        for (int i = 0; program->kernels && i < program->plan->buffer_count; i++)
            bz_release_kernel(program->kernels[i]);
        bz_cuda_leave();
    }
    bz_arena_free(&program->arena);
    free(program);
}
