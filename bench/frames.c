// The whole path through the C calls, against the network alone. Prints one JSON object, in ms.
//     frames ENGINE WxH SECONDS [RECIPE]
#include "base/clock.h"
#include "base/frame.h"
#include "base/json.h"
#include "check.h"
#include "runtime/cuda/launch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The frames are more bytes than a GPU's cache holds, at 1080p.
enum { FRAMES = 8, BURST = 32, WARM_UP = 4, MOST_TIMES = 1 << 16 };

typedef struct {
    brazen_predictor *predictor;
    brazen_frame frames[FRAMES];
    brazen_predict_options options;
    double seconds;
    int next;
} subject;

static void make_frames(subject *s, brazen_frame like) {
    const size_t bytes = bz_packed_bytes(&like);
    for (int i = 0; i < FRAMES; i++) {
        uint8_t *pixels = malloc(bytes);
        if (!pixels) check(bz_out_of_memory(&error));
        uint32_t state = (uint32_t)i;
        for (size_t at = 0; at < bytes; at++)
            pixels[at] = (uint8_t)((state = state * 1664525 + 1013904223) >> 24);
        s->frames[i] = like;
        s->frames[i].data = pixels;
        if (like.memory == BRAZEN_HOST) continue;
        bz_address address;
        check(bz_cuda_allocate(bytes, "a frame", &address, &error));
        check(BZ_CUDA(&error, cuMemcpyHtoDAsync, address, pixels, bytes, s->options.stream));
        s->frames[i].data = (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
        free(pixels);
    }
}

// For each of `burst` predictions, from the first call until the last has finished.
static double time_predictions(subject *s, int burst) {
    static double times[MOST_TIMES];
    int count = -WARM_UP;
    for (double total = 0; count < MOST_TIMES && total < s->seconds; count++) {
        const double start = bz_seconds();
        for (int i = 0; i < burst; i++) {
            brazen_prediction *prediction;
            check(brazen_predict_frames(s->predictor, &s->frames[s->next++ % FRAMES], 1,
                                        &s->options, &prediction, &error));
            brazen_prediction_destroy(prediction);
        }
        check(BZ_CUDA(&error, cuStreamSynchronize, s->options.stream));
        if (count >= 0) total += times[count] = bz_seconds() - start;
    }
    check(brazen_predictor_status(s->predictor, &error));
    return bz_typical(times, count) * 1e3 / burst;
}

// The plan that the last prediction chose.
static double time_network(brazen_context *context, double seconds) {
    char *text;
    const brazen_bench_options options = {.warm_up_seconds = seconds / 4, .seconds = seconds};
    check(brazen_context_bench(context, &options, &text, &error));
    json_t *report;
    check(bz_json_parse(text, strlen(text), 0, BRAZEN_BAD_FILE, &report, &error));
    const double milliseconds = json_number_value(json_object_get(report, "median_ms"));
    json_decref(report);
    free(text);
    return milliseconds;
}

int main(int argc, char **argv) {
    if (argc < 4 || argc > 5 || !strchr(argv[2], 'x'))
        check(bz_fail(&error, BRAZEN_BAD_ARGUMENT, "usage: frames ENGINE WxH SECONDS [RECIPE]"));
    brazen_frame like = {.width = (int)strtol(argv[2], NULL, 10),
                         .height = (int)strtol(strchr(argv[2], 'x') + 1, NULL, 10)};
    subject s = {.seconds = strtod(argv[3], NULL)};
    const bz_cuda_gpu *gpu;
    brazen_engine *engine;
    brazen_context *context;
    check(bz_cuda_find(0, &gpu, &error));
    check(bz_cuda_enter(gpu, &error));
    check(BZ_CUDA(&error, cuStreamCreate, &s.options.stream, BZ_STREAM_NON_BLOCKING));
    check(brazen_engine_open(argv[1], &engine, &error));
    check(brazen_context_create(engine, &(brazen_context_options){"cuda"}, &context, &error));
    check(brazen_predictor_create(context, &(brazen_predictor_options){argv[4], .batch = 1},
                                  &s.predictor, &error));

    make_frames(&s, like);
    const double host = time_predictions(&s, 1);
    like.memory = BRAZEN_CUDA;
    s.options.keep_on_device = true;
    make_frames(&s, like);
    const double alone = time_predictions(&s, 1), queued = time_predictions(&s, BURST);
    like.format = BRAZEN_NV12;
    make_frames(&s, like);
    const double nv12 = time_predictions(&s, 1);
    printf("{\"network_ms\": %f, \"c_gpu_ms\": %f, \"c_queued_ms\": %f, \"c_nv12_ms\": %f, "
           "\"c_host_ms\": %f}\n",
           time_network(context, s.seconds), alone, queued, nv12, host);
    brazen_predictor_destroy(s.predictor);
    brazen_context_destroy(context);
    brazen_engine_destroy(engine);
    return 0;
}
