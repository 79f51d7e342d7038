#include "base/json.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// jansson reports a failed allocation as a syntax error, so errno has to tell the two apart.
brazen_status bz_json_parse(const void *text, size_t size, size_t flags, brazen_status fault,
                            json_t **out, brazen_error *err) {
    json_error_t problem;
    errno = 0;
    *out = json_loadb(text, size, flags, &problem);
    if (*out) return BRAZEN_OK;
    if (errno == ENOMEM) return bz_out_of_memory(err);
    return bz_fail(err, fault, "not valid JSON: line %d: %s", problem.line, problem.text);
}

// Not json_dumps, which leaves out part of a key when its buffer cannot grow.
char *bz_json_dump(const json_t *json, size_t flags) {
    const size_t size = json_dumpb(json, NULL, 0, flags);
    char *text = size ? calloc(size + 1, 1) : NULL;
    if (text && json_dumpb(json, text, size, flags) == size) return text;
    free(text);
    return NULL;
}

json_t *bz_json_text(const char *text) {
    errno = 0;
    json_t *json = json_string(text ? text : "");
    char *utf8 = json || !text || errno == ENOMEM ? NULL : malloc(2 * strlen(text) + 1),
         *end = utf8;
    if (!utf8) return json;
    for (const uint8_t *byte = (const uint8_t *)text; *byte; byte++) {
        if (*byte >= 0x80) *end++ = (char)(0xC0 | *byte >> 6);
        *end++ = (char)(*byte >= 0x80 ? *byte & 0xBF : *byte);
    }
    json = json_stringn(utf8, (size_t)(end - utf8));
    free(utf8);
    return json;
}

json_t *bz_json_integers(const int64_t *integers, int count) {
    json_t *list = json_array();
    for (int i = 0; i < count; i++) list = bz_json_append(list, json_integer(integers[i]));
    return list;
}

json_t *bz_json_append(json_t *list, json_t *item) {
    if (json_array_append_new(list, item) == 0) return list;
    json_decref(list);
    return NULL;
}

json_t *bz_json_set(json_t *object, const char *key, json_t *item) {
    if (json_object_set_new(object, key, item) == 0) return object;
    json_decref(object);
    return NULL;
}

json_t *bz_json_number(double number) { return isfinite(number) ? json_real(number) : json_null(); }
