// The options that only some models can follow.
#include "models/models.h"

const char *bz_token_option(const brazen_model_options *options) {
    return options->num_tokens         ? "`num_tokens`"
           : options->resolution_level ? "`resolution_level`"
           : options->onnx_compatible  ? "`onnx_compatible`"
                                       : NULL;
}
