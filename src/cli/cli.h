// What the commands share: options, messages and opening the model.
#pragma once

#include "base/arena.h"
#include "base/json.h"
#include "base/shell.h"
#include "media/sample_files.h"

#include <brazen/builder.h>
#include <jansson.h>
#include <stdio.h>

typedef BZ_LIST(const char *) bz_words;

// One invocation. options.c fills it in from its table.
typedef struct {
    bz_arena arena; // freed when the command returns
    const char *model;
    bz_words paths;     // the arguments after the model
    const char *output; // -o
    bool json, quiet, layers;
    bz_words plugins;
    bz_words input_files; // "[NAME=]FILE.npy"

    // These hold all that the options say, reporters included.
    brazen_model_options model_options;
    brazen_build_options build;
    // What `build.shapes`, `build.targets` and `build.outputs` are made from.
    bz_words shapes, sizes, batches, targets, outputs, keep_fp32;
    bz_words samples;                         // files and folders
    bz_sample_files few_samples, all_samples; // for a check or a comparison, and for calibration
    const char *resolution_level, *workspace;

    // run
    const char *labels, *save, *mean, *std, *recipe, *score, *iou;
    int top;
    double fov_x;
    bool bgr, stretch, overwrite;

    // bench
    double duration, warm_up; // seconds
    int iterations;
    bool with_copies;

    // compare
    const char *reference, *report;

    brazen_export_options export;

    bool comparison_failed; // makes the exit status 1
} bz_cli;

// A command returns its failure with the message in `err`, and main prints it.
brazen_status bz_build_command(bz_cli *cli, brazen_error *err);
brazen_status bz_run_command(bz_cli *cli, brazen_error *err);
brazen_status bz_bench_command(bz_cli *cli, brazen_error *err);
brazen_status bz_compare_command(bz_cli *cli, brazen_error *err);
brazen_status bz_trtexec_command(bz_cli *cli, brazen_error *err);
brazen_status bz_export_command(bz_cli *cli, brazen_error *err);
brazen_status bz_cache_command(bz_cli *cli, brazen_error *err);
brazen_status bz_inspect_command(bz_cli *cli, brazen_error *err);

// ---- Messages (console.c). Progress and notes go to standard error. ----

// Shows progress once a stage has taken a second, whether or not it reports again, and stops the
// work on Ctrl-C. With `quiet` it shows only the notes that start with "warning:".
brazen_reporter bz_start_console(bool quiet);
void bz_stop_console(void);
brazen_status bz_check_interrupt(brazen_error *err); // BRAZEN_CANCELLED after Ctrl-C
// Ends the current stage and clears its line: call it before printing results.
void bz_end_progress(void);
void bz_print_error(const char *message); // "brazen: error: ...", even when quiet
int bz_exit_status(brazen_status status);
// Writes a model's or a user's text with its control characters escaped. Returns the columns used.
int bz_print_text(FILE *stream, const char *text);
// The same, followed by spaces up to `width` columns.
void bz_print_column(const char *text, int width);
// Prints one line to standard output, and takes over `json` (NULL counts as out of memory).
brazen_status bz_print_json(json_t *json, brazen_error *err);

// ---- Models (session.c) ----

typedef struct {
    brazen_engine *engine;
    brazen_context *context;
} bz_session;

// Reads the `--input` files into the arena. A tensor's name is NULL where none was given.
brazen_status bz_read_input_files(bz_cli *cli, brazen_tensor **out, brazen_error *err);
// Gives the build its samples: for 8 bits a reader of them all, and else a list.
brazen_status bz_read_samples(bz_cli *cli, brazen_error *err);
// A few of them. Photos are decoded into the arena, and files of tensors are left for the library.
brazen_status bz_list_samples(bz_cli *cli, brazen_error *err);
// Reads the `--input` and `--samples` files into the build options. `inputs` may be NULL.
brazen_status bz_read_build_files(bz_cli *cli, brazen_tensor **inputs, brazen_error *err);
// Fills in `build.shapes` from `--shapes`, `--size`, `--batch` and, with `inputs`, those tensors.
brazen_status bz_choose_shapes(bz_cli *cli, const brazen_tensor *inputs, int count,
                               brazen_error *err);
// Makes these tensors the one plan that is built, in place of `--shapes`, `--size` and `--batch`.
brazen_status bz_use_shapes_of(bz_cli *cli, const brazen_tensor *inputs, int count,
                               brazen_error *err);
// Opens or builds the model and makes a context with no plan chosen yet. Says which device `auto`
// took. Close the session afterwards, whatever happens.
brazen_status bz_open_session(bz_cli *cli, bz_session *out, brazen_error *err);
void bz_close_session(bz_session *session);
