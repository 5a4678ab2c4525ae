#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "distributed/leading_executor.h"
#include "distributed/offer.h"
#include "distributed/world.h"
#include "models/network.h"
#include "runtime/page_counts.h"
#include "runtime/placement.h"

namespace taruca::distributed {
namespace {

Recipe write_recipe(const Placement& placement, const Checkpoint& model, const Checkpoint& whole,
                    const BuildOptions& build, const Words& words) {
    const ModelOptions& options = placement.options;
    Recipe recipe{.sources = {describe_source(model.files, words)},
                  .demands = {.capacity = placement.capacity,
                              .context = options.context,
                              .trained_context = placement.trained_context,
                              .sequences = options.sequences,
                              .concurrent = options.concurrent,
                              .shared = options.shared,
                              .cache_memory = options.cache_memory,
                              .draft_length = options.draft_length,
                              .max_draft = placement.max_draft,
                              .mtp = build.mtp,
                              .adapted = !options.adapters.empty(),
                              .quantized = options.quantize.has_value()},
                  .plan = outline_of(placement.plan, build.adapters)};
    if (whole.files.size() > model.files.size())
        recipe.sources.push_back(describe_source(std::span(whole.files).subspan(model.files.size()), words));
    for (const auto& [key, value] : whole.settings.all()) {
        if (!key.starts_with("tokenizer.")) recipe.settings.push_back({key, value});
    }
    return recipe;
}

// The others are working on theirs meanwhile.
void gather_offers(Team& team, Placement& placement, std::optional<int> context) {
    team.offers = {make_offer(placement, team.share, context)};
    for (int rank = 1; rank < team.channel.size(); ++rank)
        team.offers.push_back(unpack<Offer>(team.channel.receive(rank)));
    for (int rank = 0; rank < team.channel.size(); ++rank) {
        const std::string& fault = team.offers[rank].fault;
        if (!fault.empty()) fail("{}: {}", team.world->name_of(rank), fault);
    }
}

void add_up_offers(std::span<const Offer> offers, Placement& placement) {
    Footprint total{};
    ByKind<int> pages;
    ByKind<int> spare;
    placement.budget = 0;
    for (const Offer& offer : offers) {
        const Offer::Figures& own = offer.figures;
        placement.budget += own.budget;
        placement.cached_share = std::min(placement.cached_share, own.cached_share);
        total.weights += own.footprint.weights;
        total.scratch += own.footprint.scratch;
        for (const PageKind kind : page_kinds) {
            if (own.footprint.page[kind] == 0) continue;
            const bool is_first = total.page[kind] == 0;
            pages[kind] = is_first ? own.pages[kind] : std::min(pages[kind], own.pages[kind]);
            spare[kind] = is_first ? own.spare_pages[kind] : std::min(spare[kind], own.spare_pages[kind]);
            total.page[kind] += own.footprint.page[kind];
        }
    }
    // A rank may have only layers with narrower windows than the widest.
    const PageCounts needed = needed_pages(
        {placement.context, placement.plan.paging(), placement.capacity.rows, placement.max_draft},
        placement.options);
    if (total.page.windowed > 0) pages.windowed = std::max(pages.windowed, static_cast<int>(needed.windowed));
    placement.footprint = total;
    placement.capacity.pages = pages;
    placement.capacity.expert_cache.reset();
    if (placement.spare_pages) placement.spare_pages = spare;
}

std::string describe(const Team& team, const ModelOptions& options) {
    std::vector<std::string> devices;
    for (const Offer& offer : team.offers) {
        const std::string& kind = offer.backend.family;
        if (devices.empty() || devices.back() != kind) devices.push_back(kind);
    }
    const std::vector<double>& shares = options.rank_shares;
    const bool even = std::ranges::count(shares, shares.front()) == std::ssize(shares);
    return fmt::format("{} ranks ({}), split{} by {}", shares.size(), fmt::join(devices, ", "),
                       even ? "" : fmt::format(" {}", fmt::join(shares, ":")),
                       options.split == Split::layer ? "layer" : "tensor");
}

class LeadingBackend final : public Backend {
public:
    LeadingBackend(std::shared_ptr<Team> team, const Placement& placement)
        : team_(std::move(team)),
          footprint_(placement.footprint),
          description_(describe(*team_, placement.options)) {}

    std::string description() const override { return description_; }
    BackendFacts facts() const override { return team_->backend->facts(); }

    // These serve only the plan that was shared out.
    Footprint footprint(const Plan& /*plan*/, const Capacity& /*capacity*/) const override {
        return footprint_;
    }

    std::string explain(const Plan& /*plan*/, const Capacity& capacity) const override {
        const std::string own =
            team_->backend->explain(team_->share.plan, agreed_capacity(team_->capacity, capacity.pages));
        return own.empty() ? own : "rank 0: " + own;
    }

    std::unique_ptr<Executor> load(const Plan& plan, const Capacity& capacity) const override {
        for (int rank = 0; const Offer& offer : team_->offers) {
            log_info("{}: {} of weights on {}{}", team_->world->name_of(rank++),
                     format_size(offer.figures.footprint.weights), offer.device, offer.contents);
        }
        for (const std::string& note : team_->share.notes) log_info("{}", note);
        return make_leading_executor(team_, plan, capacity.pages);
    }

private:
    std::shared_ptr<Team> team_;
    Footprint footprint_;
    std::string description_;
};

}  // namespace

void World::share_out(Placement& placement, const Checkpoint& model, const Checkpoint& whole,
                      const BuildOptions& build) {
    const ModelOptions& options = placement.options;
    const auto team =
        std::make_shared<Team>(shared_from_this(), write_recipe(placement, model, whole, build, words_));
    // The others may have to download the model. This channel's task knows such waits from work.
    const std::shared_ptr<void> lifted = limit_time(false);
    const Mailbox::Task task(*mailbox_, team->channel.tag);
    team->share = find_share(placement, team->channel);
    placement.budget = budget_;
    gather_offers(*team, placement, options.context);

    const auto [min, max] =
        std::ranges::minmax(team->offers, {}, [](const Offer& offer) { return offer.figures.context; });
    if (const int context = min.figures.context; context < max.figures.context) {
        team->channel.send_to_others(pack(Command::limit_context, context));
        gather_offers(*team, placement, context);
    }
    team->backend = placement.backend;
    team->capacity = placement.capacity;
    add_up_offers(team->offers, placement);
    placement.backend = std::make_shared<LeadingBackend>(team, placement);
    if (!placement.identity) return;
    for (const Offer& offer : team->offers) {
        BackendFacts facts = offer.backend;
        if (offer.figures.has_nccl) facts.variant += " nccl";  // which adds in another order
        placement.identity->add_device(
            facts, {.page = offer.figures.footprint.page, .device = DeviceShare{offer.figures.device_bytes}});
    }
}

}  // namespace taruca::distributed
