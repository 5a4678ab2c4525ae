#pragma once

#include "backends/cuda/kernels/heads.h"

// The bits of prepare_head() for the usual heads of an f16 cache, in registers and without a branch. A lane
// has a quad. All that it needs but the values can be loaded before the earlier kernel has ended.
namespace taruca::cuda {

class PlainHead {
public:
    static constexpr int max_size = 4 * warp_size;

    static constexpr bool suits(const HeadArguments& the) {
        const NormArguments& norm = the.norm;
        const bool has_plain_norm = norm.size == the.size && norm.centered == 0 && norm.bias == 0 &&
                                    norm.weights % 16 == 0 && norm.weight_count % the.size == 0;
        return the.size <= max_size && (the.size | the.pairs | the.first_turned) % 4 == 0 &&
               the.values % 16 == 0 && the.temperature_length == 0 && the.mixed_size == 0 &&
               (norm.size == 0 || has_plain_norm);
    }

    PlainHead() = default;

    TARUCA_DEVICE PlainHead(const HeadArguments& the, const RowEntry& row, int line)
        : the_(&the),
          source_(line_of(the.values, line, the.size).as<Quad>() + lane()),
          is_real_(4 * lane() < the.size) {
        const NormArguments& norm = the.norm;
        if (is_real_ && norm.size > 0 && norm.weights != 0)
            weights_ =
                table_entry<Quad>(norm.weights, line % the.heads * the.size % norm.weight_count / 4 + lane());
        const int own = 4 * lane() - the.first_turned;
        turns_ = own >= 0 && own < 2 * the.pairs;
        if (!turns_) return;
        const bool is_second = the.adjacent == 0 && own >= the.pairs;
        if (the.adjacent == 0) partner_mask_ = lane() ^ (lane() + (is_second ? -the.pairs : the.pairs) / 4);
        TARUCA_UNROLL()
        for (int index = 0; index < 4; ++index) {
            const int pair =
                the.adjacent != 0 ? (own + index) / 2 : own + index - (is_second ? the.pairs : 0);
            const auto turn = table_entry<Vector<float, 2>>(the.rotations, row.batch_row * the.pairs + pair);
            cosines_[index] = turn[0];
            sines_[index] = is_second || (the.adjacent != 0 && index % 2 == 1) ? turn[1] : -turn[1];
        }
    }

    TARUCA_DEVICE bool is_real() const { return is_real_; }
    TARUCA_DEVICE Quad load() const { return is_real_ ? source_[0] : Quad{}; }

    TARUCA_DEVICE Quad prepare(Quad values) const {
        float sum = 0;
        TARUCA_UNROLL()
        for (int index = 0; index < 4; ++index) sum = fmaf(values[index], values[index], sum);
        const float scale = scale_for(the_->norm, over_lanes<Sum>(sum));
        TARUCA_UNROLL()
        for (int index = 0; index < 4; ++index)
            values[index] = values[index] * (the_->norm.size > 0 ? scale : 1) * weights_[index];
        Quad turned;
        TARUCA_UNROLL()
        for (int index = 0; index < 4; ++index) {
            const float partner =
                shuffle(the_->adjacent != 0 ? values[index ^ 1] : values[index], partner_mask_);
            turned[index] =
                turns_ ? values[index] * cosines_[index] + partner * sines_[index] : values[index];
        }
        return turned;
    }

private:
    const HeadArguments* the_ = nullptr;
    Pointer<Quad> source_{};
    bool is_real_ = false;
    bool turns_ = false;
    int partner_mask_ = 0;
    Quad weights_{{1, 1, 1, 1}};
    Quad cosines_{};
    Quad sines_{};
};

}  // namespace taruca::cuda
