#include "api/model.h"

#include "api/stored_source.h"
#include "import/onnx/onnx.h"
#include "models/models.h"

static brazen_status tell_kind(bz_bytes bytes, bz_model_file *file, brazen_error *err) {
    const char *foreign = bz_foreign_file_kind(bytes);
    if (bz_is_engine(bytes)) file->kind = BZ_ENGINE_FILE;
    else if (bz_looks_like_graph_text(bytes)) file->kind = BZ_GRAPH_TEXT;
    // A safetensors file starts with a length, whose bytes may be any.
    else if (bz_is_checkpoint_model(bytes)) file->kind = BZ_CHECKPOINT;
    else if (!foreign && bz_looks_like_onnx(bytes)) file->kind = BZ_ONNX_FILE;
    else
        return bz_fail(err, BRAZEN_BAD_FILE, "'%s' is %s", file->path,
                       foreign ? foreign
                               : "not a model that Brazen knows: expected an ONNX file, a "
                                 "checkpoint, a model folder, graph text or an engine");
    return BRAZEN_OK;
}

brazen_status bz_find_model(const char *model, const brazen_reporter *reporter, bz_model_file *out,
                            brazen_error *err) {
    if (!model || !*model) return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the model's name is empty");
    out->name = model;
    BZ_TRY(bz_locate_model(model, reporter, out->path, err));
    bz_bytes bytes;
    BZ_TRY(bz_map_file(out->path, &bytes, err));
    const brazen_status status = tell_kind(bytes, out, err);
    bz_unmap_file(&bytes);
    return status;
}

static void release_engine(void *engine) { brazen_engine_destroy(engine); }

static brazen_status read_engine(const char *path, brazen_graph **out, brazen_error *err) {
    brazen_engine *engine;
    BZ_TRY(brazen_engine_open(path, &engine, err));
    const brazen_status status = bz_load_source(engine, NULL, out, err);
    if (status == BRAZEN_OK) brazen_graph_keep(*out, release_engine, engine);
    else brazen_engine_destroy(engine);
    return status;
}

static brazen_status read_text(const char *path, brazen_graph **out, brazen_error *err) {
    bz_bytes text;
    BZ_TRY(bz_map_file(path, &text, err));
    const brazen_status status =
        bz_source_parse((const char *)text.data, text.size, NULL, 0, out, err);
    if (status != BRAZEN_OK) bz_write_error_prefix(err, "'%s'", path);
    return bz_finish_reading(&text, status, err);
}

// MoGe-2's own export takes its token count as an input.
static bool give_token_count(brazen_graph *graph, int count) {
    const brazen_value *input = bz_dict_get(&graph->names, "num_tokens");
    if (!count || !input || input->producer || bz_is_source_constant(input)) return false;
    char json[48];
    snprintf(json, sizeof json, "{\"num_tokens\": %d}", count);
    brazen_graph_annotate(graph, "default_values", json);
    return true;
}

static brazen_status read_by_kind(const bz_model_file *file, const brazen_model_options *options,
                                  brazen_graph **out, brazen_error *err) {
    switch (file->kind) {
    case BZ_CHECKPOINT: return bz_open_checkpoint_model(file->path, options, out, err);
    case BZ_ENGINE_FILE: return read_engine(file->path, out, err);
    case BZ_GRAPH_TEXT: return read_text(file->path, out, err);
    default:
        BZ_TRY(bz_import_onnx(file->path, &options->reporter, out, err));
        return bz_describe_onnx_file(file->path, options, *out, err);
    }
}

brazen_status bz_read_model(const bz_model_file *file, const brazen_model_options *options,
                            brazen_graph **out, brazen_error *err) {
    *out = NULL;
    BZ_TRY(bz_progress(&options->reporter, "reading the model", 0, 0, err));
    brazen_status status = read_by_kind(file, options, out, err);
    if (*out) status = bz_unless_source_changed(*out, status, err);
    if (status != BRAZEN_OK) {
        brazen_graph_destroy(*out);
        *out = NULL;
        return status;
    }
    if (file->kind != BZ_CHECKPOINT && !give_token_count(*out, options->num_tokens))
        bz_note_unused_options(file->name, options);
    return BRAZEN_OK;
}

brazen_status brazen_model_open(const char *model, const brazen_model_options *options,
                                brazen_graph **out, brazen_error *err) {
    *out = NULL;
    const brazen_model_options chosen = options ? *options : (brazen_model_options){0};
    bz_model_file file;
    BZ_TRY(bz_find_model(model, &chosen.reporter, &file, err));
    return bz_read_model(&file, &chosen, out, err);
}
