#include "os/launcher.h"

#include <unistd.h>

#include <fstream>
#include <optional>
#include <string>

#include "os/system.h"

namespace taruca {
namespace {

// Its folder in /proc. A script may stand between it and a rank.
std::optional<std::filesystem::path> find_mpirun() {
    for (int process = getppid(); process > 0;) {
        std::filesystem::path folder = "/proc/" + std::to_string(process);
        std::error_code hidden;
        const std::string program = std::filesystem::read_symlink(folder / "exe", hidden).filename();
        if (program == "orterun") return folder;
        std::ifstream status(folder / "status");
        for (std::string word; status >> word && word != "PPid:";) continue;
        if (!(status >> process)) break;
    }
    return std::nullopt;
}

}  // namespace

bool output_may_reach_terminal() {
    if (!is_terminal(stdout)) return false;
    if (environment_variable("OMPI_COMM_WORLD_SIZE").empty()) return true;
    const std::optional<std::filesystem::path> mpirun = find_mpirun();
    std::error_code hidden;
    return !mpirun || std::filesystem::is_character_file(*mpirun / "fd/1", hidden) || hidden;
}

}  // namespace taruca
