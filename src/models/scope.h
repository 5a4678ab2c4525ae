#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/checkpoint.h"
#include "models/checks.h"
#include "plan/plan.h"

namespace taruca {

// A plan under construction, and the checkpoint that it is built from.
struct Network {
    const Settings& settings;
    Checkpoint weights;  // the checkpoint's tensors, and the parts that are split from them
    std::string architecture;
    Plan plan;
    Names used_tensors;
    std::map<std::string, MatrixId> matrix_ids;  // so that a tied matrix enters the plan once
};

// The whole model, or one of its layers: where a block finds its settings and tensors, and appends its
// operations. Keys leave out "<architecture>.", and tensor names leave out "blk.<layer>." and ".weight".
// Whatever is missing, out of range or misshapen throws an Error that names it.
class Scope {
public:
    explicit Scope(Network& network, std::optional<int> layer = {}) : network_(network), layer_(layer) {}

    std::vector<Scope> layers() const;
    int layer_index() const { return layer_.value(); }

    // A key that starts with "taruca." is taken as it is.
    std::string full_key(std::string_view key) const;
    bool has_setting(std::string_view key) const;
    bool differs_by_layer(std::string_view key) const;                       // whether it is a list
    int size(std::string_view key, const Allowed<int>& allowed = {}) const;  // this layer's, from a list
    double number(std::string_view key, const Allowed<double>& allowed) const;
    bool flag(std::string_view key, bool fallback) const;
    std::string_view text(std::string_view key, std::string_view fallback) const;

    bool has_tensor(std::string_view name) const;
    const Tensor& tensor(std::string_view name) const;

    // If there is a tensor `fused`, its rows and its bias become these parts, in order.
    struct Part {
        std::string_view name;
        int64_t rows;
    };
    void split(std::string_view fused, const std::vector<Part>& parts) const;

    // These enter weights into the plan. Shapes are fastest first.
    MatrixId matrix(std::string_view name, std::vector<int64_t> shape) const;
    Linear linear(std::string_view name, int64_t inputs, int64_t outputs) const;  // with any bias
    Norm norm(std::string_view name, int64_t width) const;

    Plan& plan() const { return network_.plan; }
    void append(Operation operation) const { plan().operations.push_back(std::move(operation)); }

private:
    std::string full_name(std::string_view name, std::string_view kind = "weight") const;
    const Tensor& use(const std::string& name) const;
    Tensor use(const std::string& name, std::vector<int64_t> shape) const;

    Network& network_;
    std::optional<int> layer_;
};

}  // namespace taruca
