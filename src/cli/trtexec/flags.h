// trtexec's command line, from TensorRT 8 to 11 (docs/migration.md).
#pragma once

#include "cli/cli.h"

// Each member is its flag's value, "" for a flag without one, or NULL.
typedef struct {
    const char *onnx, *save_engine, *load_engine, *timing_cache;
    const char *fp16, *bf16, *tf32, *int8, *fp8, *best, *samples, *input_formats, *output_formats,
        *sparsity;
    const char *layer_precisions, *layer_output_types;
    const char *shapes, *min_shapes, *opt_shapes, *max_shapes;
    const char *skip_inference, *load_inputs, *device, *no_transfers, *expose_dma;
    const char *warm_up, *duration, *iterations, *average_runs, *percentiles;
    const char *dump_output, *export_output, *export_times, *dump_profile, *export_profile;
    const char *dump_layers, *export_layers;
} bz_trtexec_flags;

// Logs a line for each flag that has no effect.
brazen_status bz_parse_trtexec_flags(bz_words words, bz_trtexec_flags *out, brazen_error *err);
void bz_print_trtexec_help(void);

// Leaves `*out` as it is when `text` is NULL.
brazen_status bz_trtexec_number(const char *name, const char *text, double most, double *out,
                                brazen_error *err);
// Cuts the next NAME:VALUE off a list with commas. The name may be in single quotes.
brazen_status bz_next_trtexec_pair(const char *flag_name, char **list, const char **name,
                                   const char **value, brazen_error *err);
