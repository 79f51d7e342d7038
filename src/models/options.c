// The options that only some models can follow.
#include "models/models.h"

const char *bz_token_option(const brazen_model_options *options) {
    return options->num_tokens         ? "`num_tokens`"
           : options->resolution_level ? "`resolution_level`"
           : options->onnx_compatible  ? "`onnx_compatible`"
                                       : NULL;
}

void bz_note_unused_options(const char *model, const brazen_model_options *options) {
    const char *option = options->family       ? "`family`"
                         : options->weight_set ? "`weight_set`"
                                               : bz_token_option(options);
    if (option)
        bz_note(&options->reporter, "warning: %s is for checkpoints, and does not change '%s'",
                option, model);
}
