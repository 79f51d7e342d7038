// Shapes.
#pragma once

#include "base/error.h"

#define BZ_MAX_ELEMENTS ((int64_t)1 << 40)
#define BZ_SHAPE(...)                                                                              \
    ((brazen_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})

// Refuses a bad rank, a negative size and too many elements. The functions below assume it passes.
brazen_status bz_check_shape(brazen_shape shape, brazen_error *err);
int64_t bz_elements(brazen_shape shape);
int64_t bz_elements_between(brazen_shape shape, int first_axis, int end_axis);
bool bz_same_shape(brazen_shape a, brazen_shape b);
bool bz_broadcast_shapes(brazen_shape a, brazen_shape b, brazen_shape *out); // NumPy's rule

// "1x3x224x224", "scalar", and "?" for a negative size:  printf("%s", bz_shape_text(shape).text)
typedef struct {
    char text[21 * BRAZEN_MAX_RANK + 1];
} bz_shape_string;
bz_shape_string bz_shape_text(brazen_shape shape);
