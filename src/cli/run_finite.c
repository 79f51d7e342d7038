#include "cli/run_finite.h"

#include "base/number.h"
#include "base/shape.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Every frame of a video passes through here, so it is written for vectors.
static int64_t count_in_floats(const float *numbers, int64_t count) {
    enum { EXPONENT = 0x7F800000, BLOCK = 1 << 20 };
    int64_t bad = 0;
    for (int64_t first = 0; first < count; first += BLOCK) {
        const int64_t end = bz_min(first + BLOCK, count);
        int32_t in_block = 0;
#pragma omp simd reduction(+ : in_block)
        for (int64_t i = first; i < end; i++) {
            int32_t bits;
            memcpy(&bits, &numbers[i], sizeof bits);
            in_block += (bits & EXPONENT) == EXPONENT;
        }
        bad += in_block;
    }
    return bad;
}

static int64_t count_between(const brazen_tensor *tensor, int64_t first, int64_t end) {
    if (tensor->dtype == BRAZEN_F32)
        return count_in_floats((const float *)tensor->data + first, end - first);
    int64_t bad = 0;
    for (int64_t i = first; i < end; i++)
        bad += !isfinite(bz_load_float(tensor->dtype, tensor->data, i));
    return bad;
}

int64_t bz_count_non_finite(const brazen_tensor *tensor, const brazen_tensor *mask) {
    const int64_t count = bz_is_float(tensor->dtype) ? bz_elements(tensor->shape) : 0;
    const int64_t pixels = mask ? bz_elements(mask->shape) : 0;
    if (!mask || tensor->shape.rank < 2 || tensor->shape.dims[0] * tensor->shape.dims[1] != pixels)
        return count_between(tensor, 0, count);
    const uint8_t *start = mask->data, *last = start + pixels;
    const int64_t per_pixel = count / pixels;
    int64_t bad = 0;
    for (const uint8_t *run = start, *end; (run = memchr(run, 1, (size_t)(last - run)));
         run = end) {
        end = memchr(run, 0, (size_t)(last - run));
        if (!end) end = last;
        bad += count_between(tensor, (run - start) * per_pixel, (end - start) * per_pixel);
    }
    return bad;
}

static void add_word(FILE *command, const char *word) {
    fputc(' ', command);
    bz_print_shell_word(command, word);
}

static void add_option(FILE *command, const char *option, const char *value) {
    if (!value) return;
    add_word(command, option);
    add_word(command, value);
}

static void add_options(FILE *command, const char *option, bz_words values) {
    for (int i = 0; i < values.count; i++) add_option(command, option, values.items[i]);
}

void bz_warn_of_non_finite(bz_cli *cli, bz_run_setting setting, const char *output, int64_t count,
                           const char *photo) {
    // `compare` scales a photo in the usual way, so it would run on another input.
    const bool is_usual = !cli->recipe || strcmp(cli->recipe, "imagenet") == 0;
    const bool is_scaled = photo && (cli->mean || cli->std || !is_usual);
    if (is_scaled) photo = "SCALED.npy";
    char *text = NULL;
    size_t size = 0;
    FILE *command = open_memstream(&text, &size);
    if (!command) return;
    add_option(command, "compare", cli->model);
    add_word(command, "--layers");
    add_option(command, "--samples", photo);
    add_options(command, "--input", cli->input_files);
    add_option(command, "--device", setting.device);
    add_option(command, "--precision", setting.precision);
    add_option(command, "--io-type", cli->build.io_type);
    add_options(command, "--keep-fp32", cli->keep_fp32);
    if (cli->build.no_check) add_word(command, "--no-check");
    add_options(command, "--size", cli->sizes);
    add_options(command, "--shapes", cli->shapes);
    add_options(command, "--plugin", cli->plugins);
    add_options(command, "--outputs", cli->outputs);
    add_option(command, "--family", cli->model_options.family);
    add_option(command, "--weight-set", cli->model_options.weight_set);
    add_option(command, "--resolution-level", cli->resolution_level);
    if (cli->model_options.num_tokens)
        fprintf(command, " --num-tokens %d", cli->model_options.num_tokens);
    if (cli->model_options.onnx_compatible) add_word(command, "--onnx-compatible");
    if (fclose(command) == 0)
        bz_note(&cli->build.reporter,
                "warning: '%s' is not finite: %lld value%s NaN or infinite. To find the layer, "
                "%srun: brazen%s",
                output, (long long)count, count == 1 ? " is" : "s are",
                is_scaled ? "save the input, scaled as you ask, as SCALED.npy and " : "", text);
    free(text);
}
