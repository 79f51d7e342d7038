// memcpy, which a few threads share if it is large: one copies at a fraction of memory's rate.
// `threads` is as in threads.h.
#pragma once

#include <stddef.h>

void bz_copy_in_parallel(int threads, void *to, const void *from, size_t bytes);
// For bytes that a GPU will fetch, which takes up to four times as long from the cores' caches.
void bz_copy_past_caches(int threads, void *to, const void *from, size_t bytes);
