// Requests to the hub, tried again when the fault may pass.
#pragma once

#include "base/error.h"

#include <jansson.h>
#include <stdio.h>

typedef struct {
    const char *url;
    const char *token; // may be NULL; it never follows a redirect to another host
    const char *stage; // for progress
    const brazen_reporter *reporter;
    int timeout_seconds; // of connecting, and of a stall
    const char *form;    // to post, URL-encoded, or NULL; it follows no redirect
    bool once;           // give up at the first fault
} bz_request;

typedef struct {
    char etag[129]; // letters and digits
    int64_t size;   // -1 when unknown
} bz_remote_file;

// Asks for a file's headers alone.
brazen_status bz_http_describe(const bz_request *request, bz_remote_file *out, brazen_error *err);

// Appends to `file` what it lacks of the body, which may have at most `limit` bytes. `size` is -1
// when unknown. What has arrived stays in the file after a failure.
brazen_status bz_http_download(const bz_request *request, FILE *file, int64_t size, int64_t limit,
                               brazen_error *err);

// The caller owns `*out`, which is NULL where the reply is not JSON.
brazen_status bz_ask_for_json(const bz_request *request, json_t **out, brazen_error *err);
