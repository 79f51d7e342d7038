// One engine in a long-lived process with many threads.
#include "support/test_load.h"

#include "support/test.h"

TEST(eight_threads_give_the_bits_of_serial_runs) {
    test_threads_give_the_bits_of_serial_runs("cuda");
}
TEST(memory_is_flat_over_ten_thousand_runs) { test_memory_is_flat_over_runs("cuda", 10000); }
TEST(memory_is_flat_over_two_hundred_shapes) { test_memory_is_flat_over_shapes("cuda", 200); }

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eight_threads_give_the_bits_of_serial_runs),
        cmocka_unit_test(memory_is_flat_over_ten_thousand_runs),
        cmocka_unit_test(memory_is_flat_over_two_hundred_shapes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
