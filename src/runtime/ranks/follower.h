#pragma once

#include "runtime/options.h"
#include "runtime/ranks/mailbox.h"
#include "runtime/ranks/source.h"

namespace taruca::ranks {

// What every rank but 0 does: it runs its share of each model that rank 0 opens, until it is told to stop.
void follow(Mailbox& mailbox, const ModelOptions& options, const Words& words);

}  // namespace taruca::ranks
