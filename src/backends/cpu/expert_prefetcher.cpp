#include "backends/cpu/expert_prefetcher.h"

#include "backends/cpu/expert_cache.h"
#include "backends/cpu/matmuls.h"

namespace taruca::cpu {
namespace {

// More rows than this want most of a layer's experts, and so leave no slot to read ahead into.
constexpr int max_prefetched_rows = 32;

}  // namespace

ExpertPrefetcher::ExpertPrefetcher(const Plan& plan, const ExpertCache& cache) {
    for (const Pass& pass : plan.passes) {
        const Experts* previous = nullptr;
        const Project* project = nullptr;
        std::optional<Router> router;
        bool rows_dropped = false;
        for (int index = pass.begin; index < pass.end; ++index) {
            const Operation& operation = plan.operations[index];
            rows_dropped |= std::holds_alternative<KeepOutputRows>(operation);
            if (const auto* latest = std::get_if<Project>(&operation)) project = latest;
            if (const auto* route = std::get_if<Route>(&operation);
                route != nullptr && !route->given && project != nullptr &&
                project->projections.front().output == route->logits) {
                router = {project, route};
            }
            const auto* experts = std::get_if<Experts>(&operation);
            if (experts == nullptr) continue;
            const std::optional<int> layer = cache.layer_of(*experts);
            if (previous != nullptr && layer && router && router->route->choices == experts->choices &&
                plan.width(router->project->input.value) == plan.width(previous->input.value)) {
                next_routers_[previous] = {router->project, router->route, *layer, rows_dropped};
            }
            previous = experts;
        }
    }
}

void ExpertPrefetcher::look_past(Step& step, const Experts& experts) {
    const auto found = next_routers_.find(&experts);
    // An observer would take the early inputs for true ones.
    if (found == next_routers_.end() || step.row_count() > max_prefetched_rows || step.observer) return;
    const Router& router = found->second;
    const int rows = step.row_count();
    const int count = step.plan.width(router.route->logits);
    const int used = step.plan.width(router.route->choices);
    floats_.resize(rows * (count + 2 * used));
    const Rows logits{floats_.data(), rows, count};
    const Rows choices{logits[rows], rows, used};

    // Each of the two has the scratch that it has in its own turn.
    const Matmul matmul{&router.project->projections.front().linear, logits};
    multiply(step, {step.rows(experts.input.value), router.project->input.norm}, {&matmul, 1});
    step.workspace.scratch.release_all();
    choose_experts(step, *router.route, logits, choices, {choices[rows], rows, used});
    step.workspace.scratch.release_all();

    predicted_.clear();
    for (int rank = 0; rank < used; ++rank) {
        for (int row = 0; row < rows; ++row) {
            if (!router.output_rows_only || step.batch.rows[row].wants_logits)
                predicted_.push_back(static_cast<int>(choices[row][rank]));
        }
    }
    step.expert_cache->expect(router.layer, predicted_);
}

}  // namespace taruca::cpu
