// Lines on standard output, in the form that scripts know from trtexec.
#pragma once

#include "cli/cli.h"

// `severity` is 'I' or 'W'.
void bz_log(char severity, const char *format, ...) BZ_PRINTF(2);
void bz_start_log_line(char severity); // for the caller to finish
// The line that starts with "&&&&": `state` is RUNNING, PASSED or FAILED.
void bz_log_state(const char *state, bz_words arguments);
