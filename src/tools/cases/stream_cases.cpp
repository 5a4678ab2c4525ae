// Cases for the operations on several residual streams.
#include "tools/cases/case_builder.h"

namespace taruca::cases {
namespace {

constexpr int stream_count = 3;
constexpr int stream_size = 37;
constexpr int streams_width = stream_count * stream_size;

// From many streams to one in both ways, from one to many, and among themselves in place.
Plan mixtures() {
    CaseBuilder builder;
    const ValueId streams = builder.normal_inputs(streams_width);
    const ValueId one = builder.plan.add_value(stream_size);
    const auto weights = [&](int count, Function function) {
        return Combine::Gate{builder.normal_inputs(count), function};
    };
    builder.append(MixStreams{streams, one, stream_size, weights(streams_width, Function::sigmoid), 0.5F});
    builder.append(MixStreams{streams, one, stream_size, {}, 0.25F, true});
    builder.append(
        MixStreams{streams, streams, stream_size, weights(stream_count * stream_count, Function::identity)});
    builder.append(MixStreams{one, streams, stream_size, weights(stream_count, Function::sigmoid), 2, true});
    return builder.finish(streams);
}

Plan stream_weights(bool writes) {
    CaseBuilder builder;
    const int logits = stream_count * (writes ? 2 + stream_count : 1);
    WeighStreams weigh{builder.normal_inputs(logits, 2),
                       builder.vector(writes ? 3 : 1, 1, 0.3F),
                       builder.vector(logits, 0, 1),
                       1e-2F,
                       3,
                       builder.plan.add_value(stream_count)};
    if (writes) {
        weigh.writing = builder.plan.add_value(stream_count);
        weigh.carrying = builder.plan.add_value(stream_count * stream_count);
    }
    builder.append(weigh);
    if (!writes) return builder.finish(weigh.reading);
    return builder.finish(
        builder.side_by_side(weigh.reading, builder.side_by_side(*weigh.writing, *weigh.carrying)));
}

Plan stream_matches() {
    CaseBuilder builder;
    const MatchStreams match{builder.normal_inputs(streams_width), builder.normal_inputs(streams_width),
                             builder.plan.add_value(stream_count)};
    builder.append(match);
    return builder.finish(match.output);
}

}  // namespace

void add_stream_cases(Cases& cases) {
    const auto add = [&](std::string name, std::function<Plan()> build) {
        cases.push_back({std::move(name), TensorType::f32, std::move(build), {45, 1, 20}});
    };
    add("mix_streams", mixtures);
    add("weigh_streams", [] { return stream_weights(true); });
    add("weigh_streams, reading", [] { return stream_weights(false); });
    add("match_streams", stream_matches);
}

}  // namespace taruca::cases
