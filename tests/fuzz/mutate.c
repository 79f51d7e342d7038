// Drives a fuzz target where there is no libFuzzer:  TARGET COUNT FILE...
// It runs each file as it is, and then COUNT mutants of it that are the same in every run.
#include "harness.h"

#include "base/hash.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_BYTES = 1 << 20, MOST_CHANGES = 3, LONGEST_RUN = 32 };

static uint64_t state;

static size_t below(size_t end) {
    state = bz_hash_bytes(&state, sizeof state).low;
    return state % end;
}

static size_t mutate(uint8_t *data, size_t size) {
    static const uint8_t edges[] = {0, 1, 0x7F, 0x80, 0xFF, '0', '9', '-'};
    const size_t at = below(size), from = below(size), room = size - (at > from ? at : from);
    const size_t run = 1 + below(room < LONGEST_RUN ? room : LONGEST_RUN);
    switch (below(8)) {
    case 0: return at + 1;
    case 1: memmove(data + at, data + from, run); break;
    case 2: memset(data + at, edges[below(sizeof edges)], (run + 3) / 4); break;
    case 3: data[at] = edges[below(sizeof edges)]; break;
    case 4: data[at]++; break;
    default: data[at] ^= (uint8_t)(1 << below(8));
    }
    return size;
}

static void run_mutants(const uint8_t *seed, size_t seed_size, long count) {
    state = bz_hash_bytes(seed, seed_size).low;
    for (long i = 0; i <= count; i++) {
        static uint8_t mutant[MOST_BYTES];
        size_t size = seed_size;
        memcpy(mutant, seed, size);
        for (size_t changes = i ? 1 + below(MOST_CHANGES) : 0; changes; changes--)
            size = mutate(mutant, size);
        uint8_t *exact = malloc(size);
        if (!exact) abort();
        LLVMFuzzerTestOneInput(memcpy(exact, mutant, size), size);
        free(exact);
    }
}

int main(int count, char **arguments) {
    for (int i = 2; i < count; i++) {
        static uint8_t seed[MOST_BYTES];
        FILE *file = fopen(arguments[i], "rb");
        if (!file) return 2;
        const size_t size = fread(seed, 1, sizeof seed, file);
        fclose(file);
        fprintf(stderr, "%s\n", arguments[i]);
        if (size) run_mutants(seed, size, strtol(arguments[1], NULL, 10));
    }
    return 0;
}
