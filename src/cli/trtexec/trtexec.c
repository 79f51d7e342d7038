// brazen trtexec: builds and times a model from a command line written for TensorRT's tool.
#include "base/clock.h"
#include "base/file.h"
#include "base/json.h"
#include "base/shape.h"
#include "cli/describe.h"
#include "cli/run_files.h"
#include "cli/trtexec/log.h"
#include "cli/trtexec/tensors.h"
#include "cli/trtexec/timing.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    bz_cli *cli;
    bz_trtexec_flags flags;
    bz_trtexec_timing timing;
    brazen_device device;
    bz_session session;
} job;

static brazen_status add_word(bz_cli *cli, bz_words *words, const char *word, brazen_error *err) {
    const char **slot = BZ_PUSH(&cli->arena, words);
    if (!slot) return bz_out_of_memory(err);
    *slot = word;
    return BRAZEN_OK;
}

static brazen_status choose_device(job *j, brazen_error *err) {
    double ordinal = 0;
    BZ_TRY(bz_trtexec_number("device", j->flags.device, 999, &ordinal, err));
    BZ_TRY(brazen_device_find("auto", &j->device, err));
    j->cli->build.device = j->device.id;
    if (strcmp(j->device.id, "cpu") == 0) {
        brazen_error cause = {""};
        brazen_device_find("cuda", &(brazen_device){0}, &cause);
        bz_log(
            'W',
            "There is no GPU (%s), so the model runs on the CPU, and \"GPU\" times are the CPU's",
            cause.message);
    } else {
        char request[16];
        snprintf(request, sizeof request, "cuda:%d", (int)ordinal);
        BZ_TRY(brazen_device_find(request, &j->device, err));
    }
    bz_log('I', "Selected Device: %s", j->device.name);
    return BRAZEN_OK;
}

// The last set of shapes is the one to run.
static brazen_status choose_shapes(job *j, brazen_error *err) {
    const bz_trtexec_flags *flags = &j->flags;
    const char *tuned = flags->opt_shapes   ? flags->opt_shapes
                        : flags->max_shapes ? flags->max_shapes
                                            : flags->min_shapes;
    if (flags->min_shapes || flags->max_shapes)
        bz_log('I', "--minShapes and --maxShapes set no limits: the engine takes any size");
    if (tuned && !flags->load_engine) BZ_TRY(add_word(j->cli, &j->cli->shapes, tuned, err));
    if (flags->shapes) BZ_TRY(add_word(j->cli, &j->cli->shapes, flags->shapes, err));
    return bz_choose_shapes(j->cli, NULL, 0, err);
}

// ---- Building ----

// "fp16" for "fp16:chw,fp16:chw", or NULL unless every entry is the same plain float type.
static const char *common_format(const char *formats) {
    static const char *const types[] = {"fp32", "fp16", "bf16"};
    for (int i = 0; i < BZ_COUNT(types); i++)
        for (const char *at = formats; !strncmp(at, types[i], 4) && !strncmp(at + 4, ":chw", 4);
             at += 9)
            if (at[8] != ',') return at[8] ? NULL : types[i];
    return NULL;
}

static brazen_status choose_io_type(job *j, brazen_error *err) {
    const char *inputs = j->flags.input_formats, *outputs = j->flags.output_formats;
    if (!inputs && !outputs) return BRAZEN_OK;
    j->cli->build.io_type = common_format(inputs ? inputs : "fp32:chw");
    if (j->cli->build.io_type &&
        j->cli->build.io_type == common_format(outputs ? outputs : "fp32:chw"))
        return BRAZEN_OK;
    return bz_fail(err, BRAZEN_UNSUPPORTED,
                   "--inputIOFormats and --outputIOFormats must give one type for all tensors, in "
                   "plain order: fp32:chw, fp16:chw or bf16:chw");
}

static brazen_status pin_layers(job *j, const char *flag, const char *text, brazen_error *err) {
    char *list = bz_strdup(&j->cli->arena, text ? text : "");
    if (!list) return bz_out_of_memory(err);
    while (list && *list) {
        const char *name, *type;
        BZ_TRY(bz_next_trtexec_pair(flag, &list, &name, &type, err));
        if (strstr(type, "int8") || strstr(type, "fp8"))
            return bz_fail(err, BRAZEN_UNSUPPORTED, "--%s: '%s' is not supported", flag, type);
        if (strstr(type, "fp32")) BZ_TRY(add_word(j->cli, &j->cli->keep_fp32, name, err));
    }
    j->cli->build.keep_fp32 = j->cli->keep_fp32.items;
    j->cli->build.keep_fp32_count = j->cli->keep_fp32.count;
    return BRAZEN_OK;
}

// Brazen's timings are text. A binary file is TensorRT's, which is left alone.
static brazen_status choose_timing_cache(job *j, brazen_error *err) {
    const char *path = j->cli->build.timing_cache = j->flags.timing_cache;
    bz_bytes file;
    if (!path || bz_map_file(path, &file, NULL) != BRAZEN_OK) return BRAZEN_OK;
    const bool is_foreign = memchr(file.data, 0, file.size);
    bz_unmap_file(&file);
    if (!is_foreign) return BRAZEN_OK;
    j->cli->build.timing_cache = bz_format(&j->cli->arena, "%s.brazen", path);
    bz_log('I', "%s is not Brazen's timing cache, so timings go to %s.brazen", path, path);
    return j->cli->build.timing_cache ? BRAZEN_OK : bz_out_of_memory(err);
}

// Takes over `*profile`, and gives it back with the shapes of `text` under `key`.
static brazen_status add_limit(const char *key, const char *text, json_t **profile,
                               brazen_error *err) {
    if (!text) return BRAZEN_OK;
    bz_cli reader = {.shapes = {.items = &text, .count = 1}};
    const brazen_status status = bz_choose_shapes(&reader, NULL, 0, err);
    json_t *shapes = json_object();
    for (int i = 0; status == BRAZEN_OK && i < reader.build.shapes->input_count; i++) {
        const brazen_tensor *input = &reader.build.shapes->inputs[i];
        shapes = bz_json_set(shapes, input->name ? input->name : "*",
                             bz_json_integers(input->shape.dims, input->shape.rank));
    }
    bz_arena_free(&reader.arena);
    *profile = bz_json_set(*profile, key, shapes);
    return status;
}

// Scripts for brazen.tensorrt size their buffers by the limits.
static brazen_status note_profile(const bz_trtexec_flags *flags, brazen_graph *graph,
                                  brazen_error *err) {
    if (!flags->min_shapes && !flags->max_shapes) return BRAZEN_OK;
    json_t *profile = json_object();
    brazen_status status = add_limit("min", flags->min_shapes, &profile, err);
    if (status == BRAZEN_OK) status = add_limit("max", flags->max_shapes, &profile, err);
    json_t *profiles = bz_json_append(json_array(), profile);
    char *text = bz_json_dump(profiles, 0);
    if (text) brazen_graph_annotate(graph, "profiles", text);
    else if (status == BRAZEN_OK) status = bz_out_of_memory(err);
    free(text);
    json_decref(profiles);
    return status;
}

static brazen_status build_once(job *j, brazen_error *err) {
    const bz_cli *cli = j->cli;
    const char *path = j->flags.save_engine;
    if (!path)
        return brazen_open(j->flags.onnx, &cli->model_options, &cli->build, &j->session.engine,
                           err);
    brazen_graph *graph;
    BZ_TRY(brazen_model_open(j->flags.onnx, &cli->model_options, &graph, err));
    brazen_status status = note_profile(&j->flags, graph, err);
    if (status == BRAZEN_OK) status = brazen_build(graph, &cli->build, path, err);
    brazen_graph_destroy(graph);
    BZ_TRY(status);
    return brazen_engine_open(path, &j->session.engine, err);
}

static brazen_status build(job *j, brazen_error *err) {
    static const brazen_shapes batch_of_one = {.batch = 1};
    const bz_trtexec_flags *flags = &j->flags;
    brazen_build_options *options = &j->cli->build;
    options->precision = flags->fp16 || flags->best ? "fp16"
                         : flags->bf16              ? "bf16"
                         : flags->tf32              ? "tf32"
                                                    : "model";
    if (flags->int8 || (flags->best && flags->samples)) options->precision = "int8";
    else if (flags->best) bz_log('I', "--best means --fp16, since INT8 needs --samples=PATH");
    if (flags->fp8) options->precision = "fp8";
    if (flags->samples) BZ_TRY(add_word(j->cli, &j->cli->samples, flags->samples, err));
    BZ_TRY(bz_read_samples(j->cli, err));
    BZ_TRY(choose_io_type(j, err));
    BZ_TRY(pin_layers(j, "layerPrecisions", flags->layer_precisions, err));
    BZ_TRY(pin_layers(j, "layerOutputTypes", flags->layer_output_types, err));
    BZ_TRY(choose_timing_cache(j, err));
    const double start = bz_seconds();
    const brazen_status status = build_once(j, err);
    if (!options->shapes_count && status == BRAZEN_NEEDS_SHAPES) {
        options->shapes = &batch_of_one;
        options->shapes_count = 1;
        BZ_TRY(build_once(j, err));
        bz_log('W', "No shapes were given for the dynamic batch, so it is 1");
    } else BZ_TRY(status);
    bz_log('I', "Engine built in %g sec.", bz_seconds() - start);
    return BRAZEN_OK;
}

// ---- Running ----

static brazen_status report_engine(const job *j, brazen_error *err) {
    json_t *engine;
    BZ_TRY(bz_describe_engine(j->session.engine, &engine, err));
    bz_log('I', "%s engine with size: %g MiB", j->flags.load_engine ? "Loaded" : "Created",
           bz_number_in(engine, "file_bytes") / (1 << 20));
    const char *precision;
    const json_t *item;
    json_object_foreach(json_object_get(engine, "checks"), precision, item) {
        bz_log('I', "Checked %s against FP32: error %s, values widened: %zu", precision,
               bz_error_text(json_object_get(item, "error")).text,
               json_array_size(json_object_get(item, "widened")));
    }
    bz_print_eight_bits(engine, j->flags.dump_layers);
    json_t *layers = json_array();
    size_t index;
    if (j->flags.dump_layers) bz_log('I', "Layer Information:");
    json_array_foreach(
        json_object_get(json_array_get(json_object_get(engine, "plans"), 0), "steps"), index,
        item) {
        const char *name = bz_text_in(item, "modules"), *tactic = bz_text_in(item, "tactic");
        if (j->flags.dump_layers) bz_log('I', "Name: %s, TacticName: %s", name, tactic);
        json_array_append_new(layers, json_pack("{ss ss}", "Name", name, "TacticName", tactic));
    }
    json_decref(engine);
    if (j->flags.export_layers)
        return bz_export_json(j->flags.export_layers, json_pack("{so}", "Layers", layers), err);
    json_decref(layers);
    return BRAZEN_OK;
}

static void log_port(const char *kind, const brazen_tensor *port) {
    bz_log('I', "%s binding for %s with dimensions %s is created.", kind, port->name,
           bz_shape_text(port->shape).text);
}

static brazen_status infer(job *j, brazen_error *err) {
    const brazen_build_options *build = &j->cli->build;
    const brazen_context_options options = {.device = build->device, .reporter = build->reporter};
    BZ_TRY(brazen_context_create(j->session.engine, &options, &j->session.context, err));
    brazen_context *context = j->session.context;
    BZ_TRY(brazen_context_prepare_shapes(
        context, build->shapes_count ? &build->shapes[build->shapes_count - 1] : NULL, err));
    bz_log('I', "Precision: %s", brazen_context_precision(context));
    for (int i = 0; i < brazen_context_input_count(context); i++)
        log_port("Input", brazen_context_input(context, i));
    for (int i = 0; i < brazen_context_output_count(context); i++)
        log_port("Output", brazen_context_output(context, i));
    brazen_tensor *inputs;
    BZ_TRY(bz_make_trtexec_inputs(&j->flags, context, &j->cli->arena, &inputs, err));
    BZ_TRY(bz_time_as_trtexec(&j->flags, &j->timing, context, inputs, &j->cli->arena, err));
    return bz_report_trtexec_outputs(&j->flags, context, inputs, &j->cli->arena, err);
}

static brazen_status protect_model(job *j, brazen_error *err) {
    const bz_trtexec_flags *f = &j->flags;
    const char *const written[] = {f->save_engine, f->export_output, f->export_times,
                                   f->export_profile, f->export_layers};
    const char *model = f->load_engine ? f->load_engine : f->onnx;
    bz_file_set read = {0};
    if (!bz_add_file(&j->cli->arena, &read, model)) return bz_out_of_memory(err);
    for (int i = 0; i < BZ_COUNT(written); i++)
        if (written[i] && bz_has_file(&read, written[i]))
            return bz_fail(err, BRAZEN_BAD_ARGUMENT, "a result would overwrite the model '%s'",
                           model);
    return BRAZEN_OK;
}

static brazen_status run_job(job *j, brazen_error *err) {
    const bz_trtexec_flags *flags = &j->flags;
    BZ_TRY(bz_parse_trtexec_flags(j->cli->paths, &j->flags, err));
    BZ_TRY(bz_read_trtexec_timing(flags, &j->cli->arena, &j->timing, err));
    BZ_TRY(protect_model(j, err));
    BZ_TRY(choose_shapes(j, err));
    BZ_TRY(choose_device(j, err));
    BZ_TRY(flags->load_engine ? brazen_engine_open(flags->load_engine, &j->session.engine, err)
                              : build(j, err));
    if (flags->load_engine && flags->save_engine)
        BZ_TRY(brazen_engine_save(j->session.engine, flags->save_engine, err));
    BZ_TRY(report_engine(j, err));
    return flags->skip_inference ? BRAZEN_OK : infer(j, err);
}

brazen_status bz_trtexec_command(bz_cli *cli, brazen_error *err) {
    job j = {cli};
    bz_log_state("RUNNING", cli->paths);
    const brazen_status status = run_job(&j, err);
    bz_close_session(&j.session);
    bz_log_state(status == BRAZEN_OK ? "PASSED" : "FAILED", cli->paths);
    return status;
}
