#include "runtime/request.h"

#include "base/number.h"

#include <inttypes.h>
#include <string.h>

// A part of a message, cut short when it is full.
typedef struct {
    char text[600];
} phrase;

BZ_PRINTF(2) static void extend(phrase *words, const char *format, ...) {
    const size_t used = strlen(words->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words->text + used, sizeof words->text - used, format, arguments);
    va_end(arguments);
}

const brazen_tensor *bz_tensor_for_port(const brazen_tensor *ports, int index,
                                        const brazen_tensor *tensors, int count) {
    const char *name = ports[index].name;
    if (index < count && (!tensors[index].name || strcmp(tensors[index].name, name) == 0))
        return &tensors[index];
    for (int i = 0; i < count; i++)
        if (tensors[i].name && strcmp(tensors[i].name, name) == 0) return &tensors[i];
    return NULL;
}

static bool has_deciding_value(const brazen_tensor *port, const brazen_tensor *tensor) {
    return !port->data || (tensor->data && tensor->memory == BRAZEN_HOST &&
                           memcmp(port->data, tensor->data, brazen_tensor_bytes(port)) == 0);
}

bool bz_inputs_suit_plan(const bz_plan *plan, const brazen_tensor *inputs, int count) {
    if (count != plan->input_count) return false;
    for (int i = 0; i < count; i++) {
        const brazen_tensor *port = &plan->inputs[i];
        const brazen_tensor *tensor = bz_tensor_for_port(plan->inputs, i, inputs, count);
        if (!tensor || (tensor->dtype && tensor->dtype != port->dtype) ||
            !bz_same_shape(tensor->shape, port->shape) || !has_deciding_value(port, tensor))
            return false;
    }
    return true;
}

bool bz_same_names(bz_names a, bz_names b) {
    for (int i = 0; i < a.count && a.count == b.count; i++)
        if (strcmp(a.items[i], b.items[i]) != 0) return false;
    return a.count == b.count;
}

static bool has_outputs_named(const bz_plan *plan, bz_names names) {
    for (int i = 0; i < names.count && names.count == plan->output_count; i++)
        if (strcmp(names.items[i], plan->outputs[i].name) != 0) return false;
    return names.count == plan->output_count;
}

bool bz_plan_answers(const bz_stored_plan *plan, const bz_plan_request *request,
                     const brazen_engine *engine) {
    const bz_names outputs = request->outputs.count ? request->outputs : engine->selection;
    if (!bz_same_names(plan->selection, outputs) && !has_outputs_named(&plan->head, outputs))
        return false;
    if (request->input_count == 0) return !plan->is_cut;
    return bz_inputs_suit_plan(&plan->head, request->inputs, request->input_count);
}

const bz_stored_plan *bz_find_plan(const brazen_engine *holder, const brazen_engine *engine,
                                   const bz_device *device, const bz_plan_request *request) {
    const bz_stored_plan *found = NULL;
    for (int i = 0; i < holder->plan_count; i++) {
        const bz_stored_plan *plan = &holder->plans[i];
        if (!bz_plan_answers(plan, request, engine) || !bz_plan_runs_on(&plan->head, device))
            continue;
        if (bz_same_target(&plan->head.target, &device->target)) return plan;
        if (!found) found = plan;
    }
    return found;
}

static phrase list_ports(const brazen_tensor *ports, int count) {
    phrase list = {""};
    for (int i = 0; i < count; i++)
        extend(&list, "%s'%s' %s %s", i ? ", " : "", ports[i].name,
               brazen_dtype_name(ports[i].dtype), bz_shape_text(ports[i].shape).text);
    return count ? list : (phrase){"none"};
}

static bool shape_suits(brazen_shape port, brazen_shape shape) {
    for (int axis = 0; axis < port.rank && port.rank == shape.rank; axis++)
        if (port.dims[axis] >= 0 && port.dims[axis] != shape.dims[axis]) return false;
    return port.rank == shape.rank && bz_check_shape(shape, NULL) == BRAZEN_OK;
}

static brazen_status check_tensor(const char *kind, const brazen_tensor *port,
                                  const brazen_tensor *tensor, brazen_error *err) {
    if (tensor->dtype && tensor->dtype != port->dtype)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "%s '%s' has type %s, expected %s", kind,
                       port->name, brazen_dtype_name(tensor->dtype),
                       brazen_dtype_name(port->dtype));
    if (!shape_suits(port->shape, tensor->shape))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "%s '%s' has shape %s, expected %s", kind,
                       port->name, bz_shape_text(tensor->shape).text,
                       bz_shape_text(port->shape).text);
    return BRAZEN_OK;
}

const brazen_tensor *bz_find_port(const brazen_tensor *ports, int count, const char *name) {
    for (int i = 0; name && i < count; i++)
        if (strcmp(ports[i].name, name) == 0) return &ports[i];
    return NULL;
}

brazen_status bz_fail_unknown_port(const char *kind, const brazen_tensor *ports, int count,
                                   const char *name, brazen_error *err) {
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the model has no %s '%s'; its %ss are: %s", kind,
                   name, kind, list_ports(ports, count).text);
}

brazen_status bz_check_tensor_list(const char *kind, const brazen_tensor *tensors, int count,
                                   brazen_error *err) {
    if (count >= 0 && (tensors || count == 0)) return BRAZEN_OK;
    return bz_fail(err, BRAZEN_BAD_ARGUMENT, "the list of %ss is NULL or its count negative", kind);
}

brazen_status bz_check_tensors(const char *kind, const brazen_tensor *ports, int port_count,
                               const brazen_tensor *tensors, int count, brazen_error *err) {
    for (int i = 0; i < count; i++)
        if (tensors[i].name && !bz_find_port(ports, port_count, tensors[i].name))
            return bz_fail_unknown_port(kind, ports, port_count, tensors[i].name, err);
    if (count != port_count)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "%d %s%s given, expected %d: %s", count, kind,
                       count == 1 ? " was" : "s were", port_count,
                       list_ports(ports, port_count).text);
    for (int i = 0; i < port_count; i++) {
        const brazen_tensor *tensor = bz_tensor_for_port(ports, i, tensors, count);
        if (!tensor)
            return bz_fail(err, BRAZEN_BAD_ARGUMENT, "%s '%s' is missing; expected: %s", kind,
                           ports[i].name, list_ports(ports, port_count).text);
        BZ_TRY(check_tensor(kind, &ports[i], tensor, err));
    }
    return BRAZEN_OK;
}

bool bz_input_decides_shapes(const brazen_engine *engine, const char *name) {
    for (int i = 0; i < engine->plan_count; i++) {
        const bz_plan *plan = &engine->plans[i].head;
        const brazen_tensor *port = bz_find_port(plan->inputs, plan->input_count, name);
        if (port && port->data) return true;
    }
    return false;
}

static void list_shapes(phrase *words, const brazen_tensor *inputs, int count) {
    for (int i = 0; i < count; i++)
        extend(words, "%s%s:%s", i ? "," : "", inputs[i].name, bz_shape_text(inputs[i].shape).text);
}

static phrase list_plans(const brazen_engine *engine) {
    phrase list = {""};
    for (int i = 0; i < engine->plan_count; i++) {
        const bz_plan *plan = &engine->plans[i].head;
        if (engine->plans[i].is_cut) continue;
        extend(&list, "%s%s ", *list.text ? "; " : "", plan->target.name);
        list_shapes(&list, plan->inputs, plan->input_count);
    }
    return *list.text ? list : (phrase){"none"};
}

// Quotes for a shell where that is needed.
static void add_argument(phrase *command, const char *text) {
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,";
    const bool quoted = text[strspn(text, plain)] != 0;
    extend(command, "%s", quoted ? " '" : " ");
    for (const char *c = text; *c; c++)
        if (*c == '\'') extend(command, "'\\''");
        else extend(command, "%c", *c);
    if (quoted) extend(command, "'");
}

static phrase build_command(const brazen_engine *engine, const bz_device *device,
                            const bz_plan_request *request) {
    phrase command = {"brazen build"}, shapes = {""}, values = {""};
    add_argument(&command, !bz_engine_has_source(engine) ? "MODEL"
                           : engine->path                ? engine->path
                                                         : "ENGINE");
    extend(&command, " --target %s", device->target.name);
    for (int i = 0; i < request->input_count; i++) {
        const brazen_tensor *input = &request->inputs[i];
        if (!bz_find_port(engine->inputs, engine->input_count, input->name)) {
            extend(&command, " --size WxH");
            return command;
        }
        if (bz_input_decides_shapes(engine, input->name))
            extend(&values, " --input %s=FILE.npy", input->name);
    }
    list_shapes(&shapes, request->inputs, request->input_count);
    if (*shapes.text) {
        extend(&command, " --shapes");
        add_argument(&command, shapes.text);
    }
    extend(&command, "%s", values.text);
    return command;
}

brazen_status bz_fail_without_plan(const brazen_engine *engine, const bz_device *device,
                                   const bz_plan_request *request, brazen_error *err) {
    phrase wanted = {""};
    if (request->input_count) extend(&wanted, " at ");
    list_shapes(&wanted, request->inputs, request->input_count);
    return bz_fail(err, BRAZEN_NO_PLAN,
                   "the engine has no plan that Brazen %s can run on %s%s (it has: %s), and %s: %s",
                   BRAZEN_VERSION, device->target.name, wanted.text, list_plans(engine).text,
                   bz_engine_has_source(engine)
                       ? "libbrazen-runtime cannot make one. Add it with"
                       : "it is stripped, so none can be made. Build one from the model with",
                   build_command(engine, device, request).text);
}

brazen_status bz_check_workspace(int64_t needed, size_t limit, brazen_error *err) {
    if (!limit || (size_t)needed <= limit) return BRAZEN_OK;
    return bz_fail(
        err, BRAZEN_BAD_ARGUMENT,
        "the plan needs %.4g MiB of working memory, and the workspace is %.4g MiB: raise "
        "`workspace`, or lower the size or the batch",
        (double)needed / (1 << 20), (double)limit / (1 << 20));
}
