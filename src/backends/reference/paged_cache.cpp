#include "backends/reference/paged_cache.h"

#include <algorithm>
#include <cassert>
#include <cstring>

#include "base/error.h"
#include "base/half.h"
#include "formats/dequantize.h"
#include "formats/hadamard.h"
#include "formats/quantize.h"

namespace taruca {
namespace {

int64_t numbers_in(const Cache& cache) {
    return int64_t{cache.heads} * (cache.key_size + cache.value_size);
}

}  // namespace

PagedCache::PagedCache(const Plan& plan, const Capacity& capacity)
    : plan_(plan),
      type_(capacity.cache_type),
      pages_(capacity.pages),
      page_bytes_(page_bytes(plan, type_)),
      memory_(page_bytes_ * pages_) {
    for (int64_t start = 0; const Cache& cache : plan.caches) {
        starts_.add(start);
        start += numbers_in(cache);
    }
}

uint64_t PagedCache::page_bytes(const Plan& plan, TensorType type) {
    const TypeInfo& info = type_info(type);
    int64_t numbers = 0;
    for (const Cache& cache : plan.caches) {
        for (const int size : {cache.key_size, cache.value_size}) {
            if (size % info.block_values == 0) continue;
            fail("a {} cache needs a head size that is a multiple of {}, but the model's is {}; use --kv f16",
                 info.name, info.block_values, size);
        }
        numbers += numbers_in(cache);
    }
    return byte_count(type, numbers) * page_positions;
}

std::span<std::byte> PagedCache::bytes(Slot slot, int64_t first, int64_t count) const {
    assert(slot.page >= 0 && slot.page < pages_);
    std::byte* position = memory_.data() + slot.page * page_bytes_ +
                          slot.index % page_positions * (page_bytes_ / page_positions);
    return {position + byte_count(type_, starts_[slot.cache] + first),
            static_cast<size_t>(byte_count(type_, count))};
}

void PagedCache::write(Slot slot, std::span<const float> keys, std::span<const float> values) {
    std::vector<float> numbers(keys.begin(), keys.end());
    numbers.insert(numbers.end(), values.begin(), values.end());
    if (type_ == TensorType::f16) {
        for (float& number : numbers) number = std::clamp(number, -largest_half, largest_half);
    } else if (is_quantized(type_)) {
        hadamard_transform(std::span(numbers).first(keys.size()), plan_.caches[slot.cache].key_size);
        hadamard_transform(std::span(numbers).last(values.size()), plan_.caches[slot.cache].value_size);
    }
    quantize(type_, numbers, bytes(slot, 0, std::ssize(numbers)));
}

void PagedCache::read(Slot slot, int64_t first, std::span<float> head) const {
    dequantize(type_, bytes(slot, first, std::ssize(head)), head);
    if (is_quantized(type_)) hadamard_transform(head, static_cast<int>(head.size()));
}

void PagedCache::read_key(Slot slot, int head, std::span<float> key) const {
    read(slot, head * std::ssize(key), key);
}

void PagedCache::read_value(Slot slot, int head, std::span<float> value) const {
    const Cache& cache = plan_.caches[slot.cache];
    const int64_t first = int64_t{cache.heads} * cache.key_size + head * std::ssize(value);
    read(slot, first, value);
}

void PagedCache::copy_page(Page from, Page to) {
    assert(from >= 0 && from < pages_ && to >= 0 && to < pages_);
    std::memmove(memory_.data() + to * page_bytes_, memory_.data() + from * page_bytes_, page_bytes_);
}

}  // namespace taruca
