#include "base/model_options.h"

#include "base/error.h"

void bz_note_unused_options(const char *model, const brazen_model_options *options) {
    const char *option = options->num_tokens         ? "`num_tokens`"
                         : options->resolution_level ? "`resolution_level`"
                         : options->onnx_compatible  ? "`onnx_compatible`"
                         : options->family           ? "`family`"
                                                     : NULL;
    if (option)
        bz_note(&options->reporter, "warning: %s is for checkpoints, and does not change '%s'",
                option, model);
}
