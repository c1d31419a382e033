# The build's Debian release is the image's, so the binary finds the C library that it was linked against.
FROM rust:1.95.0-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --locked --release --package berth

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/berth /berth
COPY LICENSE NOTICE /usr/share/doc/berth/
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["/berth"]
CMD ["run"]
