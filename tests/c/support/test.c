#include "support/test.h"

#include <stdlib.h>
#include <string.h>

void test_fail(const char *file, int line, const char *message) {
    print_error("%s\n", message);
    _fail(file, line);
    abort();
}

bool test_contains(const char *text, const char *words) { return strstr(text, words) != NULL; }

uint32_t test_random(uint64_t *seed) {
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)((*seed ^ *seed >> 29) >> 32);
}

float test_random_float(uint64_t *seed) { return (float)(test_random(seed) >> 8) * 0x1p-23F - 1; }
