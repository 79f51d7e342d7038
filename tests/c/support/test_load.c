#include "support/test_load.h"

#include "base/threads.h"
#include "runtime/context.h"
#include "runtime/cpu/program.h"
#include "support/test.h"
#include "support/test_graph.h"

#include <brazen/builder.h>

#include <ftw.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { CHANNELS = 16, WIDTH = 8, MOST_ROWS = 256, ROW_FLOATS = CHANNELS * WIDTH };
enum { THREADS = 8, SHAPES = 3, TURNS = 30, SETTLING_SHAPES = 16 };
enum { FEW_PLANS_BYTES = 1 << 20 };

static const char model[] =
    "x = input f32[1,16,?,8]\n w = random f32[16,16,3,3]\n p = random f32[16,16]\n"
    "c = Relu(Conv(x, w, pads=[1,1,1,1]))\n"
    "t = Transpose(Reshape(c, [1,16,-1]), perm=[0,2,1])\n"
    "q = Slice(t, [0], [8], [1])\n"
    "a = Attention(q, t, t, q_num_heads=1, kv_num_heads=1)\n"
    "y = Add(MatMul(LayerNormalization(t, f32[16] {1}), p), ReduceMean(a, [1]))\n output y";

typedef struct {
    char folder[32]; // holds the engine and the cache
    const char *device;
    brazen_engine *engine;
    float input[MOST_ROWS * ROW_FLOATS];
} host;

static host *open_host(const char *device) {
    host *self = calloc(1, sizeof *self);
    REQUIRE(self && mkdtemp(strcpy(self->folder, "/tmp/brazen-load-XXXXXX")));
    self->device = device;
    uint64_t seed = 1;
    for (int i = 0; i < BZ_COUNT(self->input); i++) self->input[i] = test_random_float(&seed);
    setenv("XDG_CACHE_HOME", self->folder, 1);
    char path[64];
    snprintf(path, sizeof path, "%s/model.brz", self->folder);
    brazen_graph *source = test_parse("%s", model);
    const brazen_build_options options = {.device = device, .on_demand = true};
    EXPECT_OK(brazen_build(source, &options, path, err));
    brazen_graph_destroy(source);
    EXPECT_OK(brazen_engine_open(path, &self->engine, err));
    return self;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static void close_host(host *self) {
    brazen_engine_destroy(self->engine);
    assert_int_equal(nftw(self->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    free(self);
}

static brazen_status new_context(const host *self, int threads, brazen_context **out,
                                 brazen_error *err) {
    const brazen_context_options options = {
        .device = self->device, .threads = threads, .idle_plan_bytes = FEW_PLANS_BYTES};
    return brazen_context_create(self->engine, &options, out, err);
}

// The input starts `offset` rows into the host's numbers.
static brazen_status run(const host *self, brazen_context *context, int rows, int offset,
                         float *result, brazen_error *err) {
    const brazen_tensor x = {"x", BRAZEN_F32, BZ_SHAPE(1, CHANNELS, rows, WIDTH),
                             (void *)(self->input + offset * ROW_FLOATS)};
    const brazen_tensor y = {"y", BRAZEN_F32, BZ_SHAPE(1, rows * WIDTH, CHANNELS), result};
    return brazen_context_run(context, &x, 1, &y, 1, NULL, err);
}

typedef struct {
    const host *host;
    int number;
    float results[TURNS][(12 + SHAPES) * ROW_FLOATS];
    brazen_status status;
    brazen_error error;
} worker;

static void *work(void *argument) {
    worker *self = argument;
    brazen_context *context = NULL;
    self->status = new_context(self->host, 1 + self->number % 2, &context, &self->error);
    for (int turn = 0; turn < TURNS && self->status == BRAZEN_OK; turn++)
        self->status = run(self->host, context, 12 + (self->number + turn / 4) % SHAPES,
                           self->number * TURNS + turn, self->results[turn], &self->error);
    brazen_context_destroy(context);
    return NULL;
}

void test_threads_give_the_bits_of_serial_runs(const char *device) {
    host *self = open_host(device);
    worker *together = calloc(2 * (size_t)THREADS, sizeof *together), *alone = together + THREADS;
    REQUIRE(together);
    pthread_t threads[THREADS];
    // The threads go first, so that they also race to make the plans.
    for (int i = 0; i < THREADS; i++) {
        together[i].host = alone[i].host = self;
        together[i].number = alone[i].number = i;
        REQUIRE(pthread_create(&threads[i], NULL, work, &together[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) {
        work(&alone[i]);
        if (together[i].status || alone[i].status)
            fail_msg("%s%s", together[i].error.message, alone[i].error.message);
        assert_true(alone[i].results[0][0] != alone[i].results[1][0]);
        assert_memory_equal(together[i].results, alone[i].results, sizeof alone[i].results);
    }
    free(together);
    close_host(self);
}

#ifdef __SANITIZE_ADDRESS__
size_t __sanitizer_get_current_allocated_bytes(void);
#define ALLOCATOR_SLACK 0
#else
#define ALLOCATOR_SLACK (256 << 10) // freed blocks that the C library keeps, and counts as in use
#endif

// The heap in use, and the files of the host's folder that are mapped.
static int64_t held_bytes(const host *self) {
#ifdef __SANITIZE_ADDRESS__
    int64_t bytes = (int64_t)__sanitizer_get_current_allocated_bytes();
#else
    const struct mallinfo2 heap = mallinfo2();
    int64_t bytes = (int64_t)(heap.uordblks + heap.hblkhd);
#endif
    FILE *maps = fopen("/proc/self/maps", "re");
    REQUIRE(maps);
    for (char line[512], *dash; fgets(line, sizeof line, maps);) {
        const int64_t start = (int64_t)strtoull(line, &dash, 16);
        if (strstr(line, self->folder)) bytes += (int64_t)strtoull(dash + 1, NULL, 16) - start;
    }
    fclose(maps);
    return bytes;
}

typedef struct {
    const host *host;
    atomic_int failures;
} cache_filling;

static void run_in_own_engine(void *job, int64_t index) {
    cache_filling *filling = job;
    const host *self = filling->host;
    char path[64];
    snprintf(path, sizeof path, "%s/model.brz", self->folder);
    float result[MOST_ROWS * ROW_FLOATS];
    const brazen_context_options options = {.device = self->device};
    brazen_engine *engine = NULL;
    brazen_context *context = NULL;
    filling->failures += brazen_engine_open(path, &engine, NULL) != BRAZEN_OK ||
                         brazen_context_create(engine, &options, &context, NULL) != BRAZEN_OK ||
                         run(self, context, (int)index + 1, 0, result, NULL) != BRAZEN_OK;
    brazen_context_destroy(context);
    brazen_engine_destroy(engine);
}

// NVRTC's own heap grows over its first hundreds of kernels, in each thread. So other engines
// compile them first, and leave nothing else in the cache. An engine makes one plan at a time.
static void fill_kernel_cache(const host *self, int most_rows) {
    cache_filling filling = {self};
    bz_parallel_for(THREADS, most_rows, run_in_own_engine, &filling);
    assert_int_equal(filling.failures, 0);
    char path[64];
    snprintf(path, sizeof path, "%s/brazen/plans", self->folder);
    assert_int_equal(nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

// The CPU's scratch memory stays at the most that any plan needed, which need not be the largest.
static int64_t scratch_bytes(const brazen_context *context) {
    const bz_cpu_workspace *workspace = context->workspace;
    return context->device.ordinal < 0 ? workspace->shared.bytes + workspace->private.bytes : 0;
}

// Both readings follow the same runs, so that the same plans are loaded.
static int64_t growth(const char *device, int count, bool changes_shape) {
    static float result[MOST_ROWS * ROW_FLOATS];
    host *self = open_host(device);
    if (changes_shape && strcmp(device, "cpu") != 0)
        fill_kernel_cache(self, SETTLING_SHAPES + count);
    brazen_context *context = NULL;
    EXPECT_OK(new_context(self, 1, &context, err));
    // The working memory stays as large as the largest plan needed.
    if (changes_shape) EXPECT_OK(run(self, context, SETTLING_SHAPES + count, 0, result, err));
    int64_t held[2];
    for (int reading = 0; reading < 2; reading++) {
        for (int i = 0; reading && i < count; i++)
            EXPECT_OK(
                run(self, context, changes_shape ? 1 + SETTLING_SHAPES + i : 1, 0, result, err));
        for (int i = 0; i < 2 * SETTLING_SHAPES; i++)
            EXPECT_OK(
                run(self, context, changes_shape ? 1 + i % SETTLING_SHAPES : 1, 0, result, err));
        held[reading] = held_bytes(self) - scratch_bytes(context);
    }
    brazen_context_destroy(context);
    close_host(self);
    print_message("%lld bytes, and then %lld\n", (long long)held[0], (long long)held[1]);
    return held[1] - held[0];
}

// No allocation is smaller than this, so a leak of one in each turn would show.
#define LEAST_ALLOCATION 8

void test_memory_is_flat_over_runs(const char *device, int runs) {
    assert_true(growth(device, runs, false) < (int64_t)LEAST_ALLOCATION * runs);
}

void test_memory_is_flat_over_shapes(const char *device, int shapes) {
    assert_true(growth(device, shapes, true) <
                (int64_t)LEAST_ALLOCATION * shapes + ALLOCATOR_SLACK);
}
