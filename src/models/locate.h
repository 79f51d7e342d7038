// The files of a model, in a folder or on the hub.
#pragma once

#include "base/arena.h"

#define BZ_CONFIG_FILE "config.json"
#define BZ_PROCESSOR_FILE "preprocessor_config.json"
#define BZ_COMBINED_PROCESSOR_FILE "processor_config.json"
// Those that are fetched with a model, and that its cached engine depends on.
#define BZ_CONFIG_FILES BZ_CONFIG_FILE, BZ_PROCESSOR_FILE, BZ_COMBINED_PROCESSOR_FILE

bool bz_exists(const char *path);
// Whether the file has a name that libraries give to any model's weights, as model.safetensors.
bool bz_has_usual_name(const char *path);
// The file's name, or for a usual one its folder's or repository's. NULL when out of memory.
char *bz_model_title(bz_arena *arena, const char *path);
// A path that an ONNX file's configs lie beside: its own, or where it is alone in a model's folder
// "onnx", that folder's. NULL when out of memory.
char *bz_config_place(bz_arena *arena, const char *path);
