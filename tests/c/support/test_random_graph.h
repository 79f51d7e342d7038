// Small random models, made of the pieces that passes look for and of near misses.
#pragma once

#include <stdint.h>

// Text for test_parse. The same seed gives the same graph. The caller frees the text.
char *test_random_graph(uint64_t seed);
