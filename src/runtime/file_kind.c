// Telling files apart by their first bytes, so that a wrong one gets a message of its own.
#include "runtime/engine.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

static bool has_at(bz_bytes file, size_t offset, const char *magic) {
    const size_t size = strlen(magic);
    return offset <= file.size && size <= file.size - offset &&
           memcmp(file.data + offset, magic, size) == 0;
}

// A file that ends within the magic counts, so that it is called truncated.
bool bz_is_engine(bz_bytes file) {
    return file.size > 1 && memcmp(file.data, BZ_ENGINE_MAGIC, file.size < 8 ? file.size : 8) == 0;
}

// Ultralytics puts a counted JSON object before the plan.
static bool is_tensorrt_plan(bz_bytes file) {
    size_t start = 0;
    if (has_at(file, 4, "{")) {
        uint32_t length;
        memcpy(&length, file.data, sizeof length);
        start = sizeof length + (size_t)length;
    }
    return has_at(file, start, "ptrt") || has_at(file, start, "ftrt");
}

static bool is_web_page(bz_bytes file) {
    size_t start = has_at(file, 0, "\xef\xbb\xbf") ? 3 : 0;
    while (start < file.size && start < 1024 && isspace(file.data[start])) start++;
    static const char *const openings[] = {"<!doctype html", "<html", "<?xml"};
    for (int i = 0; i < BZ_COUNT(openings); i++)
        if (strlen(openings[i]) <= file.size - start &&
            strncasecmp((const char *)file.data + start, openings[i], strlen(openings[i])) == 0)
            return true;
    return false;
}

const char *bz_foreign_file_kind(bz_bytes file) {
    if (file.size == 0) return "empty: a download or a copy may have failed";
    if (is_tensorrt_plan(file))
        return "a TensorRT plan, which only TensorRT can run: give Brazen the ONNX file or the "
               "checkpoint that it was built from";
    if (has_at(file, 0, "version https://git-lfs"))
        return "a Git LFS pointer, not the file itself: fetch that with `git lfs pull`";
    if (is_web_page(file))
        return "an HTML page, not a model: download the file that the page links to";
    if (has_at(file, 0, "\xff\xd8\xff") || has_at(file, 0, "\x89PNG"))
        return "a photo, not a model: the model comes first";
    if (has_at(file, 0, "\x93NUMPY")) return "a NumPy array, not a model: pass it with `inputs`";
    if (has_at(file, 0, "\x1f\x8b\x08")) return "compressed with gzip: unpack it first";
    if (has_at(file, 4, "TFL3") || has_at(file, 0, "\x89HDF"))
        return "a TensorFlow or Keras model: export it to ONNX first";
    return NULL;
}
