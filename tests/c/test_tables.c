// What every row of the tables of number types and of targets must satisfy.
#include "base/number.h"
#include "base/target.h"
#include "support/test.h"

#include <math.h>

static double stored(brazen_dtype dtype, double number) {
    uint64_t bits = 0;
    bz_store_float(dtype, &bits, 0, number);
    return bz_load_float(dtype, &bits, 0);
}

TEST(a_number_type_stores_what_its_row_says) {
    for (brazen_dtype dtype = 1; dtype < (brazen_dtype)BZ_DTYPE_END; dtype++) {
        const bz_number_type *row = bz_type_row(dtype);
        assert_int_equal(bz_dtype_named(row->name), dtype);
        assert_true(stored(dtype, 1) == 1);
        if (row->size < 8) assert_true(stored(dtype, row->largest) == row->largest);
        if (row->kind != BZ_KIND_FLOAT) continue;
        const double last_digit = ldexp(1, 1 - row->digits);
        assert_true(stored(dtype, 1 + last_digit) == 1 + last_digit);
        assert_true(stored(dtype, 1 + last_digit / 4) == 1);
        assert_true(stored(dtype, 2 * row->largest) == (dtype == BRAZEN_F8 ? 448 : HUGE_VAL));
        const double small = row->least_normal * (1 + last_digit);
        assert_true(stored(dtype, small) == small);
        if (row->precision) assert_int_equal(bz_precision_named(row->precision), dtype);
    }
}

TEST(code_asks_for_no_more_than_any_gpu_that_runs_it_has) {
    for (int from = 75; from < 140; from++) {
        const bz_target code = bz_cuda_target(from);
        const bz_target named = bz_target_named(code.name);
        assert_true(bz_is_gpu(&named) && named.sm == from);
        for (int on = 70; on < 140; on++) {
            const bz_target device = bz_cuda_target(on);
            if (!bz_code_runs_on(&code, &device)) continue;
            assert_true(on >= from && code.shared_bytes <= device.shared_bytes);
            assert_true(code.has_warpgroups <= device.has_warpgroups);
            assert_true(code.has_clusters <= device.has_clusters);
        }
    }
    assert_int_equal(bz_target_named("sm_70").kind, BZ_UNKNOWN_TARGET);
    assert_int_equal(bz_target_named("sm_90a").kind, BZ_UNKNOWN_TARGET);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_number_type_stores_what_its_row_says),
        cmocka_unit_test(code_asks_for_no_more_than_any_gpu_that_runs_it_has),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
