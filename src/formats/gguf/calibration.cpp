#include "formats/gguf/calibration.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "formats/gguf/gguf_writer.h"
#include "formats/wrong_file.h"
#include "os/file.h"

namespace taruca {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view sums_suffix = ".in_sum2";
constexpr std::string_view squares_suffix = ".in_capped";
constexpr std::string_view first_suffix = ".in_first";
constexpr std::string_view feedback_suffix = ".in_feedback";
// Settings, each before a weight's name.
constexpr std::string_view same_input_prefix = "taruca.same_input.";
constexpr std::string_view sensitivity_prefix = "taruca.sensitivity.";
constexpr int64_t usual_window_tokens = 512;

std::vector<double> widened(const std::vector<float>& values) {
    return {values.begin(), values.end()};
}

void read_full_parts(const Checkpoint& file, Calibration& calibration) {
    std::map<std::string, std::shared_ptr<InputMoments>> by_owner;
    for (const auto& [name, squares] : calibration.matrices) {
        if (const std::string key = std::string(sensitivity_prefix) + name; file.settings.contains(key))
            calibration.sensitivities[name] = static_cast<float>(file.settings.number(key));
        const std::string owner(file.settings.text(std::string(same_input_prefix) + name, name));
        const auto capped = file.tensors.find(owner + std::string(squares_suffix));
        if (capped == file.tensors.end()) continue;
        std::shared_ptr<InputMoments>& moments = by_owner[owner];
        if (!moments) {
            moments = std::make_shared<InputMoments>(InputMoments{read_floats(capped->second)});
            const auto feedback = file.tensors.find(owner + std::string(feedback_suffix));
            if (feedback != file.tensors.end()) moments->feedback = feedback->second;
            const auto first = file.tensors.find(owner + std::string(first_suffix));
            if (first != file.tensors.end()) moments->first_squares = read_floats(first->second);
        }
        calibration.moments[name] = moments;
    }
}

void add_full_parts(const Calibration& calibration, Checkpoint& file) {
    for (const auto& [name, sensitivity] : calibration.sensitivities)
        file.settings.set(std::string(sensitivity_prefix) + name, double{sensitivity});
    std::map<const InputMoments*, std::string> owners;
    for (const auto& [name, moments] : calibration.moments) {
        if (const auto [owner, is_new] = owners.try_emplace(moments.get(), name); !is_new) {
            file.settings.set(std::string(same_input_prefix) + name, owner->second);
            continue;
        }
        file.tensors[name + std::string(squares_suffix)] =
            tensor_from_floats(name, {std::ssize(moments->squares)}, moments->squares);
        if (const std::vector<float>& first = moments->first_squares; !first.empty())
            file.tensors[name + std::string(first_suffix)] =
                tensor_from_floats(name, {std::ssize(first)}, first);
        if (moments->feedback) file.tensors[name + std::string(feedback_suffix)] = *moments->feedback;
    }
}

Calibration read_new_form(const fs::path& path) {
    const Checkpoint file = read_gguf(path);
    const Settings& settings = file.settings;
    if (settings.text("general.type", "") != "imatrix") {
        fail("{} is not calibration data; 'taruca imatrix' makes that", path.string());
    }
    Calibration calibration{.windows = settings.integer("imatrix.chunk_count", 0),
                            .window_tokens = settings.integer("imatrix.chunk_size", 0)};
    if (settings.contains("imatrix.datasets")) calibration.datasets = settings.texts("imatrix.datasets");
    for (const auto& [name, sums] : file.tensors) {
        if (!name.ends_with(sums_suffix)) continue;
        const std::string weight = name.substr(0, name.size() - sums_suffix.size());
        const auto counts = file.tensors.find(weight + ".counts");
        if (counts == file.tensors.end() || counts->second.value_count() != sums.row_count()) {
            fail("{} is damaged: {:.200} lacks a count for each of its rows", path.string(), name);
        }
        calibration.matrices[weight] = {widened(read_floats(sums)), widened(read_floats(counts->second))};
    }
    read_full_parts(file, calibration);
    return calibration;
}

// A count of entries; for each a name, a count of windows and mean squares times that count; then perhaps
// the count of windows in all and the text's name. Every count and length is an i32.
class OldFormReader {
public:
    explicit OldFormReader(const InputFile& file) : file_(file) {}

    Calibration read() {
        Calibration calibration;
        for (int left = count(12); left > 0; --left) {
            InputSquares& squares = calibration.matrices[items<std::string>()];
            squares.counts = {static_cast<double>(std::max(count(0), 1)) * usual_window_tokens};
            squares.sums = widened(items<std::vector<float>>());
            for (double& sum : squares.sums) sum *= usual_window_tokens;
        }
        if (position_ < file_.size()) calibration.windows = count(0);
        if (position_ < file_.size()) calibration.datasets = {items<std::string>()};
        return calibration;
    }

private:
    int count(uint64_t bytes_each) {
        int32_t value = -1;
        if (position_ + 4 <= file_.size())
            file_.read(position_, std::as_writable_bytes(std::span(&value, 1)));
        position_ += 4;
        if (value >= 0 && position_ + value * bytes_each <= file_.size()) return value;
        explain_wrong_file(file_, "calibration data");
        fail("{} is cut short, or is not calibration data: it has a wrong count at byte {}",
             file_.path().string(), position_ - 4);
    }

    template <class List>
    List items() {
        List list(count(sizeof(typename List::value_type)), 0);
        const auto bytes = std::as_writable_bytes(std::span(list));
        file_.read(std::exchange(position_, position_ + bytes.size()), bytes);
        return list;
    }

    const InputFile& file_;
    uint64_t position_ = 0;
};

void write_old_form(const Calibration& calibration, const fs::path& path) {
    OutputFile file(path);
    const auto write_count = [&](int64_t count) {
        const auto narrow = static_cast<int32_t>(count);
        file.write(std::as_bytes(std::span(&narrow, 1)));
    };
    const auto write_items = [&](const auto& items) {
        write_count(std::ssize(items));
        file.write(std::as_bytes(std::span(items)));
    };
    write_count(std::ssize(calibration.matrices));
    const int64_t windows = std::max<int64_t>(calibration.windows, 1);
    for (const auto& [name, squares] : calibration.matrices) {
        std::vector<float> values;
        for (const double sum : squares.sums) {
            const double count = squares.counts[values.size() * squares.counts.size() / squares.sums.size()];
            values.push_back(
                static_cast<float>((count > 0 ? sum / count : 1) * static_cast<double>(windows)));
        }
        write_items(name);
        write_count(windows);
        write_items(values);
    }
    write_count(windows);
    write_items(calibration.datasets.empty() ? std::string() : calibration.datasets.back());
    file.commit();
}

void write_new_form(const Calibration& calibration, const fs::path& path) {
    Checkpoint file;
    file.settings.set("general.type", "imatrix");
    file.settings.set("imatrix.datasets", calibration.datasets);
    file.settings.set("imatrix.chunk_count", calibration.windows);
    file.settings.set("imatrix.chunk_size",
                      calibration.window_tokens > 0 ? calibration.window_tokens : usual_window_tokens);
    for (const auto& [name, squares] : calibration.matrices) {
        const auto add = [&, rows = std::ssize(squares.counts)](const std::string& full_name,
                                                                const std::vector<double>& values) {
            file.tensors[full_name] = tensor_from_floats(full_name, {std::ssize(values) / rows, rows},
                                                         std::vector<float>(values.begin(), values.end()));
        };
        add(name + std::string(sums_suffix), squares.sums);
        add(name + ".counts", squares.counts);
    }
    add_full_parts(calibration, file);
    write_gguf(file, path);
}

}  // namespace

Calibration read_calibration(const fs::path& path) {
    const InputFile file(path);
    Calibration calibration = file.part(0, 4) == "GGUF" ? read_new_form(path) : OldFormReader(file).read();
    if (calibration.matrices.empty()) fail("{} holds no calibration data", path.string());
    const auto is_sound = [](double value) { return std::isfinite(value) && value >= 0; };
    for (const auto& [name, squares] : calibration.matrices) {
        if (!squares.sums.empty() && std::ranges::all_of(squares.sums, is_sound) &&
            std::ranges::all_of(squares.counts, is_sound))
            continue;
        fail("{} is damaged: its sums for {:.200} must be finite, and not negative", path.string(), name);
    }
    for (const auto& [name, moments] : calibration.moments) {
        const auto matches = [&, size = calibration.matrices.at(name).sums.size()](const auto& squares) {
            return squares.size() == size && std::ranges::all_of(squares, is_sound);
        };
        if (!matches(moments->squares) ||
            !(moments->first_squares.empty() || matches(moments->first_squares)))
            fail("{} is damaged: its kinds of sums for {:.200} do not match", path.string(), name);
    }
    for (const auto& [name, sensitivity] : calibration.sensitivities) {
        if (!std::isnormal(sensitivity) || sensitivity < 0)
            fail("{} is damaged: the sensitivity of {:.200} must be positive", path.string(), name);
    }
    return calibration;
}

void write_calibration(const Calibration& calibration, const fs::path& path) {
    path.extension() == ".dat" ? write_old_form(calibration, path) : write_new_form(calibration, path);
}

void add_calibration(const Calibration& part, Calibration& total) {
    for (const auto& [name, squares] : part.matrices) {
        const auto [entry, is_new] = total.matrices.try_emplace(name, squares);
        if (is_new) continue;
        auto& [sums, counts] = entry->second;
        if (counts.size() == 1) counts.resize(squares.counts.size(), counts.front());
        if (sums.size() != squares.sums.size() ||
            (squares.counts.size() != 1 && squares.counts.size() != counts.size())) {
            fail("the calibration data are for different models: they have {} and {} sums for {:.200}",
                 sums.size(), squares.sums.size(), name);
        }
        for (size_t index = 0; index < sums.size(); ++index) sums[index] += squares.sums[index];
        for (size_t index = 0; index < counts.size(); ++index)
            counts[index] += squares.counts[index % squares.counts.size()];
    }
    total.datasets.insert(total.datasets.end(), part.datasets.begin(), part.datasets.end());
    total.windows += part.windows;
    total.window_tokens = std::max(total.window_tokens, part.window_tokens);
}

}  // namespace taruca
