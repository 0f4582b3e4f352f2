# docker build -t pawl .
# docker run -v "$PWD/orders.yaml:/etc/pawl/pipeline.yaml" -e PAWL_BROKERS -e PAWL_DB pawl
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=devel
RUN CGO_ENABLED=0 go build -trimpath -o /pawl \
      -ldflags "-s -w -X github.com/pawl/pawl/internal/tool/cli.version=$VERSION" ./cmd/pawl \
    && mkdir -p /empty/tmp && chmod 1777 /empty/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /empty /
COPY --from=build /pawl /pawl
USER 65532:65532
ENTRYPOINT ["/pawl"]
CMD ["run", "/etc/pawl/pipeline.yaml"]
