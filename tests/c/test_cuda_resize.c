// Which Resizes take two steps. The kernel cases hold both against the node.
#include "support/kernel_cases.h"
#include "support/test.h"

#define PLANES(sizes, how)                                                                         \
    "x = input f16[2,8,60,70]\n y = Resize(x, _, _, [2,8," sizes "], " how ")\n output y"
#define PIXELS(channels)                                                                           \
    "x = input f16[2,60,70," channels "]\n h = Transpose(x, perm=[0,3,1,2])\n"                     \
    "y = Resize(h, _, _, [2," channels ",21,20], " SMOOTH ")\n output y"
#define SMOOTH "mode=\"cubic\", antialias=1"

static int count_steps(const char *text) {
    prepared_case prepared = prepare_kernel_case(&(kernel_case){.text = text});
    const int count = prepared.steps.count;
    free_prepared_case(&prepared);
    return count;
}

TEST(shrinking_with_many_narrow_reads_takes_an_axis_at_a_time) {
    assert_int_equal(count_steps(PLANES("21,20", SMOOTH)), 2);
    assert_int_equal(count_steps(PIXELS("3")), 2);
}

TEST(others_stay_whole) {
    assert_int_equal(count_steps(PLANES("21,20", "mode=\"cubic\"")), 1);
    assert_int_equal(count_steps(PLANES("90,20", SMOOTH)), 1);
    assert_int_equal(count_steps(PIXELS("8")), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shrinking_with_many_narrow_reads_takes_an_axis_at_a_time),
        cmocka_unit_test(others_stay_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
