// Custom: a plugin's function, on one thread, between dense copies of its operands and its result.
#include "base/custom_ops.h"
#include "runtime/cpu/step.h"

typedef struct {
    bz_custom_call call;
    int64_t inputs[BZ_CUSTOM_MOST], result; // in shared memory
} custom;

static bool check(const bz_cpu_step *step) {
    return step->main_count >= 1 && step->main_count <= 1 + BZ_CUSTOM_MOST &&
           step->in[0].constant && bz_elements(step->in[0].shape) == sizeof(bz_custom_node) &&
           step->shape.rank == 1;
}

static brazen_status find_plugin(bz_cpu_step *step, brazen_error *err) {
    custom *self = step->details;
    bz_custom_call *c = &self->call;
    const bz_cpu_view *in = step->in;
    bz_layout_read(BRAZEN_U8, &c->node, in->dtype, in->constant, &in->layout, 0, sizeof c->node);
    for (int i = 1; i < step->main_count; i++) {
        c->inputs[i - 1] = (brazen_tensor){NULL, in[i].dtype, in[i].shape};
        const int64_t floats_each = bz_is_float(in[i].dtype) ? 1 : 2;
        self->inputs[i - 1] =
            bz_cpu_reserve(&step->shared_floats, floats_each * bz_elements(in[i].shape));
    }
    self->result = bz_cpu_reserve(&step->shared_floats, step->shape.dims[0]);
    BZ_TRY(bz_prepare_custom_call(c, step->main_count - 1, err));
    if (c->elements == step->shape.dims[0]) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_UNSUPPORTED,
                   "the custom op '%s' gives other shapes than when the engine was built; build it "
                   "again with this plugin",
                   c->node.name);
}

static void finish_block(const bz_cpu_call *call, bz_cpu_thread *thread, const void *job,
                         bz_cpu_block block) {
    const float *result = call->shared + ((const custom *)job)->result + block.column;
    bz_cpu_finish(call, thread, block, bz_cpu_float_rows(result, block.columns));
}

static void run(const bz_cpu_call *call) {
    const custom *self = call->step->details;
    void *inputs[BZ_CUSTOM_MOST];
    for (int i = 0; i < call->step->main_count - 1; i++) {
        const bz_cpu_view *view = &call->step->in[1 + i];
        inputs[i] = call->shared + self->inputs[i];
        bz_layout_read(bz_cpu_kind(call->step, view->dtype), inputs[i], view->dtype,
                       call->buffers[view->buffer], &view->layout, 0, bz_elements(view->shape));
    }
    bz_run_custom_call(&self->call, inputs, call->shared + self->result);
    bz_cpu_each_result_block(call, finish_block);
}

const bz_cpu_op bz_cpu_custom = {.name = "Custom",
                                 .operands = BZ_CPU_ANY,
                                 .details_size = sizeof(custom),
                                 .check = check,
                                 .link = find_plugin,
                                 .run = run};
