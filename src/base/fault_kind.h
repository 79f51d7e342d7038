// What can go wrong while a model runs, in the interpreter or in a kernel.
#pragma once

// GPU code in stored engines holds these numbers, so they never change.
typedef enum {
    BZ_NO_FAULT = 0,
    BZ_FAULT_OVERFLOW = 1, // a finite number became infinite as it was stored in a narrower type
    BZ_FAULT_BAD_INDEX = 2,
    BZ_FAULT_DIVISION_BY_ZERO = 3, // of integers
    BZ_FAULT_ASSERTION = 4,        // a condition that the model itself asserts is false
    BZ_FAULT_INPUT_RANGE = 5,      // an input is smaller or larger than the plan is right for
    BZ_FAULT_PAST_BOUND = 6, // a size, or a number of trips, for which the plan had only a guess
} bz_fault_kind;
