// A deep quantised model is not repeatable. One level that rounds the other way changes many
// downstream, so two FP32 runtimes can differ by more than the usual tolerance.
#pragma once

#include "precision/trial.h"

// The most that FP32's outputs move when the last bits of the samples do. It is 0 for a model that
// does not quantise. The judge's reference must be open.
brazen_status bz_measure_jitter(bz_judge *judge, double *jitter, brazen_error *err);
