#include "runtime/ports.h"

#include "base/shape.h"

#include <stdio.h>
#include <string.h>

const brazen_tensor *bz_tensor_for_port(const brazen_tensor *ports, int index,
                                        const brazen_tensor *tensors, int count) {
    const char *name = ports[index].name;
    if (index < count && (!tensors[index].name || strcmp(tensors[index].name, name) == 0))
        return &tensors[index];
    for (int i = 0; i < count; i++)
        if (tensors[i].name && strcmp(tensors[i].name, name) == 0) return &tensors[i];
    return NULL;
}

typedef struct {
    char text[600]; // cut short when it is full
} port_list;

static port_list list_ports(const brazen_tensor *ports, int count) {
    port_list list = {"none"};
    for (int i = 0; i < count; i++) {
        const size_t used = i ? strlen(list.text) : 0;
        snprintf(list.text + used, sizeof list.text - used, "%s'%s' %s %s", i ? ", " : "",
                 ports[i].name, brazen_dtype_name(ports[i].dtype),
                 bz_shape_text(ports[i].shape).text);
    }
    return list;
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
