// JSON through jansson, with running out of memory always noticed.
#pragma once

#include "base/error.h"

#include <jansson.h>

// `flags` are jansson's. Text that is not JSON gives `fault`, with its line and the reason.
brazen_status bz_json_parse(const void *text, size_t size, size_t flags, brazen_status fault,
                            json_t **out, brazen_error *err);
// The caller frees the text. It is NULL when `json` is, or when memory runs out.
char *bz_json_dump(const json_t *json, size_t flags);

// JSON demands UTF-8. A name or a path that is not is read as Latin-1.
json_t *bz_json_text(const char *text);
json_t *bz_json_integers(const int64_t *integers, int count);
// These take over `item`. When anything is NULL or fails, they free the container and give NULL.
json_t *bz_json_append(json_t *list, json_t *item);
json_t *bz_json_set(json_t *object, const char *key, json_t *item);
// Infinity and NaN become null, as JSON has neither.
json_t *bz_json_number(double number);
