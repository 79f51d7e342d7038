// The names of models on the hub.
#include "import/hub/id.h"

#include "base/words.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SCHEME "hf://"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

static const char *after(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

bool bz_stays_inside(const char *path) {
    for (;; path++) {
        const size_t length = strcspn(path, "/");
        if (length <= 2 && strspn(path, ".") == length) return false;
        path += length;
        if (!*path) return true;
    }
}

// The length of the OWNER/NAME that starts `text`, or 0.
static size_t id_length(const char *text) {
    const char *name = text + strspn(text, NAME_CHARACTERS);
    if (name == text || *text == '.' || *name++ != '/') return 0;
    const char *end = name + strspn(name, NAME_CHARACTERS);
    return end > name && *name != '.' && strchr("/@", *end) ? (size_t)(end - text) : 0;
}

bool bz_is_hub_id(const char *model) {
    if (after(model, SCHEME) != model) return true;
    char id[256];
    const char *owner = after(model, "spaces/");
    const size_t length = (size_t)(owner - model) + id_length(owner);
    if (!id_length(owner) || length >= sizeof id) return false;
    snprintf(id, sizeof id, "%.*s", (int)length, model);
    if (fnmatch("*.@(onnx|brz|engine|plan|trt|pt|pth|pyth|bin|ckpt|tar|safetensors|json|txt)", id,
                FNM_EXTMATCH | FNM_CASEFOLD) == 0)
        return false;
    *strchr(id, '/') = '\0';
    return access(id, F_OK) != 0;
}

const char *bz_percent_encode(bz_arena *arena, const char *text, bool keep_slashes) {
    char *result = BZ_NEW(arena, char, 3 * strlen(text) + 1);
    for (char *end = result; end && *text; text++)
        if (strchr(NAME_CHARACTERS, *text) || (keep_slashes && *text == '/')) *end++ = *text;
        else end += sprintf(end, "%%%02X", (unsigned char)*text);
    return result;
}

static void percent_decode(char *text) {
    for (const char *from = text; *from; text++) {
        const bool is_code =
            *from == '%' && isxdigit((unsigned char)from[1]) && isxdigit((unsigned char)from[2]);
        *text = (char)(is_code ? strtol((char[]){from[1], from[2], 0}, NULL, 16) : *from);
        from += is_code ? 3 : 1;
    }
    *text = '\0';
}

// In hf://ID@REVISION/FILE, only the hub's own references have slashes; others escape theirs.
static void split_revision(char *text, bz_hub_id *out) {
    char *rest = (char *)after(after(text, "refs/pr/"), "refs/convert/");
    char *slash = strchr(rest, '/');
    if (slash) *slash = '\0';
    if (slash && slash[1]) out->file = slash + 1;
    percent_decode(text);
    out->revision = text;
}

brazen_status bz_parse_hub_id(const char *model, bz_arena *arena, bz_hub_id *out,
                              brazen_error *err) {
    const bool has_scheme = after(model, SCHEME) != model;
    char *text = bz_strdup(arena, after(model, SCHEME));
    const char *first = text ? bz_copy(arena, text, strcspn(text, "/")) : NULL;
    if (!first) return bz_out_of_memory(err);
    *out = (bz_hub_id){.type = "models", .revision = "main"};
    if (text[strlen(first)] &&
        bz_has_word(has_scheme ? "models datasets spaces" : "spaces", first)) {
        out->type = first;
        text += strlen(first) + 1;
    }
    const size_t length = id_length(text);
    char *rest = text + length, *at = strrchr(rest, '@');
    if (has_scheme && *rest == '@') {
        split_revision(rest + 1, out);
    } else if (length) {
        if (at) out->revision = at + 1;
        if (at) *at = '\0';
        if (*rest && rest[1]) out->file = rest + 1;
    }
    if (!length || (*rest == '@' && !has_scheme) || (out->file && !bz_stays_inside(out->file)) ||
        !bz_stays_inside(out->revision))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "a hub id is OWNER/NAME[/FILE][@REVISION], or "
                       "hf://[models|datasets|spaces/]OWNER/NAME[@REVISION][/FILE]");
    *rest = '\0';
    out->name = text;
    return BRAZEN_OK;
}
