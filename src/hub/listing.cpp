#include "hub/listing.h"

#include <nlohmann/json.hpp>

#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "base/model_file_name.h"
#include "hub/http.h"

namespace taruca::hub {
namespace {

// Empty if the object lacks it, or it is not text.
std::string text_field(const Json& object, const char* name) {
    const auto field = object.find(name);
    return field != object.end() && field->is_string() ? field->get<std::string>() : "";
}

void add_file(Listing& listing, const std::string& path, const Json& entry, ListedFile file,
              std::string_view source) {
    if (!is_contained_path(path)) {
        return log_warning("{} names a file outside its folder, which is ignored: {:.200}", source, path);
    }
    const auto size = entry.find("size");
    if (size == entry.end() || !size->is_number_unsigned() ||
        !is_hexadecimal(file.checksum(), file.sha256.empty() ? 40 : 64)) {
        fail("{} gives no valid size and checksum for {:.200}", source, path);
    }
    file.size = size->get<uint64_t>();
    listing.emplace(path, std::move(file));
}

}  // namespace

std::set<std::string> paths_in(const Listing& listing) {
    std::set<std::string> paths;
    for (const auto& entry : listing) paths.insert(entry.first);
    return paths;
}

bool is_hexadecimal(std::string_view text, size_t digits) {
    return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string parse_commit(std::string_view json, std::string_view source) {
    std::string commit = text_field(parse_json(json, source), "sha");
    if (!is_hexadecimal(commit, 40)) fail("{} gives no valid commit", source);
    return commit;
}

Listing parse_tree_page(std::string_view json, std::string_view source) {
    const Json entries = parse_json(json, source);
    if (!entries.is_array()) fail("{} is not a list of files", source);
    Listing listing;
    for (const Json& entry : entries) {
        if (text_field(entry, "type") != "file") continue;
        ListedFile file{.git_hash = text_field(entry, "oid"), .xet_hash = text_field(entry, "xetHash")};
        if (entry.contains("lfs")) file.sha256 = text_field(entry["lfs"], "oid");
        // A gated repository lists its files to anyone, but with the checksums starred out.
        if (file.sha256.starts_with('*')) throw HttpError("its checksums are hidden", 403, "GatedRepo");
        add_file(listing, text_field(entry, "path"), entry, std::move(file), source);
    }
    return listing;
}

std::string format_cached_listing(const Listing& listing) {
    Json root = {{"format_version", 1}, {"files", Json::object()}};
    for (const auto& [path, file] : listing) {
        Json& entry = root["files"][path];
        entry["size"] = file.size;
        entry["blob_id"] = file.git_hash;
        if (!file.sha256.empty()) entry.update({{"lfs_sha256", file.sha256}, {"lfs_size", file.size}});
        if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
    }
    return root.dump(1);
}

std::optional<Listing> parse_cached_listing(std::string_view json) {
    constexpr std::string_view source = "a listing in the cache";
    try {
        const Json root = parse_json(json, source);
        if (root.at("format_version") != 1) return std::nullopt;
        Listing listing;
        for (const auto& [path, entry] : root.at("files").get_ref<const Json::object_t&>()) {
            ListedFile file{.git_hash = text_field(entry, "blob_id"),
                            .sha256 = text_field(entry, "lfs_sha256"),
                            .xet_hash = text_field(entry, "xet_hash")};
            add_file(listing, path, entry, std::move(file), source);
        }
        return listing;
    } catch (const Error&) {
        return std::nullopt;
    } catch (const Json::exception&) {
        return std::nullopt;
    }
}

}  // namespace taruca::hub
