// brazen_open: any model as an engine, built at most once.
#include "api/build.h"
#include "api/build_samples.h"
#include "api/cache.h"
#include "api/model.h"
#include "api/options_key.h"
#include "api/planner.h"
#include "models/models.h"

typedef struct {
    bz_model_file file;
    brazen_model_options model_options;
    brazen_build_options options;
    bz_device device;
    brazen_graph *graph;         // the model, once it has been read
    const brazen_engine *engine; // or the model, if it is an engine
    brazen_engine *owned_engine; // the same, if it was opened here
    bz_arena arena;
} opener;

// Only an ONNX file's content tells which other files it has, and reading it is quick.
static brazen_status hash_model(opener *o, bz_hash *key, brazen_error *err) {
    if (o->engine) {
        *key = o->engine->identity;
        return BRAZEN_OK;
    }
    if (o->file.kind == BZ_CHECKPOINT) return bz_checkpoint_model_key(o->file.path, key, err);
    *key = bz_hash_file_status((bz_hash){0}, o->file.path);
    brazen_graph *graph = o->graph;
    if (!graph) BZ_TRY(bz_read_model(&o->file, &o->model_options, &graph, err));
    o->graph = graph;
    const json_t *files = json_object_get(graph->annotations, "files");
    for (size_t i = 0; i < json_array_size(files); i++)
        *key = bz_hash_file_status(*key, json_string_value(json_array_get(files, i)));
    return BRAZEN_OK;
}

// A recipe is worth another build only where it changes the numbers that a check has seen.
static bool recipe_matters(const opener *o, const bz_settings *own) {
    const brazen_engine *engine = o->engine;
    if (!bz_engine_has_source(engine) || own->no_check) return false;
    const json_t *recipe = bz_engine_annotation(engine, "recipe");
    bool alike = true;
    for (int i = 0; i < engine->plan_count; i++) {
        const bz_plan *plan = &engine->plans[i];
        for (int k = 0; k < plan->input_count; k++)
            alike &= bz_scale_pixels_alike((bz_recipe_in_use){recipe, own->recipe},
                                           (bz_recipe_in_use){recipe, o->options.recipe},
                                           plan->inputs[k].name);
    }
    return !alike || !engine->plan_count;
}

static brazen_status has_settings(opener *o, bool *out, brazen_error *err) {
    bz_settings own;
    BZ_TRY(bz_engine_settings(o->engine, &o->arena, &own, err));
    bz_settings wanted = own;
    BZ_TRY(bz_apply_options(&wanted, &o->options, err));
    if (o->options.recipe && !recipe_matters(o, &own)) wanted.recipe = own.recipe;
    *out = bz_same_settings(&own, &wanted, &o->device.target) && !bz_has_samples(&o->options) &&
           !o->options.target_count && !(o->options.strip && bz_engine_has_source(o->engine));
    return BRAZEN_OK;
}

// An engine from the cache spares reading its checkpoint, but not what that would have said.
static void repeat_warnings(const brazen_engine *engine, const brazen_reporter *reporter) {
    const json_t *warnings = bz_engine_annotation(engine, "warnings");
    for (size_t i = 0; json_is_string(json_array_get(warnings, i)); i++)
        bz_note(reporter, "warning: %s", json_string_value(json_array_get(warnings, i)));
    for (int i = 0; i < engine->plan_count; i++)
        bz_warn_if_mostly_fp32(&engine->plans[i], reporter);
}

// A file that was replaced between taking the key and reading it would be cached under the other's
// name. So every file is read between two takings of the key, which must agree.
static brazen_status read_as_keyed(opener *o, bz_hash key, brazen_error *err) {
    brazen_model_options options = o->model_options;
    if (o->graph && json_array_size(json_object_get(o->graph->annotations, "files"))) {
        brazen_graph_destroy(o->graph);
        o->graph = NULL;
        options.reporter.note = NULL; // they have been shown
    }
    if (!o->graph) BZ_TRY(bz_read_model(&o->file, &options, &o->graph, err));
    bz_hash again;
    BZ_TRY(hash_model(o, &again, err));
    if (bz_same_hash(again, key)) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_FILE, "'%s' changed while it was being read: open it again",
                   o->file.name);
}

static brazen_status build_entry(void *user, const char *path, brazen_engine **out,
                                 brazen_error *err) {
    const opener *o = user;
    return bz_build_engine(o->graph, o->engine, &o->options, path, out, err);
}

static brazen_status find_or_build(opener *o, brazen_engine **out, brazen_error *err) {
    bz_hash model;
    BZ_TRY(hash_model(o, &model, err));
    bz_hash key = bz_hash_more(bz_library_key(), &model, sizeof model);
    BZ_TRY(bz_hash_options(&o->model_options, &o->options, &o->device, &key, err));
    // The options' key leaves it out for FP32, but an engine's own precision is not among them.
    if (o->engine) key = bz_hash_text_more(key, o->options.recipe);
    bz_cached entry;
    bz_find_cached("engines", key, NULL, &entry);
    if (entry.engine) {
        *out = entry.engine;
        repeat_warnings(*out, &o->model_options.reporter);
        return BRAZEN_OK;
    }
    if (!o->engine) BZ_TRY(read_as_keyed(o, model, err));
    BZ_TRY(bz_make_cached(&entry, build_entry, o, &o->options.reporter, err));
    *out = entry.engine;
    return BRAZEN_OK;
}

static brazen_status open_model(opener *o, brazen_engine **out, brazen_error *err) {
    BZ_TRY(bz_find_device(o->options.device, &o->device, err));
    if (o->file.kind == BZ_ENGINE_FILE) {
        BZ_TRY(bz_progress(&o->options.reporter, "opening the engine", 0, 0, err));
        BZ_TRY(brazen_engine_open(o->file.path, &o->owned_engine, err));
        o->engine = o->owned_engine;
        bz_note_unused_options(o->file.name, &o->model_options);
        bool will_do;
        BZ_TRY(has_settings(o, &will_do, err));
        if (will_do) {
            *out = o->owned_engine;
            o->owned_engine = NULL;
            return BRAZEN_OK;
        }
        if (!bz_engine_has_source(o->engine))
            return bz_fail(
                err, BRAZEN_BAD_ARGUMENT,
                "'%s' was built with `strip`, so its precision, I/O type, outputs and "
                "targets cannot change: leave those options out, or give the model itself",
                o->file.path);
    }
    return find_or_build(o, out, err);
}

brazen_status brazen_open(const char *model, const brazen_model_options *model_options,
                          const brazen_build_options *options, brazen_engine **out,
                          brazen_error *err) {
    *out = NULL;
    opener o = {0};
    if (model_options) o.model_options = *model_options;
    if (options) o.options = *options;
    BZ_TRY(bz_find_model(model, &o.model_options.reporter, &o.file, err));
    const brazen_status status = open_model(&o, out, err);
    brazen_graph_destroy(o.graph);
    brazen_engine_destroy(o.owned_engine);
    bz_arena_free(&o.arena);
    return status;
}

static brazen_status check_for_recipe(opener *o, brazen_engine **out, brazen_error *err) {
    BZ_TRY(bz_find_device(o->options.device, &o->device, err));
    bool will_do;
    BZ_TRY(has_settings(o, &will_do, err));
    return will_do ? BRAZEN_OK : find_or_build(o, out, err);
}

brazen_status brazen_engine_for_recipe(const brazen_engine *engine,
                                       const brazen_build_options *options, brazen_engine **out,
                                       brazen_error *err) {
    *out = NULL;
    if (!engine || !options)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the engine or the options are NULL");
    opener o = {.engine = engine,
                .model_options.reporter = options->reporter,
                .options = {.device = options->device,
                            .on_demand = true,
                            .threads = options->threads,
                            .reporter = options->reporter,
                            .recipe = options->recipe}};
    const brazen_status status = check_for_recipe(&o, out, err);
    brazen_graph_destroy(o.graph);
    bz_arena_free(&o.arena);
    return status;
}
