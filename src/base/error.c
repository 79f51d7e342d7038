#include "base/error.h"

#include <stdio.h>
#include <string.h>

const char *brazen_version(void) { return BRAZEN_VERSION; }

void bz_write_error_list(brazen_error *err, const char *format, va_list arguments) {
    if (!err) return;
    const size_t size = sizeof err->message;
    if (vsnprintf(err->message, size, format, arguments) >= (int)size)
        memcpy(err->message + size - sizeof "...", "...", sizeof "...");
}

void bz_write_error(brazen_error *err, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    bz_write_error_list(err, format, arguments);
    va_end(arguments);
}

void bz_write_error_prefix(brazen_error *err, const char *format, ...) {
    if (!err) return;
    const brazen_error cause = *err;
    brazen_error place;
    va_list arguments;
    va_start(arguments, format);
    bz_write_error_list(&place, format, arguments);
    va_end(arguments);
    bz_write_error(err, "%s: %s", place.message, cause.message);
}

brazen_status bz_progress(const brazen_reporter *reporter, const char *stage, int64_t done,
                          int64_t total, brazen_error *err) {
    if (reporter && reporter->progress && !reporter->progress(reporter->user, stage, done, total))
        return bz_fail(err, BRAZEN_CANCELLED, "stopped while %s", stage);
    return BRAZEN_OK;
}

void bz_note(const brazen_reporter *reporter, const char *format, ...) {
    if (!reporter || !reporter->note) return;
    brazen_error text;
    va_list arguments;
    va_start(arguments, format);
    bz_write_error_list(&text, format, arguments);
    va_end(arguments);
    reporter->note(reporter->user, text.message);
}
