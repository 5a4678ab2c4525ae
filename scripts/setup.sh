# shellcheck shell=bash
# Shared by ./start, ./check and .ci/run, which source it. Everything here reports on standard error,
# and keeps to bash 3.2, which is macOS's.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Packages go by Debian's names. packages.txt has the other systems'.
build_packages=(ca-certificates cmake g++ ninja-build pkg-config libboost-dev libcli11-dev libcurl4-openssl-dev libedit-dev
    libfmt-dev libonig-dev libssl-dev libutf8proc-dev nlohmann-json3-dev
    libsndfile1-dev libsoxr-dev libpng-dev libturbojpeg0-dev libwebp-dev zlib1g-dev
    libjs-katex libjs-marked node-dompurify node-prismjs)
page_libraries=(dompurify@3.2.7 katex@0.16.22 marked@4.3.0 prismjs@1.30.0)
vulkan_packages=(glslc libvulkan-dev)

say() {
    echo "$*" >&2
}

package_manager() {
    local manager
    for manager in apt-get dnf pacman brew; do
        if command -v "$manager" >/dev/null; then echo "$manager" && return; fi
    done
}

# What package manager $1 calls the Debian packages after it, one to a line.
local_names() {
    awk -v manager="$1" -v wanted="${*:2}" '
        BEGIN { column = manager == "dnf" ? 2 : manager == "pacman" ? 3 : manager == "brew" ? 4 : 1 }
        { names[$1] = $column }
        END {
            count = split(wanted, list, " ")
            for (i = 1; i <= count; i++) print (list[i] in names) ? names[list[i]] : list[i]
        }' "$root/scripts/packages.txt" | tr , '\n' | awk '$0 != "-" && !seen[$0]++'
}

is_installed() {
    case $1 in
        apt-get) [ "$(dpkg-query -W -f '${db:Status-Status}' "$2")" = installed ] ;;
        dnf) rpm -q --whatprovides "$2" ;;
        pacman) pacman -T "$2" ;;
        brew) [ -e "$(brew --prefix)/opt/$2" ] ;;
    esac >/dev/null 2>&1
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        say "That needs root, and there is no sudo. Please install those packages, and run this again."
        exit 1
    fi
}

# Ubuntu lacks some that only tests or a GPU need, such as glslc in 22.04.
install_with_apt() {
    local package offered=''
    as_root apt-get -o DPkg::Lock::Timeout=600 update -qq
    for package in "$@"; do
        if [[ $(LC_ALL=C apt-cache policy "$package") == *Candidate:\ [0-9]* ]]; then
            offered+=" $package"
        else
            say "This system does not offer $package. Going on without it."
        fi
    done
    # shellcheck disable=SC2086  # a list of words
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends $offered
}

# Installs those of the named Debian packages that are missing, or their equivalents.
install_packages() {
    local manager package missing=()
    manager=$(package_manager)
    if [ -z "$manager" ]; then
        [ -e "$root/build/build.ninja" ] ||
            say "This system has none of apt, dnf, pacman and brew. Please have what Debian calls: $*"
        return 0
    fi
    for package in $(local_names "$manager" "$@"); do
        is_installed "$manager" "$package" || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    say "Installing ${missing[*]}"
    case $manager in
        apt-get) install_with_apt "${missing[@]}" ;;
        dnf) as_root dnf install -y -q "${missing[@]}" ;;
        pacman) # refreshing its lists without upgrading the system can break Arch, so that is left to the user
            as_root pacman -S --needed --noconfirm "${missing[@]}" || { say "Run pacman -Syu, and then this again." && exit 1; } ;;
        brew) brew install -q "${missing[@]}" ;;
    esac >&2 </dev/null
}

# What the program needs. Where the system does not package the chat page's libraries, npm puts them in build/.
install_for_build() {
    if [ "$(uname)" = Darwin ] && [ "$(sw_vers -productVersion | cut -d. -f1)" -lt 26 ]; then
        say "Taruca needs macOS 26 or later: the C++ library of earlier ones lacks parts of C++20."
        exit 1
    fi
    install_packages "${build_packages[@]}"
    # Ubuntu 22.04's usual compiler is too old.
    if [ -z "${CXX:-}" ] && [ "$(package_manager)" = apt-get ] && [ "$(g++ -dumpversion)" = 11 ]; then
        install_packages g++-12
        export CXX=g++-12
    fi
    if [ "$(package_manager)" != apt-get ] && [ ! -d "$root/build/node_modules" ] && command -v npm >/dev/null; then
        mkdir -p "$root/build"
        npm install --prefix "$root/build" --no-save --ignore-scripts --silent "${page_libraries[@]}" >&2
    fi
}

# A machine with a GPU gets what the Vulkan back end needs, if it can. NVIDIA's driver brings its own Vulkan.
install_for_gpu() {
    local packages=("${vulkan_packages[@]}")
    if [ ! -e /dev/nvidiactl ] && [ "$(uname)" != Darwin ]; then
        [ -e /dev/dri/renderD128 ] || return 0
        packages+=(mesa-vulkan-drivers)
    fi
    (install_packages "${packages[@]}") || say "Going on without the Vulkan back end."
}

# Makes .venv hold tests/requirements.txt.
install_python_tools() {
    local wanted=$root/tests/requirements.txt held=$root/.venv/requirements.txt
    cmp -s "$wanted" "$held" && return
    say "Installing into .venv: $(xargs <"$wanted")"
    python3 -m venv "$root/.venv"
    "$root/.venv/bin/pip" install -q -r "$wanted" >&2
    cp "$wanted" "$held"
}

# Configures build/ with a preset, and any further options. A folder that another generator made is started afresh.
configure() {
    [ -e "$root/build/build.ninja" ] || rm -rf "$root/build/CMakeCache.txt" "$root/build/CMakeFiles"
    cmake -S "$root" --preset "$@" --log-level=WARNING >&2
}

# Builds targets, and says nothing when there is nothing to build.
build() {
    ninja -C "$root/build" -j "$(build_jobs)" "$@" </dev/null | {
        grep --line-buffered -v -e '^ninja: Entering' -e '^ninja: no work' -e 'Re-checking globbed' >&2 || true
    }
}

# Builds a target from nothing, with the time left in place of ninja's lines. The estimate starts from a usual
# processor's pace, which counts as ten files, and moves to this machine's. Later files take a quarter longer.
build_with_progress() {
    local jobs files compiled=0 line began=$SECONDS left
    jobs=$(build_jobs)
    files=$(ninja -C "$root/build" -t commands "$1" | grep -c -e ' -c ')
    local usual=$((10 * 14 / (jobs < 8 ? jobs : 8))) # seconds for ten files; past 8 jobs the largest sets the pace
    say "Building Taruca with $jobs of $(cores) cores. The first time takes about $(((files * usual / 10 + 59) / 60)) min."
    build "$1" 2>&1 | while IFS= read -r line; do
        if [[ $line == \[*'] Building'* ]]; then
            compiled=$((compiled + 1))
            left=$(((files - compiled) * (usual + (SECONDS - began) * 5 / 4) / (10 + compiled)))
            printf '[%d/%d] about %d:%02d left\n' "$compiled" "$files" $((left / 60)) $((left % 60)) >&2
        elif [[ $line != \[* ]]; then
            say "$line"
        fi
    done
}

# Builds the CUDA module for this machine's cards, if any is new enough. Taruca starts without it, whatever fails.
build_cuda_module() {
    local cards nvcc version note=$root/build/cuda-cards
    cards=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null |
        tr -d . | awk '/^[0-9]+$/ && $1 >= 80' | sort -u | paste -sd ';' -) || true
    [ -n "$cards" ] || return 0
    nvcc=$(PATH=$PATH:/usr/local/cuda/bin command -v nvcc) || true
    version=$("${nvcc:-false}" --version | sed -n 's/.*release \([0-9]*\).*/\1/p') || true
    if [ "$(cat "$note" 2>/dev/null)" != "$cards $nvcc $version" ]; then
        echo "$cards $nvcc $version" >"$note"
        if ((version >= 12)); then
            configure cuda -U 'CUDA*' "-DCUDAToolkit_ROOT=$(dirname "$(readlink -f "$nvcc")")/.." \
                "-DTARUCA_CUDA_ARCHITECTURES=$cards"
        else
            say "For the CUDA back end, install NVIDIA's CUDA Toolkit 12 or later (its package cuda-toolkit, from"
            say "https://developer.nvidia.com/cuda-downloads) and run ./start again. Until then, Taruca uses Vulkan."
        fi
    fi
    ((version < 12)) || build taruca_cuda || say "The CUDA module did not build. Taruca goes on without it."
}

cores() {
    nproc 2>/dev/null || getconf _NPROCESSORS_ONLN
}

# A compiler may need a gigabyte, so a small machine or container runs fewer of them than it has cores.
build_jobs() {
    local gigabytes limit cores
    if [ -n "${CMAKE_BUILD_PARALLEL_LEVEL:-}" ]; then echo "$CMAKE_BUILD_PARALLEL_LEVEL" && return; fi
    if [ "$(uname)" = Darwin ]; then
        gigabytes=$(($(sysctl -n hw.memsize) >> 31)) # half of it
    else
        gigabytes=$(awk '/^MemAvailable/ { print int($2 / 1048576) }' /proc/meminfo)
    fi
    limit=$(cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null | head -n 1 || true)
    if [[ $limit =~ ^[0-9]+$ ]] && ((limit >> 30 < gigabytes)); then gigabytes=$((limit >> 30)); fi
    cores=$(cores)
    echo $((gigabytes < 1 ? 1 : gigabytes < cores ? gigabytes : cores))
}
