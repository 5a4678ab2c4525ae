#include "runtime/placement.h"

#include <algorithm>
#include <cassert>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "models/registry.h"
#include "runtime/cluster.h"
#include "runtime/drafting.h"
#include "runtime/load/open_checkpoint.h"
#include "runtime/load/outliers.h"
#include "runtime/load/quantized_copy.h"
#include "runtime/load/quantizer.h"
#include "runtime/page_counts.h"
#include "runtime/several_gpus.h"

namespace taruca {
namespace {

// What a step has for drafts, if not every sequence can have the longest.
constexpr int ample_output_rows = 64;
// A GPU needs long steps to be busy, and to repay an upload of experts.
constexpr int rows_on_a_gpu = 2048;
constexpr int usual_draft_context = 4096;
constexpr int max_source = 16384;
// Short ones, for embeddings. Each takes a page.
constexpr int texts_in_a_batch = 64;

// For what look-up learns. The program's own reserve covers the least that an engine takes.
constexpr uint64_t weights_for_lookup_byte = 24;
constexpr uint64_t max_lookup_bytes = 64 << 20;

// A draft's rows need experts of their own, which are wasted reads if it is wrong. Unless this share of the
// experts is in memory, reading outweighs the work that rows can share.
constexpr double min_cached_share_for_drafts = 0.75;

uint64_t bytes_of_pages(const ByKind<int>& counts, const ByKind<uint64_t>& sizes) {
    // Capped, so that a hostile header cannot wrap the total around to a figure that fits.
    constexpr uint64_t max_bytes = uint64_t{1} << 60;
    uint64_t bytes = 0;
    for (const PageKind kind : page_kinds) {
        const uint64_t pages = counts[kind];
        bytes += pages > 0 && sizes[kind] > max_bytes / pages ? max_bytes : sizes[kind] * pages;
    }
    return bytes;
}

uint64_t own_device_bytes(const Placement& placement) {
    const std::optional<DeviceShare>& share = placement.footprint.device;
    return share ? share->fixed + bytes_of_pages(placement.capacity.pages, share->page) : 0;
}

// Its weights, a quarter more for its scratch, and a cache as long as was asked for.
uint64_t room_for_draft_model(const ModelOptions& options) {
    const Plan plan = build_plan(*options.draft_model);
    uint64_t bytes = 0;
    for (const Tensor& matrix : plan.matrices) bytes += matrix.bytes() * 5 / 4;
    for (const Cache& cache : plan.caches) {
        const int64_t context = options.context.value_or(usual_draft_context);
        const int64_t positions =
            cache.window == 0 ? context / cache.stride : std::min<int64_t>(context, cache.window);
        bytes +=
            byte_count(cache.stored_as(options.cache_type), cache.numbers()) * positions * options.sequences;
    }
    return bytes;
}

std::unique_ptr<Backend> backend_for(const Checkpoint& checkpoint, ModelOptions options, bool all_gpus) {
    if (options.draft_model && !is_mtp_only(*options.draft_model) && !head_kind(*options.draft_model))
        options.device_set_aside += room_for_draft_model(options);
    return (all_gpus ? make_backend_on_all_gpus : make_backend)(options, trained_context(checkpoint));
}

// An encoder's rows all go in one step.
int rows_of_a_step(const Placement& placement) {
    const ModelOptions& options = placement.options;
    const int longest = options.context.value_or(placement.trained_context);
    int rows = options.rows;
    if (placement.backend->device_memory()) rows = std::max(rows, std::min(rows_on_a_gpu, longest));
    if (placement.plan.encoder_pass()) rows = std::max(rows, std::min(max_source, longest));
    if (placement.embedding && placement.embedding->bidirectional) rows = std::max(rows, longest);
    return rows;
}

// All but the context and the pages. With `rebuild`, quantized weights are kept if the options say so.
void measure(Placement& placement, const Checkpoint& checkpoint, int output_rows,
             const QuantizedCopy::Build& rebuild = {}) {
    const ModelOptions& options = placement.options;
    // A model that encodes its prompt has a length for that, and as much again for its reply.
    placement.trained_context = trained_context(checkpoint) * (placement.decoder_start ? 2 : 1);
    placement.capacity = {.rows = rows_of_a_step(placement),
                          .output_rows = std::min(output_rows, options.rows),
                          .cache_type = options.cache_type};
    if (placement.embedding) placement.capacity.output_rows = placement.capacity.rows;
    if (options.quantize) quantize_plan(placement.plan, checkpoint, *options.quantize);
    if (options.quantize && options.copy && rebuild)
        placement.copy = QuantizedCopy::attach(placement.plan, checkpoint, options, rebuild);
    separate_outliers(placement.plan);
    placement.footprint = placement.backend->footprint(placement.plan, placement.capacity);
}

std::unique_ptr<Placement> place_draft(const Placement& model, const Checkpoint& checkpoint) {
    const Checkpoint& own = *model.options.draft_model;
    auto draft =
        std::make_unique<Placement>(Placement{.plan = build_plan(own, {.context = model.options.context}),
                                              .backend = model.backend,
                                              .budget = model.budget,
                                              .options = model.options,
                                              .max_draft = model.max_draft});
    require_same_vocabulary(checkpoint, model.vocabulary_size(), own, draft->vocabulary_size());
    draft->options.adapters.clear();
    draft->options.projector_bytes = draft->options.projector_device_bytes = 0;
    measure(*draft, own, model.capacity.output_rows);
    return draft;
}

// `whole` is the model with any MTP head. One from another file displaces the model's own.
Checkpoint with_tensors(Checkpoint whole, const Checkpoint& model,
                        const std::map<std::string, Tensor, std::less<>>& tensors) {
    const bool has_other_head = whole.files.size() > model.files.size();
    const int layers = has_other_head ? layer_count(model) : 0;
    for (const auto& [name, tensor] : tensors) {
        const bool is_of_head = name.starts_with("blk.") && std::strtol(&name[4], nullptr, 10) >= layers;
        if (!has_other_head || !is_of_head) whole.tensors.at(name) = tensor;
    }
    return whole;
}

uint64_t bytes_for_lookup(const Placement& placement) {
    return std::min(placement.footprint.weights / weights_for_lookup_byte, max_lookup_bytes);
}

void divide_alone(Placement& placement) {
    const Overhead overhead{placement.vocabulary_size(), placement.options.shared};
    divide_budget(placement, overhead);
    if (!placement.fits() && std::exchange(placement.lookup_bytes, 0) > 0) divide_budget(placement, overhead);
}

Placement measured_with(const Placement& from, const Checkpoint& checkpoint, std::string_view mix) {
    Placement placement{.plan = from.plan,
                        .backend = from.backend,
                        .budget = from.budget,
                        .options = from.options,
                        .max_draft = from.max_draft,
                        .decoder_start = from.decoder_start,
                        .embedding = from.embedding};
    if (!mix.empty()) placement.options.quantize = Quantization{std::string(mix)};
    measure(placement, checkpoint, from.capacity.output_rows);
    if (from.draft)
        placement.draft =
            std::make_unique<Placement>(measured_with(*from.draft, *from.options.draft_model, mix));
    return placement;
}

Placement place_on(const Checkpoint& checkpoint, const ModelOptions& options, const Drafting& drafting,
                   bool all_gpus) {
    const Checkpoint& whole = drafting.with_mtp ? *drafting.with_mtp : checkpoint;
    std::optional<Checkpoint> head = drafting.head;
    if (head && !options.cluster.expired())
        fail(ErrorKind::unsupported, "{} cannot run on several ranks", describe_head(drafting.kind));
    if (head && options.quantize) head = quantized_head(std::move(*head), *options.quantize);
    const BuildOptions build{.adapters = open_adapters(options, checkpoint),
                             .context = options.context,
                             .mtp = drafting.kind == Speculation::mtp,
                             .head = head ? &*head : nullptr};
    Placement placement{.plan = build_plan(whole, build),
                        .backend = backend_for(checkpoint, options, all_gpus),
                        .budget = options.memory ? *options.memory : default_budget(),
                        .options = options,
                        .speculation = drafting.kind};
    placement.embedding = embedding_task(checkpoint);
    if (build.mtp && placement.plan.passes.size() == 1) {
        fail(ErrorKind::unsupported, "Taruca cannot run the MTP head of this architecture");
    }
    if (drafting.kind != Speculation::off) {
        const bool cheap = placement.plan.states.empty();
        placement.max_draft = options.draft_length.value_or(cheap ? max_lookup_draft : max_model_draft);
    }
    if (head) placement.head = head_facts(*head, placement.vocabulary_size());
    if (placement.plan.encoder_pass()) {
        if (drafting.kind == Speculation::draft_model) fail("a model with an encoder takes no draft model");
        placement.decoder_start = decoder_start(checkpoint);
    }
    if (options.cache_folder) placement.identity.emplace(whole.settings, placement.plan, options);
    const int sequences = std::min(options.output_rows, options.rows);
    measure(placement, checkpoint,
            std::min(sequences * (1 + placement.max_draft),
                     std::max(ample_output_rows, sequences + placement.max_draft)),
            [&](const auto& tensors) { return build_plan(with_tensors(whole, checkpoint, tensors), build); });
    if (placement.identity) placement.identity->add_device(placement.backend->facts(), placement.footprint);
    if (drafting.kind != Speculation::off) placement.lookup_bytes = bytes_for_lookup(placement);
    if (drafting.kind == Speculation::draft_model) placement.draft = place_draft(placement, checkpoint);
    if (const std::shared_ptr<Cluster> cluster = options.cluster.lock()) {
        cluster->share_out(placement, checkpoint, whole, build);
    } else {
        divide_alone(placement);
    }
    return placement;
}

uint64_t bytes_left_to_cpu(const Placement& placement) {
    const Footprint& footprint = placement.footprint;
    return footprint.weights + footprint.scratch - footprint.device->fixed;
}

// One GPU is a little faster than several, so the others are used only if they are needed or asked for.
Placement place_with(const Checkpoint& checkpoint, const ModelOptions& options, const Drafting& drafting) {
    const auto has_several = [&] {
        return options.cluster.expired() && !options.one_gpu && options.overrides.gpu_layers != 0 &&
               count_gpus(options) > 1;
    };
    if (!options.rank_shares.empty() && has_several()) return place_on(checkpoint, options, drafting, true);
    Placement one = place_on(checkpoint, options, drafting, false);
    const std::optional<DeviceShare>& device = one.footprint.device;
    if (device && device->shared) return one;
    // With no device, the main GPU may have been passed over.
    const bool too_small =
        !device || !one.fits_on_device() || options.overrides.device_memory > device->budget;
    if ((!too_small && bytes_left_to_cpu(one) == 0) || !has_several()) return one;
    try {
        Placement all = place_on(checkpoint, options, drafting, true);
        if (too_small || (all.fits_on_device() && bytes_left_to_cpu(all) < bytes_left_to_cpu(one)))
            return all;
    } catch (const Error& error) {
        log_info("not using the other GPUs: {}", error.what());
    }
    return one;
}

// Nothing outlasts a batch, so pages are needed only for the texts of one.
ModelOptions for_embedding(ModelOptions options, const EmbeddingTask& task, int trained_context) {
    options.speculation = Speculation::off;
    options.draft_model.reset();
    options.cache_memory = 0;
    options.cache_folder.reset();
    if (task.bidirectional) {
        options.cache_type = TensorType::f32;  // it holds only one layer, so rounding would save nothing
        if (trained_context > max_source && !options.context) options.context = max_source;
    }
    const int pages =
        static_cast<int>(divide_rounding_up(options.context.value_or(trained_context), page_positions));
    options.sequences = static_cast<int>(divide_rounding_up(texts_in_a_batch, pages));
    options.concurrent = texts_in_a_batch / copies_for_a_sequence / 2;
    return options;
}

}  // namespace

uint64_t Placement::weight_bytes() const {
    return footprint.weights - footprint.experts + capacity.expert_cache.value_or(footprint.experts);
}

uint64_t Placement::cache_bytes() const {
    return bytes_of_pages(capacity.pages, footprint.page);
}

uint64_t Placement::total_bytes() const {
    const uint64_t elsewhere = footprint.device && !footprint.device->shared ? own_device_bytes(*this) : 0;
    return weight_bytes() + footprint.scratch + reserve + options.projector_bytes + cache_bytes() -
           elsewhere + (draft ? draft->total_bytes() : 0);
}

uint64_t Placement::device_bytes() const {
    return own_device_bytes(*this) + options.projector_device_bytes + (draft ? draft->device_bytes() : 0);
}

Placement place(const Checkpoint& checkpoint, const ModelOptions& options) {
    assert(options.rows > 0 && options.output_rows > 0 && options.sequences > 0 && options.concurrent > 0);
    const LeaderWatch watch(options);
    if (const std::optional<EmbeddingTask> task = embedding_task(checkpoint);
        task && !checkpoint.tensors.empty())
        return place_with(checkpoint, for_embedding(options, *task, trained_context(checkpoint)),
                          {Speculation::off});
    // Speculation that nobody asked for must not keep a model from running.
    const std::vector<Drafting> choices = drafting_choices(checkpoint, options);
    std::string fault;
    for (auto choice = choices.begin();; ++choice) {
        const bool last = choice + 1 == choices.end();
        try {
            Placement placement = place_with(checkpoint, options, *choice);
            if (!last && choice->head) require_harmless(placement, checkpoint);
            if (!last && !placement.fits()) fail("it does not fit in memory");
            if (!last && !is_worth_drafting(placement))
                fail("its drafts are not worth the experts that they would read from disk");
            if (!fault.empty() && placement.fits()) log_warning("{}", fault);
            return placement;
        } catch (const Error& error) {
            if (last) throw;
            if (const std::string_view head = describe_head(choice->kind); !head.empty())
                fault = fmt::format("the model's {} is not used: {}", head.substr(head.find(' ') + 1),
                                    error.what());
        }
    }
}

Placement estimate_with(const Placement& placement, const Checkpoint& checkpoint, std::string_view mix,
                        uint64_t budget) {
    Placement estimate = measured_with(placement, checkpoint, mix);
    estimate.budget = budget;
    if (placement.options.speculation != Speculation::off) estimate.lookup_bytes = bytes_for_lookup(estimate);
    divide_alone(estimate);
    return estimate;
}

bool is_worth_drafting(const Placement& placement) {
    return placement.cached_share >= min_cached_share_for_drafts;
}

std::string describe_context(const Placement& placement) {
    if (placement.options.context) return fmt::format("{} positions", placement.context);
    if (placement.context == placement.trained_context) {
        return fmt::format("{} positions (all of the model's)", placement.context);
    }
    return fmt::format(
        "{} positions (cut from the model's {} to suit a budget of {})", placement.context,
        placement.trained_context,
        format_size(placement.footprint.device ? placement.footprint.device->budget : placement.budget));
}

std::string describe_experts(const Placement& placement) {
    return fmt::format("{} stay on disk, with a cache of {} ({:.0f}%)",
                       format_size(placement.footprint.experts),
                       format_size(placement.capacity.expert_cache.value()), 100 * placement.cached_share);
}

void require_fit(const Placement& placement) {
    if (placement.fits()) return;
    const Footprint& footprint = placement.footprint;
    if (!placement.fits_on_device()) {
        fail(
            "the model's share does not fit on {}: it needs {} ({} of weights and scratch, and the cache for "
            "a context of {}), but {} is free for it; leave the placement to Taruca (drop -ngl and -ot), or "
            "use a shorter context (-c) or a smaller cache format (--kv q8_0)",
            placement.backend->description(), format_size(placement.device_bytes()),
            format_size(footprint.device->fixed), placement.context, format_size(footprint.device->budget));
    }
    const bool cache_is_to_blame =
        placement.total_bytes() - placement.cache_bytes() + footprint.page.full + footprint.page.windowed <=
        placement.budget;
    std::string others = placement.draft ? fmt::format(", and {} for the draft model",
                                                       format_size(placement.draft->total_bytes()))
                                         : "";
    if (const uint64_t bytes = placement.options.projector_bytes; bytes > 0)
        others +=
            fmt::format(", and {} for images or audio, which --no-mmproj would spare", format_size(bytes));
    const bool from_disk = placement.capacity.expert_cache.has_value();
    std::string_view remedy = "a smaller model or quantization (--quant)";
    if (from_disk) remedy = "a smaller model";
    if (footprint.experts > 0 && placement.options.quantize)
        remedy = "a file from `taruca convert` in place of --quant, so that its experts can stay on disk";
    if (cache_is_to_blame) remedy = "a shorter context (-c) or a smaller cache format (--kv q8_0)";
    fail(
        "the model does not fit in memory{}: it needs {} ({} of weights, {} of scratch, {} for the program{} "
        "and {} of cache for a context of {}{}), but the budget is {}; use {}, or raise the budget with "
        "--memory",
        from_disk ? ", even with its experts on disk" : "", format_size(placement.total_bytes()),
        format_size(placement.weight_bytes()), format_size(footprint.scratch), format_size(placement.reserve),
        placement.request_bytes > 0 ? " and its requests," : "", format_size(placement.cache_bytes()),
        placement.context, others, format_size(placement.budget), remedy);
}

}  // namespace taruca
