// Printing the JSON that the library describes engines and timings in, for people.
#pragma once

#include "cli/cli.h"

// A missing member reads as "" or 0.
const char *bz_text_in(const json_t *object, const char *key);
double bz_number_in(const json_t *object, const char *key);
brazen_shape bz_shape_from_json(const json_t *sizes);
typedef struct {
    char text[16];
} bz_error_string;
bz_error_string bz_error_text(const json_t *error); // null stands for one that is not finite

// The caller owns `*out`.
brazen_status bz_describe_engine(const brazen_engine *engine, json_t **out, brazen_error *err);
// Prints JSON or text as the options say, and takes over `engine`.
brazen_status bz_report_engine(const bz_cli *cli, json_t *engine, brazen_error *err);
// A table of kernels, with times if they have them.
void bz_print_steps(const json_t *steps);
void bz_print_calibration(const json_t *calibration, bool layers);
// That, and the first plan's share and speed, if the engine is calibrated.
void bz_print_eight_bits(const json_t *engine, bool layers);
