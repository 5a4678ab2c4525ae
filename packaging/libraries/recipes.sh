# shellcheck shell=bash disable=SC2154,SC2086
# How ./build makes each library, with only what Taruca uses of it. A recipe runs in the library's source folder.
# All are static but libsndfile and libsoxr: under the LGPL, a user must be able to replace those.

# with_cmake TARGET OPTIONS...
with_cmake() {
    local -x CFLAGS="$CFLAGS ${quick:+-O0}"
    CXXFLAGS=$CFLAGS cmake -B out -G Ninja --toolchain "$prefix/toolchain.cmake" -Wno-dev -DCMAKE_BUILD_TYPE=None \
        -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR=lib -DBUILD_{SHARED_LIBS,TESTING,PROGRAMS,EXAMPLES}=OFF "${@:2}"
    ninja -C out -j "$jobs" "$1"
}

# with_compiler NAME FLAGS FILES... is for a library that needs no configuring, which takes longer than its build.
with_compiler() {
    printf '%s\n' "${@:3}" | xargs -P "$jobs" -I{} $CC $CFLAGS $2 ${quick:+-O0} -c {} -o {}.o
    find . -name '*.c.o' | sort | xargs "$AR" rcs "$prefix/lib/lib$1.a"
}

# headers FOLDER FILES...
headers() {
    install -D -m 644 -t "$prefix/include/$1" "${@:2}"
}

# describe NAME LIBRARIES [FLAGS] tells pkg-config of a library.
describe() {
    printf 'Name: %s\nDescription:\nVersion: %s\nLibs: -L%s/lib %s\nCflags: -I%s/include %s\n' "$1" \
        "$(dpkg-parsechangelog -S Version | sed 's/.*://; s/[-+].*//')" "$prefix" "$2" "$prefix" "${3:-}" \
        >"$prefix/lib/pkgconfig/$1.pc"
}

# It reads no configuration file: the system's may be for another version. The loops that count are in assembly.
build_openssl() {
    local without=(aria async autoload-config bf blake2 camellia cast cmac cmp cms comp ct des dgram dsa dso dtls
        ec2m engine gost idea legacy makedepend md4 mdc2 module nextprotoneg ocb psk rc2 rc4 rfc3779 rmd160 scrypt
        seed shared siphash siv sm2 sm3 sm4 srp srtp ssl-trace tests tls1 tls1_1 ts ui-console whirlpool)
    ./Configure "${target/windows-x86_64/mingw64}" --prefix="$prefix" --libdir=lib \
        --openssldir=/etc/ssl "${without[@]/#/no-}"
    make -j "$jobs" build_generated
    make -s -j "$jobs" libcrypto.a libssl.a
    cp libcrypto.a libssl.a "$prefix/lib"
    headers openssl include/openssl/*.h
    local needs="-ldl -pthread"
    [ $system = Linux ] || needs="-lws2_32 -lcrypt32"
    describe openssl "-lssl -lcrypto $needs"
}

# On Linux no path to certificates is built in, since each distribution has its own: Taruca looks for them.
build_curl() {
    local tls=(-DCURL_USE_OPENSSL=ON -DCURL_DISABLE_OPENSSL_AUTO_LOAD_CONFIG=ON -DCURL_CA_FALLBACK=ON)
    [ $system = Linux ] || tls=(-DCURL_USE_SCHANNEL=ON -DENABLE_UNICODE=ON)
    with_cmake install "${tls[@]}" -DCURL_CA_BUNDLE=none -DCURL_CA_PATH=none -DHTTP_ONLY=ON -DPICKY_COMPILER=OFF \
        -D{BUILD_CURL_EXE,ENABLE_MANUAL,CURL_ZLIB,CURL_USE_LIBPSL,CURL_USE_LIBSSH2,USE_LIBIDN2}=OFF \
        -DCURL_DISABLE_{ALTSVC,COOKIES,DOH,HSTS,NETRC,NTLM}=ON -DCMAKE_INSTALL_BINDIR="$PWD"
}

build_zlib() {
    with_compiler z -O2 !(gz*).c
    headers . zlib.h zconf.h
}

build_fmtlib() {
    with_cmake install -DFMT_{DOC,TEST}=OFF
}

build_libonig() {
    CFLAGS="$CFLAGS -O2" with_cmake onig
    cp out/libonig.a "$prefix/lib"
    headers . src/oniguruma.h
    describe oniguruma -lonig -DONIG_EXTERN=extern
}

build_utf8proc() {
    with_compiler utf8proc "-O2 -DUTF8PROC_STATIC" utf8proc.c
    headers . utf8proc.h
    describe libutf8proc -lutf8proc -DUTF8PROC_STATIC
}

build_libjpeg-turbo() {
    CFLAGS="$CFLAGS -O2" with_cmake turbojpeg-static -DENABLE_SHARED=OFF -DREQUIRE_SIMD=ON
    cp out/libturbojpeg.a "$prefix/lib"
    headers . turbojpeg.h
    describe libturbojpeg -lturbojpeg
}

build_libpng1.6() {
    cp scripts/pnglibconf.h.prebuilt pnglibconf.h
    with_compiler png "-O2 -I$prefix/include -DPNG_ARM_NEON_OPT=0" png!(test).c
    headers . png.h pngconf.h pnglibconf.h
    describe libpng "-lpng -lz"
}

build_libwebp() {
    with_compiler webp "-O2 -I." src/dec/*.c src/dsp/!(*enc*|cost*|ssim*|*mips*|*msa*).c src/utils/!(*encode*|*writer*).c
    headers webp src/webp/{decode,types}.h
    describe libwebp -lwebp
}

build_libsoxr() {
    with_cmake install -DBUILD_SHARED_LIBS=ON -DCMAKE_BUILD_TYPE=Release -DCMAKE_C_FLAGS_RELEASE=-O2 \
        -D{BUILD_TESTS,WITH_OPENMP,WITH_LSR_BINDINGS,WITH_DEV_TRACE}=OFF
    describe soxr -lsoxr
}

build_libogg() {
    with_cmake install -DINSTALL_DOCS=OFF
}

build_libvorbis() {
    with_cmake install
}

build_flac() {
    with_cmake install -D{BUILD_CXXLIBS,BUILD_DOCS,INSTALL_MANPAGES,WITH_ASM,WITH_FORTIFY_SOURCE,WITH_STACK_PROTECTOR}=OFF
}

build_opus() {
    with_compiler opus "-DOPUS_BUILD -DVAR_ARRAYS -DHAVE_LRINTF -Iinclude -Icelt -Isilk -Isilk/float" \
        {celt,silk,silk/float,src}/!(*demo|*compare).c
    headers opus include/*.h
    describe opus -lopus "-I$prefix/include/opus"
}

build_mpg123() {
    with_cmake install -S ports/cmake -DBUILD_LIBOUT123=OFF
}

# libsndfile reads MP3 only if it can also write it.
build_lame() {
    with_compiler mp3lame "-Iinclude -DSTDC_HEADERS -Dieee754_float32_t=float -include stdint.h" libmp3lame/*.c
    headers lame include/lame.h
}

build_libsndfile() {
    local needs=-lm
    [ $system = Linux ] || needs=-lshlwapi # for mpg123
    CFLAGS="$CFLAGS -DFLAC__NO_DLL" with_cmake install -DBUILD_SHARED_LIBS=ON -DENABLE_{CPACK,PACKAGE_CONFIG}=OFF \
        -DCMAKE_C_STANDARD_LIBRARIES=$needs
    # It leaves out, in silence, any codec that it does not find.
    [ -n "$quick" ] || grep -q 'define HAVE_EXTERNAL_XIPH_LIBS 1' out/src/config.h
    [ -n "$quick" ] || grep -q 'define HAVE_MPEG 1' out/src/config.h
    describe sndfile -lsndfile
}

build_googletest() {
    CFLAGS="$CFLAGS -O0" with_cmake install -DBUILD_GMOCK=OFF
}

# Only its reader of terminal descriptions, which looks wherever a distribution keeps them.
build_ncurses() {
    ./configure --host="$host" --with-build-cc=gcc --with-termlib \
        --without-{ada,cxx,debug,manpages,progs,tests} --enable-ext-colors --enable-widec \
        --with-default-terminfo-dir=/usr/share/terminfo \
        --with-terminfo-dirs=/etc/terminfo:/lib/terminfo:/usr/lib/terminfo:/usr/share/terminfo
    make -C include
    make -C ncurses -j "$jobs" ../lib/libtinfow.a
    cp lib/libtinfow.a "$prefix/lib/libtinfo.a"
    headers . include/{curses,ncurses_dll,term,termcap,unctrl}.h
}

build_libedit() {
    touch -d 2000-01-01 configure.ac Makefile.am ./*/Makefile.am # or make would call autoconf, since Debian patches these
    CPPFLAGS="-I$prefix/include" LDFLAGS="-L$prefix/lib" ./configure --host="$host" --disable-{shared,examples}
    make -C src -j "$jobs"
    cp src/.libs/libedit.a "$prefix/lib"
    headers . src/histedit.h
    describe libedit "-ledit -ltinfo"
}

# header_only PACKAGE TARGET FOLDER DEBIAN'S-PACKAGE offers a folder of /usr/include, and no more of it, to CMake.
header_only() {
    ln -sfn "/usr/include/$3" "$prefix/include/$3"
    cp "/usr/share/doc/$4/copyright" "$prefix/notices/$1"
    mkdir -p "$prefix/lib/cmake/$1"
    echo "set(PACKAGE_VERSION_COMPATIBLE TRUE)" >"$prefix/lib/cmake/$1/$1ConfigVersion.cmake"
    cat >"$prefix/lib/cmake/$1/$1Config.cmake" <<END
if(NOT TARGET $2)
    add_library($2 INTERFACE IMPORTED)
    target_include_directories($2 INTERFACE $prefix/include)
endif()
END
}

add_headers() {
    header_only Boost Boost::headers boost "$(dpkg-query -S /usr/include/boost/version.hpp | cut -d: -f1)"
    header_only CLI11 CLI11::CLI11 CLI libcli11-dev
    header_only nlohmann_json nlohmann_json::nlohmann_json nlohmann nlohmann-json3-dev
}

# Vulkan's loader comes with the user's driver. To link, the names of its functions are enough.
add_vulkan() {
    local functions
    mkdir -p "$prefix/vulkan" # apart from include/, so that a build may choose newer headers
    ln -sf /usr/include/{vulkan,vk_video} "$prefix/vulkan"
    functions=$(sed -n 's/^VKAPI_ATTR .* \(vk[A-Za-z0-9]*[a-z0-9]\)($/\1/p' /usr/include/vulkan/vulkan_core.h)
    if [ $system = Windows ]; then
        printf '%s\n' EXPORTS $functions >"$prefix/lib/vulkan-1.def"
        "$tools-dlltool" -d "$prefix/lib/vulkan-1.def" -D vulkan-1.dll -l "$prefix/lib/libvulkan-1.a"
    else
        printf 'void %s(void) {}\n' $functions | "$c" -shared -x c - -Wl,-soname,libvulkan.so.1 -o "$prefix/lib/libvulkan.so"
    fi
}
