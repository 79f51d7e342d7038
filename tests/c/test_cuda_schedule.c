// However steps are fused, reordered and overlapped, each finds its operands whole.
#include "compile/cuda/fusion.h"
#include "compile/cuda/schedule.h"
#include "support/test.h"
#include "support/test_graph.h"
#include "support/test_random_graph.h"

#include <stdlib.h>

typedef struct {
    int beside, relaying, fused; // slots
} tally;

static const bz_kernel_step *step_at(const bz_selection *selection, const bz_slot *slot) {
    return &selection->steps.items[slot->step];
}

static bool writes(const bz_node *node, const bz_value *value) {
    for (int i = 0; i < node->out_count; i++)
        if (node->out[i].value == value) return true;
    return false;
}

// A step's place in the list, where a fusion has that of its last part.
static int place_of(const bz_selection *selection, const bz_slot *slot) {
    const bz_fusion *fusion = step_at(selection, slot)->fusion;
    return fusion ? fusion->last_step : slot->step;
}

// The slots before the one that this returns have ended when `index` starts its work.
static int ended_before(const bz_schedule *schedule, int index) {
    if (!(schedule->slots[index].pace & BZ_RUNS_BESIDE)) return index;
    do index--;
    while (index >= 0 && !(schedule->slots[index].pace & BZ_SIGNALS_LATE));
    return index;
}

static void expect_operands_whole(const bz_selection *selection, const bz_schedule *schedule,
                                  int index) {
    const bz_slot *own = &schedule->slots[index];
    const bz_node *node = &step_at(selection, own)->node;
    const int ended = ended_before(schedule, index);
    assert_true(own->earliest <= ended);
    for (int i = 0; i < node->in_count; i++) {
        int writers = 0;
        for (int other = 0; other < schedule->count; other++) {
            const bz_slot *slot = &schedule->slots[other];
            if (place_of(selection, slot) >= place_of(selection, own) ||
                !writes(&step_at(selection, slot)->node, node->in[i].value))
                continue;
            assert_true(other < ended);
            writers++;
        }
        assert_int_equal(writers > 0, node->in[i].value->producer != NULL);
    }
}

static tally check_schedule(const char *text) {
    brazen_graph *source = test_parse("%s\n", text);
    const bz_target gpu = bz_cuda_target(90);
    const bz_pass_options passes = {.precision = BRAZEN_F16, .target = &gpu};
    const bz_backend_options options = {.target = &gpu, .passes = &passes};
    bz_selection selection = {.graph = test_specialize(source), .options = &options, .target = gpu};
    EXPECT_OK(bz_optimize(selection.graph, &passes, err));
    EXPECT_OK(bz_cuda_prepare(selection.graph, &gpu, err));
    EXPECT_OK(bz_select_kernels(&selection, err));
    for (int i = 0; i < selection.classes.count; i++)
        selection.classes.items[i]->is_used = selection.classes.items[i]->is_open;
    bz_schedule schedule;
    REQUIRE(bz_new_schedule(&selection, &schedule));
    bz_apply_fusions(&selection, &schedule);
    EXPECT_OK(bz_run_side_by_side(&selection, &schedule, err));

    tally found = {0};
    for (int i = 0; i < schedule.count; i++) {
        expect_operands_whole(&selection, &schedule, i);
        found.beside += (schedule.slots[i].pace & BZ_RUNS_BESIDE) != 0;
        found.relaying += schedule.slots[i].pace == BZ_RELAYS;
        found.fused += step_at(&selection, &schedule.slots[i])->fusion != NULL;
    }
    for (int i = 0; i < selection.classes.count; i++)
        bz_free_candidates(&selection.classes.items[i]->candidates);
    bz_arena_free(&selection.arena);
    bz_graph_destroy(selection.graph);
    brazen_graph_destroy(source);
    return found;
}

TEST(two_branches_take_turns) {
    const tally found = check_schedule(
        "x = input f32[1,32,20,20]\n w = random f32[32,32,3,3]\n t = Tanh(x)\n"
        "a = Conv(Sigmoid(Conv(t, w)), w)\n b = Conv(Erf(Conv(t, w, dilations=[2,2])), w)\n"
        "output a\n output b");
    assert_int_equal(found.beside, 2);
}

static tally check_towers(int side) {
    char text[512];
    snprintf(text, sizeof text,
             "x = input f32[1,256,%d,%d]\n w = random f32[256,256,3,3]\n t = Tanh(x)\n"
             "a = Conv(Relu(Conv(Relu(Conv(Relu(Conv(t, w)), w)), w)), w)\n"
             "b = Conv(Erf(Conv(Erf(Conv(Erf(Conv(t, w, dilations=[2,2])), w)), w)), w)\n"
             "output a\n output b",
             side, side);
    return check_schedule(text);
}

TEST(branches_that_fill_the_gpu_relay_while_both_fit_the_cache) {
    assert_true(check_towers(76).relaying >= 4);
    assert_int_equal(check_towers(200).relaying, 0);
}

TEST(fusions_that_want_the_same_step_do_not_both_run) {
    const tally found = check_schedule(
        "x = input f32[4,64,56,56]\n w = random f32[64,64,3,3]\n t = Tanh(x)\n"
        "up = random f32[256,64,1,1]\n side = random f32[256,64,1,1]\n"
        "down = random f32[64,256,1,1]\n"
        "sum = Relu(Add(Conv(Relu(Conv(t, w, pads=[1,1,1,1])), up), Conv(t, side)))\n"
        "y = Relu(Conv(sum, down))\n output y");
    assert_int_equal(found.fused, 2); // the 3x3 with `up`, and `side` with `down`
}

TEST(random_graphs_keep_their_order) {
    int beside = 0;
    for (uint64_t seed = 0; seed < 60; seed++) {
        char *text = test_random_graph(seed);
        beside += check_schedule(text).beside;
        free(text);
    }
    assert_true(beside > 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_branches_take_turns),
        cmocka_unit_test(branches_that_fill_the_gpu_relay_while_both_fit_the_cache),
        cmocka_unit_test(fusions_that_want_the_same_step_do_not_both_run),
        cmocka_unit_test(random_graphs_keep_their_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
