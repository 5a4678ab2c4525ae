# docker build -t taruca .
# docker run -p 127.0.0.1:8080:8080 -v taruca:/home/taruca taruca serve MODEL --host 0.0.0.0
FROM debian:12-slim AS build
SHELL ["/bin/bash", "-e", "-c"]
WORKDIR /taruca
COPY scripts scripts
RUN source scripts/setup.sh && install_packages "${build_packages[@]}" "${vulkan_packages[@]}" dpkg-dev file
COPY . .
RUN source scripts/setup.sh && configure release && build all && cpack --config build/CPackConfig.cmake -B packages

FROM debian:12-slim
# For an AMD or Intel GPU, build with --build-arg PACKAGES=mesa-vulkan-drivers, and run with --device /dev/dri.
ARG PACKAGES=
RUN --mount=from=build,source=/taruca/packages,target=/packages \
    apt-get update -qq && \
    apt-get install -y -qq --no-install-recommends /packages/*.deb ca-certificates poppler-utils $PACKAGES && \
    rm -r /var/lib/apt/lists/* && \
    useradd --create-home taruca
USER taruca
WORKDIR /home/taruca
EXPOSE 8080
ENTRYPOINT ["taruca"]
CMD ["--help"]
