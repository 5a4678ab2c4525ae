#include "os/progress.h"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "base/log.h"
#include "base/utf8.h"
#include "os/native.h"
#include "os/system.h"

namespace taruca {

size_t terminal_columns() {
    return native::terminal_columns();
}

ProgressBar::ProgressBar(std::string label, uint64_t total, uint64_t already_done, Unit unit)
    : label_(std::move(label)),
      total_(total),
      done_at_start_(already_done),
      unit_(unit),
      visible_(understands_escapes(stderr)) {
    update(already_done);
}

ProgressBar::~ProgressBar() {
    if (visible_) std::fputs("\r\x1b[K", stderr);
}

void ProgressBar::update(uint64_t done) {
    const double seconds = stopwatch_.seconds();
    if (!visible_ || seconds < next_draw_seconds_) return;
    next_draw_seconds_ = seconds + 0.1;

    done = std::min(done, total_);
    const double share = total_ == 0 ? 1 : static_cast<double>(done) / total_;
    std::string line = fmt::format("{:3}% [{:<20}]", static_cast<int>(share * 100),
                                   std::string(static_cast<size_t>(share * 20), '#'));
    if (unit_ == Unit::bytes) line += fmt::format(" {} of {}", format_size(done), format_size(total_));
    if (seconds > 0.5 && done > done_at_start_) {
        const double rate = (done - done_at_start_) / seconds;
        const auto left = static_cast<int64_t>(std::min((total_ - done) / rate, 1e9));
        if (unit_ == Unit::bytes) line += fmt::format(", {}/s,", format_size(rate));
        line += fmt::format(" {}:{:02} left", left / 60, left % 60);
    }
    line += "  " + printable(label_);
    // A line that wrapped could not be redrawn. No character takes more columns than bytes.
    const size_t columns = native::terminal_columns();
    line = repair_utf8(line.substr(0, (columns > 0 ? columns : 80) - 1));
    std::fputs(fmt::format("\r{}\x1b[K", line).c_str(), stderr);
}

}  // namespace taruca
