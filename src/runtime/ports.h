// Matching a caller's tensors to the inputs and outputs that a model or a plan declares.
#pragma once

#include "base/error.h"

const brazen_tensor *bz_find_port(const brazen_tensor *ports, int count, const char *name);
// The tensor that stands for `ports[index]`: the one of its name, or an unnamed one in its place.
const brazen_tensor *bz_tensor_for_port(const brazen_tensor *ports, int index,
                                        const brazen_tensor *tensors, int count);

brazen_status bz_check_tensor_list(const char *kind, const brazen_tensor *tensors, int count,
                                   brazen_error *err);
// Says how `tensors` differ from `ports` in number, names, types or shapes. A size of -1 in a port
// allows any, as does a type of 0 in a tensor. `kind` is "input" or "output".
brazen_status bz_check_tensors(const char *kind, const brazen_tensor *ports, int port_count,
                               const brazen_tensor *tensors, int count, brazen_error *err);

brazen_status bz_fail_unknown_port(const char *kind, const brazen_tensor *ports, int count,
                                   const char *name, brazen_error *err);
