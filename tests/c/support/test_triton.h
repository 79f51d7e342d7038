// The Triton back end's handling of GPU memory, under a stand-in for the server's side of a
// request.
#pragma once

#include <stdbool.h>

// Sends batches whose requests have their tensors in GPU memory, alone or beside others on the
// host, to an instance on `device`. With `checks_results` false, as under a driver that runs no
// kernel, only their success is checked.
void test_triton_serves_gpu_memory(const char *device, bool with_host_requests,
                                   bool checks_results);
