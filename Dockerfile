FROM --platform=$BUILDPLATFORM golang:1.27.3 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY pkg pkg
ARG TARGETOS TARGETARCH VERSION=dev
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath \
    -ldflags "-s -w -X github.com/joiner-dev/joiner/pkg/internal/version.Version=$VERSION" \
    -o /joiner ./cmd/joiner

FROM gcr.io/distroless/static-debian12:nonroot
COPY --from=build /joiner /joiner
USER 65532:65532
ENTRYPOINT ["/joiner"]
