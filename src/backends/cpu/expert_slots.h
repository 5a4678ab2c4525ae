#pragma once

#include <functional>
#include <span>
#include <vector>

namespace taruca::cpu {

// Decides which of one layer's experts have a slot in its cache.
//
// An expert's worth estimates the chance that the next row chooses it. That is the share of past rows that
// did, with a row's weight halving as it ages, so recent and frequent uses both count. An expert keeps its
// worth when it loses its slot.
class ExpertSlots {
public:
    static constexpr int none = -1;

    ExpertSlots(int experts, int slots);

    // By expert: its slot, or none. The table stays where it is.
    std::span<const int> table() const { return slot_of_; }
    bool holds(int expert) const { return slot_of_[expert] != none; }
    int size() const { return static_cast<int>(expert_in_.size()); }
    float worth(int expert) const { return worth_[expert]; }

    // Learns from a step of so many rows, of which uses[expert] chose each expert.
    void observe(std::span<const int> uses, int rows);

    // Gives the expert an empty slot, or else that of the least worth. False if every holder is busy.
    bool admit(int expert, const std::function<bool(int expert)>& is_busy);

    void evict(int expert);

private:
    std::vector<int> slot_of_;
    std::vector<int> expert_in_;
    std::vector<float> worth_;
};

}  // namespace taruca::cpu
