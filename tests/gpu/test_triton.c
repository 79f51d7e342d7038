// The Triton back end on tensors in GPU memory.
#include "support/test_triton.h"

#include "support/test.h"
#include "support/test_folder.h"

TEST(a_gpu_instance_serves_gpu_memory) { test_triton_serves_gpu_memory("cuda", false, true); }
TEST(a_batch_may_mix_both_memories) { test_triton_serves_gpu_memory("cuda", true, true); }
TEST(a_cpu_instance_serves_gpu_memory) { test_triton_serves_gpu_memory("cpu", true, true); }

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_gpu_instance_serves_gpu_memory),
        cmocka_unit_test(a_batch_may_mix_both_memories),
        cmocka_unit_test(a_cpu_instance_serves_gpu_memory),
    };
    return cmocka_run_group_tests(tests, test_enter_folder, test_remove_folder);
}
