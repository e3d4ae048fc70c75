# An image whose command runs on the device: docs/install.md has its use.

FROM debian:bookworm-slim AS build
WORKDIR /source
COPY . .
RUN tools/install-packages build deb && make deb

FROM debian:bookworm-slim
COPY --from=build /source/build/packages /packages
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        /packages/verbatim_*.deb libdeflate0 ibverbs-utils rdmacm-utils perftest \
    && rm -rf /packages /var/lib/apt/lists/*
USER 65532:65532
WORKDIR /tmp
ENTRYPOINT ["verbatim", "run", "--"]
CMD ["ibv_devinfo"]
