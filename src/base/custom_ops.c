#include "base/custom_ops.h"

#include "base/number.h"
#include "base/shape.h"

#include <stdatomic.h>
#include <string.h>

#define MOST_CUSTOM_OPS 1024

// Filled from the start and never emptied, so reading needs no lock.
static _Atomic(const brazen_custom_op *) registered[MOST_CUSTOM_OPS];

brazen_status bz_register_custom_op(const brazen_custom_op *op, brazen_error *err) {
    if (!op || !op->name || !*op->name || !op->shapes || !op->run)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                       "a custom op needs a name, a shape rule and a CPU function");
    if (strlen(op->name) >= BZ_CUSTOM_TEXT)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the name '%s' is too long", op->name);
    for (int i = 0; i < MOST_CUSTOM_OPS; i++) {
        const brazen_custom_op *holder = NULL;
        if (atomic_compare_exchange_strong(&registered[i], &holder, op) || holder == op)
            return BRAZEN_OK;
        if (strcmp(holder->name, op->name) == 0)
            return bz_fail(err, BRAZEN_BAD_ARGUMENT,
                           "another plugin already has an op named '%s'; load only one of them",
                           op->name);
    }
    return bz_fail(err, BRAZEN_UNSUPPORTED, "there are more than %d custom ops", MOST_CUSTOM_OPS);
}

const brazen_custom_op *bz_custom_op_at(int index) {
    return index < MOST_CUSTOM_OPS ? atomic_load(&registered[index]) : NULL;
}

const brazen_custom_op *bz_find_custom_op(const char *name) {
    const brazen_custom_op *op;
    for (int i = 0; (op = bz_custom_op_at(i)); i++)
        if (strcmp(op->name, name) == 0) break;
    return op;
}

static bool is_text(const char *text) { return memchr(text, 0, BZ_CUSTOM_TEXT); }
static bool is_count(int count) { return count >= 0 && count <= BZ_CUSTOM_MOST; }

static bool read_attrs(bz_custom_call *c) {
    for (int i = 0; i < c->node.attr_count; i++) {
        const __typeof__(*c->node.attrs) *stored = &c->node.attrs[i];
        brazen_attr *attr = &c->attrs[i];
        *attr = (brazen_attr){stored->name, (brazen_attr_kind)stored->kind, stored->count};
        if (stored->kind == BRAZEN_ATTR_INTS) attr->ints = stored->ints;
        else if (stored->kind == BRAZEN_ATTR_FLOATS) attr->floats = stored->floats;
        else if (stored->kind == BRAZEN_ATTR_STRING && is_text(stored->text))
            attr->string = stored->text;
        else return false;
        if (!is_text(stored->name) || !is_count(stored->count)) return false;
    }
    return true;
}

brazen_status bz_prepare_custom_call(bz_custom_call *c, int count, brazen_error *err) {
    const bz_custom_node *node = &c->node;
    if (!is_text(node->name) || !is_count(count) || !is_count(node->output_count) ||
        !is_count(node->attr_count) || !read_attrs(c))
        return bz_fail(err, BRAZEN_BAD_FILE, "its description of a custom op is not valid");
    c->op = bz_find_custom_op(node->name);
    if (!c->op)
        return bz_fail(
            err, BRAZEN_UNSUPPORTED,
            "the plan needs the custom op '%s'; load its library with `brazen_plugin_load`",
            node->name);
    for (int i = 0; i < count; i++)
        c->inputs[i] = (brazen_tensor){
            NULL, bz_is_float(c->inputs[i].dtype) ? BRAZEN_F32 : BRAZEN_I64, c->inputs[i].shape};
    for (int i = 0; i < node->output_count; i++)
        c->outputs[i] = (brazen_tensor){NULL, BRAZEN_F32, {-1}};
    c->call = (brazen_op_call){c->inputs,          count,    c->outputs,
                               node->output_count, c->attrs, node->attr_count};
    const char *fault = c->op->shapes(&c->call);
    if (fault) return bz_fail(err, BRAZEN_BAD_MODEL, "%s", fault);
    c->elements = 0;
    for (int i = 0; i < node->output_count; i++) {
        if (c->outputs[i].dtype != BRAZEN_F32 ||
            bz_check_shape(c->outputs[i].shape, NULL) != BRAZEN_OK)
            return bz_fail(err, BRAZEN_BAD_MODEL,
                           "its shape rule must give output %d a valid shape, and leave it F32", i);
        c->elements += bz_elements(c->outputs[i].shape);
    }
    return BRAZEN_OK;
}

void bz_run_custom_call(const bz_custom_call *c, void *const *inputs, float *result) {
    brazen_tensor in[BZ_CUSTOM_MOST], out[BZ_CUSTOM_MOST];
    brazen_op_call call = c->call;
    for (int i = 0; i < call.input_count; i++) {
        in[i] = c->inputs[i];
        in[i].data = inputs[i];
    }
    for (int i = 0; i < call.output_count; result += bz_elements(out[i++].shape)) {
        out[i] = c->outputs[i];
        out[i].data = result;
    }
    call.inputs = in;
    call.outputs = out;
    c->op->run(&call);
}
