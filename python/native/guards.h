// Checks, made at each call, that what a function read from outside is as it was when traced.
#pragma once

#include "python/native/native.h"

namespace kiln::python {

// Each guard is a tuple of a kind, a holder, a key and what is expected there.
bool unchanged(nb::handle guards);

}  // namespace kiln::python
