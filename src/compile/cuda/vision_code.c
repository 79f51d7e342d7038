#include "compile/cuda/vision_code.h"

#include "compile/cuda/codegen.h"
#include "compile/cuda/nvrtc.h"

const char *bz_vision_source(bz_arena *arena) {
    const char *const files[] = {"boxes.cuh",          "ranking.cuh",        "suppression.cuh",
                                 "vision_kernels.cuh", "result_kernels.cuh", "box_kernels.cuh",
                                 "camera_kernel.cuh",  "vision.cu"};
    const char *source = "";
    for (int i = 0; source && i < BZ_COUNT(files); i++)
        source = bz_format(arena, "%s%s", source, bz_cuda_source(files[i]));
    return source;
}

brazen_status bz_add_vision_code(bz_engine_writer *writer, const bz_target *target,
                                 const brazen_reporter *reporter, json_t *plan, brazen_error *err) {
    bz_cuda_unit unit = {"vision", bz_vision_source(&writer->arena)};
    if (!unit.source) return bz_out_of_memory(err);
    const bz_nvrtc_options options = {.target = target, .reporter = reporter};
    const char *name = NULL;
    brazen_status status = bz_cuda_compile(&unit, 1, &options, err);
    if (status == BRAZEN_OK)
        status = bz_write_blob(writer, unit.code.data, unit.code.size, &name, err);
    bz_cuda_free_code(&unit, 1);
    BZ_TRY(status);
    return json_object_set_new(plan, "vision_code", json_string(name)) == 0 ? BRAZEN_OK
                                                                            : bz_out_of_memory(err);
}
