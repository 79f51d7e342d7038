// The .mlpackage folder. The field numbers are those of Apple's Model.proto and FeatureTypes.proto.
#include "export/coreml/program.h"
#include "export/prepare.h"
#include "graph/ops/lowering.h"
#include "graph/source.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MODEL_VERSION = 1, MODEL_DESCRIPTION = 2, MODEL_PROGRAM = 502 };
enum { DESCRIPTION_INPUT = 1, DESCRIPTION_OUTPUT = 10, DESCRIPTION_METADATA = 100 };
enum { METADATA_SUMMARY = 1, METADATA_ENTRY = 100, ENTRY_KEY = 1, ENTRY_VALUE = 2 };
enum { FEATURE_NAME = 1, FEATURE_TYPE = 3, TYPE_IMAGE = 4, TYPE_ARRAY = 5 };
enum { IMAGE_WIDTH = 1, IMAGE_HEIGHT = 2, IMAGE_COLORS = 3, RGB = 20 };
enum { ARRAY_SHAPE = 1, ARRAY_TYPE = 2, ARRAY_F32 = 65568, ARRAY_F16 = 65552, ARRAY_I32 = 131104 };
enum { PROGRAM_VERSION = 1, PROGRAM_FUNCTION = 2 };
enum { FUNCTION_INPUT = 1, FUNCTION_OPSET = 2, FUNCTION_BLOCK = 3, BLOCK_OUTPUT = 2 };

#define AUTHOR "com.apple.CoreML"
#define MAX_RANK 5

static brazen_dtype port_type(brazen_dtype declared) {
    return declared == BRAZEN_F16 ? declared : bz_is_float(declared) ? BRAZEN_F32 : BRAZEN_I32;
}

static void clean_name(char *name) {
    for (char *letter = name; *letter; letter++)
        if (!isascii(*letter) || !isalnum(*letter)) *letter = '_';
    if (*name && !isdigit(*name) &&
        bz_word_index("any bool program func tensor list dict tuple true false string state "
                      "bf16 fp16 fp32 fp64 int8 int16 int32 int64 uint8 uint16 uint32 uint64",
                      name) < 0)
        return;
    memmove(name + 2, name, strlen(name) + 1);
    name[0] = 'v';
    name[1] = '_';
}

// ---- The specification ----

static bz_message feature(bz_out_model *m, const bz_out_op *op) {
    bz_message type = {0}, result = bz_holding_text(m, FEATURE_NAME, op->name);
    if (op->is_image) {
        bz_put_int(m, &type, IMAGE_WIDTH, op->shape.dims[3]);
        bz_put_int(m, &type, IMAGE_HEIGHT, op->shape.dims[2]);
        bz_put_int(m, &type, IMAGE_COLORS, RGB);
    } else {
        for (int axis = 0; axis < op->shape.rank; axis++)
            bz_put_int(m, &type, ARRAY_SHAPE, op->shape.dims[axis]);
        bz_put_int(m, &type, ARRAY_TYPE,
                   op->dtype == BRAZEN_F32   ? ARRAY_F32
                   : op->dtype == BRAZEN_F16 ? ARRAY_F16
                                             : ARRAY_I32);
    }
    bz_put_message(m, &result, FEATURE_TYPE,
                   bz_holding(m, op->is_image ? TYPE_IMAGE : TYPE_ARRAY, type));
    return result;
}

// There is no recipe, since a package scales and normalises its images itself.
static bz_message metadata(bz_out_model *m, const brazen_graph *source) {
    bz_message all = bz_holding_text(m, METADATA_SUMMARY, "Exported by Brazen " BRAZEN_VERSION);
    const char *labels = bz_out_labels(m, source);
    if (!labels) return all;
    bz_message entry = bz_holding_text(m, ENTRY_KEY, "brazen.labels");
    bz_put_text(m, &entry, ENTRY_VALUE, labels);
    bz_put_message(m, &all, METADATA_ENTRY, entry);
    return all;
}

static bz_message specification(bz_out_model *m, const brazen_graph *source, bz_message block) {
    const bool is_newer = m->format->version >= 18;
    const char *opset = is_newer ? "CoreML8" : "CoreML7";
    bz_message description = {0}, function = {0};
    for (int i = 0; i < m->inputs.count; i++) {
        const bz_out_op *op = m->inputs.items[i];
        bz_put_message(m, &description, DESCRIPTION_INPUT, feature(m, op));
        bz_put_message(m, &function, FUNCTION_INPUT,
                       bz_mil_variable(m, op->name, op->dtype, op->shape));
    }
    for (int i = 0; i < m->outputs.count; i++) {
        bz_put_message(m, &description, DESCRIPTION_OUTPUT, feature(m, m->outputs.items[i].op));
        bz_put_text(m, &block, BLOCK_OUTPUT, m->outputs.items[i].op->name);
    }
    bz_put_message(m, &description, DESCRIPTION_METADATA, metadata(m, source));
    bz_put_text(m, &function, FUNCTION_OPSET, opset);
    bz_put_message(m, &function, FUNCTION_BLOCK, bz_mil_entry(m, opset, block));
    bz_message program = bz_holding_int(m, PROGRAM_VERSION, 1);
    bz_put_message(m, &program, PROGRAM_FUNCTION, bz_mil_entry(m, "main", function));
    bz_message model = bz_holding_int(m, MODEL_VERSION, is_newer ? 9 : 8);
    bz_put_message(m, &model, MODEL_DESCRIPTION, description);
    bz_put_message(m, &model, MODEL_PROGRAM, program);
    return model;
}

// The identifiers need only differ within the package, and fixed ones keep exports reproducible.
#define MODEL_ID "6D0B7A52-1C3E-4F68-9A41-B5E2C7D80F13"
#define WEIGHTS_ID "A94E3C17-58D2-4B0F-8C76-2F1D9E6B4A05"
static const char manifest[] = "{\n"
                               "    \"fileFormatVersion\": \"1.0.0\",\n"
                               "    \"itemInfoEntries\": {\n"
                               "        \"" MODEL_ID "\": {\n"
                               "            \"author\": \"" AUTHOR "\",\n"
                               "            \"description\": \"CoreML Model Specification\",\n"
                               "            \"name\": \"model.mlmodel\",\n"
                               "            \"path\": \"" AUTHOR "/model.mlmodel\"\n"
                               "        },\n"
                               "        \"" WEIGHTS_ID "\": {\n"
                               "            \"author\": \"" AUTHOR "\",\n"
                               "            \"description\": \"CoreML Model Weights\",\n"
                               "            \"name\": \"weights\",\n"
                               "            \"path\": \"" AUTHOR "/weights\"\n"
                               "        }\n"
                               "    },\n"
                               "    \"rootModelIdentifier\": \"" MODEL_ID "\"\n"
                               "}\n";

// ---- The folder ----

static const char *inside(bz_out_model *m, const char *folder, const char *name) {
    const char *path = bz_out_checked(m, bz_format(&m->graph->arena, "%s/%s", folder, name));
    return path ? path : "";
}

static brazen_status fill_folder(bz_mil_writer *w, const brazen_graph *source, const char *folder,
                                 json_t *report, brazen_error *err) {
    bz_out_model *m = w->m;
    const char *weights_folder = inside(m, folder, "Data/" AUTHOR "/weights");
    const char *weights_path = inside(m, weights_folder, "weight.bin");
    const char *model_path = inside(m, folder, "Data/" AUTHOR "/model.mlmodel");
    const char *manifest_path = inside(m, folder, "Manifest.json");
    BZ_TRY(bz_graph_status(m->graph, err));
    bz_new_file weights;
    BZ_TRY(bz_make_folders(weights_folder, err));
    BZ_TRY(bz_create_file(weights_path, &weights, err));
    w->weights = weights.stream;
    bz_mil_write_header(w);
    bz_write_mil_operations(w);
    const off_t weight_bytes = ftello(w->weights);
    bz_mil_write_header(w);
    BZ_TRY(bz_commit_file(&weights, err));
    const bz_message model = specification(m, source, w->operations);
    BZ_TRY(bz_graph_status(m->graph, err));
    if (json_object_set_new(report, "bytes", json_integer(weight_bytes + (json_int_t)model.size)))
        return bz_out_of_memory(err);
    BZ_TRY(bz_write_file(model_path, model.data, model.size, err));
    return bz_write_file(manifest_path, manifest, strlen(manifest), err);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static brazen_status cannot_write(const char *path, brazen_error *err) {
    const bool is_full = errno == ENOSPC || errno == EDQUOT || errno == EIO;
    return bz_fail(err, is_full ? BRAZEN_SYSTEM_ERROR : BRAZEN_BAD_FILE, "cannot write '%s': %s",
                   path, strerror(errno));
}

// Some file systems cannot exchange two names, and there the old package steps aside first.
static bool replace(const char *new, const char *path, const char *aside) {
    if (renameat2(AT_FDCWD, new, AT_FDCWD, path, RENAME_EXCHANGE) == 0) return true;
    const bool has_moved = rename(path, aside) == 0;
    if (rename(new, path) == 0) return true;
    const int cause = errno;
    if (has_moved) rename(aside, path);
    errno = cause;
    return false;
}

// The package is made in a folder beside its place, where the old one ends up and is removed.
static brazen_status write_package(bz_mil_writer *w, const brazen_graph *source, const char *path,
                                   json_t *report, brazen_error *err) {
    bz_out_model *m = w->m;
    char *work = bz_format(&m->graph->arena, "%s.part-XXXXXX", path);
    if (!work) return bz_out_of_memory(err);
    if (!mkdtemp(work)) return cannot_write(path, err);
    const char *new = inside(m, work, "new"), *aside = inside(m, work, "old");
    brazen_status status =
        bz_unless_source_changed(source, fill_folder(w, source, new, report, err), err);
    if (status == BRAZEN_OK && !replace(new, path, aside)) status = cannot_write(path, err);
    nftw(work, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    return status;
}

static brazen_status check_place(const char *path, brazen_error *err) {
    char old_manifest[PATH_MAX + 16];
    snprintf(old_manifest, sizeof old_manifest, "%s/Manifest.json", path);
    if (access(path, F_OK) != 0 || access(old_manifest, F_OK) == 0) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_FILE,
                   "'%s' exists and is not a Core ML package, so it is left alone; remove it, or "
                   "choose another name",
                   path);
}

bz_out_format bz_coreml_format(int ios) {
    return (bz_out_format){.name = "Core ML",
                           .version = ios,
                           .min_rank = 1,
                           .max_rank = MAX_RANK,
                           .max_port_rank = MAX_RANK,
                           .integer = BRAZEN_I32,
                           .has_layer_norm = true,
                           .has_attention = ios >= 18,
                           .compares_integers = true,
                           .takes_images = true,
                           .keeps_small_planes = true,
                           .port_type = port_type,
                           .obstacle = bz_mil_obstacle,
                           .clean_name = clean_name};
}

brazen_status bz_export_coreml(const bz_export_request *request, const char *path, json_t *report,
                               brazen_error *err) {
    const bz_out_format format = bz_coreml_format(request->version);
    if (path) BZ_TRY(check_place(path, err));
    bz_out_model model;
    bz_mil_writer writer = {&model, request->shapes.reporter};
    brazen_status status = bz_out_prepare(request, &format, &model, report, err);
    if (status == BRAZEN_OK && path)
        status = write_package(&writer, request->source, path, report, err);
    bz_graph_destroy(model.graph);
    return status;
}
