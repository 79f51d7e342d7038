// Errors: the code that finds a fault says what is wrong, and its callers add where.
#pragma once

#include <brazen/runtime.h>
#include <stdarg.h>

#define BZ_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define BZ_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

#define BZ_TRY(call)                                                                               \
    do {                                                                                           \
        const brazen_status tried = (call);                                                        \
        if (tried != BRAZEN_OK) return tried;                                                      \
    } while (0)

void bz_write_error(brazen_error *err, const char *format, ...) BZ_PRINTF(2);
void bz_write_error_list(brazen_error *err, const char *format, va_list arguments);
void bz_write_error_prefix(brazen_error *err, const char *format, ...) BZ_PRINTF(2);

// These yield `status`. They are macros so that static analysis sees that they do.
#define bz_fail(err, status, ...) (bz_write_error(err, __VA_ARGS__), (status))
#define bz_prefix(err, status, ...) (bz_write_error_prefix(err, __VA_ARGS__), (status))
#define bz_out_of_memory(err) bz_fail(err, BRAZEN_OUT_OF_MEMORY, "out of memory")

// `reporter` may be NULL. Progress fails with BRAZEN_CANCELLED when the user asks to stop.
brazen_status bz_progress(const brazen_reporter *reporter, const char *stage, int64_t done,
                          int64_t total, brazen_error *err);
void bz_note(const brazen_reporter *reporter, const char *format, ...) BZ_PRINTF(2);
