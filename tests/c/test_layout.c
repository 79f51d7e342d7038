#include "base/layout.h"
#include "support/test.h"

// A random transposed, sliced, flipped or broadcast view of `elements` dense elements.
static bz_layout random_view(uint64_t *seed, int64_t elements) {
    int64_t sizes[5], strides[5], offset = 0, stride = 1;
    for (int axis = 4; axis >= 0; axis--) {
        REQUIRE(stride > 0);
        int64_t size = axis ? test_random(seed) % 6 + 1 : elements / stride;
        while (size > 1 && elements / stride % size) size--;
        sizes[axis] = size, strides[axis] = stride;
        stride *= size;
        const uint32_t change = test_random(seed) % 12;
        if (change == 0 && size > 1) offset += strides[axis], sizes[axis]--;
        if (change == 1) offset += (size - 1) * strides[axis], strides[axis] *= -1;
        if (change == 2) strides[axis] = 0;
        if (change == 3) sizes[axis] = (size + 1) / 2, strides[axis] *= 2;
    }
    for (int axis = 0; axis < 5; axis++) {
        const uint32_t other = test_random(seed) % 5;
        const int64_t size = sizes[axis], step = strides[axis];
        sizes[axis] = sizes[other], strides[axis] = strides[other];
        sizes[other] = size, strides[other] = step;
    }
    return bz_layout_strided(5, sizes, strides, offset);
}

TEST(composing_inverting_and_splitting_agree_with_direct_lookup) {
    uint64_t seed = 1;
    int composed_count = 0, inverted_count = 0, split_count = 0;
    for (int trial = 0; trial < 20000; trial++) {
        const bz_layout inner = random_view(&seed, 240);
        const int64_t elements = bz_layout_elements(&inner), columns = test_random(&seed) % 12 + 1;
        const bz_layout outer = random_view(&seed, elements);
        REQUIRE(bz_layout_fits(&inner, 240) && bz_layout_fits(&outer, elements));
        bz_layout made, within;
        if (bz_layout_compose(&inner, &outer, &made)) {
            composed_count++;
            REQUIRE(bz_layout_elements(&made) == bz_layout_elements(&outer));
            for (int64_t i = 0; i < bz_layout_elements(&outer); i++)
                REQUIRE(bz_layout_at(&made, i) == bz_layout_at(&inner, bz_layout_at(&outer, i)));
        }
        if (bz_layout_invert(&inner, &made)) {
            inverted_count++;
            for (int64_t i = 0; i < elements; i++)
                REQUIRE(bz_layout_at(&made, bz_layout_at(&inner, i)) == i);
        }
        if (bz_layout_split(&inner, columns, &made, &within)) {
            split_count++;
            for (int64_t i = 0; i < elements; i++)
                REQUIRE(bz_layout_at(&made, i / columns) + bz_layout_at(&within, i % columns) ==
                        bz_layout_at(&inner, i));
        }
    }
    REQUIRE(composed_count > 4000 && inverted_count > 2000 && split_count > 2000);
}

TEST(a_transpose_and_its_inverse_cancel) {
    const bz_layout planes = bz_layout_strided(2, (int64_t[]){64, 49}, (int64_t[]){1, 64}, 0);
    bz_layout back, both;
    REQUIRE(bz_layout_invert(&planes, &back) && bz_layout_compose(&planes, &back, &both));
    REQUIRE(bz_layout_is_contiguous(&both));
}

TEST(a_layout_that_leaves_its_buffer_does_not_fit) {
    const bz_layout flipped = {.digits = 1, .offset = 2, .sizes = {4}, .strides = {-1}};
    const bz_layout huge = {.digits = 1, .sizes = {4}, .strides = {INT64_MAX}};
    REQUIRE(!bz_layout_fits(&flipped, 100) && !bz_layout_fits(&huge, 100));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(composing_inverting_and_splitting_agree_with_direct_lookup),
        cmocka_unit_test(a_transpose_and_its_inverse_cancel),
        cmocka_unit_test(a_layout_that_leaves_its_buffer_does_not_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
