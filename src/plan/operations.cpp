#include "plan/operations.h"

namespace taruca {
namespace {

using Values = std::vector<ValueId>;

struct ListValues {
    Values operator()(const Embed& embed) const { return {embed.output}; }
    Values operator()(const Project& project) const {
        Values values{project.input.value};
        for (const Projection& projection : project.projections) values.push_back(projection.output);
        return values;
    }
    Values operator()(const GatedProject& project) const { return {project.input.value, project.output}; }
    Values operator()(const PrepareAttention& prepare) const {
        return {prepare.queries, prepare.keys, prepare.values};
    }
    Values operator()(const Attend& attend) const { return {attend.queries, attend.output}; }
    Values operator()(const Route& route) const { return {route.logits, route.choices, route.weights}; }
    Values operator()(const Experts& experts) const {
        return {experts.input.value, experts.choices, experts.weights, experts.output};
    }
    Values operator()(const KeepOutputRows& keep) const { return keep.values; }
};

}  // namespace

std::string_view name_of(const Operation& operation) {
    return std::visit([](const auto& concrete) { return concrete.name; }, operation);
}

std::vector<ValueId> values_of(const Operation& operation) {
    return std::visit(ListValues{}, operation);
}

}  // namespace taruca
