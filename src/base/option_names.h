// How a message names an option, so that a user of any interface can act on it.
//
// The library writes the option as C has it, in backticks: `no_check`, or with a value,
// `precision=fp32`. The command and Python respell it as they show the message: --precision fp32,
// precision="fp32". Each such name needs a row in option_names.c, which a test checks.
#pragma once

#include "base/error.h"

typedef enum { BZ_FOR_COMMAND, BZ_FOR_PYTHON } bz_audience;

// Anything else in backticks stays as it is.
brazen_error bz_respell_options(const char *message, bz_audience audience);
