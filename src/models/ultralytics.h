// The metadata that Ultralytics writes into its ONNX files. Each value is as Python prints it.
#pragma once

#include "models/weights.h"

// Annotates the labels and the recipe, and returns whether the metadata is Ultralytics'.
bool bz_describe_ultralytics(bz_net *net, const json_t *metadata, const brazen_tensor *input);
