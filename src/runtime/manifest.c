#include "runtime/manifest.h"

#include "base/json.h"
#include "base/number.h"
#include "base/shape.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

brazen_status bz_parse_stored_json(bz_bytes text, const char *part, json_t **out,
                                   brazen_error *err) {
    const brazen_status status =
        bz_json_parse(text.data, text.size, JSON_REJECT_DUPLICATES, BRAZEN_BAD_FILE, out, err);
    return status == BRAZEN_BAD_FILE ? bz_prefix(err, status, "the engine is damaged: %s", part)
                                     : status;
}

json_t *bz_json_shape(brazen_shape shape) { return bz_json_integers(shape.dims, shape.rank); }

json_t *bz_json_names(bz_names names) {
    json_t *list = json_array();
    for (int i = 0; i < names.count; i++) list = bz_json_append(list, bz_json_text(names.items[i]));
    return list;
}

static json_t *json_element(const brazen_tensor *tensor, int64_t index) {
    if (!bz_is_float(tensor->dtype))
        return json_integer(bz_load_int(tensor->dtype, tensor->data, index));
    const double number = bz_load_float(tensor->dtype, tensor->data, index);
    if (isfinite(number)) return json_real(number);
    return json_string(isnan(number) ? "nan" : number < 0 ? "-inf" : "inf");
}

json_t *bz_json_port(const brazen_tensor *tensor) {
    json_t *port = bz_json_set(json_object(), "name", bz_json_text(tensor->name));
    port = bz_json_set(port, "dtype", json_string(brazen_dtype_name(tensor->dtype)));
    port = bz_json_set(port, "shape", bz_json_shape(tensor->shape));
    if (!tensor->data) return port;
    json_t *elements = json_array();
    for (int64_t i = 0; i < bz_elements(tensor->shape); i++)
        elements = bz_json_append(elements, json_element(tensor, i));
    return bz_json_set(port, "value", elements);
}

int bz_parse_integers(const json_t *list, int64_t *out, int capacity) {
    if (!json_is_array(list) || json_array_size(list) > (size_t)capacity) return -1;
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (!json_is_integer(json_array_get(list, i))) return -1;
        out[i] = json_integer_value(json_array_get(list, i));
    }
    return (int)json_array_size(list);
}

static brazen_status parse_elements(const json_t *list, bz_arena *arena, brazen_tensor *port,
                                    brazen_error *err) {
    const size_t count = json_array_size(list);
    if (!json_is_array(list) || count != (size_t)bz_elements(port->shape))
        return bz_damaged(err, "the value of '%s' does not fill its shape", port->name);
    port->data = bz_alloc(arena, count, brazen_dtype_size(port->dtype));
    if (!port->data) return bz_out_of_memory(err);
    for (int64_t i = 0; i < (int64_t)count; i++) {
        const json_t *element = json_array_get(list, (size_t)i);
        if (json_is_integer(element))
            bz_store_int(port->dtype, port->data, i, json_integer_value(element));
        else if (json_is_real(element))
            bz_store_float(port->dtype, port->data, i, json_real_value(element));
        else if (json_is_string(element))
            bz_store_float(port->dtype, port->data, i, strtod(json_string_value(element), NULL));
        else return bz_damaged(err, "the value of '%s' holds what is no number", port->name);
    }
    return BRAZEN_OK;
}

static brazen_status parse_port(const json_t *json, bool sizes_may_vary, bz_arena *arena,
                                brazen_tensor *port, brazen_error *err) {
    const char *dtype = json_string_value(json_object_get(json, "dtype"));
    port->name = json_string_value(json_object_get(json, "name"));
    port->dtype = dtype ? bz_dtype_named(dtype) : 0;
    port->shape.rank =
        bz_parse_integers(json_object_get(json, "shape"), port->shape.dims, BRAZEN_MAX_RANK);
    brazen_shape smallest = port->shape;
    for (int axis = 0; sizes_may_vary && axis < smallest.rank; axis++)
        if (smallest.dims[axis] == -1) smallest.dims[axis] = 0;
    if (!port->name || !port->dtype || bz_check_shape(smallest, NULL) != BRAZEN_OK)
        return bz_damaged(err, "an input or output lacks a valid name, type or shape");
    const json_t *elements = json_object_get(json, "value");
    return elements && !sizes_may_vary ? parse_elements(elements, arena, port, err) : BRAZEN_OK;
}

brazen_status bz_parse_ports(const json_t *list, bool sizes_may_vary, bz_arena *arena,
                             const brazen_tensor **out, int *count, brazen_error *err) {
    if (!json_is_array(list)) return bz_damaged(err, "a list of inputs or outputs is missing");
    brazen_tensor *ports = BZ_NEW(arena, brazen_tensor, json_array_size(list));
    if (!ports) return bz_out_of_memory(err);
    for (size_t i = 0; i < json_array_size(list); i++)
        BZ_TRY(parse_port(json_array_get(list, i), sizes_may_vary, arena, &ports[i], err));
    *out = ports;
    *count = (int)json_array_size(list);
    return BRAZEN_OK;
}

brazen_status bz_parse_names(const json_t *list, bz_arena *arena, bz_names *out,
                             brazen_error *err) {
    const char **names = BZ_NEW(arena, const char *, json_array_size(list));
    if (!names) return bz_out_of_memory(err);
    for (size_t i = 0; i < json_array_size(list); i++) {
        names[i] = json_string_value(json_array_get(list, i));
        if (!names[i]) return bz_damaged(err, "a list of names holds what is no string");
    }
    *out = (bz_names){names, (int)json_array_size(list)};
    return BRAZEN_OK;
}
