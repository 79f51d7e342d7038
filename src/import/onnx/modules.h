// Which PyTorch module an exported node came from.
#pragma once

#include "import/onnx/reader.h"

// A path such as "blocks.3.attn.qkv", or "" where the node does not tell.
const char *bz_onnx_module(bz_onnx_reader *r, bz_bytes node);
