// Prints the most FP32 GFLOP/s that the threads reach together, on nothing but multiply-adds.
#include <omp.h>
#include <stdio.h>

#ifdef __AVX512F__
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

enum { CHAINS = 12, STEPS = 2000000, TRIES = 30 };
typedef float vec __attribute__((vector_size(4 * LANES)));

static void multiply_and_add(void) {
    static volatile vec unknown;
    const vec factor = unknown;
    vec sums[CHAINS];
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = unknown;
    for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
        for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * factor + factor;
    }
    for (int chain = 0; chain < CHAINS; chain++) unknown = sums[chain];
}

int main(void) {
    double least = 1e9;
    for (int attempt = 0; attempt < TRIES; attempt++) {
        const double start = omp_get_wtime();
#pragma omp parallel
        multiply_and_add();
        const double seconds = omp_get_wtime() - start;
        if (seconds < least) least = seconds;
    }
    printf("%.1f\n", 2e-9 * LANES * CHAINS * STEPS * omp_get_max_threads() / least);
    return 0;
}
