// How to make a TMA tensor map once its buffer has an address. Tiles are
// swizzled over their rows' length (32, 64 or 128 bytes), and what is out of range reads as zero.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define BZ_MAX_TENSOR_MAPS 6 // for one kernel

typedef struct {
    int64_t offset;      // bytes from the start of the buffer
    int element_bytes;   // 1, 2 or 4
    int rank;            // axes are listed fastest first, as the driver has them
    int64_t sizes[5];    // elements
    int64_t strides[5];  // bytes; strides[0] is unused
    int box[5];          // a tile; for im2col, box[0] channels by box[1] pixels
    int steps[5];        // the distance between a tile's elements; 0 means 1
    bool rounds_to_tf32; // elements of four bytes, on their way in
    bool im2col;
    int lower_corner[3], upper_corner[3]; // im2col alone: for all axes but the first and the last
} bz_tensor_map;
