// Which candidates a build compiles and times, and what classes of one family share.
#include "compile/cuda/contenders.h"
#include "support/test.h"
#include "support/test_folder.h"
#include "support/test_graph.h"

#include <math.h>
#include <string.h>

typedef struct {
    brazen_graph *source;
    bz_target gpu;
    bz_pass_options passes;
    bz_backend_options options;
    bz_selection selection;
} build;

// One large product, and small ones of one shape with `first` and `second` as their epilogues.
static void open_build(build *b, const char *first, const char *second) {
    *b = (build){test_parse("x = input f32[16384,2048]\n w = random f32[2048,512]\n"
                            "v = random f32[512,512]\n h = Slice(MatMul(x, w), [0], [256], [0])\n"
                            "all = ReduceMax(MatMul(Tanh(x), w))\n"
                            "y = Add(Softmax(%s(MatMul(%s(MatMul(Softmax(h), v)), v))), all)\n"
                            "output y\n",
                            second, first),
                 bz_cuda_target(90)};
    b->passes = (bz_pass_options){.precision = BRAZEN_F16, .target = &b->gpu};
    b->options = (bz_backend_options){&b->gpu, .passes = &b->passes};
    b->selection = (bz_selection){
        .graph = test_specialize(b->source), .options = &b->options, .target = b->gpu};
    EXPECT_OK(bz_optimize(b->selection.graph, &b->passes, err));
    EXPECT_OK(bz_cuda_prepare(b->selection.graph, &b->gpu, err));
    EXPECT_OK(bz_select_kernels(&b->selection, err));
    bz_recall_choices(&b->selection);
    EXPECT_OK(bz_pick_contenders(&b->selection, err));
}

static void close_build(build *b) {
    for (int i = 0; i < b->selection.classes.count; i++)
        bz_free_candidates(&b->selection.classes.items[i]->candidates);
    bz_arena_free(&b->selection.arena);
    bz_graph_destroy(b->selection.graph);
    brazen_graph_destroy(b->source);
}

static int count_contenders(const bz_kernel_class *class) {
    int count = 0;
    for (int i = 0; i < class->candidates.list.count; i++)
        count += isfinite(class->microseconds[i]) != 0;
    return count;
}

// The classes of the two small products, the one with more contenders first.
static void find_family(const build *b, bz_kernel_class **family) {
    int count = 0;
    for (int i = 0; i < b->selection.classes.count; i++) {
        bz_kernel_class *class = b->selection.classes.items[i];
        if (class->node->op != &bz_op_linear || class->node->in[1].shape.dims[1] != 512) continue;
        REQUIRE(count < 2);
        family[count++] = class;
    }
    REQUIRE(count == 2);
    bz_kernel_class *first = family[0];
    if (count_contenders(first) < count_contenders(family[1]))
        family[0] = family[1], family[1] = first;
}

// As if timing had chosen a candidate that the model ranks low, and that the other class has too.
static void choose_outsider(bz_kernel_class *class, const bz_kernel_class *other) {
    for (int i = 0; i < class->candidates.list.count; i++)
        for (int k = 0; k < other->candidates.list.count; k++)
            if (k != other->choice && strcmp(class->candidates.list.items[i].name,
                                             other->candidates.list.items[k].name) == 0)
                class->choice = i;
    for (int i = 0; i < class->candidates.list.count; i++)
        class->microseconds[i] = i == class->choice ? 2 : 3;
}

TEST(a_minor_class_takes_the_choice_of_its_family) {
    build earlier, later;
    bz_kernel_class *family[2], *relatives[2];
    open_build(&earlier, "Relu", "Sigmoid");
    find_family(&earlier, family);
    assert_true(count_contenders(family[0]) >= 3);
    assert_int_equal(count_contenders(family[1]), 1);
    choose_outsider(family[0], family[1]);
    const char *chosen = bz_chosen(family[0])->name;
    assert_string_not_equal(bz_chosen(family[1])->name, chosen);
    bz_follow_leaders(&earlier.selection);
    assert_string_equal(bz_chosen(family[1])->name, chosen);
    bz_remember_choices(&earlier.selection);

    open_build(&later, "Abs", "Tanh");
    find_family(&later, relatives);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(count_contenders(relatives[i]), 1);
        assert_string_equal(bz_chosen(relatives[i])->name, chosen);
    }
    close_build(&earlier);
    close_build(&later);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_minor_class_takes_the_choice_of_its_family),
    };
    return cmocka_run_group_tests(tests, test_enter_folder, test_remove_folder);
}
