#include "base/suggestion.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "base/strings.h"

namespace taruca {
namespace {

// In letters added, dropped, changed, or swapped with a neighbour.
size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<size_t> older(to.size() + 1);
    std::vector<size_t> old(to.size() + 1);
    std::vector<size_t> row(to.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (size_t i = 1; i <= from.size(); ++i) {
        older.swap(old);
        old.swap(row);
        row[0] = i;
        for (size_t j = 1; j <= to.size(); ++j) {
            row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1)});
            if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
                row[j] = std::min(row[j], older[j - 2] + 1);
        }
    }
    return row.back();
}

// Without the marks of a flag or a command, which would make any two look alike.
std::string letters_of(std::string_view word) {
    return lower_case(trimmed(word, "-/"));
}

}  // namespace

std::string nearest_word(std::string_view typed, std::span<const std::string> known) {
    const std::string letters = letters_of(typed);
    const size_t allowed = std::min<size_t>(letters.size() / 3, 3);
    std::string nearest;
    size_t least = allowed + 2;
    for (const std::string& word : known) {
        const std::string own = letters_of(word);
        size_t distance = letters.size() > own.size() + allowed ? least : edit_distance(letters, own);
        if (distance > allowed)
            distance = letters.size() > 2 && own.starts_with(letters) ? allowed + 1 : least;
        if (distance >= least) continue;
        least = distance;
        nearest = word;
    }
    return nearest;
}

std::string suggestion(std::string_view typed, std::span<const std::string> known, std::string_view advice) {
    const std::string nearest = nearest_word(typed, known);
    return nearest.empty() ? std::string(advice) : "did you mean " + nearest + "?";
}

}  // namespace taruca
