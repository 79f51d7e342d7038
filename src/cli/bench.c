// brazen bench: how long a model takes.
#include "base/shape.h"
#include "base/size.h"
#include "cli/describe.h"

#include <stdlib.h>
#include <string.h>

static void print_setting(const json_t *report) {
    printf("%s (", bz_text_in(report, "device"));
    bz_print_text(stdout, bz_text_in(report, "device_name"));
    const double threads = bz_number_in(report, "threads");
    if (threads > 0) printf(", %.0f thread%s", threads, threads > 1 ? "s" : "");
    printf("), %s", bz_text_in(report, "precision"));
    const char *name;
    const json_t *shape;
    json_object_foreach(json_object_get(report, "shapes"), name, shape) {
        fputs(", ", stdout);
        bz_print_text(stdout, name);
        printf(":%s", bz_shape_text(bz_shape_from_json(shape)).text);
    }
    const bool on_gpu = threads == 0;
    printf(", %s%s\n",
           !on_gpu                                           ? "no copies needed"
           : json_is_true(json_object_get(report, "copies")) ? "copies to and from the GPU counted"
                                                             : "copies not counted",
           on_gpu && !json_is_true(json_object_get(report, "tuned")) ? ", not tuned" : "");
}

static void print_report(const json_t *report) {
    const json_t *steps = json_object_get(report, "steps");
    if (steps) bz_print_steps(steps);
    print_setting(report);
    const double median = bz_number_in(report, "median_ms");
    printf("median %.4g ms, min %.4g, p90 %.4g, p99 %.4g, over %.0f runs\n", median,
           bz_number_in(report, "min_ms"), bz_number_in(report, "p90_ms"),
           bz_number_in(report, "p99_ms"), bz_number_in(report, "iterations"));
    printf("%.0f kernels, %.3g TFLOP/s, %s of weights, %s of working memory\n",
           bz_number_in(report, "kernels"),
           median > 0 ? bz_number_in(report, "flops") / median / 1e9 : 0,
           bz_size_text(bz_number_in(report, "weight_bytes")).text,
           bz_size_text(bz_number_in(report, "arena_bytes")).text);
}

static brazen_status bench_plan(const bz_cli *cli, brazen_context *context,
                                const brazen_shapes *shapes, const brazen_tensor *inputs,
                                brazen_error *err) {
    BZ_TRY(brazen_context_prepare_shapes(context, shapes, err));
    const bool is_by_count = cli->duration < 0; // --duration 0
    brazen_bench_options options = {.warm_up_seconds = cli->warm_up,
                                    .seconds = is_by_count ? 0 : cli->duration,
                                    .iterations =
                                        is_by_count && !cli->iterations ? 1 : cli->iterations,
                                    .with_copies = cli->with_copies,
                                    .by_step = cli->layers};
    if (cli->input_files.count == brazen_context_input_count(context) && !cli->sizes.count &&
        !cli->batches.count) {
        options.inputs = inputs;
        options.input_count = cli->input_files.count;
    } else if (cli->input_files.count) {
        bz_note(&cli->build.reporter, "timing random inputs: --input is used for its values only "
                                      "when it gives every input, with no --size or --batch");
    }
    char *text;
    BZ_TRY(brazen_context_bench(context, &options, &text, err));
    json_t *report = json_loads(text, 0, NULL);
    free(text);
    if (!report) return bz_out_of_memory(err);
    json_object_del(report, "times_ms");
    if (cli->json) return bz_print_json(report, err);
    bz_end_progress();
    print_report(report);
    json_decref(report);
    return BRAZEN_OK;
}

brazen_status bz_bench_command(bz_cli *cli, brazen_error *err) {
    brazen_tensor *inputs;
    BZ_TRY(bz_read_build_files(cli, &inputs, err));
    bz_session session;
    brazen_status status = bz_open_session(cli, &session, err);
    if (status == BRAZEN_OK && !cli->build.shapes_count)
        status = bench_plan(cli, session.context, NULL, inputs, err);
    for (int i = 0; i < cli->build.shapes_count && status == BRAZEN_OK; i++)
        status = bench_plan(cli, session.context, &cli->build.shapes[i], inputs, err);
    bz_close_session(&session);
    return status;
}
