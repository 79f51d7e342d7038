#include "base/option_names.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

// A value follows the spelling, unless that has a * for it or, in Python, shows one of its own.
static const struct {
    const char *in_c, *in_command, *in_python;
} options[] = {
    {"batch", "--batch", "batch"},
    {"brazen_plugin_load", "--plugin FILE", "brazen.load_plugin(path)"},
    {"device", "--device", "device"},
    {"dump", "--dump", "dump"},
    {"family", "--family", "family"},
    {"fov_x", "--fov-x", "fov_x"},
    {"inputs", "--input *=FILE.npy", "engine(*=array)"},
    {"io_type", "--io-type", "io_type"},
    {"iou", "--iou", "iou"},
    {"ios", "--ios", "ios"},
    {"keep_fp32", "--keep-fp32", "keep_fp32"},
    {"no_check", "--no-check", "check=False"},
    {"num_tokens", "--num-tokens", "num_tokens"},
    {"onnx_compatible", "--onnx-compatible", "onnx_compatible"},
    {"opset", "--opset", "opset"},
    {"outputs", "--outputs", "outputs"},
    {"precision", "--precision", "precision"},
    {"quantize", "--quantize", "quantize"},
    {"recipe", "--recipe", "recipe"},
    {"reference", "--reference", "reference"},
    {"resolution_level", "--resolution-level", "resolution_level"},
    {"results", "--save", "results"},
    {"samples", "--samples", "samples"},
    {"score", "--score", "score"},
    {"shapes", "--shapes", "shapes={name: sizes}"},
    {"skip_passes", "--skip-passes", "skip_passes"},
    {"stretch", "--stretch", "stretch=True"},
    {"strip", "--strip", "strip=True"},
    {"targets", "--target", "targets"},
    {"threads", "--threads", "threads"},
    {"tolerance", "--tolerance", "tolerance"},
    {"weight_set", "--weight-set", "weight_set"},
    {"width, height", "--size WxH", "size=(width, height)"},
    {"workspace", "--workspace", "workspace"},
};

typedef struct {
    const char *start;
    int length;
} span;

static const char *find_spelling(span name, bz_audience audience) {
    for (int i = 0; i < BZ_COUNT(options); i++) {
        const char *in_c = options[i].in_c;
        if (strncmp(in_c, name.start, (size_t)name.length) == 0 && !in_c[name.length])
            return audience == BZ_FOR_COMMAND ? options[i].in_command : options[i].in_python;
    }
    return NULL;
}

static void write_option(FILE *out, const char *spelling, span value, bz_audience audience) {
    const char *slot = strchr(spelling, '*');
    if (slot) {
        if (!value.length) value = (span){"NAME", 4};
        fprintf(out, "%.*s%.*s%s", (int)(slot - spelling), spelling, value.length, value.start,
                slot + 1);
        return;
    }
    fputs(spelling, out);
    if (!value.length) return;
    if (audience == BZ_FOR_COMMAND) fprintf(out, " %.*s", value.length, value.start);
    else if (!strchr(spelling, '='))
        fprintf(out, islower((unsigned char)*value.start) ? "=\"%.*s\"" : "=%.*s", value.length,
                value.start);
}

static void write_message(FILE *out, const char *text, bz_audience audience) {
    for (const char *open; (open = strchr(text, '`'));) {
        const span name = {open + 1, (int)strcspn(open + 1, "=`")};
        const char *close = strchr(name.start, '`');
        const char *spelling = close ? find_spelling(name, audience) : NULL;
        fwrite(text, 1, (size_t)((spelling ? open : name.start) - text), out);
        text = spelling ? close + 1 : name.start;
        if (!spelling) continue;
        const char *value = name.start + name.length + (name.start[name.length] == '=');
        write_option(out, spelling, (span){value, (int)(close - value)}, audience);
    }
    fputs(text, out);
}

brazen_error bz_respell_options(const char *message, bz_audience audience) {
    brazen_error respelt = {0};
    FILE *out = fmemopen(respelt.message, sizeof respelt.message - 1, "w");
    if (!out) {
        bz_write_error(&respelt, "%s", message);
        return respelt;
    }
    write_message(out, message, audience);
    fclose(out);
    return respelt;
}
