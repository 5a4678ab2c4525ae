#include <cmath>

#include "tools/cases/case_builder.h"

namespace taruca::cases {
namespace {

enum class Norms { none, by_head, whole };

struct Options {
    Cache cache;
    int group;
    std::optional<Rope> rope;
    Norms norms = Norms::none;
    bool biased_scores = false;  // a soft cap, ALiBi, biases by distance, sinks and a temperature
    bool shared = false;         // a second layer reads the first one's cache
    bool cross = false;
    bool biased_by_row = false;  // profiles by distance, and sinks
    bool rope_first = false;
};

Rope rope_of(Rope::Pairing pairing, int pairs, int first = 0) {
    Rope rope{.pairing = pairing, .magnitude = 1.1F, .first = first};
    for (int pair = 0; pair < pairs; ++pair) {
        rope.frequencies.push_back(std::pow(0.6F, static_cast<float>(pair)));
        if (pairing == Rope::Pairing::half) rope.axes.push_back(pair % 3);
    }
    return rope;
}

Plan attention(const Options& options) {
    CaseBuilder builder;
    Plan& plan = builder.plan;
    const Cache& cache = options.cache;
    const int heads = cache.heads * options.group;
    PrepareAttention prepare{.queries = builder.normal_inputs(heads * cache.key_size),
                             .keys = builder.normal_inputs(cache.heads * cache.key_size),
                             .cache = plan.caches.add(cache),
                             .rope_first = options.rope_first};
    if (!cache.latent) prepare.values = builder.normal_inputs(cache.heads * cache.value_size);
    if (options.rope) prepare.rope = plan.ropes.add(*options.rope);
    if (options.norms == Norms::whole) {
        prepare.query_norm = builder.norm(heads * cache.key_size);
        prepare.key_norm = builder.norm(cache.heads * cache.key_size);
    } else if (options.norms == Norms::by_head) {
        prepare.query_norm = Norm{cache.key_size, 1e-2F, builder.vector(heads * cache.key_size, 1, 0.2F)};
        prepare.key_norm = builder.norm(cache.latent ? cache.value_size : cache.key_size);
        if (!cache.latent) prepare.value_norm = Norm{cache.value_size, 1e-2F};
    }
    Attend attend{.cache = prepare.cache,
                  .scale = 0.25F,
                  .output = plan.add_value(heads * cache.value_size),
                  .cross = options.cross};
    if (options.biased_scores) {
        prepare.temperature = {0.1F, 100, 1};
        attend.soft_cap = 4;
        attend.distance_bias = {builder.vector(heads * 41, 0, 1), 20};
        attend.sinks = builder.vector(heads, 2, 2);
        for (int head = 0; head < heads; ++head) attend.slopes.push_back(std::ldexp(0.3F, -head));
    }
    if (options.biased_by_row) {
        attend.profiles = {builder.normal_inputs(heads * 3), builder.vector(3 * 300, 0, 0.5F), 300};
        attend.row_sinks = builder.normal_inputs(heads, 3);
    }
    builder.append(prepare);
    if (options.shared) {
        prepare = {.queries = builder.normal_inputs(heads * cache.key_size),
                   .rope = prepare.rope,
                   .cache = prepare.cache};
        builder.append(prepare);
    }
    attend.queries = prepare.queries;
    builder.append(attend);
    return builder.finish(attend.output);
}

}  // namespace

// A rounded cache gets keys that no arithmetic has touched: a last-bit difference in a key could round
// it the other way, and the tolerance would have to allow for that.
void add_attention_cases(Cases& cases) {
    using enum TensorType;
    using enum Rope::Pairing;
    const auto add = [&](std::string name, TensorType type, const Options& options) {
        cases.push_back({std::move(name), type, [=] { return attention(options); }, {530, 1, 270}});
    };
    for (const TensorType type : {f32, f16, q8_0, q4_0}) {
        add("attend", type, {.cache = {2, 64, 32}, .group = 3});
        add("attend with window", type, {.cache = {1, 32, 96, 70}, .group = 1});
        add("attend, latent", type, {.cache = {1, 128, 96, 0, false, true}, .group = 2});
    }
    const auto add_with_source = [&](std::string name, const Options& options) {
        cases.push_back({std::move(name), f16, [=] { return attention(options); }, {330, 270}, false, 270});
    };
    add_with_source("attend after a source", {.cache = {2, 16, 16}, .group = 1, .biased_scores = true});
    add_with_source("attend both ways",
                    {.cache = {.heads = 1, .key_size = 16, .value_size = 16, .window = 33, .symmetric = true},
                     .group = 2});
    add_with_source("attend across", {.cache = {2, 16, 16}, .group = 1, .cross = true});
    add("attend, wide heads", f16, {.cache = {1, 256, 128, 40}, .group = 2});
    add("attend, odd sizes", f16, {.cache = {1, 10, 21, 300}, .group = 29});
    add("attend in chunks", f16, {.cache = {1, 16, 16, 100, true}, .group = 2});
    add("attend, biased scores", f16, {.cache = {2, 16, 16}, .group = 3, .biased_scores = true});
    add("attend, biased by row", f16, {.cache = {2, 16, 16}, .group = 2, .biased_by_row = true});
    add("prepare_attention, by head", f32,
        {.cache = {2, 22, 22}, .group = 2, .rope = rope_of(half, 11), .norms = Norms::by_head});
    add("prepare_attention, late norm", f32,
        {.cache = {2, 22, 22},
         .group = 2,
         .rope = rope_of(half, 11),
         .norms = Norms::by_head,
         .rope_first = true});
    add("prepare_attention, whole", f32,
        {.cache = {2, 40, 8}, .group = 1, .rope = rope_of(adjacent, 13), .norms = Norms::whole});
    add("prepare_attention, latent", f32,
        {.cache = {1, 27, 21, 0, false, true},
         .group = 3,
         .rope = rope_of(adjacent, 3, 21),
         .norms = Norms::by_head});
    add("prepare_attention, shared", f32,
        {.cache = {1, 16, 16, 50}, .group = 2, .rope = rope_of(half, 4), .shared = true});
}

}  // namespace taruca::cases
