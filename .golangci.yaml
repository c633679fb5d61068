version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - misspell
    - modernize
    - nilerr
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      # Imports point one way: wiring, controllers and cloudprovider, instancetype, backend, apis.
      rules:
        azure-sdk:
          files: ["$all", "!$test", "!**/pkg/internal/backend/aks/**"]
          deny:
            - pkg: github.com/Azure/azure-sdk-for-go
              desc: only the AKS back end imports its platform's SDK
        azuresim:
          files: ["**/pkg/internal/azuresim/**"]
          deny:
            - pkg: github.com/joiner-dev/joiner/pkg/internal/backend
              desc: the emulator must not mirror the controller's mistakes
            - pkg: github.com/joiner-dev/joiner/pkg/internal/planning/offerings
              desc: the emulator must not mirror the controller's mistakes
        backend:
          files: ["**/pkg/internal/backend/**"]
          deny:
            - pkg: github.com/joiner-dev/joiner/pkg/internal/controller/loops
              desc: a back end lies below the controllers
            - pkg: github.com/joiner-dev/joiner/pkg/internal/controller/provider
              desc: a back end lies below the cloud provider
            - pkg: github.com/joiner-dev/joiner/pkg/internal/planning/offerings
              desc: a back end lies below the instance types
        instancetype:
          files: ["**/pkg/internal/instancetype/**"]
          deny:
            - pkg: github.com/joiner-dev/joiner/pkg/internal/controller/loops
              desc: instance types lie below the controllers
            - pkg: github.com/joiner-dev/joiner/pkg/internal/controller/provider
              desc: instance types lie below the cloud provider
        apis:
          files: ["**/pkg/apis/**", "!$test"]
          deny:
            - pkg: github.com/joiner-dev/joiner/pkg/internal
              desc: the API lies below everything else
        controller-binary:
          files:
            - $all
            - "!$test"
            - "!**/cmd/joiner-sandbox/**"
            - "!**/pkg/sandbox/**"
            - "!**/pkg/internal/sandbox/**"
            - "!**/pkg/internal/azuresim/**"
          deny:
            - pkg: github.com/joiner-dev/joiner/pkg/internal/dev/azuresim
              desc: the controller does not link the emulator
            - pkg: github.com/joiner-dev/joiner/pkg/internal/dev/sandbox
              desc: the controller does not link the sandbox
            - pkg: go.etcd.io/etcd
              desc: the controller does not link etcd
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      enable-default-rules: true
      rules:
        # Interfaces fix most signatures here, and unparam covers the rest.
        - name: unused-parameter
          disabled: true
  exclusions:
    presets: [comments, std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/joiner-dev/joiner]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
