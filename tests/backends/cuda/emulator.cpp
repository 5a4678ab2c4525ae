#include "backends/cuda/emulator.h"

#include <boost/context/fiber.hpp>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>
#include <numeric>
#include <set>
#include <utility>

#include "backends/cuda/kernels/intrinsics.h"
#include "base/error.h"
#include "base/half.h"

namespace taruca::cuda {
namespace {

// Each 16 bytes have a mark, which says how many of them may be touched. Pieces lie apart, and an address is
// used again only once all the later pieces have been freed.
class Arena {
public:
    std::byte* take(uint64_t bytes) {
        const uint64_t first = ((ends_.empty() ? 0 : *ends_.rbegin()) + gap) / 256 * 256;
        if (first + bytes + gap > size) fail("the emulator is out of memory");
        ends_.insert(first + bytes);
        allow(start_ + first, bytes, true);
        return start_ + first;
    }

    void give_back(std::byte* place, uint64_t bytes) {
        allow(place, bytes, false);
        ends_.erase(place - start_ + bytes);
    }

    void allow(const std::byte* place, uint64_t bytes, bool allowed) {
        uint8_t* const marks = marks_ + (place - start_) / 16;
        std::memset(marks, allowed ? 16 : 0, bytes / 16);
        marks[bytes / 16] = allowed ? bytes % 16 : 0;
    }

    bool holds(const void* place, size_t bytes) const {
        const uint64_t first = std::bit_cast<uint64_t>(place) - std::bit_cast<uint64_t>(start_);
        const uint64_t last = first + bytes - 1;
        return first < size && last < size && marks_[first / 16] != 0 && marks_[last / 16] > last % 16;
    }

private:
    static constexpr uint64_t size = uint64_t{4} << 30;
    static constexpr uint64_t gap = 4096;

    static void* reserve(uint64_t bytes) {
        void* place =
            mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (place == MAP_FAILED) std::abort();
        return place;
    }

    std::byte* start_ = static_cast<std::byte*>(reserve(size));
    uint8_t* marks_ = static_cast<uint8_t*>(reserve(size / 16));
    std::set<uint64_t> ends_;
};

// What a thread stops for.
enum class Stop { end, block, warp, shuffle, largest, transpose, bytes_32, bytes_16, halves, tf32, wide };

struct PendingCopy {
    void* to;
    const void* from;
    size_t bytes;
    size_t real_bytes;
    int batch;
};

struct PendingMultiply {
    WideSums* sums;
    Words4 a;
    uint64_t b;
    bool adds;
};

struct Thread {
    boost::context::fiber fiber;
    boost::context::fiber scheduler;
    Stop stop = Stop::end;
    Words4 a{};  // of a matmul, or the value and the mask of a shuffle, and then its result
    Words2 b{};
    void* sums = nullptr;
    std::vector<PendingCopy> copies;
    int batches = 0;
    bool has_awaited = false;        // the earlier kernel
    bool has_hidden_copies = false;  // which have arrived, but not for wgmma
    std::vector<PendingMultiply> multiplies;
    uint64_t descriptors = 0;  // a digest of all that it has used
};

// Intrinsics have no argument to find their block by.
struct Machine {
    Arena arena;
    std::deque<Thread> threads;
    Thread* current = nullptr;
    int current_number = 0;
    const Launch* launch = nullptr;
    const void* argument = nullptr;
    int block = 0;
    std::byte* shared = arena.take(hopper_shared_bytes);
    bool backwards = false;
    bool spoils_wgmma = false;
    std::exception_ptr error;
} machine;

void stop_for(Stop reason) {
    Thread& own = *machine.current;
    own.stop = reason;
    own.scheduler = std::move(own.scheduler).resume();
}

boost::context::fiber thread_main(boost::context::fiber&& scheduler) {
    machine.current->scheduler = std::move(scheduler);
    for (;;) {
        try {
            machine.current->copies.clear();
            machine.current->has_awaited = machine.current->has_hidden_copies = false;
            machine.current->descriptors = 0;
            const auto kernel =
                reinterpret_cast<void (*)(const void*, int)>(const_cast<void*>(machine.launch->entry));
            kernel(machine.argument, machine.block);
            if (!machine.current->has_awaited) fail("a thread ended before the earlier kernel");
        } catch (const Error&) {
            machine.error = std::current_exception();
        }
        stop_for(Stop::end);
    }
}

using Warp = std::array<Thread*, warp_size>;

// The fragments are those of the PTX manual's "Matrix Fragments for mma.m16n8k*" and CUTLASS's MMA_Traits.
// A row has `words` words, and `part(word, index)` gives one of a word's `parts` numbers.
template <class Number, int words, int parts>
void multiply(const Warp& lanes, const auto& part, const auto& finish) {
    constexpr int terms = words * parts;
    Number a[16][terms];
    Number b[terms][8];
    for (int lane = 0; lane < warp_size; ++lane) {
        const uint32_t* const own_a = lanes[lane]->a.data();
        const uint32_t* const own_b = lanes[lane]->b.data();
        for (int later = 0; later < words / 4; ++later) {
            for (int index = 0; index < parts; ++index) {
                const int term = (lane % 4 + 4 * later) * parts + index;
                // NOLINTBEGIN(bugprone-signed-char-misuse): these bytes are signed numbers
                a[lane / 4][term] = part(own_a[2 * later], index);
                a[lane / 4 + 8][term] = part(own_a[2 * later + 1], index);
                b[term][lane / 4] = part(own_b[later], index);
                // NOLINTEND(bugprone-signed-char-misuse)
            }
        }
    }
    for (int row = 0; row < 16; ++row) {
        Number dots[8] = {};
        for (int term = 0; term < terms; ++term) {
#pragma GCC unroll 8
            for (int column = 0; column < 8; ++column) dots[column] += a[row][term] * b[term][column];
        }
        for (int column = 0; column < 8; ++column)
            finish(lanes[row % 8 * 4 + column / 2]->sums, row / 8 * 2 + column % 2, dots[column]);
    }
}

void check_bounds(const void* place, size_t bytes, size_t alignment) {
    if (!machine.arena.holds(place, bytes)) fail("an access of {} bytes is out of bounds", bytes);
    if ((std::bit_cast<uint64_t>(place) & (alignment - 1)) != 0)
        fail("an access of {} bytes is misaligned", bytes);
}

// The fields are those of CUTLASS's GmmaDescriptor, and the layout its K-major one with the 128-byte swizzle.
std::array<std::array<int8_t, 32>, 64> described_items(uint64_t descriptor) {
    if ((descriptor & ~uint64_t{0x3FFF'3FFF'3FFF}) != uint64_t{1} << 62)
        fail("a matrix descriptor has unknown bits");
    const auto field = [&](int first) { return 16 * (descriptor >> first & 0x3FFF); };
    std::array<std::array<int8_t, 32>, 64> items;
    for (int index = 0; index < 128; ++index) {
        const int item = index / 2;
        const uint64_t plain = field(0) + item / 8 * field(32) + item % 8 * 128 + index % 2 * 16;
        const std::byte* const piece = machine.shared + (plain ^ (plain >> 7 & 7) << 4);
        check_bounds(piece, 16, 16);
        std::memcpy(&items[item][16 * ((index + (machine.spoils_wgmma ? 1 : 0)) % 2)], piece, 16);
    }
    return items;
}

// A warp's quarter of each wgmma, as late as it may come. CUTLASS has the fragments as ALayout_64x32 and
// CLayout_64x64.
void multiply_pending(const Warp& lanes) {
    if (std::ranges::any_of(machine.threads, &Thread::has_hidden_copies))
        fail("wgmma may not see some copies");
    for (size_t number = 0; number < lanes[0]->multiplies.size(); ++number) {
        const auto b = described_items(lanes[0]->multiplies[number].b);
        int8_t a[16][32];
        for (int index = 0; index < 4 * warp_size; ++index) {
            const int lane = index / 4;
            std::memcpy(&a[lane / 4 + index % 2 * 8][lane % 4 * 4 + index % 4 / 2 * 16],
                        &lanes[lane]->multiplies.at(number).a[index % 4], 4);
        }
        for (int lane = 0; lane < warp_size; ++lane) {
            const PendingMultiply& own = lanes[lane]->multiplies[number];
            for (int index = 0; index < 32; ++index) {
                const int8_t* const row = a[lane / 4 + index % 4 / 2 * 8];
                const int8_t* const item = b[index / 4 * 8 + lane % 4 * 2 + index % 2].data();
                int& sum = (*own.sums)[index / 4][index % 4];
                sum = std::inner_product(row, row + 32, item, own.adds ? sum : 0);
            }
        }
    }
    for (Thread* const own : lanes) own->multiplies.clear();
}

void work_together(const Warp& lanes, Stop reason) {
    const auto byte = [](uint32_t word, int index) { return static_cast<int8_t>(word >> 8 * index); };
    const auto half = [](uint32_t word, int index) { return half_to_float(word >> 16 * index); };
    const auto tf32 = [](uint32_t word, int /*index*/) { return std::bit_cast<float>(word & 0xFFFFE000U); };
    const auto add_integer = [](void* sums, int index, int dot) { static_cast<int*>(sums)[index] += dot; };
    // The manual leaves the rounding open. Towards zero is the worst that cards are known to do.
    const auto add_float = [](void* sums, int index, double dot) {
        float& sum = static_cast<float*>(sums)[index];
        sum = static_cast<float>(std::bit_cast<double>(std::bit_cast<uint64_t>(sum + dot) >> 29 << 29));
    };
    if (reason == Stop::bytes_32) multiply<int, 8, 4>(lanes, byte, add_integer);
    if (reason == Stop::bytes_16) multiply<int, 4, 4>(lanes, byte, add_integer);
    if (reason == Stop::halves) multiply<double, 8, 2>(lanes, half, add_float);
    if (reason == Stop::wide) multiply_pending(lanes);
    if (reason == Stop::tf32) multiply<double, 8, 1>(lanes, tf32, add_float);
    for (int lane = 0; reason == Stop::shuffle && lane < warp_size; ++lane)
        lanes[lane]->a[2] = lanes[lane ^ lanes[lane]->a[1]]->a[0];
    if (reason == Stop::largest) {
        const uint32_t largest =
            std::ranges::max(lanes, {}, [](const Thread* own) { return own->a[0]; })->a[0];
        for (Thread* const own : lanes) own->a[2] = largest;
    }
    for (int index = 0; reason == Stop::transpose && index < 4 * warp_size; ++index) {
        const int lane = index / 4;
        const auto half_in = [&](int row) -> uint32_t {
            return lanes[index % 4 * 8 + lane % 4 * 2 + row]->a[lane / 8] >> lane / 4 % 2 * 16 & 0xFFFF;
        };
        static_cast<uint32_t*>(lanes[lane]->sums)[index % 4] = half_in(0) | half_in(1) << 16;
    }
}

// Every other block runs its warps and lanes backwards, so that a missing barrier is likely to show.
int in_turn(int turn, int count) {
    return machine.backwards ? count - 1 - turn : turn;
}

// As far as the block's next barrier, or its end.
Stop run_warp(int warp) {
    Warp lanes;
    for (int lane = 0; lane < warp_size; ++lane) lanes[lane] = &machine.threads[warp * warp_size + lane];
    for (;;) {
        for (int turn = 0; turn < warp_size; ++turn) {
            const int lane = in_turn(turn, warp_size);
            machine.current = lanes[lane];
            machine.current_number = warp * warp_size + lane;
            lanes[lane]->fiber = std::move(lanes[lane]->fiber).resume();
            if (machine.error) std::rethrow_exception(std::exchange(machine.error, nullptr));
        }
        const Stop reason = lanes[0]->stop;
        if (std::ranges::count(lanes, reason, &Thread::stop) != warp_size)
            fail("the lanes of a warp parted ways");
        if (reason == Stop::end || reason == Stop::block) return reason;
        work_together(lanes, reason);
    }
}

void run_block(int warps) {
    machine.backwards = !machine.backwards;
    for (int ended = 0; ended < warps;) {
        for (int turn = 0; turn < warps; ++turn) ended += run_warp(in_turn(turn, warps)) == Stop::end ? 1 : 0;
        if (ended != 0 && ended != warps) fail("a warp ended while others waited at a barrier");
        for (int number = 0; number < warps * warp_size; ++number) {
            if (machine.threads[number].descriptors != machine.threads[number / 128 * 128].descriptors)
                fail("the threads of a warpgroup disagree about wgmma");
        }
    }
}

float flushed(float number) {
    return std::fpclassify(number) == FP_SUBNORMAL ? 0 * number : number;
}

// What was there is lost at once, and the new bytes come as late as they may.
void start_copy_of(size_t bytes, void* to, const void* from, size_t real_bytes) {
    check_bounds(to, bytes, bytes);
    if (real_bytes > 0) check_bounds(from, real_bytes, bytes);
    std::memset(to, 0xFF, bytes);
    machine.current->copies.push_back({to, from, bytes, real_bytes, machine.current->batches});
}

void stop_to_multiply(Stop reason, void* sums, const Words4& a, const Words2& b) {
    machine.current->sums = sums;
    machine.current->a = a;
    machine.current->b = b;
    stop_for(reason);
}

}  // namespace

emulator::Memory::Memory(uint64_t bytes) : data_(machine.arena.take(bytes)), bytes_(bytes) {
    std::memset(data_, 0xFF, bytes);
}

emulator::Memory::~Memory() {
    machine.arena.give_back(data_, bytes_);
}

void emulator::spoil_wgmma(bool spoils) {
    machine.spoils_wgmma = spoils;
}

void emulator::require_memory(gpu::Address address, uint64_t bytes) {
    for (uint64_t first = 0; first < bytes; first += 1024)
        check_bounds(global_memory(address + first), std::min<uint64_t>(bytes - first, 1024), 1);
}

void emulator::run(const Launch& launch, const void* argument) {
    if (launch.blocks < 1 || launch.threads > 1024 || launch.threads % warp_size != 0 ||
        launch.shared_bytes > hopper_shared_bytes || launch.argument.size() > 4096)
        fail("CUDA would refuse {} blocks of {} threads with {} shared bytes", launch.blocks, launch.threads,
             launch.shared_bytes);
    while (std::ssize(machine.threads) < launch.threads)
        machine.threads.emplace_back().fiber = boost::context::fiber(thread_main);
    machine.launch = &launch;
    machine.argument = argument;
    for (Thread& own : machine.threads) own.has_hidden_copies = false;
    machine.arena.allow(machine.shared, hopper_shared_bytes, false);
    machine.arena.allow(machine.shared, launch.shared_bytes, true);
    try {
        for (machine.block = 0; machine.block < launch.blocks; ++machine.block) {
            std::memset(machine.shared, 0xFF, launch.shared_bytes);
            run_block(launch.threads / warp_size);
        }
    } catch (const Error&) {
        machine.threads.clear();
        throw;
    }
}

int thread() {
    return machine.current_number;
}

void sync_block() {
    stop_for(Stop::block);
}

void sync_block_anywhere() {
    stop_for(Stop::block);
}

void sync_warp() {
    stop_for(Stop::warp);
}

uint32_t shuffle_word(uint32_t value, int mask) {
    machine.current->a = {{value, static_cast<uint32_t>(mask)}};
    stop_for(Stop::shuffle);
    return machine.current->a[2];
}

uint32_t largest_in_warp(uint32_t value) {
    machine.current->a = {{value}};
    stop_for(Stop::largest);
    return machine.current->a[2];
}

std::byte* global_memory(uint64_t address) {
    return std::bit_cast<std::byte*>(address);
}

std::byte* shared_memory() {
    return machine.shared;
}

void await_earlier_kernel() {
    machine.current->has_awaited = true;
}

void admit_next_kernel() {
    if (!machine.current->has_awaited) fail("a kernel admits the next before the earlier one has ended");
}

// Blocks run one after another here.
void fence_memory() {}

void check_access(const void* place, size_t bytes, size_t alignment, bool is_hosts) {
    check_bounds(place, bytes, alignment);
    if (machine.current->has_awaited || is_hosts) return;
    if (std::bit_cast<uint64_t>(place) - std::bit_cast<uint64_t>(machine.shared) >= hopper_shared_bytes)
        fail("an access comes before the earlier kernel has ended");
}

void touch_argument(const int& /*word*/) {}

void prefetch(const void* place) {
    check_bounds(place, 1, 1);
}

void start_copy(void* to, const void* from, bool is_real) {
    start_copy_of(16, to, from, is_real ? 16 : 0);
}

void start_streaming_copy(void* to, const void* from, bool is_real) {
    start_copy_of(16, to, from, is_real ? 16 : 0);
}

void start_word_copy(void* to, const void* from) {
    start_copy_of(4, to, from, 4);
}

void end_copy_batch() {
    ++machine.current->batches;
}

void wait_for_copies(int latest_batches_left) {
    if (latest_batches_left > 3) fail("ptx.h cannot leave {} batches of copies", latest_batches_left);
    std::erase_if(machine.current->copies, [&](const PendingCopy& copy) {
        const bool due = copy.batch < machine.current->batches - latest_batches_left;
        if (due) std::memcpy(std::memset(copy.to, 0, copy.bytes), copy.from, copy.real_bytes);
        machine.current->has_hidden_copies |= due;
        return due;
    });
}

int atomic_add(int& target, int value) {
    return std::exchange(target, target + value);
}

uint32_t atomic_add(uint32_t& target, uint32_t value) {
    return std::exchange(target, target + value);
}

uint32_t atomic_or(uint32_t& target, uint32_t value) {
    return std::exchange(target, target | value);
}

void add_in_memory(float& target, float value) {
    target = flushed(flushed(target) + flushed(value));
}

void add_in_memory(Quad& target, const Quad& values) {
    for (int index = 0; index < 4; ++index) add_in_memory(target[index], values[index]);
}

float power_of_two(float exponent) {
    return flushed(std::exp2(exponent));
}

float reciprocal(float value) {
    return flushed(1 / flushed(value));
}

float reciprocal_root(float value) {
    return 1 / std::sqrt(flushed(value));
}

int sum_of_bytes(uint32_t word) {
    const auto bytes = std::bit_cast<std::array<int8_t, 4>>(word);
    return std::accumulate(bytes.begin(), bytes.end(), 0);
}

Words4 load_transposed(const void* row) {
    check_bounds(row, 16, 16);
    Words4 words{};
    stop_to_multiply(Stop::transpose, words.data(), *static_cast<const Words4*>(row), {});
    return words;
}

float from_half(uint32_t bits) {
    return half_to_float(bits);
}

uint32_t to_half(float value) {
    return float_to_half(value);
}

uint32_t to_halves(float low, float high) {
    return to_half(low) | to_half(high) << 16;
}

uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    if ((selector & 0x8888) != 0) fail("a selector of bytes is above 7");
    uint32_t result = 0;
    for (int index = 0; index < 4; ++index)
        result |= ((uint64_t{high} << 32 | low) >> (selector >> 4 * index & 7) * 8 & 0xFF) << 8 * index;
    return result;
}

void multiply_bytes(IntegerSums& sums, const Words4& a, const Words2& b) {
    stop_to_multiply(Stop::bytes_32, sums.data(), a, b);
}

void multiply_bytes(IntegerSums& sums, const Words2& a, uint32_t b) {
    stop_to_multiply(Stop::bytes_16, sums.data(), {{a[0], a[1]}}, {{b}});
}

void multiply_halves(Quad& sums, const Words4& a, const Words2& b) {
    stop_to_multiply(Stop::halves, sums.data(), a, b);
}

void multiply_tf32(Quad& sums, const Words4& a, const Words2& b) {
    stop_to_multiply(Stop::tf32, sums.data(), a, b);
}

uint32_t shared_address(const void* place) {
    return static_cast<uint32_t>(static_cast<const std::byte*>(place) - machine.shared);
}

void show_copies_to_warpgroups() {
    machine.current->has_hidden_copies = false;
}

void start_wide_multiplies(std::array<WideSums, 2>& sums, WideOperands& a, uint64_t first_b) {
    for (int index = 0; index < 16; ++index) {
        machine.current->multiplies.push_back(
            {&sums[index % 2], a[index / 2][index % 2], first_b + wide_step(index / 2), index >= 2});
    }
    machine.current->descriptors = machine.current->descriptors * 31 + first_b;
}

void wait_for_wide_multiplies(std::array<WideSums, 2>& /*sums*/) {
    stop_for(Stop::wide);
}

}  // namespace taruca::cuda
