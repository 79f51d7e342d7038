// brazen compare: a model against its own FP32 graph, another model or stored tensors.
#include "cli/describe.h"
#include "cli/run_files.h"

#include <stdlib.h>

static const char measure_headings[] = "     error   max abs       MSE    cosine  not finite";

static void print_figure(const json_t *row, const char *key, const char *format) {
    if (json_is_number(json_object_get(row, key))) printf(format, bz_number_in(row, key));
    else printf("%10s", "-");
}

static void print_measure(const json_t *row) {
    print_figure(row, "error", "%10.2e");
    print_figure(row, "max_abs", "%10.2e");
    print_figure(row, "mse", "%10.2e");
    print_figure(row, "cosine", "%10.6f");
    print_figure(row, "non_finite", "%12.0f");
}

static void print_hidden_error(const json_t *row) {
    if (bz_number_in(row, "hidden_error") > 2 * bz_number_in(row, "error"))
        printf("; error %.2e without its largest channels", bz_number_in(row, "hidden_error"));
}

static void print_layer_name(const json_t *layer) {
    bz_print_text(stdout, bz_text_in(layer, "modules"));
    fputs(" -> ", stdout);
    bz_print_text(stdout, bz_text_in(layer, "name"));
}

static void print_layers(const json_t *report) {
    fputs("layers on the sample ", stdout);
    bz_print_text(stdout, bz_text_in(report, "layers_sample"));
    if (json_object_get(report, "layers_against"))
        printf(", against %s", bz_text_in(report, "layers_against"));
    printf("\nkernel type%s      peak  modules -> value\n", measure_headings);
    size_t index;
    const json_t *item;
    json_array_foreach(json_object_get(report, "layers"), index, item) {
        printf("%6.0f %-4s", bz_number_in(item, "kernel"), bz_text_in(item, "dtype"));
        print_measure(item);
        print_figure(item, "peak", "%10.3g");
        fputs("  ", stdout);
        print_layer_name(item);
        print_hidden_error(item);
        putchar('\n');
    }
    json_array_foreach(json_object_get(report, "unmatched"), index, item) {
        fputs(index ? ", " : "no kernel stores a value of the name and shape of: ", stdout);
        bz_print_text(stdout, json_string_value(item));
    }
    puts(index ? "\n" : "");
}

static void print_outputs(const json_t *report) {
    printf("%-24s%s\n", "output", measure_headings);
    size_t index;
    const json_t *output;
    json_array_foreach(json_object_get(report, "outputs"), index, output) {
        bz_print_column(bz_text_in(output, "name"), 24);
        print_measure(output);
        fputs("  on ", stdout);
        bz_print_text(stdout, bz_text_in(output, "sample"));
        if (json_object_get(output, "top_agreement"))
            printf("; top class agrees in %.0f%%", 100 * bz_number_in(output, "top_agreement"));
        print_hidden_error(output);
        putchar('\n');
    }
}

static void print_first_jump(const json_t *report) {
    const json_t *layers = json_object_get(report, "layers"),
                 *at = json_object_get(report, "first_jump");
    if (!json_is_integer(at)) {
        printf("the error jumps at none of the %zu layers compared\n", json_array_size(layers));
        return;
    }
    const json_t *layer = json_array_get(layers, (size_t)json_integer_value(at));
    fputs("the error first jumps at ", stdout);
    print_layer_name(layer);
    printf(" (kernel %.0f): %s", bz_number_in(layer, "kernel"),
           bz_error_text(json_object_get(layer, "error")).text);
    print_hidden_error(layer);
    putchar('\n');
}

static void print_report(const bz_cli *cli, const json_t *report) {
    bz_end_progress();
    if (cli->layers) print_layers(report);
    print_outputs(report);
    printf("%s: %s on %s against ", cli->comparison_failed ? "FAILED" : "passed",
           bz_text_in(report, "precision"), bz_text_in(report, "device"));
    bz_print_text(stdout, bz_text_in(report, "against"));
    const bool has_layers = json_object_get(report, "layers");
    printf(", tolerance %g%s\n", bz_number_in(report, "tolerance"),
           cli->comparison_failed && !has_layers ? "; --layers finds where the error starts" : "");
    if (has_layers) print_first_jump(report);
}

static brazen_status compare(bz_cli *cli, brazen_context *context,
                             const brazen_compare_options *options, brazen_error *err) {
    if (cli->build.shapes_count)
        BZ_TRY(brazen_context_prepare_shapes(context, cli->build.shapes, err));
    char *text;
    BZ_TRY(brazen_compare(context, options, &text, err));
    json_t *report = json_loads(text, 0, NULL);
    free(text);
    if (!report) return bz_out_of_memory(err);
    if (options->other) json_object_set_new(report, "against", bz_json_text(*cli->paths.items));
    cli->comparison_failed = !json_is_true(json_object_get(report, "passed"));
    if (cli->json) return bz_print_json(report, err);
    print_report(cli, report);
    json_decref(report);
    return BRAZEN_OK;
}

static brazen_status check_usage(bz_cli *cli, brazen_error *err) {
    if (cli->build.shapes_count > 1)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "compare takes one size and batch at a time");
    if (cli->input_files.count && cli->samples.count)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "compare takes --input or --samples, not both");
    bz_file_set read = {0};
    const char *const paths[] = {cli->model, cli->reference,
                                 cli->paths.count ? *cli->paths.items : NULL};
    for (int i = 0; i < BZ_COUNT(paths); i++)
        if (paths[i] && !bz_add_file(&cli->arena, &read, paths[i])) return bz_out_of_memory(err);
    if (!cli->report || !bz_has_file(&read, cli->report)) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the page would overwrite '%s'", cli->report);
}

// The samples and the tolerance are the comparison's alone, or the build would repair the very
// fault that is being looked for.
static void take_options(bz_cli *cli, brazen_sample *given, brazen_compare_options *out) {
    brazen_build_options *build = &cli->build;
    *out = (brazen_compare_options){.samples = build->samples,
                                    .sample_count = build->sample_count,
                                    .reference = cli->reference,
                                    .tolerance = build->tolerance,
                                    .layers = cli->layers,
                                    .page = cli->report};
    if (given->input_count && !build->sample_count) {
        given->name = *cli->input_files.items;
        out->samples = given;
        out->sample_count = 1;
    }
    build->sample_count = 0;
    if (!build->precision) build->sample_reader = NULL; // 8 bits of a model cannot do without
    build->tolerance = 0;
    // Stored inputs bring their own shapes.
    build->on_demand = cli->reference;
}

brazen_status bz_compare_command(bz_cli *cli, brazen_error *err) {
    brazen_tensor *inputs;
    BZ_TRY(bz_read_build_files(cli, &inputs, err));
    BZ_TRY(check_usage(cli, err));
    if (cli->build.sample_reader) BZ_TRY(bz_list_samples(cli, err));
    brazen_sample given = {.inputs = inputs, .input_count = cli->input_files.count};
    brazen_compare_options options;
    take_options(cli, &given, &options);
    brazen_graph *other = NULL;
    if (cli->paths.count)
        BZ_TRY(brazen_model_open(*cli->paths.items, &cli->model_options, &other, err));
    options.other = other;
    bz_session session;
    brazen_status status = bz_open_session(cli, &session, err);
    if (status == BRAZEN_OK) status = compare(cli, session.context, &options, err);
    bz_close_session(&session);
    brazen_graph_destroy(other);
    return status;
}
