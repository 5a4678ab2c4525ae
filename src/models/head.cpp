#include "models/head.h"

#include <memory>
#include <ranges>

#include "base/error.h"
#include "models/head_architecture.h"
#include "models/registry.h"

namespace taruca {

// clang-format off
namespace drafters::dflash { HeadArchitecture describe(); }
namespace drafters::eagle3 { HeadArchitecture describe(); }
namespace drafters::gemma4_assistant { HeadArchitecture describe(); }
// clang-format on

namespace {

constexpr int max_vocabulary_padding = 1024;
constexpr const char* draft_tokens_key = "taruca.draft_tokens";

std::optional<HeadArchitecture> find_head(const std::function<bool(const HeadArchitecture&)>& test) {
    for (const HeadArchitecture& known : {drafters::dflash::describe(), drafters::eagle3::describe(),
                                          drafters::gemma4_assistant::describe()}) {
        if (test(known)) return known;
    }
    return std::nullopt;
}

std::optional<HeadArchitecture> head_named(std::string_view name) {
    return find_head([&](const HeadArchitecture& known) { return known.name == name; });
}

// The last in the plan so far.
const Project& projection_into(const Plan& plan, ValueId value) {
    for (const Operation& operation : plan.operations | std::views::reverse) {
        const auto* project = std::get_if<Project>(&operation);
        if (project != nullptr && project->projections.front().output == value) return *project;
    }
    fail(ErrorKind::unsupported, "the model has no plain output matrix");
}

const Embed& token_embedding(const Plan& plan) {
    for (const Operation& operation : plan.operations) {
        const auto* embed = std::get_if<Embed>(&operation);
        if (embed != nullptr && embed->table && !embed->by_position) return *embed;
    }
    fail(ErrorKind::unsupported, "the model has no plain embedding");
}

// Moves the operations from `first` on to `place`, which is where a layer ends.
void move_back(std::vector<Operation>& operations, std::map<int, int>& layer_ends, size_t first, int place) {
    const std::vector<Operation> moved(operations.begin() + first, operations.end());
    operations.erase(operations.begin() + first, operations.end());
    operations.insert(operations.begin() + place, moved.begin(), moved.end());
    for (auto& [layer, end] : layer_ends) {
        if (end > place) end += static_cast<int>(moved.size());
    }
}

// The head's network borrows the plan. Its matrices get names that --quant, -ngl and -ot cannot take for the
// model's.
void work_on_head(Network& model, Network& head, const std::function<void()>& work) {
    const size_t known = model.plan.matrices.size();
    std::swap(model.plan, head.plan);
    try {
        work();
    } catch (const Error& error) {
        throw error.within(fmt::format("the {} drafter", head.architecture));
    }
    std::swap(model.plan, head.plan);
    for (Tensor& matrix : std::span(model.plan.matrices).subspan(known))
        matrix.name = "draft." + matrix.name.substr(matrix.name.starts_with("blk.") ? 4 : 0);
}

Settings::Integers draft_tokens(const Checkpoint& head) {
    if (head.settings.contains(draft_tokens_key)) return head.settings.integers(draft_tokens_key);
    if (!head.holds("d2t")) return {};
    const auto table = head.byte_tensors.find("d2t");
    if (table == head.byte_tensors.end() || table->second.shape.size() != 1 ||
        table->second.shape[0] > max_size)
        fail("the drafter's tensor d2t must be a list of at most {} 64-bit integers", max_size);
    Settings::Integers tokens(table->second.shape[0]);
    table->second.read(0, std::as_writable_bytes(std::span(tokens)));
    return tokens;
}

}  // namespace

void Target::tap(const Settings::Integers& layers, const std::function<void(ValueId)>& use) const {
    if (layers.empty() || std::ssize(layers) * width() > max_size) fail("it reads {} layers", layers.size());
    const ValueId features = plan.add_value(std::ssize(layers) * width());
    std::map<int, std::vector<Combine>> taps;  // by the layer that they follow
    for (int column = 0; const int64_t layer : layers) {
        if (layer < 1 || layer > max_layers || !network.layer_ends.contains(static_cast<int>(layer) - 1)) {
            fail("it reads the stream after {} layers, but the model has {}", layer, scope().layers().size());
        }
        const int before = static_cast<int>(layer) - 1;
        const ValueId stream = outputs_of(plan.operations[network.layer_ends.at(before) - 1]).back();
        if (plan.width(stream) != width())
            fail(ErrorKind::unsupported, "it reads one residual stream, but the model has several");
        taps[before].push_back({{stream}, features, {{0, column, width()}}});
        column += width();
    }
    for (const auto& [layer, copies] : taps) {
        const size_t first = plan.operations.size();
        plan.operations.insert(plan.operations.end(), copies.begin(), copies.end());
        if (layer == taps.rbegin()->first) use(features);
        move_back(plan.operations, network.layer_ends, first, network.layer_ends.at(layer));
    }
}

Residual Target::embed_for(const Scope& head, float scale) const {
    const int own_width = head.has_tensor("token_embd") ? head.size("embedding_length") : width();
    const Residual tokens{plan.add_value(own_width)};
    const MatrixId table = head.has_tensor("token_embd")
                               ? head.matrix("token_embd", {own_width, vocabulary()})
                               : *embedding.table;
    head.append(Embed{.table = table, .output = tokens.value, .scale = scale});
    return tokens;
}

ValueId Target::logits_for(const Scope& head, const Input& input) const {
    const int inputs = plan.width(input.value);
    const int outputs = draft_vocabulary != 0 ? draft_vocabulary : vocabulary();
    const bool shared = !head.has_tensor("output") && inputs == width() && draft_vocabulary == 0;
    return project(head, input, shared ? output : head.linear("output", inputs, outputs));
}

std::optional<HeadArchitecture> head_architecture(const Settings& config) {
    return find_head([&](const HeadArchitecture& known) { return known.suits(config); });
}

std::optional<HeadKind> head_kind(const Checkpoint& checkpoint) {
    const std::optional<HeadArchitecture> found = head_named(checkpoint.settings.architecture());
    return found ? std::optional(found->kind) : std::nullopt;
}

void require_suitable_head(const Checkpoint& model, const Checkpoint& head) {
    const Settings& settings = head.settings;
    const auto require = [&](int64_t made_for, int64_t found, int64_t slack, std::string_view things) {
        if (made_for >= found - slack && made_for <= found + slack) return;
        fail(
            "the {} drafter was made for a model with {} {}, but this one has {}; use the model's own "
            "drafter",
            settings.architecture(), made_for, things, found);
    };
    if (const char* key = "prism.hadamard.version"; settings.contains(key)) {
        fail(ErrorKind::unsupported, "Taruca does not support rotated weights ({}) in the {} drafter", key,
             settings.architecture());
    }
    if (head_kind(head) == HeadKind::assistant && model.settings.architecture() != "gemma4") {
        fail("the drafter is an assistant for Gemma 4, but the model's architecture is '{}'",
             model.settings.architecture());
    }
    const Tensor& table = find_tensor(model, "token_embd.weight");
    std::string width_key = settings.own_key("embedding_length");
    for (const char* key : {"target_hidden_size", "embedding_length_out"}) {
        if (settings.contains(settings.own_key(key))) width_key = settings.own_key(key);
    }
    require(settings.integer(width_key), table.row_length(), 0, "values in a hidden state");
    const int layers = layer_count(model);
    require(settings.integer("taruca.target_block_count", layers), layers, 0, "layers");
    const char* tokens_key = "tokenizer.ggml.tokens";
    const int64_t listed = settings.contains(tokens_key) ? std::ssize(settings.texts(tokens_key)) : 0;
    const int64_t tokens = settings.integer(settings.own_key("vocab_size"), listed);
    if (tokens != 0) require(tokens, table.row_count(), max_vocabulary_padding, "tokens");
}

void attach_head(Network& model, ValueId logits, const Checkpoint& head) {
    if (model.add_passes || model.embedding) fail(ErrorKind::unsupported, "such a model can have no drafter");
    const HeadArchitecture architecture = head_named(head.settings.architecture()).value();
    const auto own = std::make_shared<Network>(
        Network{head.settings,
                model.options,
                {.tensors = head.tensors, .unreadable_tensors = head.unreadable_tensors},
                std::string(architecture.name)});
    const Project& output = projection_into(model.plan, logits);
    const Target target{model,
                        own->plan,
                        token_embedding(model.plan),
                        output.input,
                        output.projections.front().linear,
                        static_cast<int>(draft_tokens(head).size())};
    HeadPasses passes;
    work_on_head(model, *own, [&] { passes = architecture.build(Scope(*own), target); });
    model.hidden = passes.hidden;
    model.add_passes = [&model, &head, own, add = std::move(passes.add)] {
        work_on_head(model, *own, add);
        reject_unused_companions(head, own->used_tensors);
        warn_of_unused_tensors(*own);
    };
}

HeadFacts head_facts(const Checkpoint& head, int vocabulary_size) {
    const Settings& settings = head.settings;
    HeadFacts facts;
    for (const int64_t token : draft_tokens(head)) {
        if (token < 0 || token >= vocabulary_size)
            fail("the drafter's d2t names token {}, but the model has {} tokens", token, vocabulary_size);
        facts.tokens.push_back(static_cast<Token>(token));
    }
    if (head_kind(head) != HeadKind::dflash) return facts;
    facts.block_size = read_size(settings, "dflash.block_size", {.min = 2, .fallback = 16});
    const char* own_key = "taruca.mask_token_id";
    facts.mask = read_size(settings, settings.contains(own_key) ? own_key : "tokenizer.ggml.mask_token_id",
                           {.min = 0, .max = vocabulary_size - 1});
    facts.causal = settings.flag("dflash.attention.causal", false);
    const int logits = facts.tokens.empty() ? vocabulary_size : static_cast<int>(facts.tokens.size());
    if (head.holds("selector_hidden.weight"))
        facts.candidates = read_size(settings, "dflash.selector_top_k", {.max = std::min(logits, 256)});
    return facts;
}

void map_head_tables(const Mapping& head) {
    if (head.config().contains("vocab_size")) head.copy_size("vocab_size", {"vocab_size"});
    if (head.has("embed_tokens.weight")) head.rename("embed_tokens", "token_embd");
    if (head.has("lm_head.weight")) head.rename("lm_head", "output");
    head.ignore("t2d");
    if (!head.has("d2t")) return;
    // A folder has each token's distance from its own row.
    Settings::Integers tokens = head.take_integers("d2t");
    for (int64_t row = 0; int64_t& token : tokens) token = std::min<int64_t>(token, max_size) + row++;
    head.set(draft_tokens_key, std::move(tokens));
}

void map_tapped_outputs(const Mapping& head, std::string_view key) {
    Settings::Integers layers = head.config().integers(key);
    for (int64_t& layer : layers) layer = std::min<int64_t>(layer, max_layers) + 1;
    head.set("target_layers", std::move(layers));
}

void lift_settings(const Mapping& head, std::string_view object) {
    Settings::Map lifted;
    for (const std::string_view key : head.keys_under(object))
        lifted.emplace(key, *head.config().find(fmt::format("{}.{}", object, key)));
    head.assume(lifted);
}

}  // namespace taruca
