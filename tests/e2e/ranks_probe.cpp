// Runs models whole and split, with threads for ranks, since starting mpirun for each would take minutes.
//
// Each line of input is "FOLDER DEVICE MIX ADAPTER", with "-" for none. For each split, a line of output has
// the largest difference from the whole model in standard deviations, whether other batches gave the same
// bits, the largest share of the weights that a rank would hold, and with a MIX its distance from the
// unquantized model over the whole model's.
#include <fmt/format.h>

#include <cmath>
#include <iostream>
#include <map>
#include <numeric>
#include <random>

#include "distributed/share.h"
#include "distributed/source.h"
#include "distributed/world.h"
#include "runtime/load/open_checkpoint.h"
#include "runtime/model.h"

namespace taruca::distributed {
namespace {

class Switchboard {
public:
    explicit Switchboard(int ranks) : queues_(ranks) {}

    std::unique_ptr<Wire> connect(int rank) { return std::make_unique<Line>(*this, rank); }

private:
    struct Line final : Wire {
        Line(Switchboard& own_board, int own_rank) : board(own_board), self(own_rank) {}

        int rank() const override { return self; }
        int size() const override { return static_cast<int>(board.queues_.size()); }
        bool finished(Transfer /*transfer*/) override { return true; }

        Transfer start_sending(int to, int tag, std::span<const std::byte> bytes) override {
            const std::scoped_lock lock(board.mutex_);
            board.queues_[to].emplace_back(Envelope{self, tag, bytes.size()}, Message(bytes));
            return {};
        }

        std::optional<Envelope> probe() override {
            const std::scoped_lock lock(board.mutex_);
            if (board.queues_[self].empty()) return std::nullopt;
            return board.queues_[self].front().first;
        }

        Transfer start_receiving(const Envelope& /*envelope*/, std::span<std::byte> bytes) override {
            const std::scoped_lock lock(board.mutex_);
            std::ranges::copy(board.queues_[self].front().second.bytes(), bytes.begin());
            board.queues_[self].pop_front();
            return {};
        }

        Switchboard& board;
        int self;
    };

    std::mutex mutex_;
    std::vector<std::deque<std::pair<Wire::Envelope, Message>>> queues_;
};

constexpr int length = 44;
constexpr int source_length = 6;  // for an encoder
constexpr IndexRange image{10, 17};
constexpr int first_output = 22;

// Every pass's results and hidden rows, by pass, sequence and index.
using Outputs = std::map<std::array<int, 3>, std::vector<float>>;

// Two sequences that share their steps. The first has the adapters, and the second has an image.
class Exercise {
public:
    explicit Exercise(Model& model) : model_(model), embedding_(512) {
        std::mt19937 random;
        for (float& value : embedding_) value = static_cast<float>(random() % 200) / 100 - 1;
    }

    Outputs run(const std::vector<int>& ends) {
        outputs_.clear();
        const std::optional<int> encoder = model_.plan().encoder_pass();
        if (encoder) step(*encoder, 0, source_length);
        int first = encoder ? source_length : 0;
        for (const int end : ends) {
            for (int pass = 0; pass < std::ssize(model_.plan().passes); ++pass) {
                if (pass != encoder) step(pass, first, end);
            }
            move_pages(end);
            first = end;
        }
        return outputs_;
    }

private:
    void step(int number, int first, int end) {
        const Plan& plan = model_.plan();
        const Pass& pass = plan.passes[number];
        const int source = plan.encoder_pass() ? source_length : 0;
        Batch batch{.pass = number};
        for (int sequence = 0; sequence < 2; ++sequence) {
            const std::span<const Page> pages = std::span(pages_).subspan(2 * sequence, 2);
            batch.sequences.push_back(
                {{pages, pages, {}, {pages, pages, pages}},
                 first == 0 ? no_page : pages[0],
                 sequence == 0 ? model_.default_lora_scales() : std::span<const float>(),
                 source});
            for (int index = first; index < end; ++index) {
                Row row = text_row((index * 7 + sequence) % model_.vocabulary_size(), sequence, index,
                                   index >= first_output && index % 3 != 0);
                if (pass.encoder) row.last_visible = end - 1;
                if (number > 0 && !pass.encoder) row.embedding = std::span(embedding_).subspan(index);
                if (number == 0 && sequence == 1 && index >= image.first && index <= image.last) {
                    row.token = -1;
                    row.embedding = std::span(embedding_).subspan(index);
                    row.last_visible = image.last;
                }
                batch.rows.push_back(row);
            }
            if (!plan.states.empty()) batch.rows.back().saved_state = pages[0];
        }
        std::span<const float> result = model_.executor().run(batch);
        std::span<const float> hidden = model_.executor().hidden();
        for (const Row& row : batch.rows) {
            std::vector<float>& output = outputs_[{number, row.sequence, row.index}];
            const auto take = [&](std::span<const float>& rows, ValueId value) {
                assert(std::ssize(rows) >= plan.width(value));
                output.insert(output.end(), rows.begin(), rows.begin() + plan.width(value));
                rows = rows.subspan(plan.width(value));
            };
            if (row.wants_logits) take(result, pass.result);
            if (pass.hidden && (row.wants_logits || pass.hidden->all_rows)) take(hidden, pass.hidden->value);
        }
        assert(result.empty() && hidden.empty());
    }

    // One sequence's by copying, and the other's as the prompt cache on disk would. The old ones are spoilt.
    void move_pages(int end) {
        Executor& executor = model_.executor();
        for (int place = 0; Page & page : pages_) {
            const Page next = page ^ 4;
            for (const PageKind kind : page_kinds) {
                std::vector<std::byte> bytes(model_.footprint().page[kind]);
                if (bytes.empty()) continue;
                if (place < 2) {
                    executor.copy_page(kind, page, next);
                } else {
                    executor.read_page(kind, page, 0, bytes);
                    assert(kind == PageKind::state || bytes == std::vector<std::byte>(bytes.size()));
                    const int stride = std::max(model_.plan().paging().positions[kind] / page_positions, 1);
                    const int entries = end / stride - place % 2 * page_positions;
                    executor.read_page(kind, page, std::clamp(entries, 0, page_positions), bytes);
                    executor.write_page(kind, next, bytes);
                }
                executor.write_page(kind, page, std::vector<std::byte>(bytes.size()));
            }
            page = next;
            ++place;
        }
    }

    Model& model_;
    std::vector<float> embedding_;
    std::array<Page, 4> pages_{0, 1, 2, 3};
    Outputs outputs_;
};

double relative_error(const Outputs& found, const Outputs& expected) {
    double largest = 0;
    double squares = 0;
    double count = 0;
    for (const auto& [place, values] : expected) {
        for (size_t index = 0; index < values.size(); ++index, ++count) {
            const double difference = std::abs(found.at(place).at(index) - values[index]);
            largest = std::isfinite(difference) ? std::max(largest, difference) : INFINITY;
            squares += values[index] * values[index];
        }
    }
    return largest / std::sqrt(squares / count);
}

double distance(const Outputs& found, const Outputs& expected) {
    double squares = 0;
    for (const auto& [place, values] : expected) {
        for (size_t index = 0; index < values.size(); ++index)
            squares += std::pow(found.at(place).at(index) - values[index], 2);
    }
    return std::sqrt(squares);
}

double matrix_bytes(const Plan& plan) {
    double bytes = 0;
    for (const Tensor& matrix : plan.matrices) bytes += static_cast<double>(matrix.bytes());
    return bytes;
}

double largest_share(const Plan& plan, const ModelOptions& options) {
    std::vector<double> shares = options.rank_shares;
    for (const double sum = std::reduce(shares.begin(), shares.end()); double& share : shares) share /= sum;
    const auto ranks = static_cast<int>(shares.size());
    Switchboard board(ranks);
    std::vector<double> bytes(ranks);
    {
        std::vector<std::jthread> threads;
        threads.reserve(ranks);
        for (int rank = 0; rank < ranks; ++rank) {
            threads.emplace_back([&, rank] {
                Mailbox mailbox(board.connect(rank), 600);
                const auto split = options.split == Split::layer ? split_by_layer : split_by_tensor;
                bytes[rank] = matrix_bytes(split(plan, shares, {&mailbox, 0}).plan);
            });
        }
    }
    return std::ranges::max(bytes) / matrix_bytes(plan);
}

void try_split(const Checkpoint& checkpoint, ModelOptions options, const Outputs& expected,
               const Outputs& unquantized) {
    const auto ranks = static_cast<int>(options.rank_shares.size());
    Switchboard board(ranks);
    std::vector<std::jthread> followers;
    for (int rank = 1; rank < ranks; ++rank) {
        followers.emplace_back([&board, options, rank]() mutable {
            World world(board.connect(rank), {}, options, {}, 600);
            world.follow(options);
        });
    }
    const auto world = std::make_shared<World>(board.connect(0), Introduction{}, options, Words{}, 600);
    options.cluster = world;
    Model model(checkpoint, options);
    Exercise exercise(model);
    const Outputs found = exercise.run({20, length});
    fmt::print("{} {} {} {} {} {}\n", options.split == Split::layer ? "layer" : "tensor", ranks,
               relative_error(found, expected), exercise.run({9, 41, 42, length}) == found,
               largest_share(model.plan(), options),
               options.quantize ? distance(found, unquantized) / distance(expected, unquantized) : 1);
}

void try_model(const std::string& folder, const std::string& device, const std::string& mix,
               const std::string& adapter) {
    ModelOptions options{.device = device == "cpu" ? Device::cpu : Device::reference,
                         .threads = 1,
                         .context = 64,
                         .memory = 1 << 30,
                         .cache_type = TensorType::f32,
                         .rows = 2 * length,
                         .sequences = 4,
                         .speculation = Speculation::automatic};
    if (adapter != "-") options.adapters = {{AdapterChoice::Kind::lora, adapter}};
    const Checkpoint checkpoint = open_checkpoint(folder);
    const auto run_whole = [&] {
        Model whole(checkpoint, options);
        return Exercise(whole).run({20, length});
    };
    const Outputs unquantized = run_whole();
    if (mix != "-") options.quantize = {.mix = mix};
    const Outputs expected = options.quantize ? run_whole() : unquantized;
    const std::pair<Split, std::vector<double>> splits[] = {
        {Split::layer, {1, 1, 1}}, {Split::tensor, {1, 1}}, {Split::tensor, {1, 2, 0, 1, 1}}};
    for (const auto& split : splits) {
        std::tie(options.split, options.rank_shares) = split;
        try_split(checkpoint, options, expected, unquantized);
    }
}

// As if its disk or GPU had hung, while its mailbox still answers.
void hang() {
    Switchboard board(1);
    Mailbox mailbox(board.connect(0), 0.1);
    const Mailbox::Task task(mailbox, 0);
    std::this_thread::sleep_for(std::chrono::minutes(5));
}

}  // namespace
}  // namespace taruca::distributed

int main(int count, char** /*arguments*/) {
    if (count > 1) taruca::distributed::hang();
    for (std::string folder, device, mix, adapter; std::cin >> folder >> device >> mix >> adapter;) {
        std::cerr << folder << '\n';
        taruca::distributed::try_model(folder, device, mix, adapter);
    }
}
