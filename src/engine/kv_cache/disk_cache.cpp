#include "engine/kv_cache/disk_cache.h"

#include <set>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/units.h"
#include "os/file.h"
#include "os/private_files.h"
#include "os/system.h"

namespace taruca {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t max_queued_bytes = 32 << 20;
constexpr int64_t block_bytes = 4096;

// A file is its heading, the page's bytes, and the digest of both. A heading is this and then the keys.
// The version is part of a file's name, so files of another are never opened, and grow old.
struct Header {
    std::array<char, 8> magic{'t', 'a', 'r', 'u', 'c', 'a', 'k', 'v'};
    uint32_t version = 2;
    uint32_t kind = 0;
    uint32_t key_count = 0;
    Digest model{};
    Digest before{};
};
static_assert(std::has_unique_object_representations_v<Header>);

std::vector<std::byte> heading_of(const Digest& model, const Address& address) {
    const Header header{.kind = static_cast<uint32_t>(address.kind),
                        .key_count = static_cast<uint32_t>(address.size()),
                        .model = model,
                        .before = address.before};
    std::vector<std::byte> heading(sizeof header + std::span(address.keys).size_bytes());
    std::ranges::copy(std::as_bytes(std::span(address.keys)),
                      std::ranges::copy(std::as_bytes(std::span(&header, 1)), heading.begin()).out);
    return heading;
}

template <class Value>
Value read_at(const InputFile& file, uint64_t offset) {
    Value value{};
    file.read(offset, std::as_writable_bytes(std::span(&value, 1)));
    return value;
}

// MODEL-ADDRESS.page, and while it is being written a suffix. The folder's other files are left alone.
constexpr size_t name_length = 16 + 1 + 32 + 5;
bool is_page_name(std::string_view name) {
    return name.size() >= name_length && name.find_first_not_of("0123456789abcdef-") == name_length - 5 &&
           name.substr(name_length - 5).starts_with(".page");
}

// Another process may have been first.
void remove_if_there(const fs::path& path) {
    std::error_code ignored;
    fs::remove(path, ignored);
}

struct Listed {
    fs::file_time_type time;
    std::string name;
    uint64_t bytes;
};

// Oldest first. Another process may remove a file at any moment.
std::vector<Listed> list_pages(const fs::path& folder) {
    std::vector<Listed> pages;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
        std::string name = entry->path().filename().string();
        if (!is_page_name(name)) continue;
        std::error_code gone;
        const auto time = entry->last_write_time(gone);
        const auto size = static_cast<int64_t>(gone ? 0 : entry->file_size(gone));
        if (!gone)
            pages.push_back({time, std::move(name), static_cast<uint64_t>(round_up(size, block_bytes))});
    }
    std::ranges::sort(pages, {}, &Listed::time);
    return pages;
}

}  // namespace

DiskCache::DiskCache(DiskOptions options, const ByKind<uint64_t>& page_bytes)
    : options_(std::move(options)),
      page_bytes_(page_bytes),
      prefix_(short_hexadecimal(Hasher().add(Header{.model = options_.model}).finish(), 8) + "-") {
    make_private_folder(options_.folder);
    survey(0);
    writer_ = std::jthread([this] { serve(); });
}

DiskCache::~DiskCache() {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    changed_.notify_all();
}

std::optional<Address> DiskCache::closest(const Address& wanted) const {
    const std::lock_guard lock(mutex_);
    const auto found = closest_in(files_, wanted);
    return found == files_.end() ? std::nullopt : std::optional(found->first);
}

bool DiskCache::read(const Address& address, std::span<std::byte> bytes) {
    const fs::path path = options_.folder / name_of(address);
    try {
        const InputFile file(path);
        const std::vector<std::byte> heading = heading_of(options_.model, address);
        std::vector<std::byte> found(heading.size());
        file.read(0, found);
        file.read(heading.size(), bytes);
        if (found == heading && read_at<Digest>(file, heading.size() + bytes.size()) ==
                                    Hasher().add_bytes(heading).add_bytes(bytes).finish()) {
            return true;
        }
        log_warning("ignoring {}, which is damaged", path.string());
    } catch (const Error& error) {
        if (present(path)) log_warning("ignoring a cached page: {}", error.what());
    }
    forget(address);
    return false;
}

void DiskCache::write(Address address, std::vector<std::byte> bytes, Time time) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back({std::move(address), std::move(bytes), time});
    queued_ += tasks_.back().weight();
    changed_.notify_all();
}

bool DiskCache::has_room(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    const auto roomy = [&] { return queued_ < max_queued_bytes; };
    return patience.count() == 0 ? roomy() : changed_.wait_for(lock, patience, roomy);
}

uint64_t DiskCache::bytes() const {
    const std::lock_guard lock(mutex_);
    return bytes_;
}

void DiskCache::serve() {
    std::unique_lock lock(mutex_);
    while (true) {
        changed_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
        if (tasks_.empty()) return;
        const DiskTask task = std::move(tasks_.front());
        tasks_.pop_front();
        lock.unlock();
        try {
            perform(task);
        } catch (const std::exception& error) {
            if (!std::exchange(failing_, true)) log_warning("the cache is not being saved: {}", error.what());
        }
        lock.lock();
        queued_ -= task.weight();
        changed_.notify_all();
    }
}

void DiskCache::perform(const DiskTask& task) {
    const std::optional<Address> known = closest(task.address);
    if (!task.bytes.empty() && known != task.address) {
        store(task);
        if (known && task.address.serves(*known)) forget(*known);
    }
    std::error_code error;
    fs::last_write_time(options_.folder / name_of(task.address), task.time, error);
    if (error) forget(task.address);
}

void DiskCache::store(const DiskTask& task) {
    const uint64_t size = file_bytes(task.address);
    if (size > options_.max_bytes) {
        fail("a page takes {}, and --cache-disk allows {}", format_size(size),
             format_size(options_.max_bytes));
    }
    if (size > allowance_) survey(size);
    allowance_ -= size;
    const std::vector<std::byte> heading = heading_of(options_.model, task.address);
    const Digest digest = Hasher().add_bytes(heading).add_bytes(task.bytes).finish();
    write_privately(options_.folder / name_of(task.address),
                    {heading, task.bytes, std::as_bytes(std::span(digest))});
    failing_ = false;
    remember(task.address);
}

// Makes room for what is incoming, and learns what other processes have added and removed.
void DiskCache::survey(uint64_t incoming) {
    const std::vector<Listed> pages = list_pages(options_.folder);
    uint64_t total = 0;
    for (const Listed& page : pages) total += page.bytes;
    const uint64_t share = std::max(incoming, options_.max_bytes / 16);
    const uint64_t limit = options_.max_bytes - (incoming > 0 ? share : 0);
    std::set<std::string> unknown;
    for (const Listed& page : pages) {
        if (total > limit) {
            remove_if_there(options_.folder / page.name);
            total -= page.bytes;
        } else if (page.name.starts_with(prefix_) && page.name.size() == name_length) {
            unknown.insert(page.name);
        }
    }
    allowance_ = std::min(share, options_.max_bytes - total);
    {
        const std::lock_guard lock(mutex_);
        std::erase_if(files_, [&](const auto& file) {
            const bool gone = unknown.erase(file.second) == 0;
            if (gone) bytes_ -= file_bytes(file.first);
            return gone;
        });
    }
    for (const std::string& name : unknown) {
        if (std::optional<Address> address = read_address(name)) remember(std::move(*address));
    }
}

// A file with a damaged header stays unknown, and is replaced or grows old.
std::optional<Address> DiskCache::read_address(const std::string& name) const {
    try {
        const InputFile file(options_.folder / name);
        const auto header = read_at<Header>(file, 0);
        if (header.kind >= page_kinds.size() || header.key_count > file.size() / sizeof(Key))
            return std::nullopt;
        Address address{page_kinds[header.kind], header.before, std::vector<Key>(header.key_count)};
        file.read(sizeof header, std::as_writable_bytes(std::span(address.keys)));
        if (name_of(address) == name) return address;
        return std::nullopt;
    } catch (const Error&) {
        return std::nullopt;
    }
}

void DiskCache::remember(Address address) {
    std::string name = name_of(address);
    const uint64_t size = file_bytes(address);
    const std::lock_guard lock(mutex_);
    if (files_.emplace(std::move(address), std::move(name)).second) bytes_ += size;
}

void DiskCache::forget(const Address& address) {
    remove_if_there(options_.folder / name_of(address));
    const std::lock_guard lock(mutex_);
    bytes_ -= files_.erase(address) * file_bytes(address);
}

std::string DiskCache::name_of(const Address& address) const {
    return prefix_ + short_hexadecimal(Hasher().add_bytes(heading_of(options_.model, address)).finish()) +
           ".page";
}

uint64_t DiskCache::file_bytes(const Address& address) const {
    const uint64_t heading = sizeof(Header) + address.size() * sizeof(Key);
    return round_up(static_cast<int64_t>(heading + page_bytes_[address.kind] + sizeof(Digest)), block_bytes);
}

}  // namespace taruca
