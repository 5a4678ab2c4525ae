#include "tools/calibrate.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "tools/moments.h"

namespace taruca {
namespace {

// Where each of the plan's matrices counts, or null. The parts of a fused matrix have one input, so only the
// first counts.
Table<MatrixId, InputSquares*> find_entries(const Plan& plan, const Checkpoint& checkpoint,
                                            Calibration& calibration) {
    Table<MatrixId, InputSquares*> entries;
    entries.resize(plan.matrices.size());
    for (const Operation& operation : plan.operations) {
        for (const Linear* linear : linears_of(operation)) {
            const Tensor& matrix = plan.matrices[linear->matrix];
            const auto stored = checkpoint.tensors.find(matrix.name);
            if (stored == checkpoint.tensors.end() || calibration.matrices.contains(matrix.name)) continue;
            const auto count_of = [](const Tensor& tensor) {
                return tensor.shape.size() > 2 ? tensor.shape[2] : 1;
            };
            const int64_t count = count_of(stored->second);
            if (matrix.row_length() != stored->second.row_length() || count_of(matrix) != count) continue;
            entries[linear->matrix] = &calibration.matrices[matrix.name];
            *entries[linear->matrix] = {std::vector<double>(count * matrix.row_length()),
                                        std::vector<double>(count)};
        }
    }
    return entries;
}

// Every row wants logits, or the last layer would see none of them. A block of an MTP head takes, at
// each index, what the pass before it held at the index before.
void run_window(Model& model, std::span<const Token> tokens) {
    const Plan& plan = model.plan();
    const PageTables tables =
        plan.paging().tables_in_order(static_cast<int>(tokens.size()), model.capacity().pages.windowed);
    std::vector<std::vector<float>> hidden(plan.passes.size());  // by pass: [index][width]

    const int step = std::min(model.capacity().rows, model.capacity().output_rows);
    for (int first = 0; first < std::ssize(tokens); first += step) {
        for (int pass = 0; pass < std::ssize(plan.passes); ++pass) {
            Batch batch{
                .sequences = {{spans_of(tables), first == 0 ? no_page : 0, model.default_lora_scales()}},
                .pass = pass};
            for (int index = first; index < std::min<int64_t>(first + step, std::ssize(tokens)); ++index) {
                batch.rows.push_back(text_row(tokens[index], 0, index, true));
                batch.rows.back().text_length = static_cast<int>(tokens.size());
                if (pass == 0 || index == 0) continue;
                const int64_t width = plan.width(plan.passes[pass - 1].hidden->value);
                batch.rows.back().embedding = std::span(hidden[pass - 1]).subspan((index - 1) * width, width);
            }
            if (pass == 0) batch.rows.back().saved_state = 0;
            model.executor().run(batch);
            const std::span<const float> rows = model.executor().hidden();
            hidden[pass].insert(hidden[pass].end(), rows.begin(), rows.end());
        }
    }
}

}  // namespace

Calibration calibrate(Model& model, const Checkpoint& checkpoint, const Windows& windows,
                      std::optional<uint64_t> moment_bytes, const std::function<void(int64_t)>& progress) {
    assert(!model.plan().encoder_pass());
    Calibration calibration{.windows = windows.count(), .window_tokens = windows.length};
    const auto entries = find_entries(model.plan(), checkpoint, calibration);
    std::optional<MomentCollector> moments;
    // The executor's threads are idle while it shows an input.
    if (moment_bytes)
        moments.emplace(model.plan(), entries, model.capacity().rows, *moment_bytes,
                        *model.executor().threads());
    const auto add = [&](MatrixId matrix, int place, std::span<const float> input) {
        if (moments) moments->add(matrix, place, input);
        InputSquares* const entry = entries[matrix];
        if (entry == nullptr) return;
        ++entry->counts[place];
        double* sum = &entry->sums[place * input.size()];
        for (const double value : input) *sum++ += value * value;
    };
    if (!model.executor().observe_inputs(add))
        fail("{} cannot calibrate; use --device cpu", model.device_description());
    for (int64_t window = 0; window < windows.count(); ++window) {
        const std::span<const Token> own = windows.tokens.subspan(window * windows.length, windows.length);
        std::vector<Token> tokens(own.begin(), own.end());
        if (windows.first_token) tokens.front() = *windows.first_token;
        if (moments) moments->start_text(windows.length);
        run_window(model, tokens);
        progress((window + 1) * windows.length);
    }
    model.executor().observe_inputs({});
    for (const auto& [name, squares] : calibration.matrices) {
        if (std::isfinite(std::reduce(squares.sums.begin(), squares.sums.end()))) continue;
        fail("the inputs of {} are not finite; the model is damaged", name);
    }
    if (moments) calibration.moments = moments->finish();
    return calibration;
}

}  // namespace taruca
