#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/network.h"

namespace taruca {

// The whole model, or one of its layers: where a block finds its settings and tensors, and appends its
// operations. Keys leave out "<architecture>.", and tensor names leave out "blk.<layer>." and ".weight".
// Whatever is missing, out of range or misshapen throws an Error that names it.
class Scope {
public:
    explicit Scope(Network& network, std::optional<int> layer = {}) : network_(network), layer_(layer) {}

    const BuildOptions& options() const { return network_.options; }
    const std::optional<EmbeddingTask>& embedding() const { return network_.embedding; }
    std::vector<Scope> layers() const;  // without the blocks of an MTP head, which come after them
    Scope layer(int index) const { return Scope(network_, index); }
    int layer_index() const { return layer_.value(); }

    std::string full_key(std::string_view key) const;  // see key_within()
    bool has_setting(std::string_view key) const;
    bool differs_by_layer(std::string_view key) const;                          // whether it is a list
    int size(std::string_view key, const Allowed<int>& allowed = {}) const;     // this layer's, from a list
    double number(std::string_view key, const Allowed<double>& allowed) const;  // likewise
    float factor(std::string_view key, double fallback = 1) const;  // positive; 0 counts as absent
    const Settings::Integers& integers(std::string_view key) const;
    std::vector<double> numbers(std::string_view key) const;
    bool flag(std::string_view key, bool fallback) const;
    std::string_view text(std::string_view key, std::string_view fallback) const;

    // Throws unless the setting `key`, whose value is `part`, divides so many `things`.
    void require_divisor(std::string_view key, int part, int whole, std::string_view things) const;

    // Values for the keys that an architecture's files leave out.
    void assume(const Settings::Map& settings) const;

    // Tensors whose names start so draw no warning if they go unused.
    void ignore(std::string_view prefix) const;

    bool has_tensor(std::string_view name) const;
    const Tensor& tensor(std::string_view name) const;

    // To these, and to vector(), no ".weight" is added: "ssm_a", "ssm_dt.bias".
    bool has_exact_tensor(std::string_view name) const;
    const Tensor& exact_tensor(std::string_view name) const;

    // If there is a tensor `fused`, its rows become these parts, in order. Its bias, scale and LoRAs follow.
    // If the parts repeat `groups` times, as for each head, a part gets its `rows` from every group.
    struct Part {
        std::string_view name;
        int64_t rows;
    };
    void split(std::string_view fused, const std::vector<Part>& parts, int64_t groups = 1) const;

    // Adds or replaces a weight, for files that hold it in another form.
    void put(std::string_view name, Tensor tensor) const;

    // These enter weights into the plan. Shapes are fastest first.
    MatrixId matrix(std::string_view name, std::vector<int64_t> shape) const;
    VectorId vector(std::string_view name, std::vector<int64_t> shape) const;
    // A matrix, or a stack of `count`, with any bias, scale and LoRAs.
    Linear linear(std::string_view name, int64_t inputs, int64_t outputs, int64_t count = 1) const;
    Norm norm(std::string_view name, int64_t width) const;
    Norm unweighted_norm(int64_t width) const;

    Plan& plan() const { return network_.plan; }
    // Adapters rely on two things: a layer's operations are appended through its own scope, and the last of
    // them writes the residual stream.
    void append(Operation operation) const;

    // The model's pass gives `hidden` too. Once that pass is finished, `add_passes` adds those that take it.
    void continue_with(Hidden hidden, std::function<void()> add_passes) const;

    // Once the model's pass is finished, `encode` appends the encoder's, and returns any of its values.
    void add_encoder(std::function<ValueId()> encode) const;

private:
    const Settings& settings_for(std::string_view key) const;
    std::string whole_name(std::string_view name) const;
    std::string full_name(std::string_view name, std::string_view kind = "weight") const;
    const Tensor& use(const std::string& name) const;
    Tensor use(const std::string& name, std::vector<int64_t> shape) const;

    Network& network_;
    std::optional<int> layer_;
};

}  // namespace taruca
