// From what a user calls a model to the source graph of its family (docs/models.md).
#pragma once

#include "base/file.h"
#include "base/hash.h"

#include <brazen/builder.h>

// Finds the file that `model` stands for: the file itself, the weights (or their shard index, or an
// ONNX file) in a folder, or those of a Hugging Face id, which are downloaded if need be.
brazen_status bz_locate_model(const char *model, const brazen_reporter *reporter,
                              char path[PATH_MAX], brazen_error *err);

// Whether a file's content is a checkpoint or a shard index. It is also true of a Git LFS pointer,
// so that opening it says what is wrong.
bool bz_is_checkpoint_model(bz_bytes file);

// Changes whenever a file that opening `path` reads does: weights, shards or configs.
brazen_status bz_checkpoint_model_key(const char *path, bz_hash *key, brazen_error *err);

// `model` is anything that bz_locate_model takes, and `options` may be NULL. The graph keeps the
// files mapped.
brazen_status bz_open_checkpoint_model(const char *model, const brazen_model_options *options,
                                       brazen_graph **out, brazen_error *err);

// Gives a graph that was imported from the ONNX file at `path` its recipe and its labels, where the
// file's metadata or the configs beside it have them.
brazen_status bz_describe_onnx_file(const char *path, const brazen_model_options *options,
                                    brazen_graph *graph, brazen_error *err);

// The first that is given of the options that choose MoGe-2's tokens, as messages name it; or NULL.
const char *bz_token_option(const brazen_model_options *options);
// Warns when a family's option is given with `model`, which is no checkpoint and cannot follow it.
void bz_note_unused_options(const char *model, const brazen_model_options *options);
