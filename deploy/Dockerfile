# From the repository's root:
#   docker build -f deploy/Dockerfile -t tensorferry:0.1.0 .
# Add `--build-arg RDMA=1` for an image that can use RDMA.

FROM rust:1-bookworm AS build
ARG RDMA
RUN if [ -n "$RDMA" ]; then \
      apt-get update && apt-get install -y --no-install-recommends libibverbs-dev libclang-dev; \
    fi
WORKDIR /source
COPY . .
RUN cargo build --release --locked --bin tensorferry ${RDMA:+--features rdma} \
    && strip target/release/tensorferry

FROM debian:bookworm-slim
ARG RDMA
RUN if [ -n "$RDMA" ]; then \
      apt-get update && apt-get install -y --no-install-recommends libibverbs1 ibverbs-providers \
      && rm -rf /var/lib/apt/lists/*; \
    fi
COPY --from=build /source/target/release/tensorferry /usr/local/bin/
USER 65532:65532
EXPOSE 7400 7401
ENTRYPOINT ["tensorferry"]
CMD ["--help"]
