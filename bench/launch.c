// What an engine costs the host: loading it, and each launch. Prints one JSON object.
//     launch ENGINE
#include "base/clock.h"
#include "check.h"
#include "runtime/cuda/driver.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_PORTS = 16, SETS = 4, BATCH = 8, BATCHES = 25 };

typedef struct {
    brazen_tensor tensors[MOST_PORTS];
    int inputs, outputs;
} ports;

static ports allocate_ports(const brazen_context *context) {
    ports all = {.inputs = brazen_context_input_count(context),
                 .outputs = brazen_context_output_count(context)};
    if (all.inputs + all.outputs > MOST_PORTS)
        check(bz_fail(&error, BRAZEN_UNSUPPORTED, "too many inputs and outputs"));
    for (int i = 0; i < all.inputs + all.outputs; i++) {
        brazen_tensor *tensor = &all.tensors[i];
        *tensor = i < all.inputs ? *brazen_context_input(context, i)
                                 : *brazen_context_output(context, i - all.inputs);
        if (tensor->data) continue; // it decides shapes
        bz_address address;
        check(bz_cuda_allocate(brazen_tensor_bytes(tensor), "a tensor", &address, &error));
        tensor->data = (void *)(uintptr_t)address, tensor->memory = BRAZEN_CUDA;
    }
    return all;
}

static void run(brazen_context *context, const ports *all) {
    check(brazen_context_run(context, all->tensors, all->inputs, all->tensors + all->inputs,
                             all->outputs, NULL, &error));
}

static void synchronize(void) { check(BZ_CUDA(&error, cuStreamSynchronize, NULL)); }

static int by_size(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// The median over short batches, which never fill the driver's queue.
static double launch_microseconds(brazen_context *context, const ports *sets, int set_count) {
    double times[BATCHES];
    for (int batch = 0; batch < BATCHES; batch++) {
        const double start = bz_seconds();
        for (int i = 0; i < BATCH; i++) run(context, &sets[i % set_count]);
        times[batch] = (bz_seconds() - start) * 1e6 / BATCH;
        synchronize();
    }
    qsort(times, BATCHES, sizeof *times, by_size);
    return times[BATCHES / 2];
}

int main(int argc, char **argv) {
    if (argc != 2) check(bz_fail(&error, BRAZEN_BAD_ARGUMENT, "usage: launch ENGINE"));
    const bz_cuda_gpu *gpu;
    check(bz_cuda_find(0, &gpu, &error));
    check(bz_cuda_enter(gpu, &error));

    const double start = bz_seconds();
    brazen_engine *engine;
    brazen_context *context;
    check(brazen_engine_open(argv[1], &engine, &error));
    check(brazen_context_create(engine, &(brazen_context_options){"cuda"}, &context, &error));
    check(brazen_context_prepare(context, NULL, 0, &error));
    ports sets[SETS] = {allocate_ports(context)};
    run(context, sets);
    synchronize();
    const double load = bz_seconds() - start;

    for (int i = 1; i < SETS; i++) sets[i] = allocate_ports(context);
    const double same = launch_microseconds(context, sets, 1);
    printf("{\"load_s\": %.3f, \"launch_us\": %.1f, \"launch_moving_us\": %.1f}\n", load, same,
           launch_microseconds(context, sets, SETS));
    brazen_context_destroy(context);
    brazen_engine_destroy(engine);
    return 0;
}
