ARG BUILDER=golang:1.26

FROM ${BUILDER} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION
RUN CGO_ENABLED=0 go build -trimpath \
      -ldflags "-s -w -X github.com/wsbroker/wsbroker/internal/build.release=${VERSION}" \
      -o /out/wsbroker ./cmd/wsbroker \
 && mkdir /out/data

FROM scratch
# For a JWKS URL, and for NATS over TLS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/wsbroker /usr/local/bin/wsbroker
COPY --from=build --chown=65532:65532 /out/data /data
ENV PATH=/usr/local/bin
USER 65532:65532
# The default data directory is relative. A variable would do too, but would beat a config file.
WORKDIR /data
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=3s --start-period=30s CMD ["wsbroker", "health"]
ENTRYPOINT ["wsbroker"]
CMD ["serve"]
