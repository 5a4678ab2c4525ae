#pragma once

#include "models/architecture.h"
#include "models/head.h"

// All that a file in drafters/ needs.
namespace taruca {

// The model, as its head sees it while the model's pass is still open.
struct Target {
    Network& network;
    Plan& plan;       // which the head's scope has borrowed from it
    Embed embedding;  // of its tokens
    Input state;      // that its output matrix takes
    Linear output;
    int draft_vocabulary;  // how many of its tokens the head has logits for; 0 for all

    Scope scope() const { return Scope(network); }
    int width() const { return plan.width(embedding.output); }
    int vocabulary() const { return static_cast<int>(plan.matrices[output.matrix].shape[1]); }

    // Gives `use` the residual stream as it enters each of these layers, side by side. What `use` appends
    // runs as soon as they are known, so that a prompt is still spared the end of the last layer.
    void tap(const Settings::Integers& layers, const std::function<void(ValueId)>& use) const;

    // Each row's token, by the head's own table if it has one.
    Residual embed_for(const Scope& head, float scale) const;

    // Likewise by its own output matrix, which has a row for each of any draft vocabulary's tokens.
    ValueId logits_for(const Scope& head, const Input& input) const;
};

struct HeadPasses {
    std::optional<Hidden> hidden;  // of the model's pass
    std::function<void()> add;     // once that is finished
};

struct HeadArchitecture {
    std::string_view name;  // GGUF's general.architecture
    HeadKind kind;
    bool (*suits)(const Settings& config);
    void (*map)(const Mapping& head);
    HeadPasses (*build)(const Scope& head, const Target& model);  // it may add to the model's pass
};

// Nothing unless the folder holds a head.
std::optional<HeadArchitecture> head_architecture(const Settings& config);

// Call it once the architecture has built the model's pass, which ends in `logits`.
void attach_head(Network& model, ValueId logits, const Checkpoint& head);

// Maps the embedding and the output matrix if the head has its own, and its draft vocabulary.
void map_head_tables(const Mapping& head);

// Sets target_layers from a config's list of the layers whose outputs the head reads.
void map_tapped_outputs(const Mapping& head, std::string_view key);

// What the config has under `object` then stands at its top too, unless that has the key.
void lift_settings(const Mapping& head, std::string_view object);

}  // namespace taruca
