// A benchmark stops at its first error.
#pragma once

#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>

static brazen_error error;

static inline void check(brazen_status status) {
    if (status == BRAZEN_OK) return;
    fprintf(stderr, "%s\n", error.message);
    exit(2);
}
