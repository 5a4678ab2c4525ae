#!/bin/sh
# Installs a release of Taruca on Linux or macOS, for this user, and opens a chat if there is a terminal.
# Arguments run Taruca with those in place of the chat: `sh install.sh --version` only installs.
#
#     TARUCA_RELEASE   the address of the release's files
#     TARUCA_PREFIX    where bin/taruca and lib/taruca-release go; ~/.local by default
set -eu

fail() {
    echo "Taruca was not installed: $*" >&2
    exit 1
}

# Whether the version $1 is before $2.$3.
before() {
    echo "$1" | awk -F. -v major="$2" -v minor="$3" '{ exit !($1 < major || $1 == major && $2 < minor) }'
}

choose_target() {
    instead="It can be built from source: see docs/installing.md."
    case $(uname -s) in
    Linux)
        case $(uname -m)-$(getconf LONG_BIT 2>/dev/null || echo 64) in
        x86_64-64) target=linux-x86_64 ;;
        aarch64-64 | arm64-64) target=linux-aarch64 ;;
        *) fail "it needs a 64-bit system on x86-64 or Arm, and this one is not ($(uname -m))." ;;
        esac
        glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null) ||
            fail "its binaries need glibc, and this system has another C library. The Dockerfile works here."
        ! before "${glibc#* }" 2 28 || fail "its binaries need glibc 2.28 or later, and this system has $glibc. $instead"
        ;;
    Darwin)
        # uname says x86_64 in a shell that Rosetta runs.
        [ "$(sysctl -n hw.optional.arm64 2>/dev/null)" = 1 ] || fail "its binaries for macOS need Apple silicon. $instead"
        version=$(sw_vers -productVersion)
        ! before "$version" 26 0 || fail "it needs macOS 26 or later, and this is $version."
        target=macos-arm64
        ;;
    MINGW* | MSYS* | CYGWIN*) fail "on Windows, run install.ps1 in PowerShell." ;;
    *) fail "it runs on Linux, macOS and Windows, and this is $(uname -s)." ;;
    esac
}

download() {
    if command -v curl >/dev/null; then
        curl -fsSL -o "$work/$1" "$release/$1"
    elif command -v wget >/dev/null; then
        wget -q -O "$work/$1" "$release/$1"
    else
        fail "neither curl nor wget is here."
    fi || fail "could not download $release/$1."
}

# A function, so that half a download of this script does nothing.
main() {
    release=${TARUCA_RELEASE:-@RELEASE@}
    prefix=${TARUCA_PREFIX:-$HOME/.local}
    case $release in @*) fail "this copy belongs to no release. Set TARUCA_RELEASE to the address of one's files." ;; esac
    choose_target
    archive=taruca-$target.tar.gz

    mkdir -p "$prefix/bin" "$prefix/lib"
    prefix=$(cd "$prefix" && pwd)
    # An upgrade replaces the whole folder.
    [ -z "$(find "$prefix/lib/taruca-release" -name '*.gguf' -o -name '*.safetensors' 2>/dev/null)" ] ||
        fail "$prefix/lib/taruca-release holds models. Move them elsewhere, and try again."
    work=$(mktemp -d "$prefix/lib/taruca-download.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    trap 'exit 1' HUP INT TERM
    echo "Downloading $release/$archive" >&2
    download SHA256SUMS
    download "$archive"
    wanted=$(awk -v name="$archive" '$2 == name { print $1 }' "$work/SHA256SUMS")
    if command -v sha256sum >/dev/null; then found=$(sha256sum <"$work/$archive"); else found=$(shasum -a 256 <"$work/$archive"); fi
    [ "${found%% *}" = "$wanted" ] || fail "$archive does not have the checksum that the release gives for it."

    # An earlier version stays until this one is known to run.
    tar -xzf "$work/$archive" -C "$work" --no-same-owner
    said=$("$work/taruca/bin/taruca" --version 2>&1) || fail "it does not start on this system: $said"
    rm -rf "$prefix/lib/taruca-release"
    mv "$work/taruca" "$prefix/lib/taruca-release"
    ln -sf ../lib/taruca-release/bin/taruca "$prefix/bin/taruca"
    rm -rf "$work"
    echo "Installed $said as $prefix/bin/taruca" >&2
    case :$PATH: in *:"$prefix/bin":*) ;; *) echo "To call it by its name, add $prefix/bin to your PATH." >&2 ;; esac

    # Under `curl | sh`, standard input is this script.
    if [ -t 1 ] && (: </dev/tty) 2>/dev/null; then
        [ $# -gt 0 ] || set -- run HuggingFaceTB/SmolLM2-135M-Instruct
        exec "$prefix/bin/taruca" "$@" </dev/tty
    fi
    [ $# -eq 0 ] || exec "$prefix/bin/taruca" "$@"
}

main "$@"
