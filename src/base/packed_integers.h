// Integers of 2, 4 or 8 bits, packed from the low bits of each byte up.
#pragma once

#include <stdbool.h>
#include <stdint.h>

static inline void bz_unpack_integers(uint8_t *to, const uint8_t *from, int64_t count, int bits,
                                      bool is_signed) {
    const int mask = (1 << bits) - 1, sign = is_signed ? 1 << (bits - 1) : 0;
    for (int64_t i = 0, bit = 0; i < count; i++, bit += bits)
        to[i] = (uint8_t)(((from[bit >> 3] >> (bit & 7) & mask) ^ sign) - sign);
}
