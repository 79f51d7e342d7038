// One matrix of embeddings for the whole run, and the list of its rows' inputs.
#pragma once

#include "cli/run_output.h"
#include "media/pipeline.h"

// Zeroed, it is closed, and these functions do nothing.
typedef struct {
    bz_output matrix, list;
    bz_new_file *names;
    int64_t rows;
    int64_t whole_rows; // those of the inputs that have ended, and the list's size with them
    off_t whole_bytes;
} bz_embeddings;

// They count as made from all the paths that the command names. Close `out` whatever happens.
brazen_status bz_open_embeddings(bz_cli *cli, const bz_output_folder *folder,
                                 const bz_run_inputs *inputs, bz_embeddings *out,
                                 brazen_error *err);
// Takes the items in order. An input's last one says whether its rows are kept.
brazen_status bz_add_embedding(bz_embeddings *embeddings, const bz_item *item, const char *name,
                               bool is_kept, brazen_error *err);
brazen_status bz_commit_embeddings(bz_embeddings *embeddings, brazen_error *err);
void bz_close_embeddings(bz_embeddings *embeddings);
