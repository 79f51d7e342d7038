// What any op may ask of its step.
#include "runtime/cpu/step.h"

#include <string.h>

bool bz_cpu_shapes_match(const bz_cpu_step *step, const char *pattern) {
    const int64_t *sizes['Z' - 'A' + 1] = {NULL};
    for (int operand = 0; *pattern; operand++) {
        const bool is_result = *pattern == '-';
        const brazen_shape *shape = is_result ? &step->shape : &step->in[operand].shape;
        pattern += strspn(pattern, "-> ");
        if (strcspn(pattern, " ") != (size_t)shape->rank) return false;
        for (int axis = 0; axis < shape->rank; axis++) {
            const int64_t **size = &sizes[*pattern++ - 'A'];
            if (*size && **size != shape->dims[axis]) return false;
            *size = &shape->dims[axis];
        }
        pattern += *pattern == ' ';
    }
    return true;
}

void bz_cpu_note_fault(const bz_cpu_call *call, bz_fault_kind kind) {
    int noted = atomic_load(call->fault);
    while (noted < (int)kind && !atomic_compare_exchange_weak(call->fault, &noted, (int)kind))
        continue;
}
