#pragma once

#include <optional>
#include <string_view>

#include "models/blocks/decoder.h"

namespace taruca {

// An RMS norm of queries and keys, before RoPE, or else a LayerNorm with weights for each head and no bias.
enum class QkNorm { none, each_head, whole, each_head_unweighted, own_layer_norms };

// A function of a further projection of the input multiplies the heads' results.
enum class AttentionGate {
    none,
    beside_queries,  // each head of attn_q has its queries, and then as many gates
    separate,        // attn_gate has one for each head, or for each value
};

struct AttentionOptions {
    std::optional<RopeId> rope;
    QkNorm qk_norm = QkNorm::none;
    float qk_epsilon_factor = 1;  // multiplies that norm's epsilon
    bool rope_first = false;      // before a norm of each head
    AttentionGate gate = AttentionGate::none;
    Function gate_function = Function::sigmoid;
    std::optional<QueryTemperature> temperature;
    std::optional<DistanceBias> distance_bias;
    bool value_norm = false;      // of each head, without weights
    bool keys_as_values = false;  // there is no attn_v: the values are the keys before their norm and RoPE
    bool sinks = false;
    bool chunked = false;                // windows start at multiples of their size, and do not slide
    std::optional<Selection> selection;  // see indexer.h
    bool causal_in_images = false;       // in a layer with no window, even if their rows are bidirectional
    std::optional<CacheId> cache;        // one that exists; a layer with no attn_k only reads it
};

// Grouped-query attention, causal but in an encoder. The layer's settings give its heads and its window, and
// any scale, soft cap, ALiBi, and sharing of an earlier layer's cache. It applies whichever biases the layer
// has.
Branch attention(const Scope& layer, const Input& input, const AttentionOptions& options);

// The cache that attention() would need.
Cache cache_of(const Scope& layer);

// Of the layers that see everything, or of those with a window.
int key_size(const Scope& scope, bool windowed = false);

bool is_windowed(const Scope& layer);

// A pattern has a flag for each layer, or is a period whose last layer is the exception, or 0 for none.
// With taruca.pattern_starts_full, the exception is the first. If the flags end before an MTP head, its
// blocks take those of the first layers.
bool follows_pattern(const Scope& layer, std::string_view key);

// Whether the layer is one of the last attention.shared_kv_layers, which have no keys and values of their
// own.
bool shares_cache(const Scope& layer);

// A family's names for the block, and for what lies in it. Those that are empty are left out.
struct AttentionNames {
    std::string_view block = "self_attn";
    std::string_view queries = "q_proj";
    std::string_view keys = "k_proj";
    std::string_view values = "v_proj";
    std::string_view output = "o_proj";
    std::string_view query_norm = "q_norm";
    std::string_view key_norm = "k_norm";
};

struct AttentionMapping {
    bool qkv_biases = false;  // required, with none on the output, whatever the config's attention_bias says
    bool qk_norm = false;
    std::optional<Rope::Pairing> reorder_for;  // the rows of Q and K, which the folder has for the other one
    Mapping::Transform norm_transform;
    AttentionNames names;
};

void map_attention(const Mapping& layer, const AttentionMapping& options = {});

// Which layers have the window, if the config has no layer_types to say so.
struct WindowMapping {
    int first_layer = 0;
    int period = 0;  // as in follows_pattern()
};

// Maps the config's sliding_window: none if null, and transformers' 4,096 if absent.
void map_sliding_window(const Mapping& model, const WindowMapping& options = {});

// Once an MTP head is mapped: adds its blocks to the pattern of windows, if the config has mtp_layer_types.
void map_head_windows(const Mapping& model);

// A flag for each layer: whether the config's layer_types give it `type` rather than full_attention or
// `other`.
Settings::Integers layers_of_type(const Mapping& model, std::string_view type, const WindowMapping& otherwise,
                                  std::string_view other = "full_attention");

}  // namespace taruca
