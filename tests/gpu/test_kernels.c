// Every candidate of every step, against the reference interpreter on the same operands.
#include "compile/cuda/codegen.h"
#include "compile/cuda/ranges.h"
#include "compile/cuda/selection.h"
#include "support/kernel_cases.h"
#include "support/test.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { GUARD_BYTES = 1024, GUARD = 0xFF, MOST_BUFFERS = 64 }; // the guard is NaN in any float

typedef struct {
    const bz_cuda_gpu *device;
    prepared_case prepared;
    void **values; // by id, as the interpreter computed them
    bz_address faults, exchange;
    const kernel_case *given;
    unsigned variants; // that have run
    int failures;
    unsigned launches;
} session;

// With guards on both sides. `data` is NULL for an output.
static bz_address upload(const void *data, size_t bytes) {
    bz_address memory;
    EXPECT_OK(bz_cuda_allocate(bytes + 2 * GUARD_BYTES, "a test", &memory, err));
    EXPECT_OK(BZ_CUDA(err, cuMemsetD8Async, memory, GUARD, bytes + 2 * GUARD_BYTES, NULL));
    if (data) EXPECT_OK(BZ_CUDA(err, cuMemcpyHtoDAsync, memory + GUARD_BYTES, data, bytes, NULL));
    return memory + GUARD_BYTES;
}

// Also wipes the output for the next candidate.
static double output_error(const session *s, const bz_value *value, bz_address address) {
    const size_t bytes = bz_value_bytes(value), all = bytes + 2 * GUARD_BYTES;
    uint8_t *copy = malloc(all);
    REQUIRE(copy);
    EXPECT_OK(BZ_CUDA(err, cuMemcpyDtoHAsync, copy, address - GUARD_BYTES, all, NULL));
    EXPECT_OK(BZ_CUDA(err, cuMemsetD8Async, address, GUARD, bytes, NULL));
    EXPECT_OK(BZ_CUDA(err, cuStreamSynchronize, NULL));
    for (size_t i = 0; i < GUARD_BYTES; i++)
        REQUIRE(copy[i] == GUARD && copy[all - 1 - i] == GUARD);
    const brazen_shape flat = BZ_SHAPE(value->elements);
    const double error = test_error(&(brazen_tensor){"", value->dtype, flat, copy + GUARD_BYTES},
                                    &(brazen_tensor){"", value->dtype, flat, s->values[value->id]});
    free(copy);
    return error;
}

// About one rounding of the narrowest type that the node touches.
static double tolerance_of(const bz_node *node) {
    double tolerance = node->params.rounds_factors ? 8e-4 : 2e-6;
    for (int i = 0; i < node->in_count + node->out_count; i++) {
        const bz_view *view = i < node->in_count ? &node->in[i] : &node->out[i - node->in_count];
        const brazen_dtype dtype = view->value->dtype;
        if (dtype == BRAZEN_BF16) tolerance = fmax(tolerance, 6e-3);
        if (dtype == BRAZEN_F16) tolerance = fmax(tolerance, 8e-4);
        // Tensor cores sum F8 with some 14 bits, and a result near a tie may get the other level.
        if (dtype == BRAZEN_F8) tolerance = fmax(tolerance, i < node->in_count ? 2e-3 : 1e-2);
        if (i >= node->in_count && bz_is_level_type(dtype)) tolerance = fmax(tolerance, 2e-3);
    }
    return tolerance;
}

// The reference rounds what passes between a step's members, and the kernel does not.
static double tolerance_of_step(const bz_kernel_step *step) {
    double tolerance = tolerance_of(&step->node);
    for (int i = 0; i + 1 < step->member_count; i++)
        tolerance = fmax(tolerance, tolerance_of(step->members[i]));
    return tolerance;
}

// The range that the step notes. Fusions' parts are left to the tests of whole models.
static const bz_view *noted_slots(const bz_node *node) {
    return node->params.ranges.noted ? &node->in[node->params.ranges.noted - 1] : NULL;
}

// As the reference has them. They then serve the later steps, in the last slot.
static float *expected_ends(const session *s, const bz_node *node) {
    const bz_view *slots = noted_slots(node), *out = &node->out[node->params.ranges.output];
    const bz_value *x = out->value == slots->value ? node->in[0].value : out->value;
    float *ends = (float *)s->values[slots->value->id] + slots->layout.offset +
                  (BZ_RANGE_SLOTS - 1) * BZ_RANGE_PITCH;
    for (int64_t i = 0; i < x->elements; i++) {
        const float number = (float)bz_load_float(x->dtype, s->values[x->id], i);
        if (number > ends[0]) ends[0] = number;
        if (number < ends[1] && node->params.ranges.notes_least) ends[1] = number;
    }
    return ends;
}

// Also wipes the slots for the next candidate.
static double range_error(const session *s, const bz_node *node, bz_address address) {
    float ends[2] = {0}, slot[2];
    address += sizeof(float) * (size_t)noted_slots(node)->layout.offset;
    for (int i = 0; i < BZ_RANGE_SLOTS; i++, address += sizeof(float) * BZ_RANGE_PITCH) {
        EXPECT_OK(BZ_CUDA(err, cuMemcpyDtoHAsync, slot, address, sizeof slot, NULL));
        EXPECT_OK(BZ_CUDA(err, cuMemsetD8Async, address, 0, sizeof slot, NULL));
        EXPECT_OK(BZ_CUDA(err, cuStreamSynchronize, NULL));
        ends[0] = fmaxf(ends[0], slot[0]), ends[1] = fminf(ends[1], slot[1]);
    }
    const float *expected = expected_ends(s, node);
    return fmaxf(fabsf(ends[0] - expected[0]), fabsf(ends[1] - expected[1])) /
           (expected[0] - expected[1]);
}

static void check_candidate(session *s, const bz_kernel_step *step, const bz_candidate *candidate,
                            unsigned shared_bytes, bz_bytes code, const bz_address *buffers) {
    const bz_node *node = &step->node;
    bz_kernel kernel;
    bz_launch launches[2];
    uint64_t *words = bz_launch_words(step, buffers, s->faults, &s->prepared.arena);
    REQUIRE(words);
    fprintf(stderr, "    %s:", candidate->name); // so that a kernel that hangs is named
    EXPECT_OK(bz_load_kernel(s->device, code, &kernel, err));
    EXPECT_OK(bz_candidate_launch(candidate, &kernel,
                                  bz_launches_overlap(&s->prepared.gpu, s->device), words, launches,
                                  err));
    launches[0].exchange = s->exchange;
    launches[0].shared_bytes = shared_bytes;
    launches[1] = launches[0]; // the second overlaps the first
    launches[1].hints = launches[0].hints = (bz_hints){buffers[0], 16, s->launches++ % 2};
    EXPECT_OK(bz_queue_launches(launches, 2, NULL, err));
    const bz_view *slots = noted_slots(node);
    for (int i = 0; i < node->out_count + (slots != NULL); i++) {
        if (i < node->out_count && slots && node->out[i].value == slots->value) continue;
        const double error = i < node->out_count
                                 ? output_error(s, node->out[i].value, buffers[node->in_count + i])
                                 : range_error(s, node, buffers[slots - node->in]);
        const bool is_right = error <= tolerance_of_step(step);
        fprintf(stderr, " %.1e%s", error, is_right ? "" : " WRONG");
        s->failures += !is_right;
    }
    uint64_t faults;
    EXPECT_OK(BZ_CUDA(err, cuMemcpyDtoHAsync, &faults, s->faults, sizeof faults, NULL));
    EXPECT_OK(BZ_CUDA(err, cuMemsetD8Async, s->faults, 0, sizeof faults, NULL));
    EXPECT_OK(BZ_CUDA(err, cuStreamSynchronize, NULL));
    s->failures += faults != 0;
    s->variants |= variants_met(s->given, candidate);
    fputs(faults ? " FALSE ALARM\n" : "\n", stderr);
    bz_unload_kernel(&kernel);
}

static void interpret(session *s, const bz_node *node) {
    if (s->values[node->out[0].value->id]) return;
    for (int i = 0; i < node->out_count; i++)
        REQUIRE(s->values[node->out[i].value->id] = malloc(bz_value_bytes(node->out[i].value)));
    EXPECT_OK(bz_interpret_node(node, s->values, err));
}

static void check_step(session *s, const bz_kernel_step *step) {
    const bz_node *node = &step->node;
    for (int m = 0; m < step->member_count; m++) interpret(s, step->members[m]);
    bz_address buffers[MOST_BUFFERS] = {0};
    REQUIRE(node->in_count + node->out_count <= MOST_BUFFERS);
    for (int i = 0; i < node->in_count; i++) {
        const bz_value *value = node->in[i].value;
        buffers[i] =
            upload(value->data ? value->data : s->values[value->id], bz_value_bytes(value));
    }
    for (int i = 0; i < node->out_count; i++)
        buffers[node->in_count + i] = upload(NULL, bz_value_bytes(node->out[i].value));

    bz_candidates candidates = list_candidates(&s->prepared, step);
    const int count = candidates.list.count;
    bz_cuda_unit *units = BZ_NEW(&candidates.arena, bz_cuda_unit, count);
    REQUIRE(units);
    for (int i = 0; i < count; i++)
        units[i] = (bz_cuda_unit){candidates.list.items[i].name, candidates.list.items[i].source};
    EXPECT_OK(bz_cuda_compile(units, count, &(bz_nvrtc_options){&s->prepared.gpu}, err));
    for (int i = 0; i < count; i++) {
        const bz_candidate *one = &candidates.list.items[i];
        if ((int)one->shared_bytes <= s->device->target.shared_bytes || !one->least_shared_bytes)
            check_candidate(s, step, one, one->shared_bytes, units[i].code, buffers);
        if (one->least_shared_bytes)
            check_candidate(s, step, one, one->least_shared_bytes, units[i].code, buffers);
    }
    bz_cuda_free_code(units, count);
    bz_free_candidates(&candidates);
    for (int i = 0; i < node->in_count + node->out_count; i++)
        bz_cuda_free(buffers[i] - GUARD_BYTES);
}

static void every_candidate_matches_the_reference(void **state) {
    kernel_case given = *(const kernel_case *)*state;
    session s = {.given = &given};
    EXPECT_OK(bz_cuda_find(0, &s.device, err));
    EXPECT_OK(bz_cuda_enter(s.device, err));
    if (!s.device->target.has_warpgroups) given.sm = 80;
    s.prepared = prepare_kernel_case(&given);
    const bz_graph *graph = s.prepared.graph;
    REQUIRE(s.values = calloc((size_t)s.prepared.steps.value_count, sizeof *s.values));
    const test_tensors inputs = test_random_inputs(graph, 1);
    for (int i = 0; i < inputs.count; i++)
        s.values[graph->inputs.items[i].view.value->id] = inputs.items[i].data;
    s.faults = upload((uint8_t[BZ_FAULT_BYTES]){0}, BZ_FAULT_BYTES);
    EXPECT_OK(bz_allocate_exchange(BZ_MOST_EXCHANGE_BYTES, NULL, &s.exchange, err));
    for (const bz_node *node = graph->first; node; node = node->next) interpret(&s, node);
    for (int i = 0; i < s.prepared.steps.count; i++) check_step(&s, &s.prepared.steps.items[i]);
    bz_cuda_free(s.exchange);
    bz_cuda_free(s.faults - GUARD_BYTES);
    for (int i = 0; i < s.prepared.steps.value_count; i++) free(s.values[i]);
    free(s.values);
    free_prepared_case(&s.prepared);
    bz_cuda_leave();
    assert_int_equal(s.failures, 0);
    if (s.device->target.has_warpgroups) assert_int_equal(s.variants, all_variants(&given));
}

int main(int argc, char **argv) {
    return run_kernel_cases(every_candidate_matches_the_reference, argc, argv);
}
