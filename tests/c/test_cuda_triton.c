// The Triton back end on tensors in GPU memory. The driver is a mock, which copies but runs no
// kernel.
#include "support/mock_cuda.h"
#include "support/test.h"
#include "support/test_folder.h"
#include "support/test_triton.h"

TEST(a_cpu_instance_serves_gpu_memory) {
    test_triton_serves_gpu_memory("cpu", false, true);
    test_triton_serves_gpu_memory("cpu", true, true);
    assert_int_equal(mock_cuda.held, 0);
}

TEST(a_gpu_instance_keeps_it_off_the_host) {
    enum { REQUESTS = 5 }; // whose results the client itself fetches
    mock_cuda.downloads = 0;
    test_triton_serves_gpu_memory("cuda", false, false);
    assert_int_equal(mock_cuda.downloads, REQUESTS);
    assert_int_equal(mock_cuda.held, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cpu_instance_serves_gpu_memory),
        cmocka_unit_test(a_gpu_instance_keeps_it_off_the_host),
    };
    return cmocka_run_group_tests(tests, test_enter_folder, test_remove_folder);
}
