// Reading the inputs that a request was sent with.
#include "backend.h"

#include "base/shape.h"

brazen_status bz_find_sent_input(triton_request *request, const char *name, const char *type_name,
                                 bz_sent_input *out, brazen_error *err) {
    int type = 0;
    const int64_t *dims = NULL;
    uint32_t rank = 0;
    *out = (bz_sent_input){.name = name};
    BZ_TRY(bz_from_triton(TRITONBACKEND_RequestInput(request, name, &out->handle), err));
    BZ_TRY(bz_from_triton(TRITONBACKEND_InputProperties(out->handle, NULL, &type, &dims, &rank,
                                                        &out->bytes, &out->buffer_count),
                          err));
    if (type != TRITONSERVER_StringToDataType(type_name))
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "'%s' must be %s", name, type_name);
    if (rank > BRAZEN_MAX_RANK)
        return bz_fail(err, BRAZEN_BAD_ARGUMENT, "'%s' has too many axes", name);
    out->shape.rank = (int)rank;
    for (uint32_t axis = 0; axis < rank; axis++) out->shape.dims[axis] = dims[axis];
    return bz_check_shape(out->shape, err);
}

brazen_status bz_sent_buffer(const bz_sent_input *input, uint32_t index, bz_place *place,
                             uint64_t *bytes, brazen_error *err) {
    const void *data = NULL;
    int memory = TRITON_HOST_MEMORY;
    int64_t ordinal = 0;
    BZ_TRY(bz_from_triton(
        TRITONBACKEND_InputBuffer(input->handle, index, &data, bytes, &memory, &ordinal), err));
    *place = (bz_place){(char *)data, memory == TRITON_GPU_MEMORY, ordinal};
    return BRAZEN_OK;
}

brazen_status bz_gather_input(bz_gpu_memory *gpu, const bz_sent_input *input, bz_place to,
                              brazen_error *err) {
    uint64_t room = input->bytes;
    for (uint32_t i = 0; i < input->buffer_count; i++) {
        bz_place from;
        uint64_t bytes = 0;
        BZ_TRY(bz_sent_buffer(input, i, &from, &bytes, err));
        if (bytes > room) return bz_fail(err, BRAZEN_BAD_ARGUMENT, "'%s' is too long", input->name);
        BZ_TRY(bz_copy_place(gpu, to, from, bytes, err));
        to.data += bytes;
        room -= bytes;
    }
    return room ? bz_fail(err, BRAZEN_BAD_ARGUMENT, "'%s' is too short", input->name) : BRAZEN_OK;
}
