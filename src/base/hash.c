#include "base/hash.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

bz_hash bz_hash_bytes(const void *data, size_t size) {
    const XXH128_hash_t hash = XXH3_128bits(data, size);
    return (bz_hash){hash.low64, hash.high64};
}

bz_hash bz_hash_more(bz_hash so_far, const void *data, size_t size) {
    const bz_hash both[2] = {so_far, bz_hash_bytes(data, size)};
    return bz_hash_bytes(both, sizeof both);
}

bz_hash_text bz_hash_hex(bz_hash hash) {
    bz_hash_text hex;
    snprintf(hex.text, sizeof hex.text, "%016" PRIx64 "%016" PRIx64, hash.high, hash.low);
    return hex;
}
