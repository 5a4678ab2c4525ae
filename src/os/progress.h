#pragma once

#include <cstdint>
#include <string>

#include "base/units.h"

namespace taruca {

size_t terminal_columns();  // of standard error; 0 if unknown

// Progress through `total` units, as one line on standard error that goes with this object.
// It shows nothing unless that is a terminal.
class ProgressBar {
public:
    enum class Unit { bytes, steps };

    ProgressBar(std::string label, uint64_t total, uint64_t already_done = 0, Unit unit = Unit::bytes);
    ~ProgressBar();
    ProgressBar(const ProgressBar&) = delete;
    ProgressBar& operator=(const ProgressBar&) = delete;

    // Cheap enough to call for every piece of work, from one thread at a time.
    void update(uint64_t done);

private:
    std::string label_;
    uint64_t total_;
    uint64_t done_at_start_;
    Unit unit_;
    bool visible_;
    Stopwatch stopwatch_;
    double next_draw_seconds_ = 0;
};

}  // namespace taruca
