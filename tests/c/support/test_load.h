// What a long-lived, threaded host needs of an engine, on any device.
#pragma once

// Each has a context of its own on one engine, and they change shape as they go.
void test_threads_give_the_bits_of_serial_runs(const char *device);
void test_memory_is_flat_over_runs(const char *device, int runs);
void test_memory_is_flat_over_shapes(const char *device, int shapes);
