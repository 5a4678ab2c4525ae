#pragma once

#include "cli/text_windows.h"
#include "formats/gguf/calibration.h"

namespace taruca {

struct CalibrationOptions : ModelOptions {
    bool may_quantize = true;  // to run sooner, or to fit
};

// Loads the model and calibrates it, with progress shown. With no file for `text`, the model writes its own.
// A `full` calibration has the inputs' correlations and the matrices' sensitivities too. Each stage loads the
// model anew, so as to have the whole budget.
Calibration run_calibration(const Checkpoint& checkpoint, CalibrationOptions options, TextWindows& text,
                            bool full);

}  // namespace taruca
