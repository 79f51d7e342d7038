#include "base/number.h"
#include "base/size.h"
#include "cli/commands.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum {
    FLAG,
    TEXT,
    WORDS,   // may be repeated
    LIST,    // may be repeated, and is split at commas
    COUNT,   // a positive int
    NUMBER,  // a positive double
    SECONDS, // a double, in which -1 stands for a given 0
} option_kind;

typedef struct {
    const char *name, *value; // `value` is what help calls it
    option_kind kind;
    unsigned offset; // in bz_cli
    int commands;
    const char *help;
} option;

enum {
    BUILDS = BZ_BUILD | BZ_RUN | BZ_BENCH | BZ_COMPARE | BZ_INSPECT,
    OPENS = BUILDS | BZ_EXPORT,
    PREPARES = BZ_RUN | BZ_BUILD | BZ_BENCH | BZ_EXPORT, // photos, if only as samples
};

// A row with no name is a heading, for the rows up to the next.
#define HEADING(text)                                                                              \
    { .help = (text) }
#define AT(member) offsetof(bz_cli, member)
// clang-format off
static const option options[] = {
    HEADING("Options"),
    {"-o", "ENGINE", TEXT, AT(output), BZ_BUILD, "where to write it (default NAME_WxH.brz; an engine's own file)"},
    {"-o", "FOLDER", TEXT, AT(output), BZ_RUN, "where results go (default out)"},
    {"-o", "FILE", TEXT, AT(output), BZ_EXPORT, "what to write: FILE.onnx or FILE.mlpackage"},
    {"--opset", "11..23", COUNT, AT(export.opset), BZ_EXPORT, "ONNX: the opset (default 17)"},
    {"--ios", "17|18", COUNT, AT(export.ios), BZ_EXPORT, "Core ML: the oldest iOS to run on (default 17); 18 fuses attention"},
    {"--quantize", "int8", TEXT, AT(export.quantize), BZ_EXPORT, "Core ML: store weights in 8 bits"},
    {"--strip", NULL, FLAG, AT(build.strip), BZ_BUILD, "drop the graph: smaller, but only for its own plans"},
    {"--layers", NULL, FLAG, AT(layers), BZ_BENCH, "time each kernel"},
    {"--layers", NULL, FLAG, AT(layers), BZ_INSPECT, "list each kernel"},
    {"--layers", NULL, FLAG, AT(layers), BZ_COMPARE, "compare every value that the kernels store"},
    {"--reference", "FILE", TEXT, AT(reference), BZ_COMPARE, "stored inputs and results: safetensors, .npz, .pt or a pickle"},
    {"--report", "FILE.html", TEXT, AT(report), BZ_COMPARE, "write a page that shows the errors by layer"},
    {"--iterations", "N", COUNT, AT(iterations), BZ_BENCH, "time at least this many runs"},
    {"--duration", "SECONDS", SECONDS, AT(duration), BZ_BENCH, "time for at least this long (default 1)"},
    {"--warm-up", "SECONDS", SECONDS, AT(warm_up), BZ_BENCH, "run for this long first (default 0.2)"},
    {"--with-copies", NULL, FLAG, AT(with_copies), BZ_BENCH, "count the copies to and from the GPU"},
    {"--plugin", "FILE", WORDS, AT(plugins), OPENS, "load a library of custom ops; repeatable"},
    {"--json", NULL, FLAG, AT(json), OPENS | BZ_CACHE, "print results as JSON, one object a line"},
    {"--quiet", NULL, FLAG, AT(quiet), OPENS, "no progress or notes; warnings still show"},

    HEADING("Photos and videos"),
    {"--save", "A,B", TEXT, AT(save), BZ_RUN, "which kinds of file to write"},
    {"--overwrite", NULL, FLAG, AT(overwrite), BZ_RUN, "replace files that Brazen did not make from the same input"},
    {"--top", "N", COUNT, AT(top), BZ_RUN, "how many classes to show (default 5)"},
    {"--score", "X", TEXT, AT(score), BZ_RUN, "a detector keeps boxes that score above this"},
    {"--iou", "X", TEXT, AT(iou), BZ_RUN, "a box that overlaps a better one by more than this is dropped"},
    {"--labels", "FILE", TEXT, AT(labels), BZ_RUN, "class names: one a line, or JSON"},
    {"--mean", "A,B,C", TEXT, AT(mean), PREPARES, "subtracted from pixels from 0 to 1, in the model's channel order"},
    {"--std", "A,B,C", TEXT, AT(std), PREPARES, "what they are then divided by"},
    {"--bgr", NULL, FLAG, AT(bgr), PREPARES, "the model takes blue first"},
    {"--stretch", NULL, FLAG, AT(stretch), BZ_RUN, "resize the whole photo where it would be cropped"},
    {"--recipe", "NAME|FILE.json", TEXT, AT(recipe), PREPARES, "how to prepare photos and read results"},
    {"--fov-x", "DEGREES", NUMBER, AT(fov_x), BZ_RUN, "MoGe-2: the horizontal field of view, if known"},

    HEADING("Inputs and outputs"),
    {"--input", "[NAME=]FILE.npy", WORDS, AT(input_files), OPENS, "an input's tensor; NAME=7 is an i64 scalar"},
    {"--shapes", "NAME:1x3x224x224,...", WORDS, AT(shapes), OPENS, "the inputs' shapes; repeat it for more plans"},
    {"--size", "WxH", WORDS, AT(sizes), OPENS, "the image input's size; repeatable"},
    {"--batch", "N", LIST, AT(batches), OPENS, "the batch size; repeatable"},
    {"--outputs", "A,B", LIST, AT(outputs), OPENS, "keep only these; inner values and * are allowed"},
    {"--io-type", "fp16", TEXT, AT(build.io_type), OPENS, "make floating-point inputs and outputs FP16"},

    HEADING("Precision"),
    {"--precision", "TYPE", TEXT, AT(build.precision), BUILDS, "fp32 (a CPU's default), fp16 (a GPU's), tf32, bf16, int8 or fp8"},
    {"--precision", "fp32|fp16", TEXT, AT(build.precision), BZ_EXPORT, "default fp32 for ONNX, fp16 for Core ML"},
    {"--tolerance", "X", NUMBER, AT(build.tolerance), OPENS, "the relative error allowed (fp32 1e-3, fp16, tf32 1e-2, bf16 8e-2)"},
    {"--samples", "PATH", WORDS, AT(samples), OPENS, "photos or tensors to check on: a file or a folder"},
    {"--keep-fp32", "PATTERN", LIST, AT(keep_fp32), OPENS, "modules or values to keep in FP32; * is allowed"},
    {"--no-check", NULL, FLAG, AT(build.no_check), OPENS, "do not check FP16 or BF16 against FP32, nor repair it"},

    HEADING("Devices"),
    {"--device", "auto|cpu|cuda[:N]", TEXT, AT(build.device), OPENS, "auto takes a GPU if there is one"},
    {"--target", "sm_NN|cpu", LIST, AT(targets), BUILDS, "build for this device, present or not; repeatable"},
    {"--threads", "N", COUNT, AT(build.threads), OPENS, "CPU threads (default all)"},
    {"--workspace", "SIZE", TEXT, AT(workspace), BUILDS, "refuse a plan that needs more working memory, such as 2G"},
    {"--timing-cache", "FILE", TEXT, AT(build.timing_cache), BUILDS, "keep kernel timings in this file"},

    HEADING("Checkpoints"),
    {"--family", "NAME", TEXT, AT(model_options.family), OPENS, "where a checkpoint cannot tell, such as depth-anything-v2"},
    {"--weight-set", "NAME", TEXT, AT(model_options.weight_set), OPENS, "where a checkpoint has several, such as state_dict_ema"},
    {"--num-tokens", "N", COUNT, AT(model_options.num_tokens), OPENS, "MoGe-2: how many tokens the encoder sees"},
    {"--resolution-level", "0..9", TEXT, AT(resolution_level), OPENS, "MoGe-2: the same as a level (default 9)"},
    {"--onnx-compatible", NULL, FLAG, AT(model_options.onnx_compatible), OPENS, "MoGe-2: the maths of upstream's ONNX mode"},

    HEADING("Debugging"),
    {"--skip-passes", "A,B", TEXT, AT(build.skip_passes), BUILDS, "switch these passes or rules of the compiler off"},
    {"--dump", "FOLDER", TEXT, AT(build.dump), BZ_BUILD, "write the graph after each pass, and each GPU kernel's source"},
};
// clang-format on

void bz_print_options(const bz_command *command) {
    const char *heading = NULL;
    for (const option *o = options; o < options + BZ_COUNT(options); o++) {
        if (!o->name) heading = o->help;
        if (!(o->commands & command->bit)) continue;
        if (heading) printf("\n%s:\n", heading);
        heading = NULL;
        const int used = printf("  %s %s", o->name, o->value ? o->value : "");
        printf("%*s  %s\n", (int)bz_max(0, 31 - used), "", o->help);
    }
}

int bz_edit_distance(const char *a, const char *b) {
    enum { LONGEST = 40 };
    const int length = (int)strnlen(b, LONGEST);
    int row[LONGEST + 1];
    for (int j = 0; j <= length; j++) row[j] = j;
    for (; *a; a++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            const int replaced = diagonal + (*a != b[j - 1]);
            diagonal = row[j];
            row[j] = (int)bz_min(replaced, bz_min(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

static brazen_status find_option(const bz_command *command, const char *name, const option **out,
                                 brazen_error *err) {
    const option *nearest = NULL;
    int least = 3;
    bool is_known = false;
    for (const option *o = options; o < options + BZ_COUNT(options); o++) {
        const int distance = o->name ? bz_edit_distance(name, o->name) : INT_MAX;
        is_known |= distance == 0;
        if (o->commands & command->bit && distance < least) nearest = o, least = distance;
    }
    *out = nearest;
    if (nearest && least == 0) return BRAZEN_OK;
    if (nearest && !is_known && strlen(name) > 3)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "unknown option '%s'; did you mean '%s'?", name,
                       nearest->name);
    return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                   "`brazen %s` has no option '%s'; `brazen %s --help` lists them", command->name,
                   name, command->name);
}

static brazen_status add_word(bz_cli *cli, bz_words *words, const char *text, size_t length,
                              brazen_error *err) {
    const char **slot = BZ_PUSH(&cli->arena, words);
    if (slot) *slot = bz_copy(&cli->arena, text, length);
    return slot && *slot ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status set_number(const option *o, const char *value, void *member,
                                brazen_error *err) {
    char *end;
    const double number = strtod(value, &end);
    const bool is_count = o->kind == COUNT;
    if (o->kind == SECONDS && !*end && number == 0) {
        *(double *)member = -1;
        return BRAZEN_OK;
    }
    if (*end || !isfinite(number) || number <= 0 ||
        (is_count && (number > INT_MAX || number != floor(number))))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "%s is '%s', expected a positive %snumber",
                       o->name, value, is_count ? "whole " : "");
    if (is_count) *(int *)member = (int)number;
    else *(double *)member = number;
    return BRAZEN_OK;
}

static brazen_status set_option(bz_cli *cli, const option *o, const char *value,
                                brazen_error *err) {
    void *member = (char *)cli + o->offset;
    if (o->kind == FLAG && value)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "%s takes no value", o->name);
    if (o->kind == FLAG) {
        *(bool *)member = true;
        return BRAZEN_OK;
    }
    if (!value || !*value)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "%s needs a value: %s %s", o->name, o->name,
                       o->value);
    switch (o->kind) {
    case TEXT: *(const char **)member = value; return BRAZEN_OK;
    case WORDS: return add_word(cli, member, value, strlen(value), err);
    case LIST:
        for (size_t length; *value; value += length + strspn(value + length, ", ")) {
            length = strcspn(value, ",");
            BZ_TRY(add_word(cli, member, value, length, err));
        }
        return BRAZEN_OK;
    default: return set_number(o, value, member, err);
    }
}

static brazen_status read_option(const bz_command *command, char ***word, bz_cli *cli,
                                 brazen_error *err) {
    const char *text = **word, *value = strchr(text, '=');
    const char *name = bz_copy(&cli->arena, text, strcspn(text, "="));
    if (!name) return bz_out_of_memory(err);
    const option *o;
    BZ_TRY(find_option(command, name, &o, err));
    if (value) value++;
    else if (o->kind != FLAG && (*word)[1] && strncmp((*word)[1], "--", 2) != 0) value = *++*word;
    return set_option(cli, o, value, err);
}

static brazen_status finish_options(bz_cli *cli, brazen_error *err) {
    brazen_build_options *build = &cli->build;
    build->targets = cli->targets.items;
    build->target_count = cli->targets.count;
    build->outputs = cli->outputs.items;
    build->output_count = cli->outputs.count;
    build->keep_fp32 = cli->keep_fp32.items;
    build->keep_fp32_count = cli->keep_fp32.count;
    if (cli->workspace &&
        (!bz_parse_size(cli->workspace, 1, &build->workspace) || !build->workspace))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "--workspace is '%s', expected a size such as 512M or 2G", cli->workspace);
    const char *level = cli->resolution_level;
    if (level && (*level < '0' || *level > '9' || level[1]))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "--resolution-level is '%s', expected 0 to 9",
                       level);
    if (level) cli->model_options.resolution_level = *level - '0' + 1;
    return bz_choose_shapes(cli, NULL, 0, err);
}

brazen_status bz_parse_arguments(const bz_command *command, char **words, bz_cli *cli,
                                 brazen_error *err) {
    const bool takes_model = command->bit & OPENS;
    bool takes_options = command->bit;
    for (char **word = words; *word; word++) {
        if (takes_options && strcmp(*word, "--") == 0) takes_options = false;
        else if (takes_options && **word == '-' && (*word)[1])
            BZ_TRY(read_option(command, &word, cli, err));
        else if (takes_model && !cli->model) cli->model = *word;
        else BZ_TRY(add_word(cli, &cli->paths, *word, strlen(*word), err));
    }
    if (takes_model && !cli->model)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the model is missing: brazen %s %s",
                       command->name, command->arguments);
    if (cli->paths.count > command->most_paths)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "unexpected argument '%s': brazen %s %s",
                       cli->paths.items[command->most_paths], command->name, command->arguments);
    return finish_options(cli, err);
}
