#pragma once

#include <brazen/runtime.h>

// Sets all of `to` to the numbers of `from`, which has as many, times `scale`. Large tensors are
// shared among threads.
void bz_convert_tensor(const brazen_tensor *to, const brazen_tensor *from, double scale);
