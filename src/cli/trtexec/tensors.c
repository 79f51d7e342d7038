#include "cli/trtexec/tensors.h"

#include "base/npy.h"
#include "base/number.h"
#include "base/shape.h"
#include "cli/run_finite.h"
#include "cli/trtexec/log.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static brazen_status take_data(bz_bytes file, bz_arena *arena, brazen_tensor *input,
                               brazen_error *err) {
    const size_t bytes = brazen_tensor_bytes(input);
    brazen_tensor array = {.dtype = input->dtype, .shape = input->shape, .data = (void *)file.data};
    if (file.size != bytes && bz_is_npy(file)) BZ_TRY(bz_parse_npy(file, arena, &array, err));
    else if (file.size != bytes)
        return bz_fail(err, BRAZEN_BAD_FILE, "it has %zu bytes, but '%s' is %s %s, which takes %zu",
                       file.size, input->name, brazen_dtype_name(input->dtype),
                       bz_shape_text(input->shape).text, bytes);
    if (array.dtype != input->dtype || !bz_same_shape(array.shape, input->shape))
        return bz_fail(err, BRAZEN_BAD_FILE, "it is %s %s, but '%s' is %s %s",
                       brazen_dtype_name(array.dtype), bz_shape_text(array.shape).text, input->name,
                       brazen_dtype_name(input->dtype), bz_shape_text(input->shape).text);
    input->data = bz_copy(arena, array.data, bytes);
    return input->data ? BRAZEN_OK : bz_out_of_memory(err);
}

static brazen_status load_input(const char *name, const char *path, brazen_tensor *inputs,
                                int count, bz_arena *arena, brazen_error *err) {
    brazen_tensor *input = inputs;
    while (input < inputs + count && strcmp(input->name, name) != 0 && strcmp(name, "*") != 0)
        input++;
    if (input == inputs + count)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "--loadInputs names '%s', which is no input; the first is '%s'", name,
                       count ? inputs->name : "");
    bz_bytes file;
    BZ_TRY(bz_map_file(path, &file, err));
    const brazen_status status = take_data(file, arena, input, err);
    if (status != BRAZEN_OK) bz_write_error_prefix(err, "'%s'", path);
    return bz_finish_reading(&file, status, err);
}

// Integers are 1, which is valid as a mask, an index or a count.
static void fill_at_random(const brazen_tensor *input) {
    unsigned short state[3] = {0x330E, 0xABCD, 0x1234};
    for (int64_t i = 0, count = bz_elements(input->shape); i < count; i++)
        bz_store_float(input->dtype, input->data, i,
                       bz_is_float(input->dtype) ? 2 * erand48(state) - 1 : 1);
}

brazen_status bz_make_trtexec_inputs(const bz_trtexec_flags *flags, const brazen_context *context,
                                     bz_arena *arena, brazen_tensor **out, brazen_error *err) {
    const int count = brazen_context_input_count(context);
    brazen_tensor *inputs = *out = BZ_NEW(arena, brazen_tensor, count);
    char *list = bz_strdup(arena, flags->load_inputs ? flags->load_inputs : "");
    if (!inputs || !list) return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) inputs[i] = *brazen_context_input(context, i);
    while (list && *list) {
        const char *name, *path;
        BZ_TRY(bz_next_trtexec_pair("loadInputs", &list, &name, &path, err));
        BZ_TRY(load_input(name, path, inputs, count, arena, err));
    }
    for (brazen_tensor *input = inputs; input < inputs + count; input++) {
        if (input->data) continue;
        input->data = bz_alloc(arena, brazen_tensor_bytes(input), 1);
        if (!input->data) return bz_out_of_memory(err);
        fill_at_random(input);
        bz_log('I', "Using random values for input %s", input->name);
    }
    return BRAZEN_OK;
}

static void write_values(FILE *stream, const brazen_tensor *tensor, const char *separator) {
    for (int64_t i = 0, count = bz_elements(tensor->shape); i < count; i++) {
        const double number = bz_load_float(tensor->dtype, tensor->data, i);
        fputs(i ? separator : "", stream);
        if (!bz_is_float(tensor->dtype))
            fprintf(stream, "%lld", (long long)bz_load_int(tensor->dtype, tensor->data, i));
        else if (isfinite(number)) fprintf(stream, "%.9g", number);
        else fputs(isnan(number) ? "NaN" : number < 0 ? "-Infinity" : "Infinity", stream);
    }
}

static brazen_status export_outputs(const char *path, const brazen_tensor *outputs, int count,
                                    brazen_error *err) {
    bz_new_file file;
    BZ_TRY(bz_create_file(path, &file, err));
    for (int i = 0; i < count; i++) {
        json_t *name = bz_json_text(outputs[i].name);
        fputs(i ? ", { \"name\" : " : "[\n  { \"name\" : ", file.stream);
        json_dumpf(name, file.stream, JSON_ENCODE_ANY);
        json_decref(name);
        fprintf(file.stream, "\n  , \"dimensions\" : \"%s\"\n  , \"values\" : [ ",
                bz_shape_text(outputs[i].shape).text);
        write_values(file.stream, &outputs[i], ", ");
        fputs(" ]\n  }\n", file.stream);
    }
    fputs("]\n", file.stream);
    return bz_commit_file(&file, err);
}

brazen_status bz_report_trtexec_outputs(const bz_trtexec_flags *flags, brazen_context *context,
                                        const brazen_tensor *inputs, bz_arena *arena,
                                        brazen_error *err) {
    const int count = brazen_context_output_count(context);
    brazen_tensor *outputs = BZ_NEW(arena, brazen_tensor, count);
    if (!outputs) return bz_out_of_memory(err);
    for (int i = 0; i < count; i++) {
        outputs[i] = *brazen_context_output(context, i);
        outputs[i].data = bz_alloc(arena, brazen_tensor_bytes(&outputs[i]), 1);
        if (!outputs[i].data) return bz_out_of_memory(err);
    }
    BZ_TRY(brazen_context_run(context, inputs, brazen_context_input_count(context), outputs, count,
                              NULL, err));
    for (int i = 0; i < count; i++)
        if (bz_count_non_finite(&outputs[i], NULL))
            bz_log('W', "Output %s is not finite; `brazen compare MODEL --layers` finds the layer",
                   outputs[i].name);
    if (flags->dump_output) bz_log('I', "Output Tensors:");
    for (int i = 0; flags->dump_output && i < count; i++) {
        bz_log('I', "%s: (%s)", outputs[i].name, bz_shape_text(outputs[i].shape).text);
        bz_start_log_line('I');
        write_values(stdout, &outputs[i], " ");
        putchar('\n');
    }
    return flags->export_output ? export_outputs(flags->export_output, outputs, count, err)
                                : BRAZEN_OK;
}
