#include "import/onnx/modules.h"

#include <string.h>

// The dynamo exporter lists the modules from the outside in, and then the operation:
// ['', 'blocks.0', 'blocks.0.attn', 'softmax']
static const char *from_scopes(bz_onnx_reader *r, const char *list) {
    bz_bytes last = {0}, before_last = {0};
    for (const char *open, *close; (open = strchr(list, '\'')) && (close = strchr(++open, '\''));
         list = close + 1) {
        before_last = last;
        last = (bz_bytes){(const uint8_t *)open, (size_t)(close - open)};
    }
    return bz_text_of(r, before_last);
}

// The TorchScript exporter puts them in the name, where a numbered child repeats its parent:
// /layer1/layer1.0/conv1/Conv
static const char *from_name(bz_onnx_reader *r, const char *name) {
    char *path = name[0] == '/' ? BZ_ONNX_NEW(r, char, strlen(name) + 1) : NULL;
    if (!path) return "";
    size_t used = 0;
    for (const char *part = name + 1, *end; (end = strchr(part, '/')); part = end + 1) {
        const size_t length = (size_t)(end - part);
        const char *next = end + 1;
        if (strncmp(next, part, length) == 0 && next[length] == '.' && strchr(next, '/')) continue;
        if (used) path[used++] = '.';
        memcpy(path + used, part, length);
        used += length;
    }
    return path;
}

const char *bz_onnx_module(bz_onnx_reader *r, bz_bytes node) {
    const char *scopes = bz_entry_field(r, node, NODE_METADATA, "pkg.torch.onnx.name_scopes");
    return scopes ? from_scopes(r, scopes) : from_name(r, bz_text_field(r, node, NODE_NAME));
}
