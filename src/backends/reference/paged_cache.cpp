#include "backends/reference/paged_cache.h"

#include <algorithm>

#include "base/half.h"
#include "tensor/hadamard.h"
#include "tensor/quantize.h"

namespace taruca::reference {

PagedCache::PagedCache(const Plan& plan, TensorType type, const HostPages& pages)
    : plan_(plan), type_(type), pages_(pages) {
    ByKind<int64_t> next;
    for (const Cache& cache : plan.caches) {
        starts_.add(next[cache.kind]);
        next[cache.kind] += byte_count(cache.stored_as(type), cache.numbers());
    }
    for (const RecurrentState& state : plan.states) {
        state_starts_.add(next.state);
        next.state += state.floats();
    }
}

ByKind<uint64_t> PagedCache::page_bytes(const Plan& plan, TensorType type) {
    ByKind<uint64_t> bytes;
    for (const Cache& cache : plan.caches) {
        require_whole_blocks(cache, type);
        bytes[cache.kind] += byte_count(cache.stored_as(type), cache.numbers()) * page_positions;
    }
    for (const RecurrentState& state : plan.states) bytes.state += state.floats() * sizeof(float);
    return bytes;
}

std::span<std::byte> PagedCache::bytes(Slot slot, int64_t first, int64_t count) const {
    const std::span<std::byte> page = pages_(plan_.caches[slot.cache].kind, slot.page);
    const size_t position = slot.index % page_positions * (page.size() / page_positions);
    const TensorType type = plan_.caches[slot.cache].stored_as(type_);
    return page.subspan(position + starts_[slot.cache] + byte_count(type, first), byte_count(type, count));
}

void PagedCache::write(Slot slot, std::span<const float> keys, std::span<const float> values) const {
    const Cache& cache = plan_.caches[slot.cache];
    std::vector<float> numbers(keys.begin(), keys.end());
    numbers.insert(numbers.end(), values.begin(), values.end());
    const TensorType type = cache.stored_as(type_);
    if (type == TensorType::f16) {
        for (float& number : numbers) number = std::clamp(number, -largest_half, largest_half);
    } else if (is_quantized(type)) {
        hadamard_transform(std::span(numbers).first(keys.size()), cache.mixed_key_size());
        hadamard_transform(std::span(numbers).last(values.size()), cache.mixed_value_size());
    }
    quantize(type, numbers, bytes(slot, 0, std::ssize(numbers)));
}

std::vector<float> PagedCache::read(Slot slot, int64_t first, int count, int mixed_size) const {
    std::vector<float> head(count);
    const TensorType type = plan_.caches[slot.cache].stored_as(type_);
    dequantize(type, bytes(slot, first, count), head);
    if (is_quantized(type)) hadamard_transform(head, mixed_size);
    return head;
}

std::vector<float> PagedCache::key(Slot slot, int head) const {
    const Cache& cache = plan_.caches[slot.cache];
    return read(slot, int64_t{head} * cache.key_size, cache.key_size, cache.mixed_key_size());
}

std::vector<float> PagedCache::value(Slot slot, int head) const {
    const Cache& cache = plan_.caches[slot.cache];
    const int64_t first = cache.latent ? int64_t{head} * cache.key_size
                                       : int64_t{cache.heads} * cache.key_size + head * cache.value_size;
    return read(slot, first, cache.value_size, cache.mixed_value_size());
}

std::span<float> PagedCache::state(StateId state, Page page) const {
    return {reinterpret_cast<float*>(pages_(PageKind::state, page).data()) + state_starts_[state],
            static_cast<size_t>(plan_.states[state].floats())};
}

}  // namespace taruca::reference
