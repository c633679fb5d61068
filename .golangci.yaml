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
      # These enforce the directions that CONTRIBUTING.md draws. Of an allow and a deny that both match, the longer wins.
      rules:
        apis:
          files: ["**/pkg/apis/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/joiner-dev/joiner/pkg/internal, desc: "the API lies below everything else"}
        backend:
          files: ["**/pkg/internal/backend/*.go", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/joiner-dev/joiner/pkg/internal, desc: "the interface of back ends imports only pkg/apis"}
        kube:
          files: ["**/pkg/internal/shared/kube/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/joiner-dev/joiner/pkg/internal/backend$
            - github.com/joiner-dev/joiner/pkg/internal/shared/kube
          deny:
            - {pkg: github.com/joiner-dev/joiner/pkg/internal, desc: "shared/kube imports only backend"}
        corecompat:
          files: ["**/pkg/internal/corecompat/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/joiner-dev/joiner/pkg/internal/backend$
            - github.com/joiner-dev/joiner/pkg/internal/shared/kube
            - github.com/joiner-dev/joiner/pkg/internal/corecompat
          deny:
            - {pkg: github.com/joiner-dev/joiner/pkg/internal, desc: "corecompat imports only shared/kube and backend"}
        back-ends:
          files: ["**/pkg/internal/backend/*/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/joiner-dev/joiner/pkg/internal/backend
            - github.com/joiner-dev/joiner/pkg/internal/shared/kube
            - github.com/joiner-dev/joiner/pkg/internal/corecompat/coreconfig
            - github.com/joiner-dev/joiner/pkg/internal/corecompat/events
            - github.com/joiner-dev/joiner/pkg/internal/corecompat/labels
          deny:
            - {pkg: github.com/joiner-dev/joiner/pkg/internal, desc: "a back end imports only corecompat, shared/kube and backend"}
        aks:
          files: ["$all", "!**/pkg/internal/backend/aks/**", "!**/pkg/internal/kaito/**", "!**/pkg/internal/plugin/**", "!**/pkg/operator/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/joiner-dev/joiner/pkg/internal/backend/aks, desc: "only pkg/operator and kaito import this back end"}
        libvirt:
          files: ["$all", "!**/pkg/internal/backend/libvirt/**", "!**/pkg/internal/dev/**", "!**/pkg/operator/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/joiner-dev/joiner/pkg/internal/backend/libvirt, desc: "only pkg/operator imports this back end, and only the back end speaks to libvirt"}
            - {pkg: github.com/digitalocean/go-libvirt, desc: "only pkg/operator imports this back end, and only the back end speaks to libvirt"}
        azure-sdk:
          files: ["$all", "!**/pkg/internal/backend/aks/*.go", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/Azure/azure-sdk-for-go, desc: "only the AKS back end itself imports the SDK"}
        install:
          files: ["**/pkg/internal/shared/install/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/joiner-dev/joiner/pkg/internal/backend$
            - github.com/joiner-dev/joiner/pkg/internal/shared/kube
            - github.com/joiner-dev/joiner/pkg/internal/corecompat/coreconfig
            - github.com/joiner-dev/joiner/pkg/internal/corecompat/events
            - github.com/joiner-dev/joiner/pkg/internal/corecompat/labels
            - github.com/joiner-dev/joiner/pkg/internal/shared/install
          deny:
            - {pkg: github.com/joiner-dev/joiner/pkg/internal, desc: "shared/install imports only corecompat, shared/kube and backend"}
        planning:
          files: ["**/pkg/internal/planning/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/joiner-dev/joiner/pkg/internal/backend$
            - github.com/joiner-dev/joiner/pkg/internal/shared/kube
            - github.com/joiner-dev/joiner/pkg/internal/corecompat/coreconfig
            - github.com/joiner-dev/joiner/pkg/internal/corecompat/events
            - github.com/joiner-dev/joiner/pkg/internal/corecompat/labels
            - github.com/joiner-dev/joiner/pkg/internal/planning
          deny:
            - {pkg: github.com/joiner-dev/joiner/pkg/internal, desc: "planning imports only corecompat, shared/kube and backend"}
        snapshot:
          files: ["**/pkg/internal/shared/snapshot/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/joiner-dev/joiner/pkg/internal/backend$
            - github.com/joiner-dev/joiner/pkg/internal/shared/kube
            - github.com/joiner-dev/joiner/pkg/internal/corecompat/coreconfig
            - github.com/joiner-dev/joiner/pkg/internal/corecompat/events
            - github.com/joiner-dev/joiner/pkg/internal/corecompat/labels
            - github.com/joiner-dev/joiner/pkg/internal/planning
          deny:
            - {pkg: github.com/joiner-dev/joiner/pkg/internal, desc: "the snapshot lies below both programs"}
        controller:
          files: ["**/pkg/internal/controller/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/joiner-dev/joiner/pkg/internal/backend$
            - github.com/joiner-dev/joiner/pkg/internal/shared
            - github.com/joiner-dev/joiner/pkg/internal/corecompat
            - github.com/joiner-dev/joiner/pkg/internal/planning
            - github.com/joiner-dev/joiner/pkg/internal/controller
          deny:
            - {pkg: github.com/joiner-dev/joiner/pkg/internal, desc: "controller imports no back end, and neither kaito, plugin nor dev"}
        plugin:
          files: ["**/pkg/internal/plugin/**", "**/pkg/cli/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/joiner-dev/joiner/pkg/internal/backend$
            - github.com/joiner-dev/joiner/pkg/internal/shared
            - github.com/joiner-dev/joiner/pkg/internal/corecompat/coreconfig
            - github.com/joiner-dev/joiner/pkg/internal/corecompat/events
            - github.com/joiner-dev/joiner/pkg/internal/corecompat/labels
            - github.com/joiner-dev/joiner/pkg/internal/planning
            - github.com/joiner-dev/joiner/pkg/internal/plugin
            - github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog
          deny:
            - {pkg: github.com/joiner-dev/joiner/pkg/internal, desc: "plugin imports no back end but AKS's catalogue, and neither kaito, controller nor dev"}
        programs:
          files: ["**/pkg/internal/kaito/**", "**/pkg/operator/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: github.com/joiner-dev/joiner/pkg/internal/plugin, desc: "the controller links neither the plug-in nor the sandbox"}
            - {pkg: github.com/joiner-dev/joiner/pkg/internal/dev, desc: "the controller links neither the plug-in nor the sandbox"}
            - {pkg: go.etcd.io/etcd, desc: "the controller links neither the plug-in nor the sandbox"}
        azuresim:
          files: ["**/pkg/internal/dev/azuresim/**"]
          list-mode: lax
          allow:
            - github.com/joiner-dev/joiner/pkg/internal/dev/azuresim
          deny:
            - {pkg: github.com/joiner-dev/joiner, desc: "the emulator must not mirror the controller's mistakes"}
        core-internals:
          files: ["$all", "!**/pkg/internal/corecompat/**", "!**/pkg/internal/planning/**", "!**/pkg/internal/plugin/**", "!**/pkg/internal/dev/**", "!$test"]
          list-mode: lax
          deny:
            - {pkg: sigs.k8s.io/karpenter/pkg/controllers, desc: "only corecompat relies on core's internals"}
            - {pkg: sigs.k8s.io/karpenter/pkg/operator, desc: "only corecompat relies on core's internals"}
        core-scheduler:
          files: ["**/pkg/internal/planning/**", "**/pkg/internal/plugin/**", "!$test"]
          list-mode: lax
          allow:
            - sigs.k8s.io/karpenter/pkg/controllers/provisioning
            - sigs.k8s.io/karpenter/pkg/controllers/state$
            - sigs.k8s.io/karpenter/pkg/controllers/dynamicresources/deviceallocation
            - sigs.k8s.io/karpenter/pkg/operator/options
            - sigs.k8s.io/karpenter/pkg/operator/injection
          deny:
            - {pkg: sigs.k8s.io/karpenter/pkg/controllers, desc: "planning and plugin may use only core's scheduler, and what it is built from"}
            - {pkg: sigs.k8s.io/karpenter/pkg/operator, desc: "planning and plugin may use only core's scheduler, and what it is built from"}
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
