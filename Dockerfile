ARG GO_IMAGE=docker.io/library/golang:1.26
FROM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum main.go ./
COPY api api
COPY controllers controllers
COPY internal internal
ARG TARGETARCH
ARG VERSION=dev
ARG COMMIT=unknown
RUN CGO_ENABLED=0 GOOS=linux GOARCH=${TARGETARCH} go build -o /berth \
    -ldflags "-s -w -X berth.dev/berth/internal/cli.release=${VERSION} -X berth.dev/berth/internal/cli.commit=${COMMIT}" .

FROM scratch
COPY --from=build /berth /berth
USER 65532:65532
ENTRYPOINT ["/berth"]
