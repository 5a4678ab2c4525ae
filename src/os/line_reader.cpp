#include "os/line_reader.h"

#include <array>
#include <utility>

#include "os/native.h"
#include "os/system.h"

namespace taruca {

std::optional<std::string> LineReader::next(const std::function<void()>& before_waiting) {
    size_t end = buffer_.find('\n', start_);
    while (end == std::string::npos && !ended_) {
        buffer_.erase(0, std::exchange(start_, 0));
        const size_t searched = buffer_.size();
        if (!input_is_waiting()) before_waiting();
        std::array<char, 1 << 16> bytes;
        const int64_t count = native::read_input(bytes);
        if (count < 0) fail_to("read", "standard input");
        buffer_.append(bytes.data(), count);
        ended_ = count == 0;
        end = buffer_.find('\n', searched);
    }
    if (start_ >= buffer_.size()) return std::nullopt;
    end = std::min(end, buffer_.size());
    std::string line = buffer_.substr(start_, end - start_);
    start_ = end + 1;
    if (line.ends_with('\r')) line.pop_back();
    return line;
}

}  // namespace taruca
