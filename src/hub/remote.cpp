#include "hub/remote.h"

#include <fstream>
#include <utility>

#include "base/log.h"
#include "base/units.h"
#include "hub/checksum.h"
#include "os/descriptor.h"
#include "os/sparse_file.h"
#include "os/system.h"

namespace taruca::hub {
namespace {

constexpr int max_pages = 1000;
constexpr uint64_t min_start_bytes = 1 << 18;
constexpr uint64_t max_start_bytes = 1 << 28;  // a damaged header would never be enough

}  // namespace

Remote::Remote(std::string repository, int attempts)
    : repository_(std::move(repository)),
      connection_(connection_from_environment()),
      client_(connection_, attempts) {}

std::string Remote::newest_commit() {
    const std::string url = fmt::format("{}/api/models/{}/revision/main", connection_.endpoint, repository_);
    return parse_commit(client_.get_page(url).body, "the hub's description of " + repository_);
}

Listing Remote::list(const std::string& commit) {
    std::string url =
        fmt::format("{}/api/models/{}/tree/{}?recursive=true", connection_.endpoint, repository_, commit);
    Listing listing;
    for (int pages = 0; !url.empty(); ++pages) {
        if (pages == max_pages) fail("the hub's listing of {} has over {} pages", repository_, max_pages);
        HttpClient::Page page = client_.get_page(url);
        listing.merge(parse_tree_page(page.body, "the hub's listing of " + repository_));
        url = std::move(page.next_url);
    }
    return listing;
}

std::string Remote::url_of(const std::string& commit, const std::string& path) const {
    return fmt::format("{}/{}/resolve/{}/{}", connection_.endpoint, repository_, commit, escape_path(path));
}

void Remote::download(const std::string& commit, const std::string& path, const ListedFile& file,
                      const std::filesystem::path& partial, const DownloadWatcher& watcher) {
    if (present(partial) && std::filesystem::file_size(partial) > file.size) std::filesystem::remove(partial);
    const Descriptor output = Descriptor::appending(partial);
    const uint64_t offset = std::filesystem::file_size(partial);
    const std::filesystem::path folder = partial.parent_path();
    // Some network file systems report no capacity at all.
    if (const auto space = std::filesystem::space(folder);
        space.capacity > 0 && file.size - offset > space.available) {
        fail("{} needs {}, but {} has {} free; make room, or set HF_HOME to a folder on another disk", path,
             format_size(file.size - offset), folder.string(), format_size(space.available));
    }
    Checksum sum(file, partial);
    log_info("{} {} ({})", offset > 0 ? "resuming" : "downloading", path, format_size(file.size));
    uint64_t done = offset;
    client_.download(url_of(commit, path), offset, file.size, path, [&](std::string_view bytes) {
        output.write(std::as_bytes(std::span(bytes)), partial);
        sum.add(bytes);
        done += bytes.size();
        if (watcher) watcher(file.checksum(), done, file.size);
    });
    output.flush_to_disk(partial);

    const std::string checksum = sum.finish();
    if (checksum == file.checksum()) return;
    std::filesystem::remove(partial);
    if (offset == 0) {
        fail("{} arrived with checksum {}, but should have {}; it was deleted, so try again", path, checksum,
             file.checksum());
    }
    log_warning("{} has the wrong checksum; starting it afresh", path);
    download(commit, path, file, partial, watcher);
}

void Remote::download_start(const std::string& commit, const std::string& path, const ListedFile& file,
                            const std::filesystem::path& output, const IsEnough& is_enough) {
    struct Enough : std::exception {};
    std::filesystem::create_directories(output.parent_path());
    std::ofstream stream(output, std::ios::binary);
    uint64_t size = 0;
    uint64_t next_check = min_start_bytes;
    try {
        const auto take = [&](std::string_view bytes) {
            if (!(stream << bytes).flush()) fail("cannot write {}", output.string());
            size += bytes.size();
            if (size < next_check) return;
            if (size > max_start_bytes || is_enough(output)) throw Enough();
            next_check = size + size / 2;
        };
        client_.download(url_of(commit, path), 0, file.size, path, take, min_start_bytes);
    } catch (const Enough&) {
        extend_sparsely(output, file.size);
    }
}

void Remote::explain(const HttpError& error) const {
    const bool has_token = !connection_.token.empty();
    const std::string give_token =
        is_token_disabled() ? "unset HF_HUB_DISABLE_IMPLICIT_TOKEN" : "set HF_TOKEN";
    if (error.code == "GatedRepo") {
        fail("{0} is gated: accept its terms at https://huggingface.co/{0} and {1} ({2})", repository_,
             has_token ? "check that your token is valid and may read gated repositories" : give_token,
             error.what());
    }
    // To a stranger, the hub answers 401 for both a private repository and one that does not exist.
    if (error.status == 401 || error.status == 403 || error.status == 404) {
        fail("cannot find {} on the hub: check the spelling{} ({})", repository_,
             has_token ? ", and that your token is valid and may read it"
                       : ", or " + give_token + " if it is private",
             error.what());
    }
    fail("cannot download {}: {}", repository_, error.what());
}

}  // namespace taruca::hub
