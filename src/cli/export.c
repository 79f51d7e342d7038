// brazen export: a model becomes an ONNX file or a Core ML package.
#include "base/shape.h"
#include "base/size.h"
#include "cli/describe.h"
#include "cli/run_files.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

// TensorRT 11 always follows the file's types. Earlier ones do so with --stronglyTyped.
static void print_trtexec_line(const char *path) {
    char plan[PATH_MAX + 1];
    snprintf(plan, sizeof plan, "%.*s.plan", (int)(strlen(path) - strlen(".onnx")), path);
    fputs("To make a TensorRT plan with NVIDIA's trtexec:\n  trtexec --onnx=", stdout);
    bz_print_shell_word(stdout, path);
    fputs(" --saveEngine=", stdout);
    bz_print_shell_word(stdout, plan);
    puts(" --stronglyTyped");
}

static void print_ports(const char *label, const json_t *ports) {
    size_t index;
    const json_t *port;
    json_array_foreach(ports, index, port) {
        const brazen_shape shape = bz_shape_from_json(json_object_get(port, "shape"));
        printf("  %-8s", label);
        bz_print_column(bz_text_in(port, "name"), 20);
        if (json_object_get(port, "image"))
            printf("RGB image, %lldx%lld\n", (long long)shape.dims[3], (long long)shape.dims[2]);
        else printf("%s %s\n", bz_text_in(port, "dtype"), bz_shape_text(shape).text);
    }
}

static void print_report(const bz_cli *cli, const json_t *report) {
    const bool is_onnx = json_object_get(report, "opset");
    bz_end_progress();
    bz_print_text(stdout, bz_text_in(report, "path"));
    printf(": %s, %s %.0f, %s%s\n", bz_size_text(bz_number_in(report, "bytes")).text,
           is_onnx ? "ONNX opset" : "Core ML for iOS",
           bz_number_in(report, is_onnx ? "opset" : "ios"), bz_text_in(report, "precision"),
           cli->export.quantize ? " with int8 weights" : "");
    print_ports("input", json_object_get(report, "inputs"));
    print_ports("output", json_object_get(report, "outputs"));
    const json_t *check = json_object_get(report, "check");
    if (json_is_true(json_object_get(check, "met")))
        printf("rounded after every op, it is off by %s, with %zu values widened\n",
               bz_error_text(json_object_get(check, "error")).text,
               json_array_size(json_object_get(check, "widened")));
    const json_t *calibration = json_object_get(report, "calibration");
    if (calibration) bz_print_calibration(calibration, false);
    size_t index;
    const json_t *cost;
    json_array_foreach(json_object_get(report, "quantization"), index, cost) {
        printf("int8 costs an error of %s in ", bz_error_text(json_object_get(cost, "error")).text);
        bz_print_text(stdout, bz_text_in(cost, "name"));
        putchar('\n');
    }
    if (cli->export.quantize && !index) puts("with --no-check, what int8 costs is not measured");
    if (json_is_true(json_object_get(report, "suits_tensorrt"))) print_trtexec_line(cli->output);
    else if (is_onnx && !json_object_get(report, "eight_bit_products"))
        puts("TensorRT's parser lists opsets up to 20; for it, export with --opset 20 or less");
}

static brazen_status check_usage(bz_cli *cli, brazen_error *err) {
    if (!cli->output)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "say what to write, with -o FILE.onnx or -o FILE.mlpackage");
    bz_file_set model = {0};
    if (!bz_add_file(&cli->arena, &model, cli->model)) return bz_out_of_memory(err);
    if (!bz_has_file(&model, cli->output)) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                   "the export would overwrite the model '%s'; choose another name with -o",
                   cli->output);
}

brazen_status bz_export_command(bz_cli *cli, brazen_error *err) {
    BZ_TRY(check_usage(cli, err));
    BZ_TRY(bz_read_build_files(cli, NULL, err));
    brazen_graph *graph;
    BZ_TRY(brazen_model_open(cli->model, &cli->model_options, &graph, err));
    char *text;
    const brazen_status status =
        brazen_export(graph, &cli->build, &cli->export, cli->output, &text, err);
    brazen_graph_destroy(graph);
    BZ_TRY(status);
    json_t *report = json_loads(text, 0, NULL);
    free(text);
    if (cli->json || !report) return bz_print_json(report, err);
    print_report(cli, report);
    json_decref(report);
    return BRAZEN_OK;
}
