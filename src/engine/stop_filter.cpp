#include "engine/stop_filter.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"

namespace taruca {

size_t StopFilter::Matcher::advance(size_t length, char byte) const {
    while (length > 0 && text[length] != byte) length = fallbacks[length];
    return text[length] == byte ? length + 1 : 0;
}

StopFilter::StopFilter(std::span<const std::string> stops) {
    for (const std::string& text : stops) {
        if (text.empty()) fail("a stop string is empty; give it at least one character");
        if (!is_valid_utf8(text)) fail("the stop string '{}' is not valid UTF-8", repair_utf8(text));
        Matcher matcher{text, std::vector<size_t>(text.size())};
        for (size_t length = 2; length < text.size(); ++length) {
            matcher.fallbacks[length] = matcher.advance(matcher.fallbacks[length - 1], text[length - 1]);
        }
        matchers_.push_back(std::move(matcher));
    }
}

std::string StopFilter::push(std::string_view text) {
    if (found_) return {};
    for (const char byte : text) {
        held_ += byte;
        for (Matcher& matcher : matchers_) {
            matcher.matched = matcher.advance(matcher.matched, byte);
            if (matcher.matched < matcher.text.size()) continue;
            if (!found_ || matcher.text.size() > found_->size()) found_ = matcher.text;
        }
        if (found_) {
            held_.resize(held_.size() - found_->size());
            return finish();
        }
    }
    size_t undecided = 0;
    for (const Matcher& matcher : matchers_) undecided = std::max(undecided, matcher.matched);
    std::string decided = held_.substr(0, held_.size() - undecided);
    held_.erase(0, decided.size());
    return decided;
}

std::string StopFilter::finish() {
    for (Matcher& matcher : matchers_) matcher.matched = 0;
    return std::exchange(held_, {});
}

}  // namespace taruca
