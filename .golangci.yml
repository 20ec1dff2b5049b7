version: "2"
run:
  build-tags: [lab, bench]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, durationcheck, errorlint, ginkgolinter, misspell, nilerr, unconvert, unparam]
  settings:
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
