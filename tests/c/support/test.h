// cmocka, and what every C test needs beside it.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/error.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

// `call` writes its message to `err`, which these declare.
#define EXPECT_OK(call)                                                                            \
    do {                                                                                           \
        brazen_error error_ = {""}, *err = &error_;                                                \
        if ((call) != BRAZEN_OK) test_fail(__FILE__, __LINE__, err->message);                      \
    } while (0)
#define EXPECT_ERROR(call, status, words)                                                          \
    do {                                                                                           \
        brazen_error error_ = {""}, *err = &error_;                                                \
        assert_int_equal(call, status);                                                            \
        if (!test_contains(err->message, words)) test_fail(__FILE__, __LINE__, err->message);      \
    } while (0)
// Like assert_true, but static analysis knows that it holds afterwards.
#define REQUIRE(condition) ((condition) ? (void)0 : test_fail(__FILE__, __LINE__, #condition))

_Noreturn void test_fail(const char *file, int line, const char *message);
bool test_contains(const char *text, const char *words);

// A repeatable stream of numbers; any seed will do.
uint32_t test_random(uint64_t *seed);
float test_random_float(uint64_t *seed); // uniform in [-1, 1)
