// The two resizing kernels on x86-64 with AVX2, which take most of the host's pre-processing. Each
// call gives the rows from `y` to before `end`, as the kernel's own pixels would.
#pragma once

#include "vision/vision_kernels.cuh"

void bz_resize_rows_avx2(const void *arguments, int y, int end);
void bz_resize_columns_avx2(const void *arguments, int y, int end);
