version: "2"
run:
  build-tags: [lab, bench]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, durationcheck, errorlint, ginkgolinter, lll, misspell, nilerr, unconvert, unparam]
  exclusions:
    rules:
      # A marker cannot be wrapped.
      - {linters: [lll], source: '^\s*// \+kubebuilder:'}
  settings:
    lll: {line-length: 120, tab-width: 1}
    staticcheck:
      dot-import-whitelist: [github.com/onsi/ginkgo/v2, github.com/onsi/gomega]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [berth.dev/berth]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
