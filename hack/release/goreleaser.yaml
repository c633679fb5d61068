# How GoReleaser compiles the commands, and packs the archives, the chart and the krew manifest.
# dist.go fills in the variables first, because GoReleaser's own templates cannot choose targets.
version: 2
project_name: joiner
dist: ${WORK}/packed
# Nothing is published, but GoReleaser refuses to start if it finds tokens for two sites and has to choose.
force_token: github
snapshot:
  version_template: "${VERSION}"

before:
  # The chart is unpacked and packed again, because Helm's archive has the times of the checkout.
  hooks:
    - '"${HELM}" package charts/joiner --version ${VERSION} --app-version ${VERSION} --destination ${WORK}'
    - tar -xzf ${WORK}/joiner-${VERSION}.tgz -C ${WORK}

builds:
  - &controller
    id: joiner
    binary: joiner
    main: ./cmd/joiner
    no_main_check: true
    mod_timestamp: "${SECONDS}"
    ldflags: "${LDFLAGS}"
    targets: [${UNIX_TARGETS}]
    skip: '{{ eq "${UNIX_TARGETS}" "" }}'
  - <<: *controller
    id: joiner-sandbox
    binary: joiner-sandbox
    main: ./cmd/joiner-sandbox
  - <<: *controller
    id: kubectl-joiner
    binary: kubectl-joiner
    main: ./cmd/kubectl-joiner
    targets: [${TARGETS}]
    skip: false

# Every file has a fixed owner, mode and time, so that one commit gives the same bytes on any machine.
archives:
  # The plug-in also comes alone, so that krew need not download the rest.
  - &archive
    id: plugin
    ids: [kubectl-joiner]
    name_template: kubectl-joiner_{{ .Version }}_{{ .Os }}_{{ .Arch }}
    format_overrides: [{goos: windows, formats: [zip]}]
    builds_info: {owner: root, group: root}
    files:
      - src: LICENSE
        info: &text {owner: root, group: root, mode: 0644, mtime: "${TIME}"}
  - <<: *archive
    id: all
    ids: [joiner, joiner-sandbox, kubectl-joiner]
    name_template: joiner_{{ .Version }}_{{ .Os }}_{{ .Arch }}
    format_overrides: [{goos: windows, formats: [none]}]
    allow_different_binary_count: true
  - id: chart
    meta: true
    name_template: joiner-{{ .Version }}
    formats: [tgz]
    files: [{src: "${WORK}/joiner", dst: joiner, info: *text}]

krews:
  - ids: [plugin]
    repository: {owner: joiner-dev, name: joiner}
    homepage: ${HOMEPAGE}
    url_template: ${HOMEPAGE}/releases/download/v{{ .Version }}/{{ .ArtifactName }}
    short_description: Inspect and explain the Joiner node autoscaler
    description: |
      Shows the nodes of the Joiner autoscaler and what they cost, says why a pod
      is pending, plans the machines for a manifest, and checks an installation.

# GoReleaser's list would lack the krew manifest and the image.
checksum:
  disable: true
